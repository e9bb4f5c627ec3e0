"""Assembly of a result's cloud, with all its fields, in the scan's own frame."""

import re
from dataclasses import replace
from typing import Protocol

import numpy as np
from numpy.random import Generator
from scipy.spatial import KDTree

from shapefill.completion.filling import SurfaceEstimate, fill_missing_surface
from shapefill.completion.preprocessing import PreprocessedScan
from shapefill.geometry.arrays import Array, Points
from shapefill.geometry.distances import find_approximate_nearest
from shapefill.geometry.sampling import downsample_by_voxel, sample_rows, sample_surface
from shapefill.geometry.shape import COLOR_FIELDS, Shape, build_cloud
from shapefill.geometry.transforms import get_scale, transform_points

MESH_POINT_COUNT = 20_000
MIN_SAMPLE_SIZE = 20_000
CLUTTER_VOXEL_SIZE = 0.05  # in the object's radii
RESULT_FIELDS = ("observed", "uncertainty", "inlier")
APPEARANCE_FIELD = re.compile("|".join([*COLOR_FIELDS, "opacity", r"(f_dc|f_rest|scale|rot)_\d+"]))
"""Colors and Gaussian splat attributes, for which 0 is not a neutral value."""


class ObjectEstimate(Protocol):
    """What `assemble_cloud` needs of a prior's posterior. Lengths are in the object's radii."""

    @property
    def pose(self) -> Array:
        """(4, 4) from the prior's frame to the scan's."""

    @property
    def observed_uncertainty(self) -> float:
        """The uncertainty of a scan point."""

    def predict_uncertainty(self, points: Points) -> Array:
        """Return the (n,) uncertainty of (n, 3) generated `points`, in the prior's frame."""


def convert_to_cloud(scan: Shape, rng: Generator) -> Shape:
    """Return a mesh's vertices followed by points on its faces, or a cloud as it is."""
    if scan.faces is None:
        return scan
    points, vertices = sample_surface(scan, MESH_POINT_COUNT, rng)
    points = np.concatenate([scan.points, points.astype(scan.points.dtype)])
    return build_cloud(scan, points, np.concatenate([np.arange(len(scan.points)), vertices]))


def assemble_cloud(
    scan: PreprocessedScan, surface: SurfaceEstimate, posterior: ObjectEstimate
) -> Shape:
    """Return the scan's points, unchanged, followed by those that `surface` adds to them.

    `surface` is in the prior's frame. With the option `points`, only a subset of the scan is kept.
    """
    count, rng = scan.options.points, np.random.default_rng(scan.options.seed)
    cloud, to_prior = convert_to_cloud(scan.shape, rng), np.linalg.inv(posterior.pose)
    is_inlier = scan.segmentation.mask_inliers(cloud.points)
    sample_size = max(MIN_SAMPLE_SIZE, 3 * (count or 0))
    indices = sample_rows(np.flatnonzero(is_inlier), sample_size, rng)
    observed = transform_points(to_prior, cloud.points[indices])
    subset, generated = fill_missing_surface(observed, int(is_inlier.sum()), surface, count, rng)
    kept = slice(None) if subset is None else np.sort(indices[subset])
    points, is_inlier = cloud.points[kept], is_inlier[kept]

    uncertainty = np.full(len(points), posterior.observed_uncertainty, np.float32)
    if not is_inlier.all():
        complete = np.concatenate([observed, surface.points])
        tree = KDTree(complete[downsample_by_voxel(complete, CLUTTER_VOXEL_SIZE)])
        clutter = transform_points(to_prior, points[~is_inlier])
        uncertainty[~is_inlier] += tree.query(clutter, eps=0.2, workers=-1)[0]
    uncertainty = np.concatenate([uncertainty, posterior.predict_uncertainty(generated)])

    nearest = indices[find_approximate_nearest(generated, observed)[1]] if cloud.fields else indices
    fields = extend_fields(cloud.fields, kept, nearest)
    fields |= {
        "observed": np.repeat(np.array([1, 0], np.uint8), [len(points), len(generated)]),
        "uncertainty": (uncertainty * get_scale(posterior.pose)).astype(np.float32),
        "inlier": np.concatenate([is_inlier, np.ones(len(generated), bool)]).astype(np.uint8),
    }
    generated = transform_points(posterior.pose, generated).astype(points.dtype)
    return replace(cloud, points=np.concatenate([points, generated]), fields=fields, skipped=0)


def extend_fields(
    fields: dict[str, Array], kept: Array | slice, nearest: Array
) -> dict[str, Array]:
    """Return the scan's `fields` for its `kept` points, followed by values for generated points.

    A generated point takes its appearance from the scan point at its index in `nearest`, and 0 for
    a measurement. A field whose name the result needs gets the prefix `scan_`.
    """
    extended = {}
    for name, values in fields.items():
        generated = values[nearest]
        if not APPEARANCE_FIELD.fullmatch(name):
            generated = np.zeros_like(generated)
        if name in RESULT_FIELDS:
            while name in fields:
                name = f"scan_{name}"
        extended[name] = np.concatenate([values[kept], generated])
    return extended
