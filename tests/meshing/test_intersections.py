"""Self-intersections are found, counted and removed."""

import numpy as np
import pytest
import trimesh
from igl import tri_tri_overlap_test_3d

from shapefill.geometry.shape import Shape
from shapefill.meshing.checks import compute_checks
from shapefill.meshing.intersections import mask_intersecting_faces, smooth_intersections

SPHERE = trimesh.creation.icosphere(3, 10)


def test_triangle_soup_agrees_with_a_test_of_every_pair():
    rng = np.random.default_rng(0)
    corners = rng.uniform(0, 8, (90, 1, 3)) + rng.normal(size=(90, 3, 3))
    expected = [
        any(
            tri_tri_overlap_test_3d(*a[:, None], *b[:, None])
            for j, b in enumerate(corners)
            if i != j
        )
        for i, a in enumerate(corners)
    ]
    actual = mask_intersecting_faces(corners.reshape(-1, 3), np.arange(270).reshape(-1, 3))
    assert 10 < sum(expected) < 80 and actual.tolist() == expected


def test_coplanar_neighbors_do_not_intersect():
    box = trimesh.creation.box().subdivide().subdivide()
    box.apply_transform(trimesh.transformations.euler_matrix(0.3, 0.5, 0.7))
    mesh = Shape(box.triangles.reshape(-1, 3).astype("f4"), np.arange(576).reshape(-1, 3))
    assert compute_checks(mesh) == {
        "is_closed": True,
        "is_manifold": True,
        "self_intersection_count": 0,
        "body_count": 1,
        "filled_hole_count": 0,
    }


def test_checks_report_an_open_mesh_and_a_pinched_vertex():
    assert not compute_checks(Shape(SPHERE.vertices, SPHERE.faces[1:]))["is_closed"]
    boxes = trimesh.creation.box() + trimesh.creation.box().apply_translation([1, 1, 1])
    checks = compute_checks(Shape(boxes.vertices, boxes.faces))
    assert checks["is_closed"] and not checks["is_manifold"]


@pytest.mark.parametrize("is_scanned", [False, True])
def test_fold_is_smoothed_away_and_the_rest_stays(is_scanned):
    points, faces = np.array(SPHERE.vertices), np.array(SPHERE.faces)
    points[0] = 1.02 * points[SPHERE.vertex_neighbors[0][0]] * 2 - points[0]
    points[SPHERE.vertex_neighbors[0][0]] *= 1.08
    assert compute_checks(Shape(points, faces))["self_intersection_count"] > 0
    smoothed, _ = smooth_intersections(points, faces, np.full(len(points), is_scanned), False)
    assert not mask_intersecting_faces(smoothed, faces).any()
    assert np.any(smoothed != points, axis=1).mean() < 0.05


def test_scanned_bodies_that_overlap_are_left_alone():
    pair = SPHERE + SPHERE.copy().apply_translation([7, 1, 2])
    points, faces = np.array(pair.vertices), np.array(pair.faces)
    smoothed, is_intersecting = smooth_intersections(points, faces, points[:, 0] < 99, False)
    assert is_intersecting.any()
    np.testing.assert_array_equal(smoothed, points)
