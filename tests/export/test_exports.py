"""Exports, read back by MuJoCo and trimesh."""

from xml.etree import ElementTree

import mujoco
import numpy as np
import pytest
import trimesh
from scene_fixtures import RENDERER, ROTATION, TRANSLATION, make_scene

from shapefill.errors import InputError
from shapefill.export.convex_parts import decompose_meshes
from shapefill.io.colors import extract_colors
from shapefill.io.files import read_shape
from shapefill.progress import ignore_progress

NAME = 'a"/><include file="x"/>&椅子\x01'
LOWER = trimesh.creation.box(bounds=[(0, 0, 0), (0.2, 0.1, 0.05)])
UPPER = trimesh.creation.box(bounds=[(0.05, 0.02, 0.05), (0.1, 0.06, 0.15)])


def simulate(path):
    """Return the model, its initial state's centers of mass, and their displacements in 2 s."""
    model = mujoco.MjModel.from_xml_path(str(path))
    data = mujoco.MjData(model)
    mujoco.mj_forward(model, data)
    assert min(data.contact.dist, default=0) > -1e-5
    start = data.xipos[1:].copy()
    mujoco.mj_step(model, data, round(2 / model.opt.timestep))
    return model, start, np.linalg.norm(data.xipos[1:] - start, axis=1)


@pytest.mark.slow
@pytest.mark.parametrize("unit", [1.0, 0.001])
def test_mjcf_keeps_the_frame_axes_and_a_stack_stands_still(tmp_path, unit):
    make_scene({3: LOWER, 7: UPPER}, NAME, unit).save(tmp_path, export="mjcf")
    model, centers, displacements = simulate(tmp_path / "scene.xml")
    np.testing.assert_allclose(model.opt.gravity, -9.81 * ROTATION[:, 2], atol=1e-9)
    np.testing.assert_allclose(centers[0], ROTATION @ LOWER.center_mass + TRANSLATION, atol=1e-9)
    assert model.body("object-3").mass == pytest.approx(1.0)
    expected_inertia = np.array([0.05, 0.0425, 0.0125]) / 12
    np.testing.assert_allclose(model.body("object-3").inertia, expected_inertia, rtol=1e-6)
    assert model.nq == 14 and displacements.max() < 0.001
    assert ElementTree.parse(tmp_path / "scene.xml").getroot().get("model") == NAME[:-1] + "_"

    robot = '<worldbody><geom name="object-3" size="0.02"/></worldbody>'
    text = f'<mujoco><compiler meshdir="assets"/><include file="objects.xml"/>{robot}</mujoco>'
    (tmp_path / "robot.xml").write_text(text)
    included = mujoco.MjModel.from_xml_path(str(tmp_path / "robot.xml"))
    assert included.opt.gravity.tolist() == [0, 0, -9.81] and included.geom("object-3").condim == 3
    np.testing.assert_allclose(included.body("shapefill-object-3").pos, centers[0], atol=1e-9)
    np.testing.assert_allclose(included.mesh_vert, model.mesh_vert, atol=1e-6)


@pytest.mark.slow
def test_urdf_is_upright_and_a_stack_stands_still(tmp_path):
    make_scene({3: LOWER, 7: UPPER}, NAME).save(tmp_path, export="urdf")
    model, centers, displacements = simulate(tmp_path / "scene.urdf")
    np.testing.assert_allclose(centers[:, 2], [0.025, 0.1], atol=1e-9)
    assert model.nq == 14 and displacements.max() < 0.002
    mass = ElementTree.parse(tmp_path / "object-7.urdf").find("link/inertial/mass").get("value")
    assert float(mass) == pytest.approx(0.2)
    for text in (path.read_text() for path in (tmp_path / "meshes").iterdir()):
        assert text.count("vn ") == text.count("v ") > 0


def test_glb_has_y_up_in_meters_with_linear_colors(tmp_path):
    make_scene({3: LOWER, 7: UPPER}, unit=0.001).save(tmp_path, export="glb")
    scene = trimesh.load_scene(tmp_path / "scene.glb")
    assert sorted(scene.geometry) == ["object-3", "object-7"]
    np.testing.assert_allclose(scene.bounds[:, 1], [0, 0.15], atol=1e-6)
    assert scene.geometry["object-3"].volume == pytest.approx(0.001, rel=1e-4)
    visual = scene.geometry["object-3"].visual
    assert visual.vertex_attributes["color"][0, :3].tolist() == [255, 55, 0]
    assert visual.material.metallicFactor == 0
    assert extract_colors(read_shape(tmp_path / "scene.glb"))[0, :3].tolist() == [255, 128, 0]


def test_frame_in_undeclared_millimeters_is_not_exported(tmp_path):
    scene = make_scene({1: LOWER}, unit=0.001, meters_per_unit=1.0)
    with pytest.raises(InputError, match="depth_scale"):
        scene.save(tmp_path / "scene", export="glb")
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_convex_parts_leave_a_mug_handle_open_and_print_nothing(capfd):
    mug = RENDERER["create_objects"]()[0]
    (parts,) = decompose_meshes([mug], ignore_progress)
    finger, handle, interior = np.array([[0.057, 0, 0.052], [0.078, 0, 0.052], [0, 0, 0.07]])
    queries = np.array([finger, handle, interior]) + np.array([0.11, -0.1, 0])
    is_covered = np.any([part.contains(queries) for part in parts], axis=0)
    assert is_covered.tolist() == [False, True, False]
    assert capfd.readouterr() == ("", "")


@pytest.mark.slow
def test_convex_part_is_trimmed_where_it_bridges_a_neighbor():
    sunken = UPPER.copy().apply_translation([0, 0, -0.004])
    (lower,), (upper,) = decompose_meshes([LOWER.difference(sunken), sunken], ignore_progress)
    assert lower.bounds[1, 2] == pytest.approx(0.048, abs=0.001)
    assert upper.bounds[0, 2] == pytest.approx(lower.bounds[1, 2])
