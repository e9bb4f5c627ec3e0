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


def split_argument(name: str, value: Any, frame_count: int, has_frame_list: bool) -> list[Any]:
    """Return the values of the argument `name`: one for each frame, or one that all share."""
    rank = get_rank(value)
    is_list = rank > (0 if name == "depth_scale" else 2)
    if is_image := name in ("mask", "color"):
        # Beside a lone frame, an array is that frame's own, such as a stack of instance masks.
        is_list = is_image_list(value) or (rank == 2 and isinstance(value, list | tuple))
        is_list = is_list if has_frame_list else rank == math.inf
    elif name == "intrinsics" and rank == 2:  # unlike fx, a matrix's entry (1, 0) is zero
        is_list = len(value[0]) != 3 and (len(value) == 1 or bool(value[1][0]))
    values = list(value) if is_list else [value]
    if len(values) != frame_count and (len(values) != 1 or (is_image and value is not None)):
        raise InputError(
            f"the count of `{name}` is {len(values):,}, but the frame count is {frame_count:,}; "
            "give one for each frame, in order"
        )
    return values
