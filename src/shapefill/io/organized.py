"""Organized clouds: one point, or none, for each pixel of a grid."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from shapefill.geometry.arrays import Array
from shapefill.geometry.cameras import Camera
from shapefill.geometry.shape import Shape
from shapefill.geometry.views import View
from shapefill.io.files import select_points, translate_read_errors
from shapefill.io.formats.pcd import read_pcd
from shapefill.io.records import read_header_lines

MAX_REPROJECTION_ERROR = 0.5  # pixels


def read_organized_pcd(path: Path) -> tuple[Shape, Array] | None:
    """Return what `convert_grid` does for a PCD file, or None if it is not organized."""
    with translate_read_errors(path):
        with path.open("rb") as file:
            lines = [line.split() for line in read_header_lines(file, "DATA")]
        height = next((int(words[1]) for words in lines if words[:1] == ["HEIGHT"]), 1)
        return convert_grid(read_pcd(path), height) if height > 1 else None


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
