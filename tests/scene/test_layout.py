"""Registration, association and selection of several frames. No test here runs a network."""

import numpy as np
import pytest
from posed_views import BOX, CAN, MATRIX, POSE_ERROR, load_view, render_view

import shapefill
from shapefill.completion.options import Options
from shapefill.geometry.transforms import build_similarity, transform_points
from shapefill.io.frames import load_frames
from shapefill.scene import layout as layout_module
from shapefill.scene.layout import build_layout
from shapefill.scene.segmentation import parse_hints

AZIMUTHS = (-60, 10, 100)


def build(views, masks, support_plane=None, workspace=None):
    return build_layout(
        load_frames(views, mask=masks), Options(), parse_hints(support_plane, workspace)
    )


def list_masks(azimuths=AZIMUTHS):
    return [render_view(azimuth)[1] for azimuth in azimuths]


def assert_objects_match(layout, truths):
    assert list(layout.objects) == list(truths)
    for label, truth in truths.items():
        points = layout.extract_scan(layout.objects[label]).points[::50]
        assert np.quantile(truth.nearest.on_surface(points)[1], 0.9) < 0.003


def test_pose_errors_are_corrected_and_exact_poses_are_kept():
    views = [load_view(-60), load_view(10, error=POSE_ERROR), load_view(100)]
    poses = [frame.shape.views[0].pose for frame in build(views, list_masks()).frames]
    errors = [
        transform_points(pose @ np.linalg.inv(render_view(azimuth)[2]), BOX.vertices) - BOX.vertices
        for pose, azimuth in zip(poses, AZIMUTHS, strict=True)
    ]
    assert np.abs(errors[1]).max() < 0.002  # from about 0.02
    assert np.abs([errors[0], errors[2]]).max() < 1e-9


@pytest.mark.parametrize("translation", [[0.13, 0, 0], [0, 0, -0.15], [3, 0, 0]])
def test_frame_that_still_disagrees_is_named(translation):
    error = build_similarity(np.eye(3), 1.0, np.array(translation))
    with pytest.raises(shapefill.InputError, match="frame 2 disagrees"):
        build([load_view(-60), load_view(10, error=error), load_view(100)], list_masks())


@pytest.mark.parametrize("azimuths", [(-60, 10), (20, 200)])
@pytest.mark.parametrize("second_labels", [[0, 1, 2], [0, 2, 1], [0, 8, 9], None])
def test_objects_are_associated_whatever_their_labels(azimuths, second_labels):
    first, second = list_masks(azimuths)
    masks = [first, second_labels and np.array(second_labels)[second]]
    layout = build([load_view(azimuth) for azimuth in azimuths], masks)
    assert_objects_match(layout, {1: CAN, 2: BOX})
    assert [len(segments) for segments in layout.objects.values()] == [2, 2]
    np.testing.assert_allclose(
        [*layout.support.plane.normal, layout.support.plane.offset], [0, 0, 1, 0], atol=0.002
    )


def test_frames_without_masks_are_associated():
    layout = build([load_view(20), load_view(200)], None)
    assert_objects_match(layout, {1: BOX, 2: CAN})


def test_binary_mask_is_split_into_its_objects():
    layout = build([load_view(20)], [255 * (render_view(20)[1] > 0)])
    assert_objects_match(layout, {1: BOX, 2: CAN})
    assert list(build([load_view(20)], [255 * (render_view(20)[1] == 2)]).objects) == [255]


@pytest.mark.parametrize("has_mask", [False, True])
def test_known_plane_is_kept_and_workspace_excludes_the_box(has_mask):
    mask, workspace = render_view(20)[1] if has_mask else None, "-0.1,-0.05,0,0.1,0.05,1"
    layout = build(load_view(20), mask, (0, 0, 2, 0.002), workspace)
    assert_objects_match(layout, {1 if has_mask else 2: CAN})
    assert np.hstack(layout.support.plane).tolist() == [0, 0, 1, 0.001]
    (center,) = [one.center for one in layout.excluded if "workspace" in one.reason]
    assert BOX.nearest.on_surface([center])[1] < 0.03
    with pytest.raises(shapefill.InputError, match="inside `workspace`"):
        build(load_view(20), mask, workspace=(1, 1, 1, 2, 2, 2))


def test_known_plane_needs_no_depth_but_an_upward_normal():
    depths, labels, pose = render_view(20)
    view = shapefill.from_depth(depths * (labels > 0), MATRIX, camera_to_world=pose)
    assert_objects_match(build(view, None, (0, 0, 1, 0)), {1: BOX, 2: CAN})
    with pytest.raises(shapefill.InputError, match="must point up"):
        build(view, labels, (0, 0, -1, 0))


def test_key_frames_cover_the_most_sides(monkeypatch):
    monkeypatch.setattr(layout_module, "MAX_KEY_FRAME_COUNT", 3)
    azimuths = (10, 10, 20, 100, 10, 200)
    layout = build([load_view(azimuth) for azimuth in azimuths], list_masks(azimuths))
    assert [frame.title for frame in layout.frames] == ["frame 1", "frame 4", "frame 6"]


def test_single_frame_without_a_pose_stays_in_its_camera_frame():
    depths, labels, pose = render_view(10)
    plane = build(shapefill.from_depth(depths, MATRIX), labels).support.plane
    np.testing.assert_allclose([*plane.normal, -plane.offset], pose[2], atol=0.002)
