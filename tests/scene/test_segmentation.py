"""Segmentation of rendered frames, against their true labels and table."""

import numpy as np
import pytest
import trimesh
from scene_fixtures import EXAMPLE, EXAMPLE_POSE, RENDERER, ROTATION

import shapefill
from shapefill.io.frames import load_frames
from shapefill.scene.clusters import WALL
from shapefill.scene.segmentation import segment_scene

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def frame():
    return load_frames(EXAMPLE / "depth.png", EXAMPLE / "camera.json", mask=EXAMPLE / "mask.png")[0]


def segment(points, labels=None, sensor=None):
    return segment_scene(points, labels, sensor, None, np.random.default_rng(0))


def compute_ious(segmentation, labels):
    """Return the IoU of each true object with its best cluster."""
    truths = [set(np.flatnonzero(labels == label)) for label in range(1, labels.max() + 1)]
    clusters = [set(indices) for indices in segmentation.objects.values()]
    return [max(len(a & b) / len(a | b) for b in clusters) for a in truths]


@pytest.mark.parametrize("has_mask", [False, True])
def test_table_and_objects_are_found_in_a_camera_cloud(frame, has_mask):
    segmentation = segment(frame.shape.points, frame.labels if has_mask else None)
    normal, offset = segmentation.support.plane
    np.testing.assert_allclose([*normal, -offset], EXAMPLE_POSE[2], atol=0.002)
    assert segmentation.viewpoint.sensor.tolist() == [0, 0, 0]
    assert len(segmentation.objects) == 5
    assert min(compute_ious(segmentation, frame.labels)) > 0.9
    assert has_mask or WALL in [reason for *_, reason in segmentation.excluded]


def test_units_axes_and_origin_do_not_matter(frame):
    points = 1000 * frame.shape.points @ ROTATION.T + [5e6, 3e5, 0]
    segmentation = segment(points)
    assert segmentation.viewpoint.sensor is None
    assert segmentation.support.plane.normal @ ROTATION @ EXAMPLE_POSE[2, :3] > 0.999
    assert len(segmentation.objects) == 5
    assert min(compute_ious(segmentation, frame.labels)) > 0.9


def test_origin_on_the_table_is_not_taken_for_the_sensor(frame):
    segmentation = segment(trimesh.transform_points(frame.shape.points, EXAMPLE_POSE))
    assert segmentation.viewpoint.sensor is None
    assert segmentation.support.plane.normal[2] > 0.999


def test_touching_objects_are_split():
    can = trimesh.creation.cylinder(0.04, segment=[(0.04, 0, 0), (0.04, 0, 0.1)])
    box = trimesh.creation.box(bounds=[(-0.1, -0.02, 0), (0, 0.04, 0.16)])
    matrix, rng = np.array([[600, 0, 120], [0, 600, 100], [0, 0, 1]]), np.random.default_rng(0)
    depths, labels, _ = RENDERER["render_frame"](
        [can, box], RENDERER["create_background"](), EXAMPLE_POSE, matrix, (200, 240), rng
    )
    segmentation = segment(shapefill.from_depth(depths, matrix).points, sensor=np.zeros(3))
    assert len(segmentation.objects) == 2
    assert min(compute_ious(segmentation, labels[depths > 0])) > 0.85


def test_labels_of_the_table_and_the_wall_are_not_objects(frame):
    heights = frame.shape.points @ EXAMPLE_POSE[2, :3] + EXAMPLE_POSE[2, 3]
    labels = np.where(frame.labels, frame.labels, np.where(np.abs(heights) < 0.01, 6, 7))
    segmentation = segment(frame.shape.points, labels, np.zeros(3))
    assert [label for label, *_ in segmentation.excluded] == [6, 7]
    assert segmentation.support.plane.normal @ EXAMPLE_POSE[2, :3] > 0.999


def test_table_inside_a_mask_is_dropped(frame):
    heights = frame.shape.points @ EXAMPLE_POSE[2, :3] + EXAMPLE_POSE[2, 3]
    strip = np.flatnonzero(np.abs(heights) < 0.002)[-300:]
    labels = frame.labels.copy()
    labels[strip] = 2
    assert not np.isin(strip, segment(frame.shape.points, labels).objects[2]).any()
