"""Splitting an argument that is one value, or a list with a value for each frame."""

import math
from numbers import Real
from typing import Any

from shapefill.errors import InputError

MIN_IMAGE_SIDE = 32  # an array's last axis holds coordinates or channels if it is shorter


def get_rank(value: Any) -> float:
    """Return the number of axes of an array or nested lists; infinity for a list of objects."""
    if not isinstance(value, list | tuple):
        return getattr(value, "ndim", 0)
    is_numeric = value and (isinstance(value[0], Real | list | tuple) or hasattr(value[0], "ndim"))
    return 1 + get_rank(value[0]) if is_numeric else math.inf


def is_image_list(value: Any) -> bool:
    """Return whether `value` holds several images, clouds or files."""
    has_channels = getattr(value, "ndim", 0) == 3 and value.shape[2] < MIN_IMAGE_SIDE
    return get_rank(value) > 2 and not has_channels


def is_intrinsics_list(value: Any) -> bool:
    """Return whether `value` is a list of cameras. Unlike fx, a matrix's entry (1, 0) is zero."""
    if get_rank(value) != 2:
        return get_rank(value) > 2
    return len(value[0]) != 3 and (len(value) == 1 or bool(value[1][0]))


def split_argument(
    value: Any, name: str, is_list: bool, frame_count: int, may_be_shared: bool = False
) -> list[Any]:
    """Return the values of the argument `name`: one for each frame, or one that all share."""
    values = list(value) if is_list else [value] * (frame_count if value is None else 1)
    if len(values) != frame_count and not (may_be_shared and len(values) == 1):
        raise InputError(
            f"the count of `{name}` is {len(values):,}, but the frame count is {frame_count:,}; "
            "give one for each frame, in order"
        )
    return values
