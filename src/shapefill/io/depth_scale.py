"""The meters per unit of a depth image."""

import math
from numbers import Real

import numpy as np

from shapefill.errors import InputError
from shapefill.geometry.arrays import Array

MILLIMETER = 0.001
MAX_DEFAULT_DEPTH = 100  # meters; a greater median shows that float depths are in another unit


def validate_depth_scale(depth_scale: object) -> None:
    if not (
        depth_scale is None or (isinstance(depth_scale, Real) and 0 < float(depth_scale) < math.inf)
    ):
        raise InputError(f"`depth_scale` must be a positive number, not {depth_scale!r}")


def is_integral(values: Array) -> bool:
    return bool(np.array_equal(values, np.floor(values)))


def resolve_depth_scale(depths: Array, dtype: np.dtype, depth_scale: float | None) -> float:
    """Return the meters per unit of (height, width) `depths`, which were stored as `dtype`."""
    validate_depth_scale(depth_scale)
    if depth_scale is not None or not depths.any():
        return float(depth_scale or 1)
    median = np.median(depths[depths > 0])
    if dtype.itemsize == 1:
        raise InputError("an 8-bit depth image has no standard unit; set `depth_scale`")
    if not is_integral(depths) and median > MAX_DEFAULT_DEPTH:
        raise InputError(f"the median depth is {median:.4g}, too far for meters; set `depth_scale`")
    # ROS's REP 118: integer depths are millimeters, and float depths are meters.
    return 1.0 if dtype.kind == "f" and median <= MAX_DEFAULT_DEPTH else MILLIMETER
