"""Whether a mesh can be printed, as a program that merges equal vertices sees it."""

import numpy as np

from shapefill.geometry.shape import Shape
from shapefill.io.faces import is_closed_mesh
from shapefill.meshing.intersections import mask_intersecting_faces
from shapefill.meshing.repair import is_closed_manifold, weld_vertices
from shapefill.meshing.topology import label_face_components, split_nonmanifold_vertices


def compute_checks(mesh: Shape) -> dict[str, int]:
    """Return the `checks` of `--json`. `self_intersection_count` counts faces."""
    faces, is_proper = weld_vertices(mesh.points, np.asarray(mesh.faces))
    faces = faces[is_proper]
    fan_count = len(split_nonmanifold_vertices(mesh.points.astype(float), faces)[0])
    body_count = len(np.unique(label_face_components(faces)))
    is_intersecting = mask_intersecting_faces(mesh.points, faces, body_count > 1)
    if body_count == 1 and is_intersecting.any():  # the fast test finds only some of them
        is_intersecting = mask_intersecting_faces(mesh.points, faces)
    return {
        "is_closed": is_closed_mesh(Shape(mesh.points, faces)),
        "is_manifold": is_closed_manifold(faces) and fan_count == len(np.unique(faces)),
        "self_intersection_count": int(is_intersecting.sum()),
        "body_count": body_count,
        "filled_hole_count": mesh.filled_hole_count,
    }
