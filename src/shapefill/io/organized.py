"""Organized clouds: one point, or none, for each pixel of a grid."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from shapefill.geometry.arrays import Array
from shapefill.geometry.cameras import Camera
from shapefill.geometry.shape import Shape
from shapefill.geometry.views import View
from shapefill.io.colors import create_color_fields
from shapefill.io.columns import build_shape
from shapefill.io.depth_frames import compute_pixel_mask
from shapefill.io.files import drop_invalid_points, select_points, translate_read_errors
from shapefill.io.formats.npy import MAX_COLUMNS, extract_columns
from shapefill.io.formats.pcd import read_pcd
from shapefill.io.inputs import convert_to_array, convert_to_shape

MAX_REPROJECTION_ERROR = 0.5  # pixels


def load_cloud(source: Any) -> tuple[Shape, Array | None]:
    """Return a cloud and, if it is organized, the (height, width) mask of its points' pixels."""
    if isinstance(source, Path) and source.suffix.lower() == ".pcd":
        with translate_read_errors(source):
            shape = read_pcd(source)
            height = int(shape.headers["pcd"].get("HEIGHT", [1])[0])
            return convert_grid(shape, height) if height > 1 else (drop_invalid_points(shape), None)
    shape = convert_to_shape(source)
    return shape, compute_pixel_mask(shape.views[0]) if shape.views else None


def is_grid(array: Any) -> bool:
    """Return whether `array` is (height, width) records, or rows that start with x, y and z."""
    shape, dtype = tuple(getattr(array, "shape", ())), getattr(array, "dtype", None)
    if getattr(dtype, "names", None):
        return len(shape) == 2 and min(shape) > 1
    return len(shape) == 3 and 3 <= shape[2] <= MAX_COLUMNS and "uint" not in str(dtype)


def convert_array_grid(array: Any) -> tuple[Shape, Array]:
    """Return what `convert_grid` does for an array for which `is_grid` holds."""
    if array.ndim == 2:
        return convert_grid(build_shape(extract_columns(array)), len(array))
    table = np.array(convert_to_array(array, "frame")).reshape(-1, array.shape[2])
    shape, is_valid = convert_grid(Shape(table[:, :3]), len(array))
    extra = np.ascontiguousarray(table[is_valid.ravel(), 3:])
    # A ZED camera packs opaque RGBA bytes into the fourth float.
    if extra.shape[1] == 1 and extra.itemsize == 4 and (extra.view("u1")[:, 3] == 255).all():
        shape = replace(shape, fields=create_color_fields(extra.view("u1")[:, :3]))
    return shape, is_valid


def convert_grid(shape: Shape, height: int) -> tuple[Shape, Array]:
    """Return the valid points of a row-major grid, and the (height, width) mask of their pixels.

    If a pinhole camera at the origin explains the grid, the shape gets its depth image.
    """
    is_valid = np.isfinite(shape.points).all(axis=1) & shape.points.any(axis=1)
    shape, is_valid = select_points(shape, is_valid), is_valid.reshape(height, -1)
    z = shape.points[:, 2:]
    if len(z) < 3 or z.min() <= 0:
        return shape, is_valid
    pixels, slopes = np.argwhere(is_valid)[:, ::-1], shape.points[:, :2] / z.astype(float)
    matrix = np.eye(3)
    for axis in range(2):
        design = np.stack([slopes[:, axis], np.ones(len(z))], axis=1)
        matrix[axis, [axis, 2]] = np.linalg.lstsq(design, pixels[:, axis])[0]
    errors = slopes * matrix.diagonal()[:2] + matrix[:2, 2] - pixels
    if np.quantile(np.abs(errors), 0.99) > MAX_REPROJECTION_ERROR or not matrix.diagonal().all():
        return shape, is_valid
    depths = np.zeros(is_valid.shape, z.dtype)
    depths[is_valid] = z[:, 0]
    return replace(shape, sensor=np.zeros(3), views=(View(Camera(matrix), depths),)), is_valid
