"""Separating one object from its floor, walls and outliers."""

import numpy as np
import pytest
from object_scans import SENSOR, sample_box_view, sample_floor, sample_rectangle, sample_table
from point_clouds import CHAIR_SCAN

from shapefill.geometry.transforms import sample_sphere_directions
from shapefill.segmentation.clusters import find_attached_clusters
from shapefill.segmentation.object import segment_object

UP = np.eye(3)[2]


def segment(*parts, up=None, sensor=None):
    """Return the segmentation of the union of `parts`, and the inlier fraction of each."""
    rng = np.random.default_rng(0)
    points = rng.permutation(np.concatenate(parts).astype(float))
    segmentation = segment_object(points, up, sensor, rng, has_background=True)
    return segmentation, [segmentation.mask_inliers(part).mean() for part in parts]


@pytest.mark.parametrize("up", [None, UP])
@pytest.mark.parametrize("half_side", [1.3, 4.0, 8.0])
def test_floor_is_removed_and_becomes_the_support_plane(up, half_side):
    segmentation, (box, floor) = segment(sample_box_view(), sample_floor(half_side, 15_000), up=up)
    assert box > 0.95 and floor < 0.01
    np.testing.assert_allclose(segmentation.floor.normal, UP, atol=0.01)
    assert segmentation.floor.offset == pytest.approx(-0.6, abs=0.01)


def test_wall_is_removed_and_is_no_support_plane():
    wall = sample_rectangle([-0.9, 0, 0.2], [0.003, 1.3, 1.3], 3000)
    segmentation, (chair, wall) = segment(CHAIR_SCAN, wall, up=UP)
    assert chair > 0.98 and wall < 0.01
    assert len(segmentation.planes) == 1 and segmentation.floor is None


@pytest.mark.parametrize("up", [None, UP])
@pytest.mark.parametrize("scan", [sample_box_view(), sample_table(), CHAIR_SCAN])
def test_faces_of_an_object_are_no_background(scan, up):
    segmentation, (kept,) = segment(scan, up=up)
    assert not segmentation.planes and kept > 0.99 and segmentation.object_count == 1


def test_sparse_legs_stay_and_outliers_go():
    table = sample_table()
    outliers = np.random.default_rng(1).normal(size=(30, 3))
    outliers *= np.linspace(2, 50, 30)[:, None] / np.linalg.norm(outliers, axis=1, keepdims=True)
    _, (top, legs, outliers) = segment(table[:6000], table[6000:], outliers, up=UP)
    assert top == 1 and legs > 0.9 and outliers == 0


def test_background_along_the_silhouette_is_removed():
    edge = sample_rectangle([-0.5, 0, 0.6], [0, 0.8, 0], 150)
    rays = (edge - SENSOR) / np.linalg.norm(edge - SENSOR, axis=1, keepdims=True)
    border = edge + 0.45 * rays + [0, 0, 0.02]
    _, (box, border) = segment(sample_box_view(12_000), border, sensor=SENSOR)
    assert box > 0.98 and border < 0.1


def test_objects_side_by_side_are_counted():
    box = sample_box_view()
    assert segment(box, box + np.array([0, 3, 0]), up=UP)[0].object_count == 2


def test_small_distant_cluster_is_attached_only_inside_the_bounding_sphere():
    body = sample_sphere_directions(2000)
    inside, outside = (0.01 * body[::400] + [x, 0, 0] for x in (0.5, 1.5))
    assert find_attached_clusters([body, inside, outside]) == [0, 1]
