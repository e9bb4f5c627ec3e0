"""Conversion of a scan to a centered point sample in an octree prior's units."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from shapefill.completion.options import Options
from shapefill.errors import InputError
from shapefill.geometry.arrays import Array, Points
from shapefill.geometry.distances import select_core
from shapefill.geometry.sampling import sample_indices, sample_surface
from shapefill.geometry.shape import Shape
from shapefill.geometry.surfaces import compute_label_sdf, sample_zero_level
from shapefill.geometry.transforms import build_similarity, get_scale
from shapefill.priors.octree.config import OctreeMetadata, OctreePrior

MIN_SCAN_POINTS = 50
MAX_SCAN_POINTS = 60_000  # more would not change a cell's features
METRIC_UNITS = {1.0: "mm", 0.1: "cm", 0.001: "m"}  # by the length of a millimeter in each
EXTRA_MESH_UNITS = (0.01, 10.0, 100.0, 1000.0)  # for a prior from meshes, whose unit is unknown
RADIUS_RANGE = (0.2, 1.6)  # of a plausible scan, relative to the templates' RMS radius


class NormalizedScan(NamedTuple):
    """A centered sample of a scan, in random order and approximately in the prior's units."""

    points: Points
    to_scan: Array  # (4, 4) from the frame of `points` to the scan's
    unit: float  # the scan's units per unit of `points`
    is_unit_exact: bool  # if so, registration does not rescale the scan
    is_size_plausible: bool


def has_enough_points(scan: Shape) -> bool:
    """Return whether `scan` is a mesh or has at least MIN_SCAN_POINTS."""
    return len(scan.points) >= (MIN_SCAN_POINTS if scan.faces is None else 3)


def sample_scan_surface(scan: Shape, rng: np.random.Generator) -> Points:
    """Return surface points. A label map gives its voxels if thin, and its boundary if solid."""
    if scan.faces is not None and len(scan.faces):
        return sample_surface(scan, MAX_SCAN_POINTS // 3, rng)[0]
    points = scan.points
    if scan.image is not None:
        (window,) = ndimage.find_objects((scan.image.labels > 0).astype(np.uint8))
        mask = scan.image.labels[window] > 0
        if ndimage.binary_erosion(mask, iterations=2).sum() > 0.12 * mask.sum():
            image = replace(scan.image, labels=scan.image.labels > 0)
            spacing = np.ptp(points, axis=0).max() / 100
            points = sample_zero_level(compute_label_sdf(image, 1, np.eye(4), spacing))[0]
    return points[sample_indices(len(points), MAX_SCAN_POINTS, rng)]


def infer_unit(
    radius: float, template_radius: float, metadata: OctreeMetadata, size: float | None
) -> tuple[float | None, bool]:
    """Return the scan's units per prior unit, or None if implausible, and whether it is exact."""
    units = tuple(METRIC_UNITS) + (() if metadata.space else EXTRA_MESH_UNITS)
    units = units if metadata.size_range else ()
    if size:
        estimate = size / metadata.typical_size
        matches = [unit for unit in units if 0.7 < estimate / unit < 1.4]
        return (matches[0], True) if matches else (estimate, False)
    if not units:
        return 1.15 * radius / template_radius, False
    low, high = RADIUS_RANGE
    plausible = (unit for unit in units if low < radius / unit / template_radius < high)
    return next(plausible, None), True


def normalize_scan(
    scan: Shape, prior: OctreePrior, template_radius: float, options: Options
) -> NormalizedScan:
    """Sample `scan`, remove its distant outliers and infer its unit, or raise InputError."""
    if not has_enough_points(scan):
        raise InputError(
            f"scan has {len(scan.points)} points; "
            f"prior {prior.name!r} requires at least {MIN_SCAN_POINTS}"
        )
    points = sample_scan_surface(scan, np.random.default_rng(options.seed)).astype(float)
    points = select_core(points, 2.2)
    radius = float(np.sqrt(points.var(axis=0).sum()))
    if radius == 0:
        raise InputError("at least 80% of the scan's points are identical")
    unit, is_exact = infer_unit(radius, template_radius, prior.metadata, options.size)
    if options.initial_pose is not None and not (is_exact and unit):
        unit, is_exact = float(get_scale(options.initial_pose)), True
    is_plausible = unit is not None
    if unit is None:
        unit, is_exact = radius / template_radius, False
    center = points.mean(axis=0)
    to_scan = build_similarity(np.eye(3), unit, center)
    return NormalizedScan((points - center) / unit, to_scan, unit, is_exact, is_plausible)
