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


def create_box(low, high):
    return trimesh.creation.box(bounds=[low, high])


def create_can(x, y, z, radius=0.035, height=0.1):
    return trimesh.creation.cylinder(radius, segment=[(x, y, z), (x, y, z + height)])


def assert_objects_are_found(
    objects, background, pose=EXAMPLE_POSE, focal_length=300, extra_count=0
):
    """Render a frame, check its clusters against its labels, and return the support's height."""
    matrix = np.array([[focal_length, 0, 120], [0, focal_length, 100], [0, 0, 1]])
    rng = np.random.default_rng(0)
    depths, labels, _ = RENDERER["render_frame"](objects, background, pose, matrix, (200, 240), rng)
    points = shapefill.from_depth(depths, matrix).points
    segmentation = segment(points, sensor=np.zeros(3))
    assert len(objects) <= len(segmentation.objects) <= len(objects) + extra_count
    assert min(compute_ious(segmentation, labels[depths > 0])) > 0.8
    # Every point is in an object, in an excluded cluster or on the plane.
    parts = [*segmentation.objects.values(), *(indices for _, indices, _ in segmentation.excluded)]
    heights = segmentation.support.plane.compute_heights(np.delete(points, np.hstack(parts), 0))
    assert np.abs(heights).max() < 0.015
    return segmentation.support.plane.transform(pose).offset


def test_touching_and_stacked_objects_are_split():
    boxes = [
        create_box((-0.1, -0.02, 0), (0, 0.04, 0.16)),
        create_box((0.1, -0.1, 0), (0.22, 0.05, 0.05)),
    ]
    cans = [create_can(0.04, 0, 0, 0.04), create_can(0.16, -0.03, 0.05)]
    assert_objects_are_found(boxes + cans, RENDERER["create_background"]())


def test_table_is_the_support_although_more_of_the_floor_is_visible():
    legs = [create_can(x, y, -0.4, 0.025, 0.37) for x in (-0.3, 0.3) for y in (-0.2, 0.2)]
    table, floor = (
        create_box((-0.35, -0.25, -0.03), (0.35, 0.25, 0)),
        create_box((-4, -4, -1), (4, 4, -0.4)),
    )
    cans = [create_can(x, 0.05, 0) for x in (-0.2, 0, 0.2)]
    pose = RENDERER["build_camera_pose"]([0.1, -0.8, 0.6], [0, 0, 0])
    assert abs(assert_objects_are_found(cans, [table, floor, *legs], pose, 220)) < 0.003


def test_objects_on_two_shelves_are_found():
    shelves = [create_box((-0.4, -0.2, z - 0.02), (0.4, 0.15, z)) for z in (0, 0.3)]
    back = create_box((-0.4, 0.15, -0.02), (0.4, 0.17, 0.6))
    cans = [create_can(x, -0.1, z) for x in (-0.15, 0.12) for z in (0, 0.3)]
    pose = RENDERER["build_camera_pose"]([0, -0.8, 0.62], [0, -0.1, 0.2])
    assert_objects_are_found(cans, [*shelves, back], pose, 280)


def test_contents_of_a_bin_are_apart_from_it():
    container = create_box((-0.17, -0.12, 0), (0.17, 0.12, 0.1))
    container = container.difference(create_box((-0.16, -0.11, 0.003), (0.16, 0.11, 0.2)))
    contents = [create_can(-0.125, 0, 0.003), create_box((0.02, 0.03, 0.003), (0.14, 0.11, 0.06))]
    pose = RENDERER["build_camera_pose"]([0.05, -0.3, 0.65], [0, 0, 0])
    background = [container, RENDERER["create_background"](1)[0]]
    # The bin is an object too, whose inner and outer walls may stay apart.
    assert_objects_are_found(contents, background, pose, extra_count=2)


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
