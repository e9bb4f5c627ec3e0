"""Extension of an object's underside to the support plane, where its equilibrium requires it."""

from dataclasses import replace

import numpy as np
from scipy.spatial import ConvexHull

from shapefill.geometry.arrays import Array, Points
from shapefill.geometry.manifolds import convert_from_manifold, convert_to_manifold
from shapefill.geometry.planes import Plane
from shapefill.geometry.shape import Shape
from shapefill.geometry.transforms import build_basis, build_similarity, transform_points
from shapefill.geometry.views import View, compute_clearance
from shapefill.scene.overlaps import replace_surface

# In the object's heights above the plane:
LEVELS = np.array([0.004, 0.02, 0.04, 0.07, 0.1, 0.14, 0.19, 0.25])  # the first is in contact
MIN_MARGIN = 0.03  # from the center of mass to the outline of the contacts
MAX_FREE_FRACTION = 0.25  # of the extension's vertices, in observed free space


def extend_underside(mesh: Shape, plane: Plane, views: tuple[View, ...]) -> Shape:
    """Return the closed `mesh`, with the least extension down to `plane` on which it is stable.

    An object at rest has its center of mass over its contacts, but a prior rounds off a hidden
    underside. `mesh` is unchanged if it is stable, or if no low extension in unobserved space makes
    it so, as for an object that leans or stands on another.
    """
    from manifold3d import Manifold, OpType
    from trimesh import Trimesh

    center = mesh.points.mean(axis=0, dtype=float)
    rotation = build_basis(plane.normal)
    origin = center - plane.compute_heights(center) * plane.normal
    to_local = build_similarity(rotation, 1.0, -rotation @ origin)
    points = transform_points(to_local, mesh.points)
    height, center_of_mass = (
        points[:, 2].max(),
        Trimesh(points, mesh.faces, process=False).center_mass,
    )
    levels = LEVELS * height
    margins = [compute_margin(points[points[:, 2] < level], center_of_mass) for level in levels]
    stable = np.flatnonzero(np.array(margins) > MIN_MARGIN * height)
    if not len(stable) or stable[0] == 0:
        return mesh

    solid = convert_to_manifold(points, mesh.faces)
    prisms = [solid.slice(level).extrude(level) for level in levels[1 : stable[0] + 1]]
    extension = Manifold.batch_boolean(prisms, OpType.Add)
    from_local = np.linalg.inv(to_local)
    if views and not extension.is_empty():
        corners = transform_points(from_local, convert_from_manifold(extension)[0])
        if np.mean(compute_clearance(views, corners) > levels[stable[0]]) > MAX_FREE_FRACTION:
            return mesh
    extended = max((solid + extension).decompose(), key=lambda part: part.volume())
    local_mesh = replace_surface(replace(mesh, points=points), extended)
    return replace(local_mesh, points=transform_points(from_local, local_mesh.points))


def compute_margin(contacts: Points, center_of_mass: Array) -> float:
    """Return how far `center_of_mass` is inside the horizontal outline of (n, 3) `contacts`."""
    if len(contacts) < 4:
        return -np.inf
    outline = ConvexHull((contacts - center_of_mass)[:, :2], qhull_options="QJ")
    return -float(outline.equations[:, 2].max())
