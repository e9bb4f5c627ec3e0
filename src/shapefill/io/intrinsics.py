"""Reading intrinsics, lens distortion and the depth scale, as cameras' own tools write them."""

import math
import re
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from shapefill.errors import InputError
from shapefill.geometry.arrays import Array
from shapefill.geometry.cameras import Camera
from shapefill.io.camera_files import FramePaths, match_entries, read_document, split_entries
from shapefill.io.files import translate_read_errors
from shapefill.io.images import format_size
from shapefill.io.inputs import convert_to_array

MAX_RECTIFIED_DISTORTION = 0.02  # of a pixel's distance from the principal point
DISTORTION_KEY = re.compile(r"d|coeffs|dist(ortion)?(_?(coef|param)\w*)?")
FISHEYE_MODEL = re.compile(r"equidistant|fisheye$|kannala|^5$")  # RealSense also numbers its models
RADIAL_MODEL = re.compile(r"plumb_bob|rational|brown|radtan|opencv|pinhole|none|^[0124]?$")
CAMERA_FORMATS = {  # the keys of the matrix, or of fx, fy, cx and cy
    "BOP": "cam_k",
    "Open3D": "intrinsic_matrix",
    "RealSense": "fx fy ppx ppy",
    "nerfstudio": "fl_x fl_y cx cy",
    "OpenCV, ROS": "camera_matrix",
    "OpenCV": "cameramatrix",
    "ROS, Record3D": "k",
    "BOP and others": "fx fy cx cy",
}


@dataclass(frozen=True, eq=False)
class Calibration:
    camera: Camera
    image_shape: tuple[int, ...] | None = None  # the (height, width) that `camera` is valid for
    depth_scales: tuple[float, ...] = ()  # meters per unit, for each meaning of its depth_scale
    is_resizable: bool = False  # it describes a color image, to which the depths are registered
    is_cropped: bool = False

    def fit_camera(self, image_shape: tuple[int, ...]) -> Camera:
        """Return the camera of a (height, width) depth image, or raise InputError."""
        factors = np.divide(image_shape, self.image_shape or image_shape)[::-1]
        can_scale = self.is_resizable and math.isclose(*factors, rel_tol=0.01)
        if (factors != 1).any() and not can_scale:
            raise InputError(
                f"`intrinsics` are for {format_size(self.image_shape or ())} pixels, "
                f"but the depth image has {format_size(image_shape)}"
            )
        matrix = np.diag([*factors, 1]) @ self.camera.matrix
        center = (matrix[:2, 2] + 0.5) / image_shape[::-1]
        # The last corner is the center of an image of twice the resolution.
        is_inside = center.min() >= 0 and (matrix[:2, 2] <= image_shape[::-1]).all()
        if not (self.is_cropped or (is_inside and center.min() < 0.9)):
            raise InputError(
                f"the principal point {matrix[:2, 2].tolist()} is outside the image of "
                f"{format_size(image_shape)} pixels, or in its corner: `intrinsics` are for "
                "another resolution"
            )
        return replace(self.camera, matrix=matrix)


def load_calibrations(source: Any, frames: FramePaths) -> list[Calibration]:
    """Return each frame's calibration, from a file, the text FX,FY,CX,CY or an array."""
    if isinstance(source, str) and "," in source and not Path(source).is_file():
        try:
            source = [float(number) for number in source.split(",")]
        except ValueError:
            expected = "FX,FY,CX,CY or an existing file"
            raise InputError(f"`intrinsics` must be {expected}, not {source!r}") from None
    if not isinstance(source, str | PathLike):
        return [Calibration(Camera(convert_to_camera_matrix(source)))] * len(frames)
    with translate_read_errors(path := Path(source)):
        entries = split_entries(read_document(path), "k")
        try:
            indices = match_entries(entries, path, frames)
        except InputError:
            if len({repr(parse_calibration(entry)) for entry in entries}) > 1:
                raise
            indices = [0] * len(frames)  # all entries describe one camera
        return [parse_calibration(entries[index]) for index in indices]


def parse_calibration(entry: dict[str, Any]) -> Calibration:
    fields: dict[str, Any] = {}
    for key, value in entry.items():  # OpenCV and ROS nest a matrix's entries, and others a camera
        if isinstance(value, dict) and re.match("intrinsic|distortion", str(key)):
            fields |= {name.lower(): one for name, one in value.items()}
        fields[str(key).lower()] = value.get("data") if isinstance(value, dict) else value
    matches = (name for name, keys in CAMERA_FORMATS.items() if fields.keys() >= set(keys.split()))
    if not (tool := next(matches, None)):
        expected = "; ".join(f"{keys} ({name})" for name, keys in CAMERA_FORMATS.items())
        raise InputError(f"no intrinsics found; expected a 3 × 3 matrix or the keys {expected}")
    values = np.array([fields[key] for key in CAMERA_FORMATS[tool].split()], float)
    matrix = convert_to_camera_matrix(values.squeeze())
    matrix[:2, 2] -= 0.5 if tool == "nerfstudio" else 0  # the center of its first pixel
    camera = select_rectified(parse_distortion(fields, matrix), fields)

    # ROS's REP 104: the matrices describe the full image, before cropping and binning.
    roi = entry["roi"] if isinstance(entry.get("roi"), dict) else {}
    binning = np.array([int(fields.get(f"binning_{axis}") or 0) or 1 for axis in "xy"])
    camera.matrix[:2, 2] -= [roi.get("x_offset", 0), roi.get("y_offset", 0)]
    camera.matrix[:2] /= binning[:, None]
    size = [
        int(roi.get(k) or fields.get(k) or fields.get(f"image_{k}") or fields.get(k[0]) or 0)
        for k in ("width", "height")
    ]
    scales: set[float] = set()
    if (value := fields.get("depth_scale")) is not None:
        if not 0 < (value := float(value)) < math.inf:
            raise InputError(f"depth_scale must be positive, not {value}")
        meanings = {"BOP": value / 1000, "RealSense": value, "Open3D": 1 / value}
        scales = {meanings[tool]} if tool in meanings else set(meanings.values())
    image_shape = tuple((size // binning).tolist()[::-1]) if all(size) else None
    return Calibration(camera, image_shape, tuple(sorted(scales)), "w" in fields, any(roi.values()))


def parse_distortion(fields: dict[str, Any], matrix: Array) -> Camera:
    model = str(fields.get("distortion_model", fields.get("model", fields.get("camera_model", ""))))
    is_fisheye = bool(FISHEYE_MODEL.search(model.lower()) or fields.get("fisheye_model"))
    names = "k1 k2 k3 k4" if is_fisheye else "k1 k2 p1 p2 k3 k4 k5 k6"
    lists = (v for k, v in fields.items() if DISTORTION_KEY.fullmatch(k) and isinstance(v, list))
    values = np.array(next(lists, [fields.get(key, 0) for key in names.split()]), float).ravel()
    if not (is_fisheye or values.any()):
        return Camera(matrix)
    is_known = is_fisheye or RADIAL_MODEL.search(model.lower())
    if not (is_known and np.isfinite(values).all()) or values[len(names.split()) :].any():
        raise InputError(
            f"cannot apply the lens distortion {model} {values.tolist()}; expected OpenCV's "
            "model with up to 8 coefficients, or its fisheye model"
        )
    return Camera(matrix, np.append(values, np.zeros(8))[:8], is_fisheye)


def select_rectified(raw: Camera, fields: dict[str, Any]) -> Camera:
    """Return the camera of ROS's projection matrix P if that differs from `raw`, else `raw`."""
    projection = np.array(fields.get("p") or fields.get("projection_matrix") or 0, float)
    if projection.size != 12 or not projection.any():
        return raw
    if np.allclose(matrix := convert_to_camera_matrix(projection.reshape(3, 4)), raw.matrix):
        return raw
    pixels = np.outer(np.linspace(0, 0.9, 10), raw.matrix[:2, 2])
    slopes, pinhole_slopes = (one.compute_rays(pixels) for one in (raw, Camera(raw.matrix)))
    if not np.allclose(slopes, pinhole_slopes, rtol=MAX_RECTIFIED_DISTORTION):
        raise InputError(
            "it describes both a raw image with lens distortion and a rectified one: delete its "
            "projection matrix P for raw depths, or its distortion coefficients for rectified ones"
        )
    return Camera(matrix)


def convert_to_camera_matrix(intrinsics: Any) -> Array:
    """Return the (3, 3) matrix for (fx, fy, cx, cy), or a matrix stored by row or by column."""
    matrix = convert_to_array(intrinsics, "`intrinsics`").astype(float)
    if matrix.shape == (4,):
        fx, fy, cx, cy = matrix
        matrix = np.array([[fx, 0, cx], [0, fy, cy], [0, 0, 1]])
    if matrix.shape not in ((3, 3), (9,), (3, 4), (4, 4)):
        raise InputError(
            f"`intrinsics` has shape {matrix.shape}; expected a 3 × 3 matrix or (fx, fy, cx, cy)"
        )
    matrix = matrix.reshape(3, 3) if matrix.size == 9 else matrix[:3, :3]
    matrix = matrix if matrix[:2, 2].any() else matrix.T
    if not (np.isfinite(matrix).all() and matrix.diagonal().all()) or np.tril(matrix, -1).any():
        raise InputError(
            f"`intrinsics` is {matrix.tolist()}, which is singular or no camera matrix; expected "
            "[[fx, 0, cx], [0, fy, cy], [0, 0, 1]] with nonzero fx and fy"
        )
    return matrix / matrix[2, 2]
