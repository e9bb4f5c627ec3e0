"""Plane detection by RANSAC."""

import numpy as np
from numpy.random import Generator
from scipy.spatial import KDTree

from shapefill.geometry.arrays import Array, Points
from shapefill.geometry.planes import Plane
from shapefill.geometry.sampling import sample_rows

HYPOTHESIS_COUNT = 400
SCORED_POINT_COUNT = 1500
NEIGHBOR_COUNT = 48  # a hypothesis joins a point to two of its neighbors, to find small planes too
REFIT_COUNT = 3
MIN_SUPPORT = 12
MIN_LEVEL_COSINE = np.cos(np.radians(10))


def fit_plane(points: Points) -> Plane:
    """Return the least-squares plane of (n, 3) `points`. The sign of its normal is arbitrary."""
    center = points.mean(axis=0)
    normal = np.linalg.eigh((points - center).T @ (points - center))[1][:, 0]
    return Plane(normal, float(center @ normal))


def orient_plane(plane: Plane, direction: Array) -> Plane:
    """Return `plane` with its normal on the side of the (3,) `direction`."""
    return plane if plane.normal @ direction >= 0 else Plane(-plane.normal, -plane.offset)


def find_planes(
    points: Points, tolerance: float, rng: Generator, up: Array | None = None, max_count: int = 3
) -> list[Plane]:
    """Return up to `max_count` planes, by descending number of points.

    A plane's points, those of the (n, 3) `points` within `tolerance`, are excluded from later ones.
    With `up`, only planes within 10° of level are found, and their normals point up. Otherwise each
    normal points towards the centroid of `points`.
    """
    remaining = sample_rows(points, SCORED_POINT_COUNT, rng).astype(float)
    centroid, planes = remaining.mean(axis=0), list[Plane]()
    while len(planes) < max_count and len(remaining) >= MIN_SUPPORT:
        if (plane := find_largest_plane(remaining, tolerance, rng, up)) is None:
            break
        inwards = plane.normal * plane.compute_heights(centroid)
        planes.append(orient_plane(plane, inwards if up is None else up))
        remaining = remaining[np.abs(plane.compute_heights(remaining)) > tolerance]
    return planes


def find_largest_plane(
    points: Points, tolerance: float, rng: Generator, up: Array | None
) -> Plane | None:
    anchors = points[rng.integers(len(points), size=HYPOTHESIS_COUNT)]
    neighbors = KDTree(points).query(anchors, min(NEIGHBOR_COUNT, len(points)))[1]
    columns = rng.integers(neighbors.shape[1] // 3, neighbors.shape[1], (2, HYPOTHESIS_COUNT))
    normals = np.cross(*(points[neighbors[np.arange(HYPOTHESIS_COUNT), columns]] - anchors))
    lengths = np.linalg.norm(normals, axis=1)
    normals /= np.where(lengths > 0, lengths, 1)[:, None]
    is_valid = lengths > 0 if up is None else np.abs(normals @ up) > MIN_LEVEL_COSINE
    heights = points @ normals.T - (anchors * normals).sum(axis=1)
    # MSAC: a point near the plane counts for more than one at the limit of the tolerance.
    scores = np.maximum(1 - np.square(heights / tolerance), 0).sum(axis=0) * is_valid
    if not scores.any():
        return None
    is_on_plane = np.abs(heights[:, scores.argmax()]) < tolerance
    for _ in range(REFIT_COUNT):
        if is_on_plane.sum() < MIN_SUPPORT:
            return None
        plane = fit_plane(points[is_on_plane])
        is_on_plane = np.abs(plane.compute_heights(points)) < tolerance
    return plane if up is None or abs(plane.normal @ up) > MIN_LEVEL_COSINE else None
