"""Scans that are meshes: their triangles, colors and textures are kept, whatever their defects."""

from dataclasses import replace

import numpy as np
import pytest
import trimesh
from meshing_fixtures import (
    compute_box_distances,
    compute_sphere_distances,
    predict_solid,
    round_trip_stl,
)
from scipy.spatial import KDTree

from shapefill.geometry.planes import Plane
from shapefill.geometry.shape import Shape, Texture
from shapefill.meshing.checks import compute_checks
from shapefill.meshing.fields import VoxelSolid
from shapefill.meshing.holes import close_boundaries
from shapefill.meshing.pipeline import build_mesh
from shapefill.meshing.repair import is_closed_solid, repair_mesh
from shapefill.meshing.stitching import orient_patches
from shapefill.meshing.topology import pair_half_edges

RADIUS = 0.25
SPHERE = trimesh.creation.icosphere(3, RADIUS)
# The bumps are finer than the prior's grid, and the prediction is too small.
POINTS = SPHERE.vertices * (1 + 0.03 * np.sin(60 * SPHERE.vertices[:, :1]))
CAP = Shape(POINTS, np.array(SPHERE.faces[SPHERE.triangles_center[:, 2] > 0]))
SOLID = predict_solid(lambda points: compute_sphere_distances(points, 0.95 * RADIUS))


def close_scan(scan, plane=None, is_inlier=None):
    is_inlier = np.ones(len(scan.points)) if is_inlier is None else is_inlier
    return build_mesh(SOLID, scan, is_inlier, plane)


def count_kept_faces(mesh, scan=CAP):
    centers = KDTree(mesh.points[mesh.faces].mean(axis=1))
    return np.sum(centers.query(scan.points[scan.faces].mean(axis=1))[0] < 1e-3)


def split_vertices(scan):
    return Shape(scan.points[scan.faces.ravel()], np.arange(scan.faces.size).reshape(-1, 3))


def flip_faces(scan, step):
    faces = scan.faces.copy()
    faces[::step] = faces[::step, ::-1]
    return replace(scan, faces=faces)


def append_faces(scan, points, faces):
    return Shape(np.vstack([scan.points, points]), np.vstack([scan.faces, faces]))


@pytest.mark.slow
def test_scanned_triangles_are_kept_and_the_seam_has_no_step():
    result = close_scan(CAP)
    mesh = round_trip_stl(result)
    assert count_kept_faces(result) == len(CAP.faces)
    assert result.fields["observed"].sum() == len(np.unique(CAP.faces))
    assert mesh.euler_number == 2
    assert compute_checks(result)["self_intersection_count"] == 0
    assert np.degrees(mesh.face_adjacency_angles.max()) < 60
    assert mesh.volume == pytest.approx(SPHERE.volume, rel=0.08)


NEW = len(POINTS)
DEFECTS = {
    "duplicate vertices": split_vertices(CAP),
    "flipped faces": flip_faces(CAP, 3),
    "half flipped": flip_faces(CAP, 2),
    "inside out": flip_faces(CAP, 1),
    "double-sided": append_faces(CAP, POINTS[:0], CAP.faces[:, ::-1]),
    "degenerate faces": append_faces(CAP, POINTS[:0], CAP.faces[:9, [0, 0, 1]]),
    "fin": append_faces(CAP, 1.1 * POINTS[CAP.faces[70, :1]], [[*CAP.faces[70, :2], NEW]]),
    "fragment": append_faces(CAP, 0.4 + 0.01 * np.eye(3), [[NEW, NEW + 1, NEW + 2]]),
    "small holes": replace(CAP, faces=np.delete(CAP.faces, [40, 41, 200, 333], axis=0)),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", DEFECTS)
def test_defects_are_repaired(name):
    result = close_scan(DEFECTS[name])
    assert round_trip_stl(result).euler_number == 2
    assert count_kept_faces(result) >= len(CAP.faces) - 2
    assert np.abs(compute_sphere_distances(result.points, RADIUS)).max() < 0.025


@pytest.mark.slow
def test_floor_is_removed_and_leaves_a_flat_base():
    floor = [[-1, -1, -0.15], [1, -1, -0.15], [0, 1, -0.15]]
    scan = append_faces(CAP, floor, [[NEW, NEW + 1, NEW + 2]])
    plane = Plane(np.array([0, 0, 1.0]), -0.15)
    mesh = round_trip_stl(close_scan(scan, plane, np.arange(NEW + 3) < NEW))
    assert mesh.bounds[0] == pytest.approx([-RADIUS, -RADIUS, -0.15], abs=0.015)
    base_area = mesh.area_faces[mesh.face_normals[:, 2] < -0.9999].sum()
    assert base_area == pytest.approx(np.pi * ((0.95 * RADIUS) ** 2 - 0.15**2), rel=0.1)


@pytest.mark.slow
def test_large_faces_that_touch_the_floor_are_kept():
    box = trimesh.creation.box([0.4, 0.4, 0.4])
    scan = Shape(np.array(box.vertices), np.array(box.faces[box.face_normals[:, 2] > -0.5]))
    solid = predict_solid(lambda points: compute_box_distances(points, 0.19))
    result = build_mesh(solid, scan, scan.points[:, 2] > 0, Plane(np.array([0, 0, 1.0]), -0.2))
    assert count_kept_faces(result, scan) == 10
    assert round_trip_stl(result).volume == pytest.approx(0.4**3, rel=0.001)


@pytest.mark.slow
def test_orientation_fills_an_interior_of_which_the_prior_is_unsure():
    def compute_distances(points):
        distances = compute_sphere_distances(points, RADIUS)
        return np.minimum(np.abs(distances), np.maximum(0.07, 3 * distances))

    scan = Shape(POINTS, np.array(SPHERE.faces[SPHERE.triangles_center[:, 2] > -0.12]))
    solid = predict_solid(
        lambda x: np.maximum(compute_distances(x), 0.07 * (x[..., 2] < -0.12)), uncertainty=0.2
    )
    mesh = round_trip_stl(build_mesh(solid, scan, np.ones(NEW), None))
    assert mesh.volume > 0.75 * SPHERE.volume


@pytest.mark.slow
def test_faces_that_reach_below_the_support_plane_leave_distinct_vertices():
    box = trimesh.creation.box([0.4, 0.4, 0.4]).subdivide().subdivide().subdivide()
    scan = Shape(np.array(box.vertices), np.array(box.faces[box.face_normals[:, 2] > -0.5]))
    solid = predict_solid(lambda points: compute_box_distances(points, 0.2))
    result = build_mesh(solid, scan, np.ones(len(scan.points)), Plane(np.eye(3)[2], -0.14))
    assert round_trip_stl(result).volume == pytest.approx(0.4**2 * 0.34, rel=0.01)


def test_wrong_prediction_does_not_turn_a_convex_scan_inside_out():
    scan = repair_mesh(40 * POINTS + 20, CAP.faces, np.arange(len(CAP.faces)))
    hollow = (10 - np.linalg.norm(np.moveaxis(np.indices((40,) * 3), 0, 3) - 20, axis=3)).clip(
        -1, 1
    )
    solid = VoxelSolid(hollow, np.ones_like(hollow), 3.0, np.eye(4))
    np.testing.assert_array_equal(orient_patches(scan, solid).faces, scan.faces)


def test_closed_mesh_is_returned_unchanged():
    closed = Shape(POINTS, np.array(SPHERE.faces))
    assert is_closed_solid(closed) and is_closed_solid(split_vertices(closed))
    for scan in (CAP, Shape(POINTS), flip_faces(closed, 1), flip_faces(closed, 7)):
        assert not is_closed_solid(scan)
    result = close_scan(closed)
    np.testing.assert_array_equal(result.points, closed.points)
    np.testing.assert_array_equal(result.faces, closed.faces)
    assert result.fields["observed"].all()


@pytest.mark.slow
def test_texture_is_kept_and_generated_faces_take_neighboring_colors():
    image = np.zeros((4, 4, 3), np.uint8)
    image[:2, :, 0], image[2:, :, 2] = 255, 255  # red where v > 0.5, and blue elsewhere
    scan = flip_faces(CAP, 5)
    uv = 0.5 + 1.9 * POINTS[:, :2]
    colors = image[(4 * (1 - uv[:, 1])).astype(int), 0]
    fields = dict(zip(("red", "green", "blue"), colors.T, strict=True))
    result = close_scan(replace(scan, fields=fields, texture=Texture(image, uv[scan.faces])))
    corners = result.points[result.faces]
    is_scanned = result.fields["observed"][result.faces].all(axis=1) & (corners[..., 2] > 0).all(1)
    expected = 0.5 + 1.9 * corners[is_scanned, :, :2]
    np.testing.assert_allclose(result.texture.uv[is_scanned], expected, atol=1e-6)
    is_back = (corners[:, 0, 2] < -0.05) & (np.abs(corners[:, 0, 1]) > 0.05)
    assert ((result.texture.uv[is_back, 0, 1] > 0.5) == (corners[is_back, 0, 1] > 0)).all()


@pytest.mark.parametrize("seed", range(6))
def test_any_subset_of_triangles_is_closed_to_a_manifold(seed):
    rng = np.random.default_rng(seed)
    faces = np.array(SPHERE.faces[rng.random(len(SPHERE.faces)) < 0.4 + 0.1 * seed])
    faces = np.vstack([faces, rng.integers(0, NEW, (20, 3))])
    scan = repair_mesh(40 * POINTS, faces, np.arange(len(faces)))
    _, faces = close_boundaries(scan.points, scan.faces)
    first, second, face_counts = pair_half_edges(faces)
    assert (face_counts == 2).all() and (faces.flat[first] != faces.flat[second]).all()


def test_neighboring_holes_are_filled_without_tunnels():
    rng = np.random.default_rng(0)
    scan = repair_mesh(20 * POINTS, SPHERE.faces, np.flatnonzero(rng.random(1280) > 0.04))
    mesh = trimesh.Trimesh(*close_boundaries(scan.points, scan.faces), process=False)
    assert mesh.is_volume and mesh.euler_number == 2
