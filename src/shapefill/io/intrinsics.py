"""Reading pinhole intrinsics in the layouts of BOP, Open3D and ROS."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from shapefill.errors import InputError
from shapefill.geometry.arrays import Array
from shapefill.io.depth_frames import convert_to_camera_matrix
from shapefill.io.files import translate_read_errors, validate_input_path

MAX_FILE_BYTES = 50_000_000
MAX_DISTORTION = 0.02  # of a pixel's distance from the principal point


@dataclass(frozen=True, eq=False)
class Camera:
    matrix: Array  # (3, 3) in pixels
    image_shape: tuple[int, int] | None = None  # (height, width) that `matrix` is valid for
    depth_scale: float | None = None  # meters per unit of the depth image
    path: Path | None = None  # the file that it was read from


def load_camera(intrinsics: Any, frame_name: str) -> Camera:
    """Return the camera for a path, the text FX,FY,CX,CY, those four numbers or a 3 × 3 matrix.

    `frame_name` is the depth image's stem, which selects an entry of BOP's scene_camera.json.
    """
    if isinstance(intrinsics, str) and "," in intrinsics and not Path(intrinsics).is_file():
        try:
            intrinsics = [float(number) for number in intrinsics.split(",")]
        except ValueError:
            expected = "FX,FY,CX,CY or an existing file"
            raise InputError(f"`intrinsics` must be {expected}, not {intrinsics!r}") from None
    if not isinstance(intrinsics, str | Path):
        return Camera(convert_to_camera_matrix(intrinsics))
    path = Path(intrinsics)
    validate_input_path(path)
    with translate_read_errors(path):
        return parse_camera(select_entry(read_document(path), frame_name), path)


def read_document(path: Path) -> Any:
    if (size := path.stat().st_size) > MAX_FILE_BYTES:
        raise InputError(f"{size:,} bytes exceed the limit of {MAX_FILE_BYTES:,} for intrinsics")
    if path.suffix.lower() == ".json":
        return json.loads(path.read_bytes())
    import yaml

    # `ros2 topic echo` prints a stream of documents.
    return next(filter(None, yaml.safe_load_all(path.read_bytes())), None)


def select_entry(document: Any, frame_name: str) -> dict[str, Any]:
    """Return the mapping that describes the frame's camera, or an empty one."""
    if not isinstance(document, dict) or not document:
        return {}
    if not all(str(key).isdecimal() for key in document):
        return document.get("intrinsic", document)  # Open3D nests it beside "extrinsic"
    if frame_name.isdecimal() and str(int(frame_name)) in document:
        return document[str(int(frame_name))]
    first, *others = document.values()
    if any(one.get(key) != first.get(key) for one in others for key in ("cam_K", "depth_scale")):
        raise InputError(f"its cameras differ, and {frame_name!r} is not one of its image IDs")
    return first


def parse_camera(entry: dict[str, Any], path: Path) -> Camera:
    match entry:
        case {"intrinsic_matrix": values}:  # Open3D, by column
            values = np.reshape(values, (3, 3)).T
        case (
            {"cam_K": values}  # BOP
            | {"camera_matrix": {"data": values}}  # ROS calibration file
            | {"K": values}  # ROS 1 CameraInfo
            | {"k": values}  # ROS 2 CameraInfo
        ):
            pass
        case {"fx": fx, "fy": fy, "cx": cx, "cy": cy}:  # BOP's camera.json
            values = [fx, fy, cx, cy]
        case _:
            raise InputError(
                "no intrinsics found; expected cam_K or fx, fy, cx and cy (BOP), "
                "intrinsic_matrix (Open3D), or camera_matrix or K (ROS)"
            )
    height, width = (entry.get(key) or entry.get(f"image_{key}") for key in ("height", "width"))
    depth_scale = None
    if "depth_scale" in entry:
        # BOP stores millimeters per unit; Open3D's RGB-D metadata stores units per meter.
        value = float(entry["depth_scale"])
        if not 0 < value < np.inf:
            raise InputError(f"depth_scale must be positive, not {value}")
        depth_scale = 1 / value if "intrinsic_matrix" in entry else value / 1000
    image_shape = (int(height), int(width)) if height and width else None
    matrix = convert_to_camera_matrix(np.array(values, float))
    validate_undistorted(entry, matrix)
    return Camera(matrix, image_shape, depth_scale, path)


def validate_undistorted(entry: dict[str, Any], matrix: Array) -> None:
    """Raise InputError if a ROS camera's distortion moves a pixel by over `MAX_DISTORTION`.

    Such a file serves both the raw and the rectified image, which need different intrinsics.
    """
    stored = (
        entry.get("distortion_coefficients", {}).get("data") or entry.get("D") or entry.get("d")
    )
    k1, k2, p1, p2, k3, k4, k5, k6 = np.array([*(stored or ()), *[0] * 8][:8], float)
    radii = np.linspace(0, np.hypot(*matrix[:2, 2] / matrix.diagonal()[:2]), 16)
    factors = np.polyval([k3, k2, k1, 1], radii**2) / np.polyval([k6, k5, k4, 1], radii**2)
    distortion = np.max(np.abs(factors - 1) + 3 * np.hypot(p1, p2) * radii)
    if distortion > MAX_DISTORTION or entry.get("distortion_model") == "equidistant":
        raise InputError(
            "the camera has lens distortion: use the rectified depth image, and set `intrinsics` "
            "to FX,FY,CX,CY from the file's projection matrix"
        )
