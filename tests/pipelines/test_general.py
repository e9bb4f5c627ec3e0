"""Completing any object with the general prior."""

import pickle
from pathlib import Path

import numpy as np
import pytest
import trimesh
from object_scans import BOX_EXTENTS, SENSOR, sample_box_view, sample_floor, sample_rectangle
from scipy.spatial.transform import Rotation

import shapefill
from shapefill import InputError, NoFit
from shapefill.geometry.distances import compute_nearest_distances
from shapefill.geometry.shape import Shape
from shapefill.geometry.transforms import build_similarity, get_rotation, transform_points
from shapefill.io.files import read_shape

SCAN = sample_box_view()


@pytest.fixture(scope="module")
def general():
    return shapefill.load_prior("general")


@pytest.fixture(scope="module")
def result():
    return shapefill.complete(SCAN)


@pytest.mark.slow
def test_box_is_completed_without_any_option(result):
    assert result.prior == "general" and result.inlier.all()
    assert result.mesh.is_volume and result.mesh.body_count == 1
    assert result.mesh.volume == pytest.approx(BOX_EXTENTS.prod(), rel=0.06)
    box = result.summary()["oriented_box"]
    np.testing.assert_allclose(np.sort(box["extents"]), np.sort(BOX_EXTENTS), rtol=0.13)
    np.testing.assert_allclose(box["center"], 0, atol=0.15)


@pytest.mark.slow
def test_cloud_is_sampled_on_first_use_from_the_scan_as_it_was(general):
    buffer = SCAN.copy()
    result = shapefill.complete(buffer, general, up="z", progress=lambda stage, fraction: None)
    assert result.mesh.is_volume and "shape" not in vars(result)
    buffer[:] = 0
    restored = pickle.loads(pickle.dumps(result))
    assert np.array_equal(restored.points[restored.observed], SCAN)


@pytest.mark.slow
def test_uncertainty_covers_the_errors_of_generated_points(result):
    truth = trimesh.creation.box(BOX_EXTENTS).sample(50_000, seed=0)
    generated = ~result.observed
    errors = compute_nearest_distances(result.points[generated], truth)
    assert np.mean(errors < result.uncertainty[generated]) > 0.8
    assert (
        result.uncertainty[result.observed].max() < np.median(result.uncertainty[generated]) < 0.4
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("scale", "offset"), [(1000, [5, -3, 2]), (0.5, [612_345, 5_432_100, 250])]
)
def test_result_moves_and_scales_with_the_scan(general, result, scale, offset):
    motion = build_similarity(Rotation.random(rng=1).as_matrix(), scale, np.array(offset))
    moved = shapefill.complete(transform_points(motion, SCAN), general)
    vertices = transform_points(np.linalg.inv(motion), moved.mesh.vertices)
    assert compute_nearest_distances(vertices, result.mesh.vertices).mean() < 0.002
    assert moved.uncertainty.mean() / scale == pytest.approx(result.uncertainty.mean(), rel=0.02)


@pytest.mark.slow
def test_floor_is_marked_in_the_cloud_and_leaves_the_mesh_a_flat_base(general):
    floor = sample_floor()
    result = shapefill.complete(np.concatenate([floor, SCAN]), general, sensor=SENSOR)
    assert result.inlier[: len(floor)].mean() < 0.01 and result.inlier[len(floor) :].mean() > 0.97
    assert result.notes == ["a floor was left out of the fit"]
    np.testing.assert_allclose(result.mesh.extents, BOX_EXTENTS, rtol=0.2)
    assert result.mesh.bounds[0, 2] == pytest.approx(-0.6, abs=0.005)


@pytest.mark.slow
def test_stale_pose_names_the_axes_and_does_not_change_the_shape(general, result):
    pose = result.pose @ build_similarity(np.roll(np.eye(3), 1, axis=0))
    rotation = trimesh.transformations.rotation_matrix(0.3, [1, 1, 0])
    tracked = shapefill.complete(SCAN, general, pose=rotation @ pose)
    np.testing.assert_allclose(get_rotation(tracked.pose), get_rotation(pose), atol=0.1)
    assert tracked.mesh.volume == pytest.approx(result.mesh.volume, rel=0.05)


@pytest.mark.slow
def test_wall_behind_a_chair_is_not_its_floor(general):
    chair = read_shape(Path(__file__).parents[2] / "examples/chair-scan.ply").points
    wall = sample_rectangle([chair[:, 0].min() - 0.05, 0, 0], [0.002, 1.6, 1.6], 5000)
    result = shapefill.complete(np.concatenate([chair, wall]), general)
    assert not result.inlier[len(chair) : len(chair) + len(wall)].any()
    assert get_rotation(result.pose)[2, 2] > 0.95


@pytest.mark.slow
def test_generated_points_get_outward_unit_normals_and_the_count_is_exact(general):
    normals = np.isclose(SCAN, BOX_EXTENTS / 2).astype(np.float32)
    scan = Shape(SCAN, fields=dict(zip(("nx", "ny", "nz"), normals.T, strict=True)))
    result = shapefill.complete(scan, general, up="z", points=3000)
    assert len(np.unique(result.points, axis=0)) == 3000
    normals = np.column_stack([result.shape.fields[name] for name in ("nx", "ny", "nz")])
    np.testing.assert_allclose(np.linalg.norm(normals[~result.observed], axis=1), 1, atol=1e-4)
    assert np.mean((normals * result.points).sum(axis=1) > 0) > 0.97


@pytest.mark.slow
@pytest.mark.parametrize(("name", "mesh"), [("a.stl", False), ("a.glb", False), ("a.ply", True)])
def test_saved_mesh_is_closed(result, tmp_path, name, mesh):
    result.save(tmp_path / name, mesh=mesh)
    saved = trimesh.load_mesh(tmp_path / name)
    assert saved.is_volume and saved.volume == pytest.approx(result.mesh.volume, rel=1e-4)


@pytest.mark.parametrize(
    ("half_sides", "cause"),
    [([1, 0.7, 0.002], "only a plane"), ([1, 0.001, 0.001], "only a line"), ([1, 1, 1], "noise")],
)
def test_degenerate_scan_is_rejected_with_its_cause(half_sides, cause):
    with pytest.raises(NoFit, match=cause):
        shapefill.complete(sample_rectangle([0, 0, 0], half_sides, 2000))


@pytest.mark.slow
def test_closed_mesh_comes_back_unchanged_even_if_it_has_two_bodies():
    box = trimesh.creation.box(BOX_EXTENTS)
    scan = box + box.copy().apply_translation([0, 5, 0])
    mesh = shapefill.complete(scan).mesh
    assert np.array_equal(mesh.vertices, scan.vertices) and np.array_equal(mesh.faces, scan.faces)


def test_two_objects_are_referred_to_complete_scene():
    with pytest.raises(InputError, match=r"2 separate objects.*complete-scene"):
        shapefill.complete(np.concatenate([SCAN, SCAN + np.array([0, 3, 0])]))


@pytest.mark.slow
def test_slab_is_an_object_and_is_simplified_on_request():
    points = trimesh.sample.sample_surface(trimesh.creation.box([1, 1, 0.1]), 2048, seed=0)[0]
    result = shapefill.complete(np.array(points), "general", max_faces=300)
    assert len(result.mesh.faces) <= 300
    assert result.mesh.extents == pytest.approx([1, 1, 0.1], abs=0.02)
    checks = result.summary(as_mesh=True)["checks"]
    assert checks["is_manifold"] and checks["self_intersection_count"] == 0


@pytest.mark.slow
@pytest.mark.parametrize("name", ["plate", "thick shell"])
def test_mesh_that_lacks_one_face_keeps_its_volume(name):
    closed = trimesh.creation.box([1, 1, 0.01]).subdivide().subdivide()
    if name == "thick shell":
        inner = trimesh.creation.icosphere(2, 0.4)
        closed = trimesh.creation.icosphere(3) + trimesh.Trimesh(
            inner.vertices, inner.faces[:, ::-1]
        )
    result = shapefill.complete(trimesh.Trimesh(closed.vertices, closed.faces[1:]), "general")
    assert result.mesh.volume == pytest.approx(closed.volume, rel=1e-4)
