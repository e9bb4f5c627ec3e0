"""Alignment of a shape with a prior's frame by its mirror plane, center and radius."""

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from shapefill.geometry.arrays import Array, Points
from shapefill.geometry.transforms import (
    MIRROR,
    build_similarity,
    build_z_rotation,
    transform_points,
)
from shapefill.registration.icp import build_bidirectional_matcher, run_icp

HEADINGS = np.radians(np.arange(0, 180, 4))
MAX_MATCH_DISTANCE = 0.15  # in object radii
MAX_ASYMMETRY_RATIO = 0.65  # of another mirror plane's asymmetry to that of y = 0
TAIL_FRACTION = 0.004  # of a predicted density, beyond each end of the true shape


def find_mirror_heading(scan: Points) -> float | None:
    """Return the heading in radians of a vertical mirror plane that fits far better than y = 0.

    The (n, 3) `scan` is in the prior's frame. Returns None if there is no such plane.
    """
    rotations = build_z_rotation(HEADINGS)
    images = (scan[:200] @ rotations * MIRROR) @ rotations.mT
    distances = KDTree(scan).query(images, distance_upper_bound=MAX_MATCH_DISTANCE)[0]
    asymmetry = np.minimum(distances, MAX_MATCH_DISTANCE).mean(axis=1)
    best = asymmetry.argmin()
    # A plane near an axis is either y = 0 itself or the plane between the front and the back.
    is_oblique = abs(np.sin(2 * HEADINGS[best])) > 0.3
    is_better = asymmetry[best] < MAX_ASYMMETRY_RATIO * asymmetry[0]
    return HEADINGS[best] if is_oblique and is_better else None


def fit_canonical_frame(points: Points, is_mirror_symmetric: bool, upright: bool) -> Array:
    """Return the (4, 4) similarity that normalizes `points` as the training shapes are.

    The (n, 3) `points` sample a complete surface that is approximately in the prior's frame.
    If `upright`, the rotation is about Z only.
    """
    mirror_frame = np.eye(4)
    if is_mirror_symmetric:  # the rigid motion that moves a mirror plane near y = 0 onto y = 0
        matcher = build_bidirectional_matcher((points[:640] * MIRROR)[None], points[-640:], 1.0)
        (motion,), _ = run_icp(np.eye(4)[None], matcher, 8, 0.05, upright, scales=(1, 1))
        reflection = motion[:3, :3] * MIRROR
        normal = np.linalg.eigh(reflection + reflection.T)[1][:, 0]
        normal *= np.sign(normal[1])
        midpoint = (points + transform_points(motion, points * MIRROR)).mean(axis=0) / 2
        rotation = Rotation.align_vectors([0, 1, 0], normal)[0].as_matrix()
        mirror_frame = build_similarity(rotation, 1.0, np.array([0, -normal @ midpoint, 0]))
    points = transform_points(mirror_frame, points)
    center = np.quantile(points, [TAIL_FRACTION, 1 - TAIL_FRACTION], axis=0).mean(axis=0)
    if is_mirror_symmetric:
        center[1] = 0
    radius = np.quantile(np.linalg.norm(points - center, axis=1), 1 - TAIL_FRACTION)
    return build_similarity(np.eye(3), 1 / radius, -center / radius) @ mirror_frame
