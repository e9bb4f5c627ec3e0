"""Completing one object from several views, and planning the next one."""

import json

import numpy as np
import pytest
import trimesh
from object_scans import BOX_EXTENTS, sample_box_view
from posed_views import BOX, MATRIX, POSE_ERROR, build_pose, compute_iou, load_view, render_view
from scene_fixtures import convert_to_mesh_shape

import shapefill
from shapefill import InputError
from shapefill.cli.main import run
from shapefill.completion.options import Options
from shapefill.completion.preprocessing import preprocess_scan
from shapefill.completion.view_planning import suggest_views
from shapefill.geometry.planes import Plane
from shapefill.geometry.shape import Shape
from shapefill.pipelines.merging import load_scan

FLOOR = Plane(np.array([0.0, 0, 1]), 0.0)


@pytest.fixture(scope="module")
def front_result():
    return shapefill.complete(load_view(125, 2), "general")


@pytest.mark.slow
def test_masked_view_finds_its_table_and_a_suggested_view_shows_more(front_result):
    assert front_result.mesh.bounds[0, 2] == pytest.approx(0, abs=0.002)
    ((pose, gain),) = front_result.suggest_views(1, [build_pose(a) for a in (125, 100, 10)])
    assert np.array_equal(pose, build_pose(10)) and 0.1 < gain < 1
    result = shapefill.complete([load_view(125, 2), load_view(10, 2, POSE_ERROR)], "general")
    assert compute_iou(result.mesh, BOX) > 0.93
    assert (
        result.mesh_shape.fields["observed"].mean()
        > front_result.mesh_shape.fields["observed"].mean()
    )


def test_points_in_the_free_space_of_another_view_are_outliers():
    depths, labels, pose = render_view(10)
    is_moved = (labels == 2) & (np.indices(labels.shape)[0] < 25)
    moved = shapefill.from_depth(
        depths - 0.04 * is_moved, MATRIX, labels == 2, camera_to_world=pose
    )
    merged = load_scan([load_view(100, 2), moved], ())
    is_inlier = preprocess_scan(merged, Options()).segmentation.mask_inliers(merged.points)
    is_far = BOX.nearest.on_surface(merged.points)[1] > 0.02
    assert is_far.sum() > 100 and is_inlier[is_far].mean() < 0.1 and is_inlier[~is_far].mean() > 0.9


def test_clouds_are_registered_and_keep_their_common_fields():
    first, second = sample_box_view(seed=1), sample_box_view(seed=2)
    fields = {"intensity": np.ones(len(first)), "ring": np.ones(len(first))}
    moved = Shape(
        second + np.array([0.08, -0.05, 0.06]), fields={"intensity": np.zeros(len(second))}
    )
    merged = load_scan([Shape(first, fields=fields), moved], ())
    assert np.array_equal(merged.points[: len(first)], first) and list(merged.fields) == [
        "intensity"
    ]
    np.testing.assert_allclose(merged.points[len(first) :], second, atol=0.01)


def test_views_need_poses_and_one_object():
    depths, labels, _ = render_view(10)
    with pytest.raises(InputError, match="scan 2 has no `camera_to_world`"):
        shapefill.complete([load_view(10, 2), shapefill.from_depth(depths, MATRIX, labels == 2)])
    with pytest.raises(InputError, match=r"scan 2 disagrees.*away"):
        shapefill.complete([sample_box_view(), sample_box_view() + 20])


def test_sensor_may_not_contradict_a_view():
    with pytest.raises(InputError, match="omit `sensor`"):
        shapefill.complete(load_view(10, 2), "general", sensor=[0, 0, 0])


@pytest.mark.slow
def test_merge_completes_two_halves_of_a_box(tmp_path, capsys):
    box, paths = trimesh.creation.box(BOX_EXTENTS), [tmp_path / "a.npy", tmp_path / "b.ply"]
    np.save(paths[0], sample_box_view())
    box.submesh([box.face_normals.sum(axis=1) < 0])[0].export(paths[1])
    output = tmp_path / "box.stl"
    assert run(["complete", *map(str, paths), "--merge", "-o", str(output), "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["volume"] == pytest.approx(box.volume, rel=0.04)


def build_half_known_sphere():
    sphere = trimesh.creation.icosphere(3, 0.1).apply_translation([0, 0, 0.1])
    mesh = convert_to_mesh_shape(sphere)
    mesh.fields["uncertainty"][mesh.points[:, 0] < 0] = 0.02
    return mesh


def test_default_candidates_face_the_uncertain_side_from_above_the_plane():
    suggestions = suggest_views([build_half_known_sphere()], (), FLOOR, 3, None)
    poses, gains = map(np.array, zip(*suggestions, strict=True))
    assert poses[0, 0, 2] > 0.8 and (poses[:, 2, 3] > 0.1).all()
    offsets = [0, 0, 0.1] - poses[:, :3, 3]
    np.testing.assert_allclose(poses[:, :3, 2], trimesh.util.unitize(offsets), atol=0.01)
    np.testing.assert_allclose(np.linalg.det(poses), 1)
    assert (np.diff(gains) < 0).all() and 0.3 < gains[0] < gains.sum() < 1


def test_occluded_or_averted_candidate_gains_little():
    sphere, target = build_half_known_sphere(), (0, 0, 0.1)
    wall = convert_to_mesh_shape(
        trimesh.creation.box(bounds=[(-0.2, -0.12, 0), (-0.19, 0.12, 0.25)])
    )
    wall.fields["uncertainty"][:] = 0
    clear, hidden = build_pose(110, 10, target), build_pose(180, 5, target)
    averted = clear @ np.diag([-1, 1, -1, 1])
    gains = [
        suggest_views([sphere, wall], (), FLOOR, 1, [pose])[0][1]
        for pose in (clear, hidden, averted)
    ]
    assert gains[0] > 3 * gains[1] and gains[2] == 0


@pytest.mark.parametrize("candidates", [[], [np.eye(3)], [2 * np.eye(4)], np.eye(4), 5])
def test_invalid_candidates_are_rejected(candidates):
    with pytest.raises(InputError, match="`candidates`"):
        suggest_views([build_half_known_sphere()], (), None, 1, candidates)
