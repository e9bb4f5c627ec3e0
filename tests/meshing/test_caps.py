"""Open bases get planar caps, small holes continue the surface, and inner walls stay."""

import numpy as np
import pytest
import trimesh
from meshing_fixtures import (
    compute_box_distances,
    compute_sphere_distances,
    predict_solid,
    round_trip_stl,
)
from scipy.spatial.transform import Rotation

from shapefill.geometry.shape import Shape
from shapefill.geometry.transforms import build_similarity, sample_sphere_directions
from shapefill.meshing.checks import compute_checks
from shapefill.meshing.pipeline import build_mesh

SPHERE = trimesh.creation.icosphere(4, 0.25)
BALL = predict_solid(lambda points: compute_sphere_distances(points, 0.26))


def close_scan(solid, points, faces=None, **keywords):
    return build_mesh(solid, Shape(np.array(points), faces), np.ones(len(points)), None, **keywords)


def create_open_box():
    box = trimesh.creation.box([0.4] * 3).subdivide().subdivide().subdivide()
    return np.array(box.vertices), np.array(box.faces[box.face_normals[:, 2] > -0.5])


@pytest.mark.parametrize("raggedness", [0, 0.01])
def test_open_base_is_capped_in_its_plane_at_any_rotation(raggedness):
    points, faces = create_open_box()
    rim = np.flatnonzero(points[:, 2] < -0.19)
    points[rim[::3], 2] += raggedness
    rotation = Rotation.from_rotvec([0.7, -2, 0.4]).as_matrix()
    solid = predict_solid(
        lambda x: compute_box_distances(x, [0.2, 0.2, 0.25], [0, 0, -0.05]),
        pose=build_similarity(rotation),
    )
    result = close_scan(solid, points @ rotation.T, faces)
    assert round_trip_stl(result).volume == pytest.approx(0.4**3, rel=0.005)
    assert (result.points @ rotation)[:, 2].min() == pytest.approx(-0.2, abs=0.001)
    assert compute_checks(result)["filled_hole_count"] == 1


@pytest.mark.parametrize(("up", "is_open"), [(-1, True), (1, False)])
def test_hollow_prediction_stays_open_only_at_the_top(up, is_open):
    def compute_distances(points):
        cavity = compute_box_distances(points, [0.19, 0.19, 0.4], [0, 0, -0.21])
        return np.maximum(compute_box_distances(points, 0.2), -cavity)

    solid = predict_solid(compute_distances, 64, uncertainty=0.001)
    mesh = round_trip_stl(close_scan(solid, *create_open_box(), up=np.array([0, 0, up])))
    assert (mesh.volume < 0.6 * 0.4**3) == is_open


def test_open_base_of_a_dense_cloud_is_planar():
    points = 0.25 * sample_sphere_directions(12_000)
    mesh = round_trip_stl(close_scan(BALL, points[points[:, 2] > -0.17]))
    assert mesh.bounds[0, 2] == pytest.approx(-0.17, abs=0.002)
    base_area = mesh.area_faces[mesh.face_normals[:, 2] < -0.999].sum()
    assert base_area > 0.8 * np.pi * (0.25**2 - 0.17**2)


def test_small_hole_continues_the_curvature():
    # The hole is in an inner wall, so that it cannot be a base.
    inner = SPHERE.faces[SPHERE.triangles_center[:, 0] < 0.235, ::-1]
    points = np.vstack([SPHERE.vertices, 1.2 * SPHERE.vertices])
    result = close_scan(BALL, points, np.vstack([inner, SPHERE.faces + len(SPHERE.vertices)]))
    generated = result.points[result.fields["observed"] == 0]
    assert len(generated) > 20
    assert np.abs(compute_sphere_distances(generated, 0.25)).max() < 0.002  # a flat fill has 0.015
    volume = trimesh.Trimesh(result.points, result.faces).volume
    assert volume == pytest.approx((1.2**3 - 1) * SPHERE.volume, rel=0.005)


def test_inner_wall_is_kept_when_the_prior_fills_the_outer_one():
    points = np.vstack([SPHERE.vertices, 0.4 * SPHERE.vertices])
    outer = SPHERE.faces[SPHERE.triangles_center[:, 0] < 0.05]
    faces = np.vstack([outer, SPHERE.faces[:, ::-1] + len(SPHERE.vertices)])
    result = close_scan(BALL, points, faces)
    assert np.sum(np.linalg.norm(result.points, axis=1) < 0.11) == len(SPHERE.vertices)
    assert compute_checks(result)["body_count"] == 2
