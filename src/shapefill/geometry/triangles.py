"""Normals and connectivity of triangles."""

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from shapefill.geometry.arrays import Array, Points


def compute_area_normals(corners: Array) -> Array:
    """Return the (..., 3) normals of (..., 3, 3) triangles, whose lengths are their areas."""
    edges = corners[..., 1:, :] - corners[..., :1, :]
    return np.cross(edges[..., 0, :], edges[..., 1, :]) / 2


def normalize_vectors(vectors: Points) -> Points:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-30)


def label_components(starts: Array, ends: Array, node_count: int) -> Array:
    """Return the (node_count,) connected component of each node of an undirected graph."""
    graph = coo_array((np.ones(len(starts), bool), (starts, ends)), shape=(node_count,) * 2)
    return connected_components(graph, directed=False)[1]
