import numpy as np
import pytest
from meshing_fixtures import (
    compute_box_distances,
    compute_sphere_distances,
    predict_solid,
    round_trip_stl,
)
from scipy.spatial.transform import Rotation

from shapefill.geometry.planes import Plane
from shapefill.geometry.shape import Shape
from shapefill.geometry.transforms import (
    build_similarity,
    sample_sphere_directions,
    transform_points,
)
from shapefill.meshing.pipeline import build_mesh, extract_solid_surface

CAP = sample_sphere_directions(6000)[:2000]  # the directions with z > 1/3


def mesh_cloud(solid, points, plane=None, **keywords):
    return build_mesh(solid, Shape(points, **keywords), np.ones(len(points)), plane)


@pytest.mark.parametrize("size", [32, 64])
def test_surface_undoes_the_dilation(size):
    mesh = extract_solid_surface(predict_solid(compute_sphere_distances, size))
    assert np.abs(compute_sphere_distances(mesh.points)).max() < 0.008
    assert round_trip_stl(mesh).euler_number == 2


@pytest.mark.parametrize("size", [32, 64])
def test_oblique_sheet_keeps_a_small_thickness_and_has_no_holes(size):
    rotation = Rotation.from_rotvec([0.5, 0.7, 0.1]).as_matrix()
    solid = predict_solid(lambda x: compute_box_distances(x @ rotation, [0.4, 0.4, 0]), size)
    mesh = round_trip_stl(extract_solid_surface(solid))
    assert mesh.euler_number == 2
    assert 0.02 < mesh.volume / 0.8**2 < 0.06


def test_scanned_side_follows_a_noisy_scan_smoothly():
    radii = 0.44 + np.random.default_rng(0).normal(0, 0.01, (len(CAP), 1))
    mesh = mesh_cloud(predict_solid(compute_sphere_distances), radii * CAP)
    is_top, is_bottom = mesh.points[:, 2] > 0.25, mesh.points[:, 2] < -0.2
    errors = compute_sphere_distances(mesh.points[is_top], 0.44)
    assert np.sqrt(np.mean(errors**2)) < 0.005
    assert np.abs(compute_sphere_distances(mesh.points[is_bottom])).max() < 0.008
    assert mesh.fields["observed"][is_top].mean() > 0.95
    assert not mesh.fields["observed"][is_bottom].any()
    assert mesh.fields["uncertainty"][is_bottom] == pytest.approx(0.05)
    assert np.median(mesh.fields["uncertainty"][is_top]) < 0.04


def test_mesh_is_in_the_frame_of_the_scan_and_ends_at_the_support_plane():
    rotation = Rotation.from_rotvec([0.3, -1, 0.4]).as_matrix()
    pose = build_similarity(rotation, 2.0, np.array([5e5, 4e6, 100]))
    plane = Plane(rotation[:, 2], rotation[:, 2] @ pose[:3, 3] - 0.6)
    solid = predict_solid(compute_sphere_distances, pose=pose)
    mesh = mesh_cloud(solid, transform_points(pose, 0.4 * CAP), plane, crs="LOCAL_CS[]")
    heights = plane.compute_heights(mesh.points)
    assert heights.min() > -1e-6 and np.mean(heights < 1e-6) > 0.05
    assert heights.max() == pytest.approx(1.4, abs=0.01)
    assert mesh.crs == "LOCAL_CS[]"


@pytest.mark.slow
def test_scanned_part_is_added_and_unsupported_fragment_is_dropped():
    solid = predict_solid(
        lambda x: np.minimum(compute_sphere_distances(x), compute_sphere_distances(x, 0.04, -0.55))
    )
    rod = np.linspace([0, 0, 0.55], [0, 0, 0.85], 60)
    mesh = round_trip_stl(mesh_cloud(solid, np.vstack([0.4 * CAP, rod])))
    assert mesh.bounds[:, 2] == pytest.approx([-0.4, 0.85], abs=0.04)


def test_colors_come_from_inliers_only():
    points = np.vstack([0.4 * CAP, -0.45 * CAP])
    is_inlier = np.arange(len(points)) < len(CAP)
    red = np.where(is_inlier, np.where(points[:, 0] > 0, 200, 100), 0).astype(np.uint8)
    scan = Shape(points, fields={"red": red, "green": red, "blue": red})
    mesh = build_mesh(predict_solid(compute_sphere_distances), scan, is_inlier, None)
    assert mesh.fields["red"].dtype == np.uint8
    assert (mesh.fields["red"][mesh.points[:, 0] > 0.3] > 190).all()
    assert np.abs(mesh.fields["red"][mesh.points[:, 0] < -0.3] - 100.0).max() < 10


@pytest.mark.slow
def test_dense_cloud_keeps_detail_that_is_finer_than_the_grid():
    def compute_radii(directions):
        return 0.25 + 0.005 * np.sin(30 * directions[:, :1])

    directions = sample_sphere_directions(120_000)[:40_000]
    solid = predict_solid(lambda points: compute_sphere_distances(points, 0.25))
    mesh = round_trip_stl(mesh_cloud(solid, compute_radii(directions) * directions))
    top = mesh.vertices[mesh.vertices[:, 2] > 0.11]
    radii = np.linalg.norm(top, axis=1, keepdims=True)
    assert np.percentile(np.abs(radii - compute_radii(top / radii)), 95) < 0.001 * mesh.scale


def test_normals_with_random_signs_are_ignored():
    normals = CAP * np.random.default_rng(0).choice([-1, 1], (len(CAP), 1))
    fields = dict(zip(("nx", "ny", "nz"), normals.T, strict=True))
    mesh = mesh_cloud(predict_solid(compute_sphere_distances), 0.4 * CAP, fields=fields)
    assert np.abs(compute_sphere_distances(mesh.points[mesh.points[:, 2] > 0.2])).max() < 0.005
    assert round_trip_stl(mesh).euler_number == 2


def test_sensor_opens_a_cavity_that_the_prior_filled():
    x, y = np.mgrid[-0.3:0.3:60j, -0.3:0.3:60j].reshape(2, -1)
    scan = np.c_[x, y, np.where(np.hypot(x, y) < 0.18, 0.22, 0.3)]
    solid = predict_solid(lambda points: compute_box_distances(points, 0.3))
    mesh = mesh_cloud(solid, scan, sensor=np.array([0, 0, 5.0]))
    is_axial = np.hypot(*mesh.points[:, :2].T) < 0.08
    assert mesh.points[is_axial, 2].max() == pytest.approx(0.22, abs=0.01)


@pytest.mark.slow
def test_noise_is_averaged_and_the_detail_stays():
    def compute_radii(directions):
        return 0.25 + 0.004 * np.sin(22 * directions[:, :1])

    directions = sample_sphere_directions(90_000)[:25_000]
    noise = np.random.default_rng(0).normal(0, 0.0015, (len(directions), 1))
    solid = predict_solid(lambda points: compute_sphere_distances(points, 0.25))
    mesh = mesh_cloud(solid, (compute_radii(directions) + noise) * directions)
    top = mesh.points[mesh.points[:, 2] > 0.14]
    radii = np.linalg.norm(top, axis=1, keepdims=True)
    assert np.std(radii - compute_radii(top / radii)) < 0.0008  # 0.0028 without the detail


def test_splat_gives_its_color_to_the_mesh():
    coefficients = dict(zip(("f_dc_0", "f_dc_1", "f_dc_2"), (1.8, 0, -1.8), strict=True))
    fields = {name: np.full(len(CAP), value, np.float32) for name, value in coefficients.items()}
    mesh = mesh_cloud(predict_solid(compute_sphere_distances), 0.4 * CAP, fields=fields)
    assert [set(mesh.fields[name]) for name in ("red", "green", "blue")] == [{255}, {128}, {0}]
