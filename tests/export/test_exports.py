"""Exports, read back by MuJoCo and trimesh."""

from dataclasses import replace
from xml.etree import ElementTree

import mujoco
import numpy as np
import pytest
import trimesh
from scene_fixtures import RENDERER, ROTATION, TRANSLATION, make_scene

from shapefill import Result
from shapefill.errors import InputError
from shapefill.export.convex_parts import decompose_solid, list_planes
from shapefill.geometry.cameras import Camera
from shapefill.geometry.transforms import build_similarity
from shapefill.geometry.triangles import convert_to_manifold
from shapefill.geometry.views import View
from shapefill.io.colors import extract_colors
from shapefill.io.files import read_shape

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


def test_convex_parts_leave_a_mug_and_its_handle_open():
    mug = RENDERER["create_objects"]()[0]
    parts = decompose_solid(convert_to_manifold(mug.vertices, mug.faces))
    finger, handle, interior = np.array([[0.057, 0, 0.052], [0.078, 0, 0.052], [0, 0, 0.07]])
    queries = np.c_[np.array([finger, handle, interior]) + np.array([0.11, -0.1, 0]), np.ones(3)]
    is_covered = np.any([(list_planes(part) @ queries.T).max(axis=0) < 0 for part in parts], axis=0)
    assert is_covered.tolist() == [False, True, False]


@pytest.mark.parametrize("confidence", [None, 0.95])
def test_convex_part_is_trimmed_where_it_bridges_a_neighbor(tmp_path, confidence):
    sunken = UPPER.copy().apply_translation([0, 0, -0.004])
    scene = make_scene({1: LOWER.difference(sunken), 2: sunken})
    scene.save(tmp_path, export="mjcf", confidence=confidence)
    assert simulate(tmp_path / "scene.xml")[2].max() < 0.002
    volume = sum(trimesh.load_mesh(path).volume for path in tmp_path.glob("meshes/object-1-part*"))
    assert (volume > LOWER.volume) == bool(confidence)


@pytest.mark.parametrize("export", ["mjcf", "urdf"])
@pytest.mark.parametrize("kind", ["box", "cylinder"])
def test_primitive_is_a_geom_that_starts_on_the_floor(tmp_path, monkeypatch, export, kind):
    mesh = (
        trimesh.creation.box((0.06, 0.06, 0.1))
        if kind == "box"
        else trimesh.creation.cylinder(0.03, 0.1)
    )
    scene = make_scene({1: mesh.apply_translation([0, 0, 0.05])})
    pose = build_similarity(ROTATION, 1.0, TRANSLATION + 0.048 * ROTATION[:, 2])
    primitive = {"type": kind, "pose": pose, "dimensions": [0.06, 0.06, 0.104]}  # 4 mm too low
    monkeypatch.setattr(Result, "primitive", primitive | {"pose": pose.tolist()})
    scene.save(tmp_path, export=export, density=250)
    model, _, displacements = simulate(
        tmp_path / ("scene.xml" if export == "mjcf" else "scene.urdf")
    )
    assert mujoco.mjtGeom(model.geom_type[-1]).name == f"mjGEOM_{kind.upper()}"
    expected_sizes = [0.03, 0.03, 0.05] if kind == "box" else [0.03, 0.05, 0]
    np.testing.assert_allclose(model.geom_size[-1], expected_sizes, atol=1e-4)
    assert model.body_mass[-1] == pytest.approx(250 * mesh.volume) and displacements < 0.001


@pytest.mark.parametrize("export", ["mjcf", "urdf"])
def test_obstacle_is_closed_and_static_and_spares_the_object(tmp_path, export):
    wall = trimesh.creation.box(bounds=[(-0.3, 0.102, 0), (0.3, 0.105, 0.3)])
    make_scene({1: LOWER}, clutter=[wall, LOWER]).save(tmp_path, export=export)
    obstacles = trimesh.load_mesh(tmp_path / "obstacles.ply")
    obstacles.vertices = (obstacles.vertices - TRANSLATION) @ ROTATION
    assert obstacles.is_volume and obstacles.intersection(LOWER).volume < 1e-7
    assert obstacles.contains(wall.sample(200, seed=0)).mean() > 0.85
    assert obstacles.volume < 0.03 * wall.area / 2
    model, _, displacements = simulate(
        tmp_path / ("scene.xml" if export == "mjcf" else "scene.urdf")
    )
    assert np.sum(model.geom_bodyid == 0) > 1 and model.nq == 7 and displacements < 0.001


def test_objects_on_and_below_the_support_plane_both_stand_still(tmp_path):
    scene = make_scene({1: LOWER, 2: UPPER.copy().apply_translation([0, 0, -0.5])})
    scene.save(tmp_path, export="mjcf")
    assert simulate(tmp_path / "scene.xml")[2].max() < 0.001


def test_camera_has_the_pose_and_the_intrinsics_of_the_frame(tmp_path):
    scene, matrix = make_scene({1: LOWER}), np.array([[100, 0, 30], [0, 110, 40], [0, 0, 1]])
    view = View(Camera(matrix), np.ones((60, 80)), build_similarity(ROTATION, 1.0, TRANSLATION))
    frame = replace(scene.frame, shape=replace(scene.frame.shape, views=(view,)))
    replace(scene, frame=frame).save(tmp_path, export="mjcf")
    model = mujoco.MjModel.from_xml_path(str(tmp_path / "scene.xml"))
    data, camera, visuals = mujoco.MjData(model), mujoco.MjvCamera(), mujoco.MjvScene(model, 20)
    camera.type, camera.fixedcamid = mujoco.mjtCamera.mjCAMERA_FIXED, 0
    mujoco.mj_forward(model, data)
    mujoco.mjv_updateScene(model, data, mujoco.MjvOption(), None, camera, 0, visuals)
    eye = mujoco.mjv_averageCamera(*visuals.camera)
    np.testing.assert_allclose(
        [eye.pos, eye.forward, -eye.up], [TRANSLATION, *ROTATION.T[[2, 1]]], atol=1e-5
    )
    slopes = np.array([eye.frustum_top, eye.frustum_bottom, eye.frustum_center]) / eye.frustum_near
    np.testing.assert_allclose(slopes, [40.5 / 110, -19.5 / 110, 9.5 / 100], atol=1e-5)
