"""Detection and removal of the volume that two completed objects share."""

from dataclasses import replace
from itertools import combinations
from typing import TYPE_CHECKING

import numpy as np
from scipy.cluster.hierarchy import DisjointSet
from scipy.spatial import KDTree

from shapefill.geometry.arrays import Points
from shapefill.geometry.manifolds import convert_from_manifold, convert_to_manifold
from shapefill.geometry.shape import Shape

if TYPE_CHECKING:
    from manifold3d import Manifold

MIN_REMAINING_FRACTION = 0.3  # of an object's volume; with less, it is a part of its neighbor
MAX_HULL_OVERLAP = 0.3  # of the smaller hull
WELD_TOLERANCE = 1e-4  # of an object's size; shorter edges would collapse in float32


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
