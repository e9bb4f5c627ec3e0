"""Depth images, masks, colors, intrinsics and organized clouds, as other programs save them."""

import json

import numpy as np
import pytest
import tifffile
from PIL import Image

import shapefill
from shapefill.errors import InputError
from shapefill.io.frames import load_frames
from shapefill.io.intrinsics import load_camera

MATRIX = [[50.0, 0.0, 20.0], [0.0, 60.0, 16.0], [0.0, 0.0, 1.0]]
BY_ROW, BY_COLUMN = np.ravel(MATRIX).tolist(), np.ravel(MATRIX, "F").tolist()
MILLIMETERS = (800 + np.arange(32 * 40).reshape(32, 40)).astype(np.uint16)
MILLIMETERS[0, 0] = 0
METERS = MILLIMETERS / 1000
EXPECTED = shapefill.from_depth(METERS, MATRIX).points


def load_frame(*arguments, **keywords):
    (frame,) = load_frames(*arguments, **keywords)
    return frame


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("a.png", lambda path: Image.fromarray(MILLIMETERS).save(path)),
        ("a.tif", lambda path: Image.fromarray(MILLIMETERS).save(path, compression="tiff_lzw")),
        ("a.tiff", lambda path: tifffile.imwrite(path, METERS)),
        ("a.TIFF", lambda path: tifffile.imwrite(path, METERS.astype(np.float32))),
        ("a.npy", lambda path: np.save(path, METERS)),
        ("a.npy", lambda path: np.save(path, MILLIMETERS[..., None])),
        ("a.npy", lambda path: np.save(path, MILLIMETERS.astype(np.float32))),
    ],
)
def test_depth_image_is_read_in_meters(tmp_path, name, write):
    write(tmp_path / name)
    frame = load_frame(tmp_path / name, "50,60,20,16")
    np.testing.assert_allclose(frame.shape.points, EXPECTED, atol=1e-6)
    assert frame.meters_per_unit == 1


def test_depth_scale_overrides_the_camera_file(tmp_path):
    (tmp_path / "camera.json").write_text(json.dumps({"cam_K": BY_ROW, "depth_scale": 0.1}))
    for depth_scale, factor in ((None, 0.1), (0.002, 2)):
        frame = load_frame(MILLIMETERS, tmp_path / "camera.json", depth_scale)
        np.testing.assert_allclose(frame.shape.points, factor * EXPECTED, atol=1e-6)


def test_scan_from_integer_depths_keeps_its_unit():
    frame = load_frame(shapefill.from_depth(MILLIMETERS, MATRIX))
    np.testing.assert_allclose(frame.shape.points * frame.meters_per_unit, EXPECTED)
    assert frame.meters_per_unit == 0.001


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("camera.json", json.dumps({"fx": 50, "fy": 60, "cx": 20, "cy": 16})),
        ("scene_camera.json", json.dumps({"1": {"cam_K": [1] * 9}, "36": {"cam_K": BY_ROW}})),
        ("open3d.json", json.dumps({"width": 40, "height": 32, "intrinsic_matrix": BY_COLUMN})),
        ("parameters.json", json.dumps({"intrinsic": {"intrinsic_matrix": BY_COLUMN}})),
        ("ros.yaml", f"image_width: 40\ncamera_matrix:\n  rows: 3\n  data: {BY_ROW}\n"),
        ("ros1.txt", f"height: 32\nwidth: 40\nK: {BY_ROW}\n---\n"),
        ("ros2.yaml", "k:\n" + "".join(f"- {value}\n" for value in BY_ROW) + "---\n"),
    ],
)
def test_camera_file_gives_the_matrix(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    assert load_camera(str(tmp_path / name), "000036").matrix.tolist() == MATRIX


@pytest.mark.parametrize(
    ("mode", "label"), [("L", 200), ("I;16", 40_000), ("P", 3), ("RGB", 9), ("1", 1)]
)
def test_mask_labels_follow_their_pixels(tmp_path, mode, label):
    image = Image.new(mode, (40, 32))
    image.putpixel((5, 2), (label,) * 3 if mode == "RGB" else label)
    if mode == "P":
        image.putpalette([0, 0, 0, 128, 0, 0, 0, 128, 0, 128, 128, 0])
    image.save(tmp_path / "mask.png")
    frame = load_frame(MILLIMETERS, MATRIX, mask=tmp_path / "mask.png")
    assert frame.mask_labels == [label]
    np.testing.assert_allclose(frame.shape.points[frame.labels == label, 2], [METERS[2, 5]])


def test_organized_pcd_gets_its_depth_image_mask_and_colors(tmp_path):
    grid = np.vstack([np.full(3, np.nan), EXPECTED]).astype("<f4")
    header = "FIELDS x y z\nSIZE 4 4 4\nTYPE F F F\nWIDTH 40\nHEIGHT 32\nPOINTS 1280\nDATA binary\n"
    (tmp_path / "a.pcd").write_bytes(header.encode() + grid.tobytes())
    color = np.zeros((32, 40, 3), np.uint8)
    color[2, 5] = (10, 20, 30)
    for source in (tmp_path / "a.pcd", grid.reshape(32, 40, 3)):
        frame = load_frame(source, mask=color[..., 0], color=color)
        np.testing.assert_allclose(frame.shape.views[0].camera.matrix, MATRIX, atol=1e-3)
        np.testing.assert_allclose(frame.shape.points[frame.labels == 10, 2], [METERS[2, 5]])
        assert frame.shape.fields["blue"][frame.labels == 10].tolist() == [30]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"intrinsics": None}, "needs `intrinsics`"),
        ({"intrinsics": "50,60,20"}, r"shape \(3,\)"),
        ({"depth_scale": -1}, "`depth_scale` must be a positive number, not -1"),
        ({"mask": np.ones((40, 32))}, "`mask` has size 32 × 40, but the frame has 40 × 32"),
        ({"mask": np.zeros((32, 40))}, "`mask` is empty"),
        ({"mask": MILLIMETERS}, "1,279 labels"),
        ({"mask": np.ones((32, 40, 1)) * [1, 2, 3]}, "`mask` is a color image"),
        ({"color": np.ones((8, 8, 3))}, "`color` has size 8 × 8"),
        ({"sources": 0 * MILLIMETERS}, "the frame is empty"),
        ({"sources": MILLIMETERS * 0.999}, "too far for meters"),
        ({"sources": MILLIMETERS.astype(np.uint8)}, "8-bit"),
        ({"sources": EXPECTED, "intrinsics": None, "mask": MILLIMETERS > 0}, "unorganized"),
    ],
)
def test_invalid_input_names_its_cause(arguments, message):
    with pytest.raises(InputError, match=message):
        load_frame(**{"sources": MILLIMETERS, "intrinsics": MATRIX} | arguments)


def test_intrinsics_of_another_resolution_are_rejected(tmp_path):
    (tmp_path / "a.json").write_text(json.dumps({"cam_K": BY_ROW, "width": 80, "height": 64}))
    with pytest.raises(InputError, match="are for 80 × 64 pixels"):
        load_frame(MILLIMETERS, tmp_path / "a.json")


@pytest.mark.parametrize("key", ["D: ", "d: ", "distortion_coefficients:\n  data: "])
def test_camera_with_lens_distortion_is_rejected(tmp_path, key):
    (path := tmp_path / "ros.yaml").write_text(f"K: {BY_ROW}\n{key}[0.01, 0, 0, 0, 0]\n")
    assert load_camera(path, "").matrix.tolist() == MATRIX
    path.write_text(f"K: {BY_ROW}\n{key}[-0.3, 0.1, 0, 0, 0]\n")
    with pytest.raises(InputError, match="lens distortion"):
        load_camera(path, "")
