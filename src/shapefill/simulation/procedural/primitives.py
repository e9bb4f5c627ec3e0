"""The closed meshes from which procedural shapes are assembled."""

import numpy as np
from numpy.typing import ArrayLike

from shapefill.geometry.arrays import Array, Points
from shapefill.geometry.triangles import normalize_vectors

SIDE_COUNT = 24


type Part = tuple[Points, Array]
"""The vertices and the triangles of a mesh, which have no consistent orientation."""


def compute_signed_power(values: Array, exponent: float) -> Array:
    return np.sign(values) * np.abs(values) ** exponent


def build_outline(exponent: float, side_count: int) -> Array:
    """Return a (side_count, 2) superellipse: `exponent` 1 gives a circle and 0 a square."""
    angles = (np.arange(side_count) + 0.5) * 2 * np.pi / side_count
    return compute_signed_power(np.stack([np.cos(angles), np.sin(angles)], axis=1), exponent)


def build_loft(rings: Array, has_caps: bool = True) -> Part:
    """Return the surface through (ring_count, side_count, 3) `rings`."""
    if has_caps:
        first, last = (np.broadcast_to(rings[i].mean(axis=0), rings[:1].shape) for i in (0, -1))
        rings = np.concatenate([first, rings, last])
    indices = np.arange(rings.size // 3).reshape(rings.shape[:2])
    neighbors = np.roll(indices, -1, axis=1)
    a, b, c, d = indices[:-1], neighbors[:-1], neighbors[1:], indices[1:]
    faces = np.concatenate([np.stack([a, b, c], axis=-1), np.stack([a, c, d], axis=-1)])
    return rings.reshape(-1, 3), faces.reshape(-1, 3)


def build_lathe(
    radii: ArrayLike,
    heights: ArrayLike,
    exponent: float = 1.0,
    xy_scale: ArrayLike = (1, 1),
    side_count: int = SIDE_COUNT,
    has_caps: bool = True,
) -> Part:
    """Return a surface of revolution about Z, with the cross-section of `build_outline`."""
    xy = np.reshape(radii, (-1, 1, 1)) * build_outline(exponent, side_count) * np.asarray(xy_scale)
    z = np.broadcast_to(np.reshape(heights, (-1, 1, 1)), (*xy.shape[:2], 1))
    return build_loft(np.concatenate([xy, z], axis=2), has_caps)


def build_block(
    center: ArrayLike, half_extents: ArrayLike, xy_exponent: float = 0.0, z_exponent: float = 0.0
) -> Part:
    """Return a superellipsoid: both exponents 0 give a box, and both 1 an ellipsoid."""
    half_x, half_y, half_z = np.asarray(half_extents)
    angles = np.linspace(-1.5, 1.5, 10 if z_exponent else 2)
    radii = np.cos(angles) ** z_exponent
    heights = compute_signed_power(np.sin(angles), z_exponent) * half_z
    side_count = SIDE_COUNT if xy_exponent else 4
    vertices, faces = build_lathe(radii, heights, xy_exponent, (half_x, half_y), side_count)
    return vertices + np.asarray(center), faces


def build_tube(path: ArrayLike, radius: float, is_square: bool = False) -> Part:
    """Return a tube along the (n, 3) `path`."""
    points = np.asarray(path, float)
    tangents = normalize_vectors(np.gradient(points, axis=0))
    normals = normalize_vectors(np.cross(tangents, np.eye(3)[abs(tangents).max(axis=0).argmin()]))
    outline = build_outline(0, 4) if is_square else build_outline(1, 10)
    rings = outline @ np.stack([normals, np.cross(tangents, normals)], axis=1)
    return build_loft(points[:, None] + radius * rings)


def mirror_parts(parts: list[Part], axis: int = 1) -> list[Part]:
    """Return `parts` and their reflections along `axis`."""
    return parts + [(vertices * (1 - 2 * np.eye(3)[axis]), faces) for vertices, faces in parts]
