"""Headerless rows of float32: KITTI's .bin, and nuScenes' .pcd.bin."""

from pathlib import Path

import numpy as np

from shapefill.errors import InputError
from shapefill.geometry.arrays import Array
from shapefill.geometry.shape import Shape
from shapefill.io.columns import AXES, build_shape
from shapefill.io.limits import validate_limit
from shapefill.io.registry import get_suffix

COLUMN_NAMES = {".bin": (*AXES, "intensity"), ".pcd.bin": (*AXES, "intensity", "ring")}
MAX_LIDAR_RANGE = 1e4
SAMPLE_SIZE = 50_000


def read_rows(path: Path) -> Shape:
    names = COLUMN_NAMES[get_suffix(path)]
    validate_limit(path.stat().st_size // (4 * len(names)), "points")
    values, expected = np.fromfile(path, "<f4"), f"rows of float32 {', '.join(names)}"
    if (width := infer_row_width(values[:SAMPLE_SIZE], len(names))) != len(names):
        raise InputError(
            f"has {width} columns, not {expected}: five are read from NAME.pcd.bin, and any "
            "number from .npy"
        )
    if path.stat().st_size % (4 * width):
        raise InputError(f"truncated, or not {expected}")
    shape = build_shape(dict(zip(names, values.reshape(-1, width).T, strict=True)))
    if np.any(np.isfinite(shape.points) & (np.abs(shape.points) > MAX_LIDAR_RANGE)):
        raise InputError(f"not {expected} in meters from a LiDAR")
    return shape


def infer_row_width(values: Array, expected: int) -> int:
    """Return the period of `values`: at a wrong width, all columns have the same distribution."""
    if len(values) < 100:
        return expected
    ranks = np.array([np.searchsorted(np.sort(v), v) for v in (values, np.abs(values))], float)
    explained = {}  # the fraction of the ranks' variance that lies between the columns
    for width in range(3, 10):
        table = ranks[:, : len(values) // width * width].reshape(2, -1, width)
        explained[width] = table.mean(axis=1).var(axis=1).sum() / (ranks.var(axis=1).sum() or 1)
    threshold = 0.8 * max(explained.values()) - 20 / len(values)  # multiples of the period tie
    return next(width for width in (expected, *explained) if explained[width] >= threshold)
