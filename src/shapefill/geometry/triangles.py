"""Normals and connectivity of triangles, and their conversion to the solids of manifold3d."""

from typing import TYPE_CHECKING

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from shapefill.geometry.arrays import Array, Points

if TYPE_CHECKING:
    from manifold3d import Manifold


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


def convert_to_manifold(points: Points, faces: Array | None) -> Manifold:
    """Return the solid within (n, 3) `points` and (m, 3) `faces`; empty if they are not closed."""
    from manifold3d import Manifold, Mesh64

    assert faces is not None
    return Manifold(Mesh64(np.array(points, float, order="C"), np.array(faces, "u8", order="C")))


def convert_from_manifold(solid: Manifold) -> tuple[Points, Array]:
    """Return the (n, 3) vertices and the (m, 3) outward faces of `solid`."""
    mesh = solid.to_mesh64()
    return np.array(mesh.vert_properties[:, :3]), np.array(mesh.tri_verts, np.int64)
