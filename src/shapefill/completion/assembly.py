"""Assembly of a scan and an estimated surface into a result's cloud, in the scan's own frame."""

import re
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from scipy.spatial import KDTree

from shapefill.completion.preprocessing import PreprocessedScan
from shapefill.geometry import sampling
from shapefill.geometry.arrays import Array, Points
from shapefill.geometry.distances import find_approximate_nearest
from shapefill.geometry.shape import COLOR_FIELDS, Shape, build_cloud
from shapefill.geometry.transforms import get_scale, transform_points

# Lengths are in the object's radii.
MIN_SCAN_DISTANCE = 0.02  # a generated point this near the scan would duplicate it
AREA_VOXEL_SIZE = 0.06  # areas are compared by counting occupied voxels
DUPLICATE_DISTANCE = 1e-5
MAX_GENERATED_POINTS = 100_000
MAX_UNIFORM_POINTS = 8000  # more are dense enough at random, and slow to distribute evenly
OVERSAMPLING = 1.07  # refinement moves some points together, and one of each pair is then dropped
MESH_POINT_COUNT = 20_000
MIN_SAMPLE_SIZE = 20_000
CLUTTER_VOXEL_SIZE = 0.05
RESULT_FIELDS = ("observed", "uncertainty", "inlier")
APPEARANCE_FIELD = re.compile("|".join([*COLOR_FIELDS, "opacity", r"(f_dc|f_rest|scale|rot)_\d+"]))
"""Colors and Gaussian splat attributes, for which 0 is not a neutral value."""


class SurfaceEstimate(NamedTuple):
    """A complete surface. `adjust` refines generated points, given the observed ones."""

    points: Points
    adjust: Callable[[Points, Points], Points] = lambda observed, generated: generated


def fill_missing_surface(
    observed: Points, scan_size: int, estimate: SurfaceEstimate, count: int | None, rng: Generator
) -> tuple[Array | None, Points]:
    """Return the indices of `observed` to keep, and points where only `estimate` has a surface.

    `observed` is an (n, 3) random sample of the scan's `scan_size` inliers, in the object's radii.
    Together they are `count` distinct, evenly distributed points. Without `count`, the indices are
    None, which keeps the whole scan, and the generated points match its density.
    """
    surface, adjust = estimate
    tree = KDTree(observed[:20_000], balanced_tree=False)
    missing = surface[np.isinf(tree.query(surface, distance_upper_bound=MIN_SCAN_DISTANCE)[0])]
    if count is None:
        generated = match_density(missing, observed, scan_size, rng)
        return None, adjust(observed, generated)
    indices = sampling.downsample_by_voxel(observed, 0.7 / (count + len(missing)) ** 0.5)
    candidates = np.concatenate([observed[indices], missing])
    if len(candidates) < 2 * count:
        uniform = candidates[sampling.downsample_by_voxel(candidates, MIN_SCAN_DISTANCE)]
        missing = np.concatenate([missing, sampling.upsample_points(uniform, 2 * count, rng)])
    indices, generated = select_evenly(observed, indices, missing, round(OVERSAMPLING * count))
    adjusted = adjust(observed[indices], generated)
    # A point that refinement moved onto another keeps its original position.
    is_duplicate = np.ones(len(indices) + len(adjusted), bool)
    merged = np.concatenate([observed[indices], adjusted])
    is_duplicate[sampling.downsample_by_voxel(merged, DUPLICATE_DISTANCE)] = False
    adjusted = np.where(is_duplicate[len(indices) :, None], generated, adjusted)
    return select_evenly(observed, indices, adjusted, count)


def select_evenly(
    observed: Points, indices: Array, generated: Points, count: int
) -> tuple[Array, Points]:
    """Return `count` evenly distributed points, as a subset of `indices` and of `generated`."""
    merged = np.concatenate([observed[indices], generated])
    distinct = sampling.downsample_by_voxel(merged, DUPLICATE_DISTANCE) - len(indices)
    generated = generated[distinct[distinct >= 0]]
    kept, added = sampling.downsample_jointly(observed[indices], generated, count)
    return indices[kept], generated[added]


def match_density(missing: Points, observed: Points, scan_size: int, rng: Generator) -> Points:
    """Return points on the `missing` surface at the scan's density, up to a maximum count."""
    if len(missing) < 8:
        return missing
    missing_area = len(sampling.downsample_by_voxel(missing, AREA_VOXEL_SIZE))
    observed_area = len(sampling.downsample_by_voxel(observed, AREA_VOXEL_SIZE))
    count = min(round(scan_size * missing_area / observed_area), MAX_GENERATED_POINTS)
    is_uniform = count <= MAX_UNIFORM_POINTS
    if len(missing) < (1.5 if is_uniform else 1) * count:
        uniform = missing[sampling.downsample_by_voxel(missing, MIN_SCAN_DISTANCE)]
        missing = np.concatenate([missing, sampling.upsample_points(uniform, 3 * count // 2, rng)])
    if not is_uniform:
        return sampling.sample_rows(missing, count, rng)
    return missing[sampling.downsample_evenly(missing, count)]


def assemble_cloud(
    scan: PreprocessedScan,
    surface: SurfaceEstimate,
    pose: Array,
    observed_uncertainty: float,
    predict_uncertainty: Callable[[Points], Array],
) -> Shape:
    """Return the scan's points, unchanged, followed by those that `surface` adds to them.

    `surface` and the uncertainties of scan points and generated ones are in the prior's frame,
    which `pose` maps to the scan's. With the option `points`, only a subset of the scan is kept.
    A field of the scan whose name the result needs gets the prefix `scan_`.
    """
    count, rng = scan.options.points, np.random.default_rng(scan.options.seed)
    cloud, to_prior = scan.shape, np.linalg.inv(pose)
    if cloud.faces is not None:  # a mesh gives its vertices, followed by points on its faces
        points, rows = sampling.sample_surface(cloud, MESH_POINT_COUNT, rng)
        points = np.concatenate([cloud.points, points.astype(cloud.points.dtype)])
        cloud = build_cloud(cloud, points, np.concatenate([np.arange(len(cloud.points)), rows]))
    is_inlier = scan.segmentation.mask_inliers(cloud.points)
    sample_size = max(MIN_SAMPLE_SIZE, 3 * (count or 0))
    indices = sampling.sample_rows(np.flatnonzero(is_inlier), sample_size, rng)
    observed = transform_points(to_prior, cloud.points[indices])
    subset, generated = fill_missing_surface(observed, int(is_inlier.sum()), surface, count, rng)
    kept = slice(None) if subset is None else np.sort(indices[subset])
    points, is_inlier = cloud.points[kept], is_inlier[kept]

    uncertainty = np.full(len(points), observed_uncertainty, np.float32)
    if not is_inlier.all():
        complete = np.concatenate([observed, surface.points])
        tree = KDTree(complete[sampling.downsample_by_voxel(complete, CLUTTER_VOXEL_SIZE)])
        clutter = transform_points(to_prior, points[~is_inlier])
        uncertainty[~is_inlier] += tree.query(clutter, eps=0.2, workers=-1)[0]
    uncertainty = np.concatenate([uncertainty, predict_uncertainty(generated)])

    nearest = indices[find_approximate_nearest(generated, observed)[1]] if cloud.fields else indices
    fields = {}
    for name, values in cloud.fields.items():
        # A generated point takes the nearest scan point's appearance, and 0 for a measurement.
        added = values[nearest]
        added = added if APPEARANCE_FIELD.fullmatch(name) else np.zeros_like(added)
        if name in RESULT_FIELDS:
            while name in cloud.fields:
                name = f"scan_{name}"
        fields[name] = np.concatenate([values[kept], added])
    fields |= {
        "observed": np.repeat(np.array([1, 0], np.uint8), [len(points), len(generated)]),
        "uncertainty": (uncertainty * get_scale(pose)).astype(np.float32),
        "inlier": np.concatenate([is_inlier, np.ones(len(generated), bool)]).astype(np.uint8),
    }
    generated = transform_points(pose, generated).astype(points.dtype)
    return replace(cloud, points=np.concatenate([points, generated]), fields=fields, skipped=0)
