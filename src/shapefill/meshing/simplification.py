"""Reducing the face count of a closed mesh."""

from dataclasses import replace

import numpy as np

from shapefill.errors import InputError
from shapefill.geometry.distances import compute_diagonal, find_approximate_nearest
from shapefill.geometry.shape import Shape


def simplify_mesh(mesh: Shape, max_faces: int | None) -> Shape:
    """Return the closed, manifold `mesh` with at most `max_faces` faces and the same topology.

    Edges collapse by quadric error (Garland and Heckbert 1997), unless faces would intersect.
    Raises InputError if the bodies and handles of `mesh` need more faces.
    """
    import igl

    if max_faces is None or mesh.faces is None or len(mesh.faces) <= max_faces:
        return mesh
    center, scale = mesh.points.mean(axis=0, dtype=float), compute_diagonal(mesh.points)
    points, faces, *_ = igl.qslim(
        np.array(mesh.points - center) / scale, np.array(mesh.faces, np.int32), max_faces, True
    )
    if len(faces) > max_faces:
        raise InputError(f"`max_faces` is {max_faces}, but this mesh needs {len(faces)} faces")
    points = np.ascontiguousarray(points * scale + center)
    nearest = find_approximate_nearest(points, mesh.points)[1]
    fields = {name: values[nearest] for name, values in mesh.fields.items()}
    if texture := mesh.texture:  # each face extends the mapping of the old face at its center
        old_corners, corners = np.array(mesh.points[mesh.faces], float), points[faces]
        nearest = find_approximate_nearest(corners.mean(axis=1), old_corners.mean(axis=1))[1]
        origins = old_corners[nearest, :1]
        weights = (corners - origins) @ np.linalg.pinv(old_corners[nearest] - origins)
        uv = texture.uv[nearest]
        texture = replace(texture, uv=uv[:, :1] + weights @ (uv - uv[:, :1]))
    return replace(mesh, points=points, faces=faces.copy("C"), fields=fields, texture=texture)
