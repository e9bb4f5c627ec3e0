"""Camera files as their tools write them: matrices, depth scales and lens distortion."""

import json

import numpy as np
import pytest
from PIL import Image

import shapefill
from shapefill.errors import InputError
from shapefill.geometry.cameras import Camera
from shapefill.io.frames import load_frames

MATRIX = np.array([[50.0, 0, 20], [0, 60, 16], [0, 0, 1]])
BY_ROW, BY_COLUMN = MATRIX.ravel().tolist(), MATRIX.ravel("F").tolist()
NAMED = {"fx": 50, "fy": 60, "cx": 20, "cy": 16}
REALSENSE = {"fx": 50, "fy": 60, "ppx": 20, "ppy": 16}
PROJECTION = [50, 0, 20, -3, 0, 60, 16, 0, 0, 0, 1, 0]
RAW = [45, 0, 22, 0, 55, 15, 0, 0, 1]
ROI = {"x_offset": 8, "y_offset": 4, "width": 80, "height": 32}
OPENCV = "%YAML:1.0\n---\n{}: !!opencv-matrix\n  rows: 3\n  cols: 3\n  dt: d\n  data: {}\n"
DEPTHS = np.full((32, 40), 8000, np.uint16)
COEFFICIENT_NAMES = ("k1", "k2", "p1", "p2", "k3", "k4", "k5", "k6")
RATIONAL = [0.55, 0.02, 0.003, -0.002, 0.01, 0.89, 0.13, 0.02]


def load_scan(directory, content, name="camera.json"):
    (directory / name).write_text(content if isinstance(content, str) else json.dumps(content))
    Image.fromarray(DEPTHS).save(directory / "000036.png")
    return load_frames(directory / "000036.png", directory / name)[0].shape


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("camera.json", NAMED),
        ("scene_camera.json", {"1": {"cam_K": RAW}, "36": {"cam_K": BY_ROW}}),
        ("scene_camera.json", {"1": {"cam_K": BY_ROW}, "2": {"cam_K": BY_ROW}}),
        ("scene_camera.yml", f"1:\n  cam_K: {RAW}\n36:\n  cam_K: {BY_ROW}\n"),
        ("open3d.json", {"width": 40, "height": 32, "intrinsic_matrix": BY_COLUMN}),
        ("parameters.json", {"intrinsic": {"intrinsic_matrix": BY_COLUMN}}),
        ("realsense.json", REALSENSE | {"model": "distortion.brown_conrady", "coeffs": [0] * 5}),
        ("metadata", {"K": [150, 0, 0, 0, 180, 0, 60, 48, 1], "w": 120, "h": 96}),
        ("transforms.json", {"fl_x": 50, "fl_y": 60, "cx": 20.5, "cy": 16.5, "frames": [{}]}),
        ("ros.yaml", f"image_width: 40\ncamera_matrix:\n  rows: 3\n  data: {BY_ROW}\n"),
        ("ros1.txt", f"height: 32\nwidth: 40\nK: {BY_ROW}\nP: {[0] * 12}\n---\n"),
        ("ros2.yaml", "k:\n" + "".join(f"- {value}\n" for value in BY_ROW) + "---\n"),
        ("rectified.yaml", {"k": RAW, "d": [-0.02, 0.01, 0, 0, 0], "p": PROJECTION}),
        ("binned.yaml", {"k": [100, 0, 48, 0, 60, 20, 0, 0, 1], "binning_x": 2, "roi": ROI}),
        ("opencv.yml", OPENCV.format("camera_matrix", BY_ROW)),
        ("opencv.yml", OPENCV.format("cameraMatrix", BY_ROW)),
        ("cam_K.txt", "5e1 0 20\n0 60 16\n0 0 1\n"),
        ("scannet.txt", "50 0 20 0\n0 60 16 0\n0 0 1 0\n0 0 0 1\n"),
        ("numbers.csv", "fx;fy;cx;cy\n50,0;60,0;20,0;16,0\n"),
        ("matrix.json", MATRIX.tolist()),
    ],
)
def test_camera_file_gives_the_matrix(tmp_path, name, content):
    camera = load_scan(tmp_path, content, name).views[0].camera
    np.testing.assert_allclose(camera.matrix, MATRIX)
    assert camera.distortion is None


@pytest.mark.parametrize(
    "content",
    [
        {"cam_K": BY_ROW, "depth_scale": 0.1},
        {"intrinsic_matrix": BY_COLUMN, "depth_scale": 10000},
        REALSENSE | {"depth_scale": 0.0001},
        *(NAMED | {"depth_scale": value} for value in (0.1, 0.0001, 10000)),
    ],
)
def test_depth_scale_has_the_meaning_of_its_format_in_every_entry_point(tmp_path, content):
    np.testing.assert_allclose(load_scan(tmp_path, content).points[:, 2], 0.8)
    scan = shapefill.from_depth(DEPTHS, tmp_path / "camera.json")
    assert scan.points[0, 2] == 8000
    assert load_frames(scan)[0].meters_per_unit == pytest.approx(0.0001)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"cam_K": BY_ROW, "depth_scale": 0.0001}, "implausible; set `depth_scale`"),
        (NAMED | {"depth_scale": 0.01}, "ambiguous; set `depth_scale`"),
        ({"cam_K": BY_ROW, "width": 80, "height": 64}, "are for 80 × 64 pixels"),
        (NAMED | {"cx": 80}, "principal point"),
        (NAMED | {"cx": 39.5, "cy": 31.5}, "principal point"),
        ({"cam_K": [50, 50, 20, 50, 50, 16, 0, 0, 1]}, "singular"),
        ({"k": RAW, "d": [-0.3, 0.1, 0, 0, 0], "p": PROJECTION}, "both a raw image"),
        (REALSENSE | {"model": "ftheta", "coeffs": [1, 0, 0, 0, 0]}, "lens distortion"),
        ({"K": BY_ROW, "D": [0.1] * 14}, "lens distortion"),
        ({"focal": 50}, "no intrinsics found"),
    ],
)
def test_invalid_camera_file_names_its_cause(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        load_scan(tmp_path, content)


def distort_rational(x, y):
    k1, k2, p1, p2, k3, k4, k5, k6 = RATIONAL
    s = x * x + y * y
    ratio = (1 + k1 * s + k2 * s**2 + k3 * s**3) / (1 + k4 * s + k5 * s**2 + k6 * s**3)
    return (
        x * ratio + 2 * p1 * x * y + p2 * (s + 2 * x * x),
        y * ratio + 2 * p2 * x * y + p1 * (s + 2 * y * y),
    )


def distort_fisheye(x, y):
    angle = np.arctan(radius := np.hypot(x, y) + 1e-12)
    ratio = angle * (1 + 0.1 * angle**2 - 0.2 * angle**4 + 0.3 * angle**6 + 0.4 * angle**8) / radius
    return x * ratio, y * ratio


@pytest.mark.parametrize(
    ("content", "distort"),
    [
        (NAMED | {"distortion_coefficients": RATIONAL}, distort_rational),
        (
            NAMED | dict(zip(COEFFICIENT_NAMES, RATIONAL, strict=True)),
            distort_rational,
        ),
        ({"camera_matrix": {"data": BY_ROW}, "dist_coeffs": {"data": RATIONAL}}, distort_rational),
        ({"k": BY_ROW, "d": RATIONAL, "p": PROJECTION}, distort_rational),
        (
            {"K": BY_ROW, "D": [0.1, -0.2, 0.3, 0.4], "distortion_model": "equidistant"},
            distort_fisheye,
        ),
    ],
)
def test_lens_distortion_is_applied(tmp_path, content, distort):
    scan = load_scan(tmp_path, content)
    pixels = np.argwhere(DEPTHS)[:, ::-1]
    slopes = np.column_stack(distort(*scan.points[:, :2].T / 8))
    np.testing.assert_allclose(slopes * [50, 60] + [20, 16], pixels, atol=1e-3)
    np.testing.assert_allclose(scan.views[0].camera.project_points(scan.points), pixels, atol=1e-3)


def test_distortion_does_not_fold_back(tmp_path):
    camera = Camera(MATRIX, np.array([-0.3, 0, 0, 0, 0, 0, 0, 0]))
    assert np.isnan(camera.project_points(np.array([[1.8, 0, 1], [0, 0, -1]]))).all()
    scan = load_scan(tmp_path, NAMED | {"k1": -1})  # the corners have no ray
    assert np.isfinite(scan.points).all()
    assert 800 < len(scan.points) == np.count_nonzero(scan.views[0].depths) < DEPTHS.size
