import numpy as np
import pytest
import trimesh

from shapefill.errors import InputError
from shapefill.geometry.shape import Shape, Texture
from shapefill.meshing.simplification import simplify_mesh


def test_simplified_mesh_is_closed_and_keeps_its_handle_at_map_coordinates():
    torus, offset = trimesh.creation.torus(1, 0.3), np.array([5e5, 4e6, 100])
    mesh = Shape(torus.vertices + offset, torus.faces, {"height": torus.vertices[:, 2]})
    simplified = simplify_mesh(mesh, 501)
    result = trimesh.Trimesh(simplified.points - offset, simplified.faces)
    assert len(result.faces) == 500 and result.is_volume and result.euler_number == 0
    assert result.volume == pytest.approx(torus.volume, rel=0.02)
    assert np.abs(simplified.fields["height"] - result.vertices[:, 2]).max() < 0.06
    with pytest.raises(InputError, match="`max_faces` is 8"):
        simplify_mesh(mesh, 8)


def test_simplified_mesh_keeps_its_texture():
    sphere = trimesh.creation.icosphere(3)
    texture = Texture(np.zeros((2, 2, 3), np.uint8), sphere.triangles[..., :2])
    simplified = simplify_mesh(Shape(sphere.vertices, sphere.faces, texture=texture), 400)
    assert np.abs(simplified.texture.uv - simplified.points[simplified.faces, :2]).max() < 0.08
