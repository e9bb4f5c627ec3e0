"""Closing the boundary loops of an oriented manifold. Lengths are in voxels.

Bridges between facing boundaries divide the gaps into small polygons, which are triangulated. The
result is a closed oriented manifold for any choice of bridges; the choice affects only its shape.
"""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np
from scipy.spatial import KDTree

from shapefill.geometry.arrays import Array, Points
from shapefill.geometry.triangles import compute_area_normals, label_components, normalize_vectors
from shapefill.meshing.topology import (
    compute_edge_keys,
    compute_vertex_normals,
    get_half_edge_vertices,
    pair_half_edges,
)

MAX_BRIDGE_LENGTH = 5.0
MAX_POLYGON_SIZE = 24  # larger polygons are divided first: the triangulation takes cubic time
EDGE_WEIGHT = 0.05  # of a squared edge length, relative to area; it avoids slivers


def close_boundaries(points: Points, faces: Array) -> tuple[Points, Array]:
    """Return `points` and `faces` with the vertices and faces appended that close the mesh."""
    starts, ends = get_half_edge_vertices(faces)
    is_boundary = pair_half_edges(faces)[2] == 1
    if not is_boundary.any():
        return points, faces
    # From here on, indices count boundary vertices. A hole runs against its half-edges.
    order = np.argsort(ends[is_boundary])
    vertices = ends[is_boundary][order]
    successors = np.searchsorted(vertices, starts[is_boundary][order])
    indices = np.full(len(points), -1)
    indices[vertices] = np.arange(len(vertices))
    normals = compute_vertex_normals(points, faces[(indices[faces] >= 0).any(axis=1)])[vertices]
    is_chord = (indices[starts] >= 0) & (indices[ends] >= 0)
    edge_keys = np.unique(compute_edge_keys(indices[starts[is_chord]], indices[ends[is_chord]]))

    components = label_components(starts, ends, len(points))[vertices]
    partners = match_boundaries(points[vertices], normals, successors, components)
    polygons = trace_polygons(successors, partners)
    triangles, centers = triangulate_polygons(points[vertices], normals, polygons, edge_keys)
    vertices = np.r_[vertices, len(points) + np.arange(len(centers))]
    return np.vstack([points, centers]), np.vstack([faces, vertices[triangles]])


def match_boundaries(
    points: Points, normals: Points, successors: Array, components: Array
) -> Array:
    """Return for each boundary vertex the one of another component that it faces, or -1.

    Bridges between two holes of one component would form a tunnel.
    """
    indices = np.arange(len(points))
    tangents = normalize_vectors(points[successors] - points[np.argsort(successors)])
    distances, candidates = KDTree(points).query(points, 24, distance_upper_bound=MAX_BRIDGE_LENGTH)
    starts, columns = np.nonzero(np.isfinite(distances))
    ends, distances = candidates[starts, columns], distances[starts, columns]
    directions = normalize_vectors(points[ends] - points[starts])
    into_hole = np.cross(normals, tangents)
    alignments = (
        np.einsum("ij,ij->i", normals[starts], normals[ends])
        - np.einsum("ij,ij->i", tangents[starts], tangents[ends])
        + np.einsum("ij,ij->i", directions, into_hole[starts] - into_hole[ends])
    ) / 4
    costs = (distances + 0.5) * (2 - alignments)
    order = np.flatnonzero((components[starts] != components[ends]) & (alignments > 0.1))
    order = order[np.argsort(-costs[order], kind="stable")]
    best = np.full(len(points), -1)
    # Of several assignments to one index, the last and cheapest remains.
    best[np.c_[starts[order], ends[order]].ravel()] = np.c_[ends[order], starts[order]].ravel()
    return np.where((best >= 0) & (best[best] == indices), best, -1)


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


def divide_polygon(points: Points, polygon: Array) -> Iterator[Array]:
    """Yield polygons of at most `MAX_POLYGON_SIZE` vertices, cut at their narrowest chords."""
    stack = [polygon]
    while stack:
        polygon = stack.pop()
        count = len(polygon)
        if count <= MAX_POLYGON_SIZE:
            yield polygon
            continue
        ends = np.arange(0, count, 1 + count // 200)
        separations = np.abs(ends[:, None] - ends)
        separations = np.minimum(separations, count - separations)
        lengths = np.linalg.norm(points[polygon[ends], None] - points[polygon[ends]], axis=2)
        costs = np.where(separations > count // 8, lengths / np.maximum(separations, 1), np.inf)
        first, last = np.sort(ends[list(np.unravel_index(costs.argmin(), costs.shape))])
        stack += [polygon[first : last + 1], np.r_[polygon[last:], polygon[: first + 1]]]


def triangulate_polygons(
    points: Points, normals: Points, polygons: list[Array], edge_keys: Array
) -> tuple[Array, Points]:
    """Return (m, 3) triangles that fill `polygons` and repeat no edge, and the vertices they add.

    `edge_keys` are the existing edges. A polygon that would repeat one gets a central vertex.
    """
    groups = defaultdict(list)
    for index, polygon in enumerate(polygons):
        for part in divide_polygon(points, polygon):
            groups[len(part)].append((index, part))
    index_groups, triangles = [], []
    for size, group in groups.items():
        indices, parts = zip(*group, strict=True)
        index_groups.append(np.repeat(indices, size - 2))
        triangles.append(triangulate_minimal_area(points, normals, np.array(parts), edge_keys))
    polygon_indices, faces = np.concatenate(index_groups), np.concatenate(triangles)

    # An existing edge can take one more face, and only if it is a side of the polygon.
    keys = compute_edge_keys(*get_half_edge_vertices(faces))
    _, inverse, counts = np.unique(keys, return_inverse=True, return_counts=True)
    is_repeated = counts[inverse] + np.isin(keys, edge_keys) > 2
    failed = np.unique(polygon_indices[is_repeated.reshape(-1, 3).any(axis=1)])
    fans = [
        np.c_[polygons[index], np.roll(polygons[index], -1), [center] * len(polygons[index])]
        for center, index in enumerate(failed, len(points))
    ]
    centers = np.reshape([points[polygons[index]].mean(axis=0) for index in failed], (-1, 3))
    return np.vstack([faces[~np.isin(polygon_indices, failed)], *fans]), centers


def triangulate_minimal_area(
    points: Points, normals: Points, polygons: Array, edge_keys: Array
) -> Array:
    """Return (k × (n - 2), 3) triangles for (k, n) `polygons` (Barequet and Sharir 1995).

    A triangle costs more when it opposes the `normals` of its vertices.
    """
    count, size = polygons.shape
    costs = np.zeros((count, size, size))
    apexes = np.zeros((count, size, size), int)
    for span in range(2, size):
        starts = np.arange(size - span)[:, None]
        middles, ends = starts + np.arange(1, span), starts + span
        triangles = polygons[:, np.stack(np.broadcast_arrays(starts, middles, ends), axis=-1)]
        vectors = compute_area_normals(points[triangles])
        agreements = np.einsum("...i,...i", vectors, normals[triangles].mean(axis=-2))
        totals = 2 * np.linalg.norm(vectors, axis=-1) - agreements
        totals += costs[:, starts, middles] + costs[:, middles, ends]
        first, last = polygons[:, :-span], polygons[:, span:]
        chord_costs = EDGE_WEIGHT * np.square(points[first] - points[last]).sum(axis=-1)
        keys = compute_edge_keys(first, last)
        chord_costs += 1e6 * (edge_keys.take(np.searchsorted(edge_keys, keys), mode="clip") == keys)
        costs[:, starts[:, 0], ends[:, 0]] = totals.min(axis=-1) + chord_costs
        apexes[:, starts[:, 0], ends[:, 0]] = totals.argmin(axis=-1) + starts[:, 0] + 1

    rows, faces = [], []
    row, start, end = np.arange(count), np.zeros(count, int), np.full(count, size - 1)
    while len(row):
        apex = apexes[row, start, end]
        rows.append(row)
        faces.append(polygons[row[:, None], np.c_[start, apex, end]])
        row, start, end = np.r_[row, row], np.r_[start, apex], np.r_[apex, end]
        is_open = end - start > 1
        row, start, end = row[is_open], start[is_open], end[is_open]
    return np.concatenate(faces)[np.argsort(np.concatenate(rows), kind="stable")]
