"""Closing the boundary loops of an oriented manifold. Lengths are in voxels.

Bridges between facing boundaries divide the gaps into small polygons, which are triangulated. The
result is a closed oriented manifold for any choice of bridges; the choice affects only its shape.
"""

from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from shapefill.geometry.arrays import Array, Points
from shapefill.geometry.transforms import build_basis
from shapefill.geometry.triangles import label_components, normalize_vectors
from shapefill.meshing import topology
from shapefill.meshing.topology import compute_edge_keys, get_half_edge_vertices

MAX_BRIDGE_LENGTH = 5.0


class Boundary(NamedTuple):
    """The boundary loops of a mesh. The last three fields count only its `vertices`."""

    vertices: Array  # (k,) indices into the mesh
    normals: Points  # (k, 3)
    successors: Array  # (k,) the next vertex of a hole, which runs against its half-edges
    edge_keys: Array  # of all edges between two of them


def find_boundary(points: Points, faces: Array) -> Boundary:
    starts, ends = get_half_edge_vertices(faces)
    is_boundary = topology.pair_half_edges(faces)[2] == 1
    order = np.argsort(ends[is_boundary])
    vertices = ends[is_boundary][order]
    successors = np.searchsorted(vertices, starts[is_boundary][order])
    indices = np.full(len(points), -1)
    indices[vertices] = np.arange(len(vertices))
    border_faces = faces[(indices[faces] >= 0).any(axis=1)]
    normals = topology.compute_vertex_normals(points, border_faces)[vertices]
    is_chord = (indices[starts] >= 0) & (indices[ends] >= 0)
    edge_keys = np.unique(compute_edge_keys(indices[starts[is_chord]], indices[ends[is_chord]]))
    return Boundary(vertices, normals, successors, edge_keys)


def close_boundaries(points: Points, faces: Array) -> tuple[Points, Array]:
    """Return `points` and `faces` with the vertices and faces appended that close the mesh.

    A bridge joins two components: between two holes of one, it would form a tunnel.
    """
    vertices, normals, successors, _ = boundary = find_boundary(points, faces)
    components = label_components(*get_half_edge_vertices(faces), len(points))[vertices]
    rim, indices = points[vertices], np.arange(len(vertices))
    tangents = normalize_vectors(rim[successors] - rim[np.argsort(successors)])
    distances, candidates = KDTree(rim).query(rim, 24, distance_upper_bound=MAX_BRIDGE_LENGTH)
    starts, columns = np.nonzero(np.isfinite(distances))
    ends, distances = candidates[starts, columns], distances[starts, columns]
    directions = normalize_vectors(rim[ends] - rim[starts])
    into_hole = np.cross(normals, tangents)
    alignments = (
        np.einsum("ij,ij->i", normals[starts], normals[ends])
        - np.einsum("ij,ij->i", tangents[starts], tangents[ends])
        + np.einsum("ij,ij->i", directions, into_hole[starts] - into_hole[ends])
    ) / 4
    costs = (distances + 0.5) * (2 - alignments)
    order = np.flatnonzero((components[starts] != components[ends]) & (alignments > 0.1))
    order = order[np.argsort(-costs[order], kind="stable")]
    best = np.full(len(rim), -1)
    # Of several assignments to one index, the last and cheapest remains.
    best[np.c_[starts[order], ends[order]].ravel()] = np.c_[ends[order], starts[order]].ravel()
    partners = np.where((best >= 0) & (best[best] == indices), best, -1)
    points, patch = fill_polygons(points, boundary, trace_polygons(successors, partners))
    return points, np.vstack([faces, patch])


def trace_polygons(successors: Array, partners: Array) -> list[Array]:
    """Return the vertex cycles that the boundary loops and the bridges to `partners` enclose."""
    indices = np.arange(len(successors))
    while True:
        # A polygon that arrives at a vertex crosses its bridge, then follows that loop.
        departures = np.where(partners >= 0, partners, indices)
        arrivals = successors[departures]
        labels = label_components(indices, arrivals, len(indices))
        # A bridge with one polygon on both sides is the only one of its loop, or crosses another.
        is_invalid = (partners >= 0) & (labels == labels[departures])
        if not is_invalid.any():
            break
        partners = np.where(is_invalid, -1, partners)
    polygons = []
    for start in np.unique(labels, return_index=True)[1].tolist():
        cycle, vertex = list[int](), start
        while not cycle or vertex != start:
            cycle += [vertex] if partners[vertex] < 0 else [vertex, partners[vertex]]
            vertex = arrivals[vertex]
        polygons.append(np.array(cycle))
    return polygons


def triangulate_loops(points: Points, loops: list[Array], normal: Array) -> Array:
    """Return the (m, 3) triangles within `loops` of vertices, as seen from the side `normal`."""
    from manifold3d import triangulate

    axes = build_basis(normal + 1e-12)[:2].T
    triangles = triangulate([points[loop] @ axes for loop in loops], allow_convex=False)
    return np.concatenate(loops)[triangles]


def fill_polygons(
    points: Points, boundary: Boundary, polygons: list[Array]
) -> tuple[Points, Array]:
    """Return `points` with any new vertices, and the faces that fill `polygons` of `boundary`.

    A polygon whose triangles would repeat an edge gets a central vertex.
    """
    edge_keys, faces = set(boundary.edge_keys.tolist()), [np.empty((0, 3), int)]
    corners, centers = points[boundary.vertices], list[Array]()
    for polygon in polygons:
        triangles = triangulate_loops(corners, [polygon], compute_loop_normal(corners[polygon]))
        chords = set(compute_edge_keys(*get_half_edge_vertices(triangles)).tolist())
        chords -= set(compute_edge_keys(polygon, np.roll(polygon, 1)).tolist())
        if chords.isdisjoint(edge_keys) and len(chords) == len(polygon) - 3:
            faces.append(boundary.vertices[triangles])
            edge_keys |= chords
        else:
            loop, center = boundary.vertices[polygon], len(points) + len(centers)
            faces.append(np.c_[loop, np.roll(loop, -1), np.full_like(loop, center)])
            centers.append(points[loop].mean(axis=0))
    return np.vstack([points, *centers]), np.vstack(faces)


def compute_loop_normal(loop: Points) -> Array:
    """Return the (3,) normal of a polygon of (n, 3) points, whose length is twice its area."""
    return np.cross(loop - loop[0], np.roll(loop, -1, axis=0) - loop[0]).sum(axis=0)
