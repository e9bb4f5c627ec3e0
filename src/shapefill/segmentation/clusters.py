"""Euclidean clustering."""

import numpy as np
from scipy.spatial import KDTree

from shapefill.geometry.arrays import Array, Points
from shapefill.geometry.sampling import compute_voxel_keys
from shapefill.geometry.triangles import label_components

VOXELS_PER_DISTANCE = 3


def label_clusters(points: Points, distance: float) -> Array:
    """Return the (n,) single-linkage cluster of each of (n, 3) `points`, numbered from 0.

    Clusters are numbered by descending area, as measured in occupied voxels. Points are linked
    through one representative in each voxel of a third of `distance`, so that the cost does not
    grow with their density.
    """
    if not len(points):
        return np.zeros(0, int)
    keys = compute_voxel_keys(points, distance / VOXELS_PER_DISTANCE)
    _, representatives, voxel_indices = np.unique(keys, return_index=True, return_inverse=True)
    pairs = KDTree(points[representatives]).query_pairs(distance, output_type="ndarray")
    labels = label_components(pairs[:, 0], pairs[:, 1], len(representatives))
    ranks = np.argsort(-np.bincount(labels), kind="stable").argsort()
    return ranks[labels][voxel_indices]
