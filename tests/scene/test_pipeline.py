"""From a frame to a scene's directory."""

import json
from itertools import combinations

import numpy as np
import pytest
import trimesh
from PIL import Image
from posed_views import BOX as TALL_BOX
from posed_views import CAN, MATRIX, compute_iou, load_view, render_view
from scene_fixtures import EXAMPLE, EXAMPLE_POSE, RENDERER, convert_to_mesh_shape, make_scene

import shapefill
from shapefill.cli.main import run
from shapefill.completion.result import Completion
from shapefill.geometry.planes import Plane
from shapefill.priors.points.backend import PointsBackend
from shapefill.scene.constraints import extend_underside, group_coincident, resolve_overlaps

BOX = trimesh.creation.box(bounds=[(0, 0, 0), (0.1, 0.1, 0.1)]).subdivide().subdivide()


def move_box(x):
    return BOX.copy().apply_translation([x, 0.001, 0.001])


def list_names(directory):
    return sorted(path.name for path in directory.rglob("*"))


@pytest.mark.slow
def test_masked_objects_are_completed_and_bad_labels_are_left_out():
    depth = np.array(Image.open(EXAMPLE / "depth.png")) / 1000
    mask = np.array(Image.open(EXAMPLE / "mask.png"))
    mask[~np.isin(mask, [2, 3])] = 0
    mask[-1, :3], mask[0, 0], depth[0, 0] = 8, 9, 0
    scan = shapefill.from_depth(depth, json.loads((EXAMPLE / "camera.json").read_text())["cam_K"])
    stages = set()
    scene = shapefill.complete_scene(scan, mask=mask, progress=lambda stage, _: stages.add(stage))

    assert list(scene.objects) == [2, 3] and "completing objects" in stages
    reasons = {cluster.label: cluster.reason for cluster in scene.left_out}
    assert "too few" in reasons.pop(8) and reasons == {9: "it has no valid depth"}
    truths = RENDERER["create_objects"]()
    meshes = {n: one.mesh.apply_transform(EXAMPLE_POSE) for n, one in scene.objects.items()}
    for label, mesh in meshes.items():
        truth = truths[label - 1]
        assert mesh.is_volume and abs(mesh.bounds[0, 2]) < 0.002
        assert compute_iou(mesh, truth) > 0.85
    assert all(a.intersection(b).is_empty for a, b in combinations(meshes.values(), 2))


@pytest.mark.slow
def test_command_completes_several_frames_in_the_world_frame(tmp_path):
    arguments = ["--intrinsics", ",".join(map(str, MATRIX.flat[[0, 4, 2, 5]]))]
    for azimuth in (20, 200):
        for name, array in zip(("", "--mask", "--camera-pose"), render_view(azimuth), strict=True):
            np.save(path := tmp_path / f"{azimuth}{name}.npy", array)
            arguments = [*arguments, name, str(path)] if name else [str(path), *arguments]
    assert (
        run(["complete-scene", *arguments[1::-1], *arguments[2:], "-o", str(tmp_path / "out")]) == 0
    )
    for label, truth in enumerate((CAN, TALL_BOX), 1):
        assert compute_iou(trimesh.load(tmp_path / f"out/object-{label}.ply"), truth) > 0.9
    suggestions = json.loads((tmp_path / "out/scene.json").read_text())["suggested_views"]
    assert [np.shape(entry["camera_to_world"]) for entry in suggestions] == [(4, 4)] * 3


@pytest.mark.slow
def test_inexact_up_does_not_tilt_an_object_and_its_cloud_lies_on_its_mesh():
    scene = shapefill.complete_scene(
        load_view(20), mask=2 * (render_view(20)[1] == 1), up=[0.15, 0, 1]
    )
    result = scene.objects[2]
    assert result.pose[2, 2] / np.linalg.norm(result.pose[:3, 2]) > 0.999
    assert len(result.points) == 2048
    assert result.mesh.nearest.on_surface(result.points[~result.observed])[1].max() < 0.001


@pytest.mark.slow
def test_parts_of_an_object_behind_an_occluder_are_merged():
    depths, labels, pose = render_view(-60)
    is_hidden = np.abs(np.indices(labels.shape)[0] - np.median(np.nonzero(labels == 2)[0])) < 4
    view = shapefill.from_depth(depths * ~is_hidden, MATRIX, camera_to_world=pose)
    scene = shapefill.complete_scene(view, mask=(labels == 2) & ~is_hidden)
    assert list(scene.objects) == [1] and compute_iou(scene.objects[1].mesh, TALL_BOX) > 0.6


@pytest.mark.slow
def test_prior_without_a_cloud_rejects_an_object_for_its_shape():
    scene = shapefill.complete_scene(load_view(20), "lumbar-spine", mask=render_view(20)[1] == 1)
    assert not scene.objects and "returns a mesh" not in scene.left_out[0].reason


def test_cluster_with_a_low_fit_to_a_category_is_left_out(monkeypatch):
    completion = Completion(convert_to_mesh_shape(CAN), np.eye(4), fit=0.02)
    monkeypatch.setattr(PointsBackend, "complete_scan", lambda *_: completion)
    scene = shapefill.complete_scene(load_view(20), "car", mask=render_view(20)[1] == 1)
    assert not scene.objects and scene.left_out[0].reason == "its fit to the prior is only 0.02"
    assert scene.obstacles.nearest.on_surface([[-0.04, 0, 0.11]])[1] < 0.02


def test_programming_error_is_not_reported_as_an_excluded_object(monkeypatch):
    monkeypatch.setattr("shapefill.scene.pipeline.preprocess_scan", lambda *_, **__: int("x"))
    with pytest.raises(ValueError, match="invalid literal"):
        shapefill.complete_scene(load_view(20), mask=render_view(20)[1])


@pytest.mark.slow
def test_bare_table_is_an_empty_frame():
    points = np.random.default_rng(0).uniform(-1, 1, (3000, 3)) * [1, 1, 0.001]
    with pytest.raises(shapefill.InputError, match="no object stands on"):
        shapefill.complete_scene(points)


def test_shared_volume_goes_to_the_object_that_was_observed_there():
    first = convert_to_mesh_shape(BOX, BOX.vertices[:, 0] == 0)
    second = convert_to_mesh_shape(move_box(0.08), BOX.vertices[:, 0] == 0)
    resolved = resolve_overlaps({1: first, 2: second})
    mesh = trimesh.Trimesh(resolved[1].points, resolved[1].faces)
    assert resolved[2] is second
    assert mesh.is_volume and mesh.volume == pytest.approx(0.001 - 0.02 * 0.099**2)
    assert not resolved[1].fields["observed"][resolved[1].points[:, 0] > 0.05].any()


def test_only_an_unstable_underside_is_extended_to_the_plane():
    plane = Plane(np.array([0.0, 0, 1]), 0.0)
    wedge = BOX.subdivide()
    wedge.vertices[:, 2] += 0.1 * wedge.vertices[:, 0]  # it touches the plane along one edge
    extended = extend_underside(convert_to_mesh_shape(wedge), plane, ())
    mesh = trimesh.Trimesh(extended.points, extended.faces)
    assert mesh.is_volume and 0 < mesh.volume - wedge.volume < 0.06 * wedge.volume
    assert mesh.vertices[np.abs(mesh.vertices[:, 2]) < 1e-4, 0].max() > 0.05
    for box in (BOX, BOX.copy().apply_translation([0, 0, 0.1])):
        shape = convert_to_mesh_shape(box)
        assert extend_underside(shape, plane, ()) is shape


def test_coincident_objects_are_grouped():
    meshes = {n: move_box(x).vertices for n, x in {1: 0, 2: 0.2, 3: 0.02}.items()}
    assert group_coincident(meshes) == [[1, 3]]


def test_manifest_describes_the_written_meshes(tmp_path):
    scene = make_scene({4: BOX})
    scene.save(tmp_path)
    manifest = json.loads((tmp_path / "scene.json").read_text())
    (entry,) = manifest["objects"]
    mesh = trimesh.load(tmp_path / entry["file"])
    assert (entry["file"], entry["prior"]) == ("object-4.ply", "general")
    assert entry["volume"] == pytest.approx(0.001) == mesh.volume
    np.testing.assert_allclose(entry["oriented_box"]["extents"], [0.1] * 3)
    plane = manifest["support_plane"]
    assert (mesh.vertices @ plane["normal"]).min() == pytest.approx(plane["offset"], abs=1e-6)


def test_overwrite_deletes_only_the_stale_files_of_the_earlier_scene(tmp_path):
    make_scene({1: BOX, 2: move_box(0.2)}).save(tmp_path, export="glb")
    (tmp_path / "scene.xml").write_text("the user's")
    with pytest.raises(shapefill.InputError, match="already exists"):
        make_scene({3: BOX}).save(tmp_path)
    assert "object-3.ply" not in list_names(tmp_path)
    make_scene({2: BOX}).save(tmp_path, overwrite=True)
    assert list_names(tmp_path) == ["object-2.ply", "scene.json", "scene.xml"]


@pytest.mark.parametrize(("is_input", "message"), [(True, "is an input"), (False, "mistaken")])
def test_foreign_object_file_is_never_replaced_or_deleted(tmp_path, is_input, message):
    path = tmp_path / "object-5.ply"
    path.write_text("the user's")
    scene = make_scene({5 if is_input else 1: BOX}, input_paths=[path] * is_input)
    with pytest.raises(shapefill.InputError, match=message):
        scene.save(tmp_path / "missing" / ".." if is_input else tmp_path, overwrite=True)
    assert list_names(tmp_path) == ["object-5.ply"] and path.read_text() == "the user's"
