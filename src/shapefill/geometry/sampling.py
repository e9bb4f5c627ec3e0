"""Upsampling and downsampling of point clouds and meshes."""

import numpy as np
from numpy.random import Generator
from scipy.spatial import KDTree

from shapefill.geometry.arrays import Array, Points
from shapefill.geometry.shape import Shape
from shapefill.geometry.triangles import compute_area_normals


def upsample_points(points: Points, count: int, rng: Generator) -> Points:
    """Return (count, 3) random points on triangles between neighbors of the (n, 3) `points`."""
    neighbors = KDTree(points).query(points, min(7, len(points)))[1]
    bases = rng.permutation(count) % len(points)
    corners = neighbors[bases[:, None], rng.integers(1, neighbors.shape[1], (count, 2))]
    weights = rng.uniform(0, 0.45, (count, 2, 1))
    return points[bases] + (weights * (points[corners] - points[bases, None])).sum(axis=1)


def sample_surface(shape: Shape, count: int, seed: Generator | int) -> tuple[Points, Array]:
    """Sample `count` points of a mesh uniformly by area, or at most `count` points of a cloud.

    Returns the (k, 3) points and, for each, the index of a nearby row of `shape.points`.
    """
    rng = np.random.default_rng(seed)
    if shape.faces is not None and len(shape.faces):
        points, face_indices = sample_triangles(shape.points[shape.faces].astype(float), count, rng)
        return points, shape.faces[face_indices, 0]
    indices = sample_indices(len(shape.points), count, rng)
    return shape.points[indices], indices


def sample_triangles(corners: Array, count: int, rng: Generator) -> tuple[Points, Array]:
    """Return `count` points, uniform by area on (m, 3, 3) triangles, and each one's triangle.

    trimesh can do this, but its import takes a tenth of a whole command.
    """
    cumulative_areas = np.linalg.norm(compute_area_normals(corners), axis=1).cumsum()
    indices = np.searchsorted(cumulative_areas, rng.random(count) * cumulative_areas[-1])
    weights, origins = rng.random((count, 2, 1)), corners[indices, :1]
    weights = abs(weights - (weights.sum(axis=1, keepdims=True) > 1))  # folds the parallelogram
    return origins[:, 0] + (weights * (corners[indices, 1:] - origins)).sum(axis=1), indices


def sample_indices(total: int, count: int, rng: Generator) -> Array:
    """Return at most `count` distinct indices below `total`, in random order."""
    return rng.choice(total, min(count, total), replace=False)


def sample_rows(rows: Array, count: int, seed: Generator | int = 0) -> Array:
    """Return at most `count` of `rows`, in random order."""
    return rows[sample_indices(len(rows), count, np.random.default_rng(seed))]


def remove_duplicates(points: Points) -> Points:
    order = np.lexsort(points.T)  # several times faster than np.unique on rows
    return points[np.sort(order[np.diff(points[order], axis=0, prepend=np.nan).any(axis=1)])]


def compute_voxel_keys(points: Points, voxel_size: float) -> Array:
    """Return (n,) integers that are equal for the (n, 3) `points` in the same voxel."""
    voxels = ((points - points.min(axis=0)) / voxel_size).astype(np.int64)
    return (voxels[:, 0] << 42) + (voxels[:, 1] << 21) + voxels[:, 2]


def downsample_by_voxel(points: Points, voxel_size: float) -> Array:
    """Return the sorted indices of the first of the (n, 3) `points` in each occupied voxel."""
    return np.sort(np.unique(compute_voxel_keys(points, voxel_size), return_index=True)[1])


def downsample_evenly(points: Points, count: int) -> Array:
    """Return the sorted indices of at most `count` evenly spaced rows of the (n, 3) `points`.

    Each round removes the later point of the closest pairs. This takes O(n log n) time, where
    farthest-point sampling takes O(n²).
    """
    indices = np.arange(len(points))
    while len(indices) > max(count, 1):
        remaining, positions = points[indices], np.arange(len(indices))
        distances, pairs = KDTree(remaining, balanced_tree=False).query(remaining, 2)
        neighbors = np.where(pairs[:, 1] == positions, pairs[:, 0], pairs[:, 1])
        # Only distances decide, so the selection does not depend on the cloud's pose.
        candidates = np.flatnonzero(neighbors < positions)
        if not len(candidates):
            candidates = positions[1:]
        excess_count = len(indices) - count
        fraction = 0.7 if excess_count > count else 0.4
        removal_count = min(excess_count, int(fraction * len(candidates)) + 1)
        order = np.argsort(distances[candidates, 1], kind="stable")
        indices = np.delete(indices, candidates[order[:removal_count]])
    return indices


def downsample_jointly(first: Points, second: Points, count: int) -> tuple[Array, Array]:
    """Return the indices into each cloud of `count` points that are evenly spaced over both."""
    indices = downsample_evenly(np.concatenate([first, second]), count)
    return indices[indices < len(first)], indices[indices >= len(first)] - len(first)


def estimate_spacing(points: Points) -> float:
    """Return the square root of the median surface area per point of the (n, 3) `points`."""
    neighbor_count = min(8, len(points) - 1)
    tree = KDTree(points, balanced_tree=False, compact_nodes=False)
    radii = tree.query(points[:: 1 + len(points) // 2000], [neighbor_count + 1])[0]
    return float(np.median(radii) * np.sqrt(np.pi / neighbor_count))


def sample_points(points: Points, count: int, rng: Generator) -> Points:
    """Return at most `count` distinct random points."""
    return remove_duplicates(sample_rows(points, count, rng))
