"""Convex collision geometry: boxes and cylinders where they fit, and otherwise convex hulls."""

from typing import NamedTuple

import numpy as np
from manifold3d import Manifold, OpType
from scipy.optimize import linprog
from scipy.spatial import ConvexHull

from shapefill.geometry.arrays import Array, Points
from shapefill.geometry.transforms import get_rotation, get_scale, transform_points
from shapefill.geometry.triangles import convert_from_manifold

# The volume that a part's hull may add, over that of the part's hull and of the whole object's.
MAX_PART_EXCESS, MAX_OBJECT_EXCESS = 0.07, 0.008
CUT_NORMALS = np.array([[1, 0, 0], [0, 1, 0], [0, 0, 1], [1, 1, 0], [1, -1, 0]])


class Geom(NamedTuple):
    """A box, or a cylinder along its Z axis."""

    type: str
    rotation: Array  # (3, 3) whose columns are its axes
    center: Array
    half_sizes: Array  # (3,)

    def build_solid(self) -> Manifold:
        is_box = self.type == "box"
        unit = Manifold.cube((2, 2, 2), True) if is_box else Manifold.cylinder(2, 1, 1, 64, True)
        return unit.transform(np.column_stack([self.rotation * self.half_sizes, self.center]))

    def transform(self, matrix: Array) -> Geom:
        """Return the geom after the (4, 4) similarity `matrix`."""
        center, sizes = transform_points(matrix, self.center), get_scale(matrix) * self.half_sizes
        return Geom(self.type, get_rotation(matrix) @ self.rotation, center[0], sizes)

    def inscribe(self, solid: Manifold) -> Geom:
        """Return the largest geom of this type and rotation within the convex `solid`."""
        center = get_vertices(solid).mean(axis=0)
        planes = list_planes(solid.translate(-center))
        supports, to_sizes = np.abs(planes[:, :3] @ self.rotation), np.eye(3)
        if self.type == "cylinder":
            supports[:, :2] = np.hypot(*supports.T[:2])[:, None] / 2
            to_sizes = np.array([[1.0, 0], [1, 0], [0, 1]])
        # A common scale of all sizes counts the most, so that none is traded for another.
        costs = np.r_[0, 0, 0, -10, -1 / self.half_sizes @ to_sizes]
        to_sizes = np.c_[self.half_sizes, to_sizes]
        bounds = [(None, None)] * 3 + [(0, None)] * to_sizes.shape[1]
        constraints = np.c_[planes[:, :3], supports @ to_sizes]
        x = linprog(costs, constraints, -planes[:, 3], bounds=bounds).x
        return self._replace(center=center + x[:3], half_sizes=to_sizes @ x[3:])


def unite_geoms(geoms: list[Geom]) -> tuple[Points, Array]:
    """Return the vertices and faces of the union of `geoms`."""
    # Nearly coplanar faces would give vertices that merge in single precision.
    rng = np.random.default_rng(0)
    sizes = [geom.half_sizes - rng.uniform(0, 0.03, 3) * geom.half_sizes.min() for geom in geoms]
    solids = [g._replace(half_sizes=s).build_solid() for g, s in zip(geoms, sizes, strict=True)]
    union = Manifold.batch_boolean(solids, OpType.Add)
    return convert_from_manifold(union.simplify(1e-3 * min(g.half_sizes.min() for g in geoms)))


def get_vertices(solid: Manifold) -> Points:
    return convert_from_manifold(solid)[0]


def list_planes(solid: Manifold) -> Array:
    """Return the (k, 4) planes of a convex `solid`, with outward unit normals."""
    return ConvexHull(get_vertices(solid), qhull_options="QJ").equations


def decompose_solid(solid: Manifold) -> list[Manifold]:
    """Return convex parts that cover `solid`, by bisecting it where that removes the most volume.

    This is the greedy search of V-HACD (Mamou 2016), over a few planes through each part's center.
    """
    parts, pending, max_excess = [], [solid], MAX_OBJECT_EXCESS * solid.hull().volume()
    while pending:
        hull = (part := pending.pop()).hull()
        if hull.volume() - part.volume() < max(max_excess, MAX_PART_EXCESS * hull.volume()):
            parts.append(hull)
            continue
        points = get_vertices(hull)
        normals = CUT_NORMALS @ np.linalg.eigh(np.cov(points.T))[1].T[::-1]
        normals /= np.linalg.norm(normals, axis=1, keepdims=True)
        extents, cuts = np.quantile(points @ normals.T, [0, 1], axis=0), []
        for normal, extent in zip(normals, extents.T, strict=True):
            offset, width = extent.mean(), np.ptp(extent)
            pieces = [p for half in part.split_by_plane(normal, offset) for p in half.decompose()]
            # Where no cut helps yet, as in a bowl, that across the longest side is preferred.
            cuts.append((sum(p.hull().volume() for p in pieces) / width**0.2, pieces))
        pending += min(cuts, key=lambda cut: cut[0])[1]
    return parts


def separate_parts(first: Manifold, second: Manifold, share: float) -> tuple[Manifold, Manifold]:
    """Trim two convex solids at one plane, across the face normal of least penetration.

    `first` loses the fraction `share` of the penetration's depth.
    """
    bounds = np.reshape([first.bounding_box(), second.bounding_box()], (2, 2, 3))
    if (bounds[:, 0].max(axis=0) > bounds[:, 1].min(axis=0)).any() or (first ^ second).is_empty():
        return first, second
    normals = np.vstack([list_planes(first)[:, :3], -list_planes(second)[:, :3]])
    upper = (get_vertices(first) @ normals.T).max(axis=0)
    lower = (get_vertices(second) @ normals.T).min(axis=0)
    best = np.argmin(upper - lower)
    offset = upper[best] - share * (upper[best] - lower[best])
    return first.trim_by_plane(-normals[best], -offset), second.trim_by_plane(normals[best], offset)
