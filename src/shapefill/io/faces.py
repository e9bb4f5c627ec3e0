"""Triangles from the polygons, strips and duplicated vertices that files hold."""

from dataclasses import replace

import numpy as np
from manifold3d import triangulate

from shapefill.geometry.arrays import Array, Points
from shapefill.geometry.shape import Shape
from shapefill.geometry.transforms import build_basis


def build_fan(corner_count: int) -> Array:
    """Return the (corner_count - 2, 3) corners of the triangles around a polygon's first one."""
    return np.array([(0, k, k + 1) for k in range(1, corner_count - 1)], int).reshape(-1, 3)


def triangulate_polygons(corners: Array, lengths: Array, points: Points) -> Array:
    """Return the polygons' triangles in order, as (m, 3) indices into `corners`.

    `corners` are the concatenated indices into `points` of polygons with (k,) `lengths`.
    """
    starts, counts = np.cumsum(lengths) - lengths, np.maximum(lengths - 2, 0)
    triangles = np.repeat(starts, counts)[:, None] + np.arange(3)
    first_rows = np.cumsum(counts) - counts
    for length in np.unique(lengths[lengths > 3]) if len(points) else ():
        mask, fan = lengths == length, build_fan(length)
        outlines = points.take(corners[starts[mask, None] + np.arange(length)], 0, mode="clip")
        outlines = outlines.astype(float) - outlines[:, :1]
        local = np.tile(fan, (len(outlines), 1, 1))
        fan_normals = np.cross(outlines[:, 1:-1], outlines[:, 2:])
        normals = fan_normals.sum(axis=1)
        # A fan would cover the notches of a concave polygon, so that is triangulated in its plane.
        for k in np.flatnonzero(((fan_normals * normals[:, None]).sum(axis=2) < 0).any(axis=1)):
            planar = triangulate([outlines[k] @ build_basis(normals[k])[:2].T])
            local[k] = planar if len(planar) == len(fan) else fan  # else it intersects itself
        triangles[first_rows[mask, None] + np.arange(length - 2)] = starts[mask, None, None] + local
    return triangles


def triangulate_strips(indices: Array) -> Array:
    """Return (m, 3) consistently wound triangles for strips that are separated by -1."""
    indices, positions = indices.astype(np.int64), np.arange(len(indices))
    is_odd = (positions - np.maximum.accumulate(np.where(indices < 0, positions + 1, 0))) % 2 == 1
    faces = np.stack([indices[:-2], indices[1:-1], indices[2:]], axis=1)
    faces = np.where(is_odd[:-2, None], faces[:, [1, 0, 2]], faces)
    return faces[((faces >= 0) & (faces != np.roll(faces, 1, axis=1))).all(axis=1)]


def find_unique_rows(rows: Array) -> tuple[Array, Array]:
    """Return the ascending indices of first occurrences, and each row's index among them."""
    order = np.lexsort(rows.T)
    is_first = np.r_[True, np.diff(rows[order], axis=0).any(axis=1)][: len(rows)]
    first_indices = np.empty_like(order)
    first_indices[order] = order[is_first][np.cumsum(is_first) - 1]
    return np.unique(first_indices, return_inverse=True)


def is_closed_mesh(shape: Shape) -> bool:
    """Return whether `shape` has faces, and each of their edges has an opposite one."""
    if shape.faces is None or not len(shape.faces):
        return False
    starts, ends = shape.faces.astype(np.int64), np.roll(shape.faces, 1, axis=1).astype(np.int64)
    return np.array_equal(np.sort(starts << 32 | ends, None), np.sort(ends << 32 | starts, None))


def weld_seams(shape: Shape) -> Shape:
    """Merge the coincident vertices of an open mesh: formats split them at seams and creases."""
    if shape.faces is None or not len(shape.faces) or is_closed_mesh(shape):
        return shape
    indices, inverse = find_unique_rows(shape.points)
    fields = {name: column[indices] for name, column in shape.fields.items()}
    return replace(shape, points=shape.points[indices], faces=inverse[shape.faces], fields=fields)
