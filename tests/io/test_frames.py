"""Depth images, masks, colors and organized clouds, as other programs save them."""

import json
import sys

import numpy as np
import OpenEXR
import pytest
import tifffile
from PIL import Image

import shapefill
from shapefill.errors import InputError
from shapefill.io.frames import load_frames

MATRIX = [[50.0, 0.0, 20.0], [0.0, 60.0, 16.0], [0.0, 0.0, 1.0]]
BY_ROW = np.ravel(MATRIX).tolist()
MILLIMETERS = (800 + np.arange(32 * 40).reshape(32, 40)).astype(np.uint16)
MILLIMETERS[0, 0] = 0
METERS = MILLIMETERS / 1000
BIG_ENDIAN = MILLIMETERS.astype(">u2").tobytes()
EXPECTED = shapefill.from_depth(METERS, MATRIX).points


def write_exr(path, **channels):
    arrays = {name: values.astype(np.float32) for name, values in channels.items()}
    OpenEXR.File({}, arrays).write(str(path))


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
        ("a.pgm", lambda path: path.write_bytes(b"P5 40 32 4095\n" + BIG_ENDIAN)),
        ("a.pgm", lambda path: path.write_bytes(b"P5 40 32 65535\n" + BIG_ENDIAN)),
        (
            "a.pgm",
            lambda path: np.savetxt(path, MILLIMETERS, "%d", header="P2 40 32 3000", comments=""),
        ),
        ("a.pfm", lambda path: Image.fromarray(METERS.astype(np.float32)).save(path)),
        ("a.exr", lambda path: write_exr(path, R=METERS)),
        ("a.exr", lambda path: write_exr(path, R=METERS, G=METERS, B=METERS, A=0 * METERS + 1)),
        ("a.exr", lambda path: write_exr(path, R=METERS / 9, Z=np.where(METERS, METERS, 1e10))),
        ("a.npy", lambda path: np.save(path, METERS)),
        ("a.npy", lambda path: np.save(path, METERS[None])),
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
        ({"sources": MILLIMETERS * 0.999}, "implausible; set `depth_scale`"),
        ({"depth_scale": 1000}, "implausible; set `depth_scale`"),
        ({"sources": MILLIMETERS // 500}, "implausible; set `depth_scale`"),
        ({"sources": np.ones((32, 40, 3), np.uint8)}, "like a color image"),
        ({"sources": MILLIMETERS.astype(np.uint8)}, "8-bit"),
        ({"sources": EXPECTED, "intrinsics": None, "mask": MILLIMETERS > 0}, "unorganized"),
    ],
)
def test_invalid_input_names_its_cause(arguments, message):
    with pytest.raises(InputError, match=message):
        load_frame(**{"sources": MILLIMETERS, "intrinsics": MATRIX} | arguments)


def test_exr_without_its_library_names_the_extra(tmp_path, monkeypatch):
    write_exr(tmp_path / "a.exr", Z=METERS)
    monkeypatch.setitem(sys.modules, "OpenEXR", None)
    with pytest.raises(InputError, match=r"shapefill\[exr\]"):
        load_frame(tmp_path / "a.exr", MATRIX)


@pytest.mark.parametrize(("near", "sky_rows"), [(0.01, 0), (0.1, 0), (0.3, 8)])
def test_depth_buffer_is_rejected_and_linear_depths_are_not(near, sky_rows):
    depths = np.tile(1 / np.linspace(1.05, 2, 32)[:, None], 40)  # a slanted table
    buffer = (1 / near - 1 / depths) / (1 / near - 1 / 10)
    buffer[:sky_rows] = 1
    for load in (load_frame, shapefill.from_depth):
        with pytest.raises(InputError, match="nonlinear depth buffer"):
            load(buffer.astype(np.float32), MATRIX)
    assert len(load_frame(buffer, MATRIX, depth_scale=1).shape.points) == 1280
    assert len(load_frame(depths, MATRIX).shape.points) == 1280


def test_grid_with_packed_colors_or_named_fields_is_an_organized_cloud(tmp_path):
    grid = np.vstack([np.full(3, np.nan), EXPECTED]).astype("<f4").reshape(32, 40, 3)
    packed = np.full((32, 40, 4), (10, 20, 30, 255), np.uint8).view("<f4")
    np.save(tmp_path / "named.npy", np.rec.fromarrays(grid.transpose(2, 0, 1), names="x,y,z"))
    np.save(tmp_path / "packed.npy", np.dstack([grid, packed]))
    for name in ("named.npy", "packed.npy"):
        shape = load_frame(tmp_path / name).shape
        np.testing.assert_allclose(shape.points, EXPECTED, atol=1e-6)
        np.testing.assert_allclose(shape.views[0].depths, METERS, atol=1e-6)
    assert [shape.fields[name][0] for name in ("red", "green", "blue")] == [10, 20, 30]


@pytest.mark.parametrize("scale", [1 / 255, 1.0, 1.001, 257])
def test_colors_keep_their_value_in_any_range(scale):
    color = np.full((32, 40, 3), (204.0, 102, 51)) * scale
    fields = load_frame(MILLIMETERS, MATRIX, color=color).shape.fields
    assert [fields[name][0] for name in ("red", "green", "blue")] == [204, 102, 51]


def test_missing_pcd_is_reported_as_missing(tmp_path):
    with pytest.raises(InputError, match="no such file"):
        load_frames(tmp_path / "missing.pcd")
