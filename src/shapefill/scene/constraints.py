"""Physical constraints on completed objects: they share no volume, and are in equilibrium."""

from dataclasses import replace
from itertools import combinations
from typing import TYPE_CHECKING

import numpy as np
from scipy.cluster.hierarchy import DisjointSet
from scipy.spatial import ConvexHull, KDTree

from shapefill.geometry.arrays import Array, Points
from shapefill.geometry.planes import Plane
from shapefill.geometry.shape import Shape
from shapefill.geometry.transforms import build_basis, build_similarity, transform_points
from shapefill.geometry.triangles import convert_from_manifold, convert_to_manifold
from shapefill.geometry.views import View, compute_clearance

if TYPE_CHECKING:
    from manifold3d import Manifold

MIN_REMAINING_FRACTION = 0.3  # of an object's volume; with less, it is a part of its neighbor
MAX_HULL_OVERLAP = 0.3  # of the smaller hull
WELD_TOLERANCE = 1e-4  # of an object's size; shorter edges would collapse in float32
# In the object's heights above the plane:
LEVELS = np.array([0.004, 0.02, 0.04, 0.07, 0.1, 0.14, 0.19, 0.25])  # the first is in contact
MIN_MARGIN = 0.03  # from the center of mass to the outline of the contacts
MAX_FREE_FRACTION = 0.25  # of the extension's vertices, in observed free space


def group_coincident(clouds: dict[int, Points]) -> list[list[int]]:
    """Return the groups of two or more `clouds` whose convex hulls largely coincide."""
    from manifold3d import Manifold

    hulls = {n: Manifold.hull_points(cloud.astype(float)) for n, cloud in clouds.items()}
    groups = DisjointSet(clouds)
    for first, second in combinations(clouds, 2):
        smaller_volume = min(hulls[first].volume(), hulls[second].volume())
        if (hulls[first] ^ hulls[second]).volume() > MAX_HULL_OVERLAP * smaller_volume:
            groups.merge(first, second)
    return [sorted(group) for group in groups.subsets() if len(group) > 1]


def resolve_overlaps(meshes: dict[int, Shape]) -> dict[int, Shape | None]:
    """Return closed `meshes` that do not intersect, with None for one that lay within others.

    A shared volume goes to the object whose observed surface is nearer to it.
    """
    solids = {label: convert_to_manifold(mesh.points, mesh.faces) for label, mesh in meshes.items()}
    volumes = {label: solid.volume() for label, solid in solids.items()}
    changed = set()
    for pair in combinations(meshes, 2):
        overlap = solids[pair[0]] ^ solids[pair[1]]
        if overlap.is_empty():
            continue
        center_distances = {label: compute_distance(meshes[label], overlap) for label in pair}
        owner, other = sorted(pair, key=center_distances.__getitem__)
        solids[other] -= solids[owner]
        changed.add(other)
    resolved: dict[int, Shape | None] = dict(meshes)
    for label in changed:
        solid = max(solids[label].decompose(), key=lambda part: part.volume(), default=None)
        if solid is None or solid.volume() < MIN_REMAINING_FRACTION * volumes[label]:
            resolved[label] = None
        else:
            resolved[label] = replace_surface(meshes[label], solid)
    return resolved


def compute_distance(mesh: Shape, region: Manifold) -> float:
    """Return the mean distance from the vertices of `region` to the observed ones of `mesh`."""
    points = convert_from_manifold(region)[0]
    tree = KDTree(mesh.points[mesh.fields["observed"] > 0], balanced_tree=False)
    return float(tree.query(points[:: 1 + len(points) // 200])[0].mean())


def replace_surface(mesh: Shape, solid: Manifold) -> Shape:
    """Return the surface of `solid`, with the fields of the nearest vertices of `mesh`."""
    tolerance = WELD_TOLERANCE * np.ptp(mesh.points, axis=0).max()
    points, faces = convert_from_manifold(solid.as_original().simplify(tolerance))
    distances, nearest = KDTree(mesh.points, balanced_tree=False).query(points)
    fields = {name: values[nearest] for name, values in mesh.fields.items()}
    fields["observed"] = fields["observed"] * (distances <= tolerance)
    return replace(mesh, points=points, faces=faces, fields=fields)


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
    height = points[:, 2].max()
    center_of_mass = Trimesh(points, mesh.faces, process=False).center_mass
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
