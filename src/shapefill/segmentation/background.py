"""Detection of a floor or a wall behind one object."""

from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from scipy.spatial import KDTree

from shapefill.geometry import transforms
from shapefill.geometry.arrays import Array, Points
from shapefill.geometry.distances import select_core
from shapefill.geometry.planes import Plane
from shapefill.geometry.sampling import downsample_by_voxel, estimate_spacing
from shapefill.segmentation.clusters import MIN_OBJECT_POINTS, label_clusters
from shapefill.segmentation.planes import MIN_LEVEL_COSINE, find_planes

# Lengths are in the scan's RMS radii.
PLANE_VOXEL_SIZE = 0.04
TOLERANCE = 0.03
MIN_THICKNESS, THICKNESS_DEVIATIONS = 0.008, 3.2
MIN_PLANE_FRACTION = 0.05
MAX_BEHIND_FRACTION = 0.03
MAX_WALL_COSINE = np.sin(np.radians(10))
MIN_SCORE_WITHOUT_HINTS = 1.0  # any face of the object is then a candidate
# In the body's RMS radii. Only a table top extends this far around it, and a hint excludes that.
CERTAIN_MARGIN, CERTAIN_MARGIN_WITHOUT_HINTS = 0.75, 3.0
MIN_CERTAIN_BODY_FRACTION = 0.9
MARGIN_GAIN = 2  # a margin feature is tanh(MARGIN_GAIN * margin)
RIM_DISTANCE = 0.12
AZIMUTHS = np.linspace(0, 2 * np.pi, 24, endpoint=False)
DIRECTIONS = np.stack([np.cos(AZIMUTHS), np.sin(AZIMUTHS)])

WEIGHTS = {
    "constant": -1.98,
    "median_margin": 3.62,
    "low_margin": 1.75,
    "exposed_fraction": 1.44,
    "enclosed_fraction": 3.78,
    "rim_fraction": -5.07,
    "behind_fraction": -1.46,
    "log_area_ratio": 2.67,
    "patch_aspect": -4.8,
    "log_height": -1.49,
    "log_fill": 5.67,
    "body_fraction": -0.5,
    "connected_fraction": 1.25,
    "is_level": 0.52,
    "faces_sensor": 1.31,
}
"""A logistic regression on `compute_plane_features`; see benchmarks/fitting/background.py."""


class BackgroundPlane(NamedTuple):
    """Its normal points to the object."""

    plane: Plane
    thickness: float  # the height up to which a point belongs to the plane
    is_floor: bool


def mask_foreground(points: Points, planes: list[BackgroundPlane]) -> Array:
    """Return the (n,) mask of the `points` that are in front of all `planes`."""
    masks = [plane.compute_heights(points) > thickness for plane, thickness, _ in planes]
    return np.all([np.ones(len(points), bool), *masks], axis=0)


def find_background_planes(
    points: Points, up: Array | None, sensor: Array | None, rng: Generator
) -> list[BackgroundPlane]:
    """Return the floor and the walls of a scan, the largest first.

    A table top or a pair of wings also bounds a scan. A background differs by extending around the
    rest of the scan, by being filled and by having no rim. `up` and `sensor` are (3,), where known.
    """
    to_local, points = normalize_for_planes(points)
    to_scan, scale = np.linalg.inv(to_local), float(transforms.get_scale(to_local))
    up = None if up is None else to_local[:3, :3] @ up / scale
    sensor = None if sensor is None else transforms.transform_points(to_local, sensor)[0]
    has_hints = up is not None or sensor is not None
    min_score = 0 if has_hints else MIN_SCORE_WITHOUT_HINTS
    certain_margin = CERTAIN_MARGIN if has_hints else CERTAIN_MARGIN_WITHOUT_HINTS
    planes = []
    for (plane, thickness, is_floor), features in describe_candidates(points, up, sensor, rng):
        score = sum(weight * features[name] for name, weight in WEIGHTS.items())
        is_wide = features["low_margin"] > np.tanh(MARGIN_GAIN * certain_margin)
        if score > min_score or (is_wide and features["body_fraction"] > MIN_CERTAIN_BODY_FRACTION):
            planes.append(BackgroundPlane(plane.transform(to_scan), thickness / scale, is_floor))
    return planes


def describe_candidates(
    points: Points, up: Array | None, sensor: Array | None, rng: Generator
) -> list[tuple[BackgroundPlane, dict[str, float]]]:
    """Return each large plane that has nothing behind it, with its features."""
    boundaries = []
    for plane in find_planes(points, TOLERANCE, rng):
        heights = plane.compute_heights(points)
        residuals = heights[np.abs(heights) < TOLERANCE]
        cosine = 1.0 if up is None else plane.normal @ up
        if (
            len(residuals) > MIN_PLANE_FRACTION * len(points)
            and np.mean(heights < -2 * TOLERANCE) < MAX_BEHIND_FRACTION
            and (sensor is None or plane.compute_heights(sensor) > 0)
            and (cosine > MIN_LEVEL_COSINE or abs(cosine) < MAX_WALL_COSINE)
        ):
            deviation = 1.48 * float(np.median(np.abs(residuals)))
            thickness = max(MIN_THICKNESS, THICKNESS_DEVIATIONS * deviation)
            boundaries.append(BackgroundPlane(plane, thickness, bool(cosine > MIN_LEVEL_COSINE)))
    described = []
    for candidate in boundaries:
        if features := compute_plane_features(points, candidate, boundaries):
            features["is_level"] = float(up is not None and candidate.is_floor)
            features["faces_sensor"] = float(sensor is not None)
            described.append((candidate, features))
    return described


def compute_plane_features(
    points: Points, candidate: BackgroundPlane, candidates: list[BackgroundPlane]
) -> dict[str, float] | None:
    """Relate the candidate's points, the patch, to the body in front of it; None if there is none.

    An outline is the convex hull of a projection onto the plane.
    """
    heights = candidate.plane.compute_heights(points)
    is_patch, is_raised = np.abs(heights) < candidate.thickness, heights > 2 * candidate.thickness
    # In a corner, the other background would count as body; the faces of a box have no other body.
    is_body = is_raised & mask_foreground(points, candidates)
    is_body = is_raised if is_body.sum() < 0.1 * is_raised.sum() else is_body
    if min(is_body.sum(), is_patch.sum()) < max(MIN_OBJECT_POINTS, 0.01 * len(points)):
        return None
    patch, body = points[is_patch], points[is_body]
    extents = points @ transforms.build_basis(candidate.plane.normal)[:2].T @ DIRECTIONS
    patch_outline = np.quantile(extents[is_patch], 0.99, axis=0)
    body_outline = np.quantile(extents[is_body], 0.99, axis=0)
    patch_widths = patch_outline + np.roll(patch_outline, len(AZIMUTHS) // 2)
    body_radius = np.sqrt(body.var(axis=0).sum())
    margins = np.tanh(MARGIN_GAIN * (patch_outline - body_outline) / body_radius)
    is_exposed = (extents[is_patch] > body_outline + TOLERANCE).any(axis=1)
    is_enclosed = (extents[is_body] < patch_outline - TOLERANCE).all(axis=1)
    is_off_plane = is_body | (heights < -1.5 * candidate.thickness)
    rim_distances = KDTree(points[is_off_plane]).query(patch[extents[is_patch].argmax(axis=0)])[0]
    voxel_size = max(0.1, 1.5 * estimate_spacing(points))
    patch_area, body_area = (len(downsample_by_voxel(part, voxel_size)) for part in (patch, body))
    features = {
        "constant": 1.0,
        "median_margin": np.median(margins),
        "low_margin": np.quantile(margins, 0.25),
        "exposed_fraction": is_exposed.mean(),
        "enclosed_fraction": is_enclosed.mean(),
        "rim_fraction": np.mean(rim_distances < RIM_DISTANCE),
        "behind_fraction": np.sqrt(np.mean(heights < -1.5 * candidate.thickness)),
        "log_area_ratio": np.log(body_area / patch_area),
        "patch_aspect": patch_widths.min() / patch_widths.max(),
        "log_height": np.log(np.quantile(heights[is_body], 0.95) / patch_widths.max()),
        "log_fill": np.log(patch_area * voxel_size**2 / np.mean(patch_widths**2)),
        "body_fraction": is_body.sum() / is_raised.sum(),
        "connected_fraction": np.mean(label_clusters(body, 2 * voxel_size) == 0),
    }
    return {name: float(value) for name, value in features.items()}


def normalize_for_planes(points: Points) -> tuple[Array, Points]:
    """Return the (4, 4) transform to an RMS radius of 1, and an even sample of `points` in it."""
    points = select_core(points, 3)
    to_local = transforms.compute_principal_frame(points)
    local = transforms.transform_points(to_local, points)
    return to_local, local[downsample_by_voxel(local, PLANE_VOXEL_SIZE)]
