"""Distances between two point clouds."""

import numpy as np
from scipy.spatial import KDTree

from shapefill.geometry.arrays import Array, Points


def compute_nearest_distances(points: Points, targets: Points) -> Array:
    """Return the (n,) distances from (n, 3) `points` to the nearest of (m, 3) `targets`."""
    return KDTree(targets, balanced_tree=False).query(points)[0]


def find_approximate_nearest(points: Points, targets: Points) -> tuple[Array, Array]:
    """Return the (n,) distances and indices of `targets` at most 1.5 times as far as the nearest.

    For `points` far from `targets`, this is many times faster than an exact search.
    """
    return KDTree(targets, balanced_tree=False, compact_nodes=False).query(points, eps=0.5)


def compute_diagonal(points: Points) -> float:
    """Return the length of the diagonal of the axis-aligned bounding box of (n, 3) `points`."""
    return float(np.linalg.norm(np.ptp(points, axis=0)))


def compute_radii(points: Points) -> Array:
    """Return the (n,) distances of (n, 3) `points` from their median."""
    return np.linalg.norm(points - np.median(points, axis=0), axis=1)


def select_core(points: Points, radius_factor: float = 2.0) -> Points:
    """Return the `points` within `radius_factor` times the radius that holds 80% of them."""
    distances = compute_radii(points)
    return points[distances <= radius_factor * np.quantile(distances, 0.8)]


def estimate_radius(points: Points) -> float:
    """Return the RMS radius of (n, 3) `points`, without those that are far from the rest."""
    return float(np.sqrt(select_core(points).var(axis=0).sum()))


def compute_size(points: Points) -> float:
    """Return the extent of (n, 3) `points` along their longest principal axis."""
    centered = points - points.mean(axis=0)
    return float(np.ptp(centered @ np.linalg.eigh(centered.T @ centered)[1], axis=0).max())
