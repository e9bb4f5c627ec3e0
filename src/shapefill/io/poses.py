"""Reading camera poses. Each is returned as camera to world, in OpenCV's axes and in meters."""

import re
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from shapefill.errors import InputError
from shapefill.geometry.arrays import Array
from shapefill.geometry.transforms import build_similarity
from shapefill.io.camera_files import FramePaths, match_entries, read_document, split_entries
from shapefill.io.files import translate_read_errors
from shapefill.io.inputs import convert_to_array

MAX_SCALE_ERROR = 0.008  # of a rotation's singular values, as rounding its entries causes
MAX_TIME_OFFSET = 0.02  # seconds between a frame and its pose, as in TUM's own tools
TIMESTAMP = re.compile(r"\d+\.\d+|\d{10,}")
TUM_COLUMN_COUNT = 8  # timestamp tx ty tz qx qy qz qw
POSE_KEYS = ("camera_to_world", "cam_R_w2c", "transform_matrix", "extrinsic")  # one for each format


def parse_pose(entry: dict[str, Any], key: str) -> Array:
    if key == "cam_R_w2c":  # BOP
        rotation, millimeters = np.reshape(entry[key], (3, 3)), np.ravel(entry["cam_t_w2c"])
        return np.linalg.inv(convert_to_pose(np.column_stack([rotation, millimeters / 1000])))
    if key == "transform_matrix":  # nerfstudio's cameras have OpenGL's axes
        return convert_to_pose(entry[key]) * [1, -1, -1, 1]
    if key == "extrinsic":  # Open3D stores world to camera, by column
        return np.linalg.inv(convert_to_pose(np.reshape(entry[key], (4, 4)).T))
    return convert_to_pose(np.array(entry[key], float))


def load_poses(source: Any, frames: FramePaths, name: str = "`camera_pose`") -> list[Array]:
    """Return the (4, 4) pose of each frame, from a file or, for one frame, a matrix."""
    if not isinstance(source, str | PathLike):
        if len(frames) > 1:
            raise InputError(f"{name} has 1 pose, but the frame count is {len(frames):,}")
        return [convert_to_pose(source, name)]
    with translate_read_errors(path := Path(source)):
        document = read_document(path)
        if isinstance(document, list) and document and not isinstance(document[0], dict):
            return select_table_poses(document, path, frames)
        entries = split_entries(document)
        if not (key := next((key for key in POSE_KEYS if key in entries[0]), None)):
            raise InputError(
                "no pose found; expected a 4 × 4 matrix, an Open3D or TUM trajectory, "
                f"or one of the keys {', '.join(POSE_KEYS)}"
            )
        return [parse_pose(entries[index], key) for index in match_entries(entries, path, frames)]


def select_table_poses(rows: list[Any], path: Path, frames: FramePaths) -> list[Array]:
    """Return the frames' poses from consecutive matrices, or the rows of a TUM trajectory."""
    if np.shape(rows[0]) == (3,) and len(rows) % 5 == 0:  # Open3D's .log has a metadata row
        rows = [row for index, row in enumerate(rows) if index % 5]
    if len(sizes := {np.size(row) for row in rows}) > 1:
        raise InputError(f"has rows of {min(sizes)} and of {max(sizes)} numbers")
    table = np.array(rows, float)
    is_tum = table.shape[1:] == (TUM_COLUMN_COUNT,)
    if table.shape[1:] == (4,) and len(table) % 4 == 0:
        table = table.reshape(-1, 4, 4)
    elif not (is_tum or table.ndim == 3 or table.shape[1:] in ((12,), (16,))):
        table = table[None]
    if is_tum and all(frame and TIMESTAMP.search(frame.stem) for frame in frames):
        indices = [match_timestamp(table[:, 0], frame) for frame in filter(None, frames)]
    else:
        indices = match_entries([{}] * len(table), path, frames)
    return [(parse_tum_row if is_tum else convert_to_pose)(table[index]) for index in indices]


def match_timestamp(times: Array, frame: Path) -> int:
    """Return the index of the time nearest to that in the name of `frame`, in s, ms, µs or ns."""
    offsets = np.abs(times - float(TIMESTAMP.findall(frame.stem)[-1]) / 1e3 ** np.c_[:4]).min(0)
    if not offsets.min() <= MAX_TIME_OFFSET:
        raise InputError(f"has no pose within {MAX_TIME_OFFSET} s of the timestamp of {frame}")
    return int(offsets.argmin())


def parse_tum_row(row: Array) -> Array:
    if not abs((norm := np.linalg.norm(row[4:])) - 1) <= MAX_SCALE_ERROR:
        raise InputError(f"the quaternion at time {row[0]} has norm {norm:.3g}; expected 1")
    return convert_to_pose(build_similarity(Rotation.from_quat(row[4:]).as_matrix(), 1, row[1:4]))


def convert_to_pose(values: Any, name: str = "the pose") -> Array:
    """Return the exactly rigid (4, 4) transform for a 4 × 4 or 3 × 4 matrix, or its entries."""
    matrix = convert_to_array(values, name).astype(float)
    if matrix.shape not in ((4, 4), (3, 4), (16,), (12,)):
        raise InputError(f"{name} has shape {matrix.shape}; expected a 4 × 4 matrix")
    if not np.isfinite(matrix := matrix.reshape(-1, 4)).all():
        raise InputError(f"{name} has a NaN or infinite entry")
    if not np.allclose(matrix[3:], [0, 0, 0, 1], atol=1e-6):
        hint = "" if matrix[:3, 3].any() else ", so it may be transposed"
        raise InputError(f"{name} has the last row {matrix[3].tolist()}, not [0, 0, 0, 1]{hint}")
    left, scales, right = np.linalg.svd(matrix[:3, :3])
    if np.abs(scales - 1).max() > MAX_SCALE_ERROR:
        raise InputError(f"{name} is not rigid: it scales or shears, by {scales.round(3).tolist()}")
    if np.linalg.det(left @ right) < 0:
        raise InputError(f"{name} is not rigid: it mirrors, as its determinant is negative")
    return build_similarity(left @ right, 1, matrix[:3, 3])
