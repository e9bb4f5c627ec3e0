"""The meters per unit of a depth image."""

import math
from collections.abc import Sequence
from numbers import Real
from typing import Any

import numpy as np

from shapefill.errors import InputError
from shapefill.geometry.arrays import Array

MILLIMETER = 0.001
PLAUSIBLE_RANGE = (0.02, 100)  # of the median depth in meters, under an inferred scale
POSSIBLE_RANGE = (0.005, 10_000)  # under the user's own scale


def validate_depth_scale(scale: Any) -> None:
    if not (scale is None or (isinstance(scale, Real) and 0 < float(scale) < math.inf)):
        raise InputError(f"`depth_scale` must be a positive number, not {scale!r}")


def is_integral(values: Array) -> bool:
    return bool(np.array_equal(values, np.floor(values)))


def resolve_depth_scale(
    depths: Array, dtype: np.dtype, depth_scale: float | None, file_scales: Sequence[float]
) -> float:
    """Return `depth_scale`, or else the only plausible one of `file_scales` or of the defaults."""
    validate_depth_scale(depth_scale)
    if not len(valid := depths[depths > 0]):
        return 1.0
    median = float(np.median(valid[:: len(valid) // 10_000 + 1]))
    low, high = POSSIBLE_RANGE if depth_scale else PLAUSIBLE_RANGE
    if not (scales := [depth_scale] if depth_scale else file_scales):
        if dtype.itemsize == 1:
            raise InputError("an 8-bit depth image has no standard unit; set `depth_scale`")
        # ROS's REP 118: integer depths are millimeters, and float depths are meters.
        scales = [MILLIMETER if dtype.kind != "f" or (median > high and is_integral(valid)) else 1]
    if len(plausible := [scale for scale in scales if low <= median * scale <= high]) != 1:
        medians = " or ".join(f"{median * scale:.4g}" for scale in plausible or scales)
        cause = f"a median depth of {medians} m is {'ambiguous' if plausible else 'implausible'}"
        raise InputError(f"{cause}; set `depth_scale` to the meters per unit")
    return float(plausible[0])


def validate_linear_depths(depths: Array, dtype: np.dtype) -> None:
    """Raise InputError for a renderer's depth buffer, which is a - b / z and 1 at the far plane."""
    full_scale = 1 if dtype.kind == "f" else np.iinfo(dtype).max
    if depths.max(initial=0) > full_scale or depths.size < 1000:
        return
    values = depths[:: len(depths) // 32 + 1, :: depths.shape[1] // 32 + 1] / np.float64(full_scale)
    far_fraction, values = (
        np.mean(values == 1),
        np.where((values > 0) & (values < 1), values, np.nan),
    )
    # On a plane, a buffer is linear in the pixel's row, and so is the reciprocal of a true depth.
    bend, reciprocal_bend = (np.abs(np.diff(one, 2, axis=0)) for one in (values, 1 / values))
    is_planar = np.sum(10 * bend < reciprocal_bend - 1e-9) > np.isfinite(bend).sum() / 2
    nearest = np.nanmin(values, initial=1)
    if 0.95 < nearest < 1 or (nearest > 0.75 and is_planar) or 0.01 < far_fraction < 0.5:
        raise InputError(
            "the values resemble a nonlinear depth buffer (z-buffer): convert them to depths with "
            "the near and far planes or, if they are linear, set `depth_scale`"
        )
