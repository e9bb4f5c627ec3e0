"""One binary glTF file of the scene."""

from typing import Any

import numpy as np

from shapefill.errors import InputError
from shapefill.export.convex_parts import unite_geoms
from shapefill.export.world import World
from shapefill.geometry.transforms import build_similarity

Z_UP_TO_Y_UP = np.array([[1, 0, 0], [0, 0, 1], [0, -1, 0]], float)


def export_glb(world: World) -> dict[str, bytes]:
    """Return scene.glb, with a node for each body, +Y up and the floor at y = 0."""
    import trimesh
    from trimesh.exchange import gltf
    from trimesh.visual.color import srgb_to_linear

    if not world.bodies:
        raise InputError("the scene has no object, and a GLB file needs one")
    scene = trimesh.Scene()
    for body in world.bodies:
        colors = body.colors
        colors = None if colors is None else np.rint(255 * srgb_to_linear(colors)).astype(np.uint8)
        vertices, triangles = body.mesh.vertices @ Z_UP_TO_Y_UP.T, body.mesh.faces
        mesh = trimesh.Trimesh(vertices, triangles, vertex_colors=colors, process=False)
        transform = build_similarity(np.eye(3), 1.0, Z_UP_TO_Y_UP @ body.position)
        scene.add_geometry(mesh, node_name=body.name, geom_name=body.name, transform=transform)
    if world.obstacles:
        points, faces = unite_geoms(world.obstacles)
        obstacles = trimesh.Trimesh(points @ Z_UP_TO_Y_UP.T, faces, process=False)
        scene.add_geometry(obstacles, node_name="obstacles", geom_name="obstacles")
    content = gltf.export_glb(scene, include_normals=True, tree_postprocessor=finish_tree)
    return {"scene.glb": content}


def finish_tree(tree: dict[str, Any]) -> None:
    # The colors are linear. Our glTF reader decodes them as sRGB if `generator` names trimesh.
    tree["asset"]["generator"] = "shapefill"
    tree["materials"] = [{"pbrMetallicRoughness": {"metallicFactor": 0}}]  # the default is 1
    for mesh in tree["meshes"]:
        mesh["primitives"][0]["material"] = 0
