"""Approximate convex decomposition by CoACD (Wei et al. 2022)."""

from itertools import combinations, product
from typing import TYPE_CHECKING

import numpy as np
from manifold3d import Manifold

from shapefill.geometry.triangles import (
    compute_area_normals,
    convert_from_manifold,
    convert_to_manifold,
)
from shapefill.progress import Progress

if TYPE_CHECKING:
    from trimesh import Trimesh

SIMPLIFICATION_TOLERANCE = 0.005  # of the mesh's longest side
MAX_CONCAVITY = 0.1  # CoACD's threshold, in halves of the longest side
SEARCH_SETTINGS = {"mcts_nodes": 6, "mcts_iterations": 10, "mcts_max_depth": 2, "resolution": 500}


def decompose_meshes(meshes: list[Trimesh], progress: Progress) -> list[list[Trimesh]]:
    """Return convex parts for each of the disjoint closed `meshes`, which share a frame with +Z up.

    A part bridges concavities, so it is trimmed where it would penetrate another mesh's part.
    """
    from trimesh import Trimesh

    bodies = []
    for index, mesh in enumerate(meshes):
        progress("decomposing into convex parts", index / len(meshes))
        bodies.append(decompose_mesh(mesh))
    for first, second in combinations(bodies, 2):
        for i, j in product(range(len(first)), range(len(second))):
            if not (first[i] ^ second[j]).is_empty():
                first[i], second[j] = separate_parts(first[i], second[j])
    return [
        [
            Trimesh(*convert_from_manifold(part), process=False)
            for part in parts
            if part.volume() > 0
        ]
        for parts in bodies
    ]


def decompose_mesh(mesh: Trimesh) -> list[Manifold]:
    import coacd

    solid = convert_to_manifold(mesh.vertices, mesh.faces)
    simplified = solid.simplify(SIMPLIFICATION_TOLERANCE * mesh.extents.max())
    coacd.set_log_level("off")
    # CoACD's preprocessing would dilate the mesh, into the floor and into its neighbors.
    parts = coacd.run_coacd(
        coacd.Mesh(*convert_from_manifold(simplified)),
        threshold=MAX_CONCAVITY,
        preprocess_mode="off",
        **SEARCH_SETTINGS,
    )
    # Simplification moves vertices slightly, and must not move them into the floor.
    return [
        Manifold.hull_points(vertices).trim_by_plane((0, 0, 1), mesh.bounds[0, 2])
        for vertices, _ in parts
    ]


def separate_parts(first: Manifold, second: Manifold) -> tuple[Manifold, Manifold]:
    """Trim two convex solids at one plane, across the face normal of least penetration."""
    (points, faces), (other_points, other_faces) = map(convert_from_manifold, (first, second))
    triangles = np.concatenate([points[faces], other_points[other_faces[:, ::-1]]])
    normals = compute_area_normals(triangles)
    lengths = np.linalg.norm(normals, axis=1)
    normals = normals[lengths > 0] / lengths[lengths > 0, None]
    upper, lower = (points @ normals.T).max(axis=0), (other_points @ normals.T).min(axis=0)
    best = np.argmin(upper - lower)
    offset = (upper[best] + lower[best]) / 2
    return first.trim_by_plane(-normals[best], -offset), second.trim_by_plane(normals[best], offset)
