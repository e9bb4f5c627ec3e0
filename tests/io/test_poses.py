"""Several frames, and their poses in the formats of other programs."""

import json

import numpy as np
import pytest
from PIL import Image
from scipy.spatial.transform import Rotation

import shapefill
from shapefill.errors import InputError
from shapefill.geometry.shape import Shape
from shapefill.geometry.transforms import build_similarity, transform_points
from shapefill.io.frames import load_frames

INTRINSICS = (50, 60, 20, 16)
MILLIMETERS = (800 + np.arange(32 * 40).reshape(32, 40)).astype(np.uint16)
MILLIMETERS[0, 0] = 0
LOCAL = shapefill.from_depth(MILLIMETERS / 1000, INTRINSICS).points
ROTATIONS = Rotation.random(3, rng=0)
POSES = build_similarity(ROTATIONS.as_matrix(), np.ones(3), np.arange(9).reshape(3, 3) / 10)
MASK = np.eye(32, 40, dtype=int)


def format_rows(rows):
    return "".join(" ".join(f"{value:.6f}" for value in row) + "\n" for row in rows)


def write_frames(directory, names):
    for name in names:
        Image.fromarray(MILLIMETERS).save(directory / f"{name}.png")
    return [directory / f"{name}.png" for name in names]


def assert_posed(frames, poses):
    for frame, pose in zip(frames, poses, strict=True):
        np.testing.assert_allclose(frame.shape.points, transform_points(pose, LOCAL), atol=1e-5)
        np.testing.assert_allclose(frame.shape.sensor, pose[:3, 3], atol=1e-5)
        assert frame.is_posed and frame.meters_per_unit == 1


BOP = {
    str(index): {"cam_R_w2c": one[:3, :3].ravel().tolist(), "cam_t_w2c": list(1000 * one[:3, 3])}
    for index, one in enumerate(np.linalg.inv(POSES))
}
NERFSTUDIO = [
    {"file_path": f"images/f{index}.jpg", "transform_matrix": (pose * [1, -1, -1, 1]).tolist()}
    for index, pose in enumerate(POSES)
]
OPEN3D = [{"extrinsic": one.ravel("F").tolist()} for one in np.linalg.inv(POSES[[2, 0]])]
TUM = np.column_stack([1305031102.1 + np.arange(3), POSES[:, :3, 3], ROTATIONS.as_quat()])


@pytest.mark.parametrize(
    ("name", "text", "images"),
    [
        ("scene_camera.json", json.dumps(BOP), ["000002", "000000"]),
        ("transforms.json", json.dumps({"frames": NERFSTUDIO}), ["f2", "f0"]),
        ("trajectory.json", json.dumps({"parameters": OPEN3D}), "ab"),
        ("a.log", f"0 0 1\n{format_rows(POSES[2])}1\t1\t2\n{format_rows(POSES[0])}", "ab"),
        ("a.txt", "# time x y z\n" + format_rows(TUM), ["1305031104.11", "1305031102095000000"]),
        ("a.txt", format_rows(TUM[[2, 0]]), "ab"),
        ("a.txt", format_rows(POSES[[2, 0], :3].reshape(2, 12)), "ab"),
    ],
)
def test_one_file_holds_all_poses(tmp_path, name, text, images):
    (path := tmp_path / name).write_text(text)
    frames = load_frames(write_frames(tmp_path, images), INTRINSICS, camera_pose=path)
    assert_posed(frames, POSES[[2, 0]])
    assert path in frames[1].input_paths


@pytest.mark.parametrize(
    ("name", "text", "images", "message"),
    [
        ("a.json", json.dumps(BOP), "017", "no entry for image 7"),
        ("a.txt", format_rows(TUM), ["1305031102.5"], "no pose within 0.02 s"),
        ("a.txt", format_rows(TUM), "ab", "entry count is 3, the frame count is 2"),
        ("a.txt", format_rows(POSES[0]), "ab", "entry count is 1, the frame count is 2"),
        ("a.json", json.dumps({"cam_K": [1] * 9}), "a", "no pose found"),
    ],
)
def test_frame_without_an_entry_is_rejected(tmp_path, name, text, images, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=message):
        load_frames(write_frames(tmp_path, images), INTRINSICS, camera_pose=tmp_path / name)


def test_each_frame_has_its_own_pose_file(tmp_path):
    paths = [tmp_path / name for name in ("a.txt", "b.npy", "c.json")]
    np.savetxt(paths[0], POSES[0], delimiter=",")
    np.save(paths[1], POSES[1])
    paths[2].write_text(json.dumps({"camera_to_world": POSES[2].tolist()}))
    assert_posed(load_frames([MILLIMETERS] * 3, [INTRINSICS] * 3, camera_pose=paths), POSES)


def test_arrays_with_a_leading_axis_are_lists():
    masks, colors = np.stack([MASK, 2 * MASK, 0 * MASK]), np.full((3, 32, 40, 3), 9, np.uint8)
    frames = load_frames(np.stack([MILLIMETERS] * 3), INTRINSICS, 0.001, masks, colors, POSES)
    assert_posed(frames, POSES)
    assert [frame.mask_labels for frame in frames] == [[1], [2], []]
    assert frames[1].label_image[0, 0] == 2 and frames[1].label_image.dtype == np.uint8
    assert frames[0].shape.points.dtype == frames[0].shape.views[0].depths.dtype == np.float32


def test_cloud_is_moved_from_the_frame_of_its_sensor():
    normals = dict(zip(("nx", "ny", "nz"), np.tile([[0.0], [0], [1]], len(LOCAL)), strict=True))
    sources = [
        LOCAL.tolist(),
        Shape(LOCAL, None, normals),
        shapefill.from_depth(MILLIMETERS, INTRINSICS),
    ]
    frames = load_frames(sources, camera_pose=POSES)
    assert_posed(frames, POSES)
    np.testing.assert_allclose(frames[1].shape.fields["nx"], POSES[1, 0, 2], atol=1e-6)
    np.testing.assert_allclose(frames[2].shape.views[0].depths, MILLIMETERS / 1000)
    assert len(load_frames(LOCAL.tolist())) == len(load_frames(LOCAL)) == 1


@pytest.mark.parametrize("depth", [MILLIMETERS, MILLIMETERS / 1000])
def test_posed_scan_is_in_meters_in_the_world_frame(depth):
    scans = [shapefill.from_depth(depth, INTRINSICS, camera_to_world=pose) for pose in POSES]
    assert_posed(load_frames(scans), POSES)


def test_map_coordinates_and_rounded_rotations_lose_no_precision():
    pose = build_similarity(POSES[0, :3, :3].round(3), 1, np.array([5e5, 5e6, 30]))
    scan = shapefill.from_depth(MILLIMETERS, INTRINSICS, camera_to_world=pose)
    local = transform_points(np.linalg.inv(scan.views[0].pose), scan.points)
    np.testing.assert_allclose(local, LOCAL, atol=1e-6)
    np.testing.assert_allclose(np.linalg.det(scan.views[0].pose), 1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"camera_pose": None}, "frame 1 has no `camera_pose`"),
        ({"camera_pose": POSES}, "`camera_pose` is 3, but the frame count is 2"),
        ({"camera_pose": POSES[0]}, "has 1 pose, but the frame count is 2"),
        ({"camera_pose": [POSES[0], POSES[1].T]}, "frame 2: .* transposed"),
        ({"camera_pose": POSES[:2] * [2, 2, 2, 1]}, "scales or shears"),
        ({"camera_pose": POSES[:2] * [1, -1, 1, 1]}, "mirrors"),
        ({"camera_pose": POSES[:2] * np.nan}, "NaN"),
        ({"intrinsics": [INTRINSICS] * 3}, "`intrinsics` is 3, but the frame count is 2"),
        ({"mask": MASK}, "`mask` is 1, but the frame count is 2"),
        ({"mask": [MASK, MASK.T]}, "frame 2: `mask` has"),
        ({"sources": [MILLIMETERS] * 1001}, "1,001 frames exceed"),
        ({"sources": [np.broadcast_to(1.0, (8000, 8000))] * 2}, "128,000,000 pixels in all"),
    ],
)
def test_invalid_list_names_its_cause(arguments, message):
    valid = {"sources": [MILLIMETERS] * 2, "intrinsics": INTRINSICS, "camera_pose": POSES[:2]}
    with pytest.raises(InputError, match=message):
        load_frames(**valid | arguments)
