"""Physical constraints on completed objects: they share no volume, and are in equilibrium."""

from dataclasses import replace
from itertools import combinations

import numpy as np
from manifold3d import Manifold
from scipy.cluster.hierarchy import DisjointSet
from scipy.spatial import ConvexHull, KDTree

from shapefill.geometry.arrays import Array, Points
from shapefill.geometry.planes import Plane
from shapefill.geometry.shape import Shape
from shapefill.geometry.transforms import build_basis
from shapefill.geometry.triangles import convert_from_manifold, convert_to_manifold
from shapefill.geometry.views import View, compute_clearance
from shapefill.meshing.topology import compute_vertex_normals

MIN_REMAINING_FRACTION = 0.3  # of an object's volume; with less, it is a part of its neighbor
MAX_HULL_OVERLAP = 0.3  # of the smaller hull, unless that is as small as the contents of a bin
WELD_TOLERANCE = 1e-4  # of an object's size; shorter edges would collapse in float32
# In the object's heights above the plane:
LEVELS = np.array([0.004, 0.02, 0.04, 0.07, 0.1, 0.14, 0.19, 0.25])  # the first is in contact
MIN_MARGIN = 0.03  # from the center of mass to the outline of the contacts
MIN_UNDERSIDE_COSINE = 0.2
MAX_FREE_FRACTION = 0.25  # of the extension's vertices, in observed free space


def group_coincident(clouds: dict[int, Points]) -> list[list[int]]:
    """Return the groups of two or more `clouds` whose convex hulls largely coincide."""
    hulls = {n: Manifold.hull_points(cloud.astype(float)) for n, cloud in clouds.items()}
    groups = DisjointSet(clouds)
    for first, second in combinations(clouds, 2):
        smaller, larger = sorted((hulls[first].volume(), hulls[second].volume()))
        if (hulls[first] ^ hulls[second]).volume() > MAX_HULL_OVERLAP * max(smaller, larger / 3):
            groups.merge(first, second)
    return [sorted(group) for group in groups.subsets() if len(group) > 1]


def resolve_overlaps(meshes: dict[int, Shape]) -> dict[int, Shape | None]:
    """Return closed `meshes` that do not intersect, with None for one that lay within others.

    A shared volume goes to the object whose observed surface is nearer to it.
    """
    lows, highs = ({n: f(m.points, axis=0) for n, m in meshes.items()} for f in (np.min, np.max))
    pairs = [
        p for p in combinations(meshes, 2) if all(all(lows[a] < highs[b]) for a in p for b in p)
    ]
    labels = set().union(*pairs)
    solids = {n: convert_to_manifold(meshes[n].points, meshes[n].faces) for n in labels}
    volumes = {label: solid.volume() for label, solid in solids.items()}
    changed = set()
    for pair in pairs:
        overlap = solids[pair[0]] ^ solids[pair[1]]
        if overlap.is_empty():
            continue
        points, distances = convert_from_manifold(overlap)[0], {}
        for label in pair:
            observed = meshes[label].points[meshes[label].fields["observed"] > 0]
            tree = KDTree(observed, balanced_tree=False)
            distances[label] = tree.query(points[:: 1 + len(points) // 200])[0].mean()
        owner, other = sorted(pair, key=distances.__getitem__)
        solids[other] -= solids[owner]
        changed.add(other)
    resolved: dict[int, Shape | None] = dict(meshes)
    for label in changed:
        solid = max(solids[label].decompose(), key=lambda part: part.volume(), default=None)
        resolved[label] = None
        if solid is not None and solid.volume() >= MIN_REMAINING_FRACTION * volumes[label]:
            resolved[label] = replace_surface(meshes[label], solid)
    return resolved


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
    from trimesh import Trimesh

    heights, center = plane.compute_heights(mesh.points), mesh.points.mean(axis=0, dtype=float)
    local = np.column_stack([(mesh.points - center) @ build_basis(plane.normal)[:2].T, heights])
    center_of_mass, height = Trimesh(local, mesh.faces, process=False).center_mass, heights.max()
    margins = ((n, compute_margin(local[heights < n], center_of_mass)) for n in LEVELS * height)
    level = next((level for level, margin in margins if margin > MIN_MARGIN * height), 0)
    if level <= LEVELS[0] * height:
        return mesh
    # What faces down is a height field, so lowering it makes no faces intersect.
    normals = compute_vertex_normals(local, np.asarray(mesh.faces))
    is_lowered = (heights < level) & (normals[:, 2] < -MIN_UNDERSIDE_COSINE)
    points = mesh.points - np.outer(0.99 * heights * is_lowered, plane.normal)
    is_free = compute_clearance(views, points[is_lowered]) > level
    if is_free.sum() > MAX_FREE_FRACTION * len(is_free):
        return mesh
    observed = mesh.fields["observed"] * ~is_lowered
    return replace(mesh, points=points, fields=mesh.fields | {"observed": observed})


def compute_margin(contacts: Points, center_of_mass: Array) -> float:
    """Return how far `center_of_mass` is inside the horizontal outline of (n, 3) `contacts`."""
    if len(contacts) < 4:
        return -np.inf
    outline = ConvexHull((contacts - center_of_mass)[:, :2], qhull_options="QJ")
    return -float(outline.equations[:, 2].max())
