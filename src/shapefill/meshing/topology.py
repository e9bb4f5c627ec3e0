"""Connectivity of triangle meshes. Half-edge 3f + c runs from corner c of face f to the next."""

import numpy as np
from scipy.sparse import coo_array, csr_array

from shapefill.geometry.arrays import Array, Points
from shapefill.geometry.triangles import label_components

SPLIT_OFFSET = 0.03  # the fraction by which a split vertex moves towards its faces' centroid


def get_half_edge_vertices(faces: Array) -> tuple[Array, Array]:
    """Return the (3m,) start and end vertices of the half-edges of (m, 3) `faces`."""
    return faces.ravel(), np.roll(faces, -1, axis=1).ravel()


def compute_edge_keys(starts: Array, ends: Array) -> Array:
    """Return an integer for each edge that does not depend on its direction."""
    return (np.minimum(starts, ends).astype(np.int64) << 32) + np.maximum(starts, ends)


def pair_half_edges(faces: Array) -> tuple[Array, Array, Array]:
    """Return the two half-edges of each edge with two faces, and (3m,) face counts of all edges."""
    keys = compute_edge_keys(*get_half_edge_vertices(faces))
    order = np.argsort(keys)
    starts = np.flatnonzero(np.diff(keys[order], prepend=-1))
    counts = np.diff(starts, append=len(keys))
    face_counts = np.empty(len(keys), np.int32)
    face_counts[order] = np.repeat(counts, counts)
    starts = starts[counts == 2]
    return order[starts], order[starts + 1], face_counts


def label_sides(starts: Array, ends: Array, is_opposed: Array, node_count: int) -> Array:
    """Return (2, node_count) components of the nodes as they are oriented, and reversed.

    An edge connects equal orientations of its nodes, or opposite ones where it `is_opposed`.
    """
    ends = ends + node_count * is_opposed
    starts, ends = np.r_[starts, starts + node_count], np.r_[ends, ends + node_count]
    return label_components(starts, ends % (2 * node_count), 2 * node_count).reshape(2, -1)


def label_face_components(faces: Array) -> Array:
    """Return the (m,) component of each face; faces that share a vertex are connected."""
    starts, ends = np.tile(faces[:, 0], 2), faces[:, 1:].T.ravel()
    return label_components(starts, ends, faces.max(initial=0) + 1)[faces[:, 0]]


def compute_vertex_normals(points: Points, faces: Array) -> Points:
    """Return (n, 3) unit normals, weighted by area."""
    import igl

    mesh = np.array(points, float), np.array(faces, "i8")
    return np.nan_to_num(igl.per_vertex_normals(*mesh, igl.PER_VERTEX_NORMALS_WEIGHTING_TYPE_AREA))


def build_averaging_matrix(faces: Array, vertex_count: int) -> csr_array:
    """Return the matrix that averages the neighbors of each vertex of a closed mesh."""
    starts, ends = get_half_edge_vertices(faces.astype(np.int32))
    weights = 1 / np.bincount(starts)[starts]
    return coo_array((weights, (starts, ends)), shape=(vertex_count,) * 2).tocsr()


def split_nonmanifold_vertices(points: Points, faces: Array) -> tuple[Points, Array]:
    """Return a mesh with one vertex for each fan of `faces`, and no unreferenced vertices.

    Every edge must have one face, or two that are oriented consistently. The copies of a vertex
    move apart, so that a reader that merges equal coordinates does not undo the split.
    """
    first, second, _ = pair_half_edges(faces)
    opposite = np.r_[second, first]
    following = opposite + np.where(opposite % 3 == 2, -2, 1)
    fans = label_components(np.r_[first, second], following, faces.size)
    sources = np.empty(fans.max(initial=-1) + 1, np.int64)
    sources[fans] = faces.ravel()
    split_points = points[sources]
    corners = np.flatnonzero((np.bincount(sources)[sources] > 1)[fans])
    offsets = points[faces[corners // 3]].mean(axis=1) - split_points[fans[corners]]
    weights = SPLIT_OFFSET / np.bincount(fans[corners])[fans[corners]]
    np.add.at(split_points, fans[corners], weights[:, None] * offsets)
    return split_points, fans.reshape(-1, 3).astype(np.int64)


def split_edges(points: Points, faces: Array, length: float, mask: Array) -> tuple[Points, Array]:
    """Bisect the edges that exceed `length` and are True in the (3m,) `mask` of half-edges."""
    starts, ends = get_half_edge_vertices(faces)
    is_split = mask & (np.linalg.norm(points[starts] - points[ends], axis=1) > length)
    keys, indices = np.unique(compute_edge_keys(starts, ends)[is_split], return_inverse=True)
    midpoints = np.full(faces.shape, -1)
    midpoints.flat[is_split] = len(points) + indices
    is_split = midpoints >= 0
    counts = is_split.sum(axis=1)
    # Rotate each face so that its first edge is split and, unless all are, its last is not.
    rotations = np.argmax(is_split & ~np.roll(is_split, 1, axis=1), axis=1)
    columns = (rotations[:, None] + np.arange(3)) % 3
    vertices = np.hstack([np.take_along_axis(part, columns, 1) for part in (faces, midpoints)])
    patterns = (
        [[0, 1, 2]],
        [[0, 3, 2], [3, 1, 2]],
        [[0, 3, 2], [3, 4, 2], [3, 1, 4]],
        [[0, 3, 5], [3, 1, 4], [5, 4, 2], [3, 4, 5]],
    )
    parts = [vertices[counts == n][:, pattern].reshape(-1, 3) for n, pattern in enumerate(patterns)]
    centers = (points[keys >> 32] + points[keys & 0xFFFFFFFF]) / 2
    return np.vstack([points, centers]), np.vstack(parts)
