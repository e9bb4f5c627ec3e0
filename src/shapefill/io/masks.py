"""Converting masks, as segmentation and annotation tools save them, to labels."""

import math
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from scipy.ndimage import maximum_filter, minimum_filter

from shapefill.errors import InputError
from shapefill.geometry.arrays import Array
from shapefill.io.images import format_size, read_image, read_image_shape
from shapefill.io.inputs import convert_to_array
from shapefill.io.limits import validate_limit

MAX_LABEL_COUNT = 256
MIN_GRAY_LEVEL = 64  # of a mask that is drawn to be seen; instance IDs count from 1
VOID_LABELS = (255, 65535)
BORDER_WIDTH = 5  # pixels; that of the void border in PASCAL VOC


def load_labels(mask: Any, shapes: list[tuple[int, ...]]) -> Array:
    """Return unsigned labels in one of `shapes`, which are (height, width) or (n,)."""
    if not isinstance(mask, str | PathLike | np.ndarray):
        mask = convert_to_array(mask, "`mask`")
    stored = mask.shape if isinstance(mask, np.ndarray) else read_image_shape(Path(mask))
    is_stack = stored[:2] not in shapes
    if (shape := stored[-2:] if is_stack else stored[:2]) not in shapes:
        raise InputError(f"`mask` has {describe_mismatch(stored, shapes)}")
    validate_limit(math.prod(stored) // max(math.prod(shape), 1), "mask layers", MAX_LABEL_COUNT)
    values = np.ma.filled(mask if isinstance(mask, np.ndarray) else read_image(Path(mask)), 0)
    if values.dtype.kind not in "bu" or values.itemsize > 4:
        values = convert_to_array(values, "`mask`").clip(0)
        values = values >= 0.5 if values.max(initial=0) <= 1 else values
        if not (values.max(initial=0) < 2**32 and np.array_equal(values, np.floor(values))):
            raise InputError("`mask` must hold integer labels below 2³², or probabilities")
    layers = values if is_stack else np.moveaxis(values.reshape(*shape, -1), -1, 0)
    labels = merge_layers(layers.reshape(-1, *shape), is_stack)
    labels = labels.astype(np.min_scalar_type(int(labels.max(initial=0))))
    validate_limit(len(distinct := list_labels(labels)), "labels of `mask`", MAX_LABEL_COUNT)
    has_gray_levels = len(distinct) > 1 and distinct[-1] >= MIN_GRAY_LEVEL
    return clean_borders(labels, distinct) if labels.ndim == 2 and has_gray_levels else labels


def describe_mismatch(shape: tuple[int, ...], expected: list[tuple[int, ...]]) -> str:
    size = f"size {format_size(shape)}" if len(shape) == 2 else f"shape {shape}"
    if len(expected[0]) == 1:
        return f"{size}, but the frame is an unorganized cloud of {expected[0][0]:,} valid points"
    return f"{size}, but the frame has {format_size(expected[0])} pixels"


def list_labels(labels: Array) -> list[int]:
    return np.unique(labels[labels > 0]).tolist()


def merge_layers(layers: Array, is_stack: bool) -> Array:
    """Return the labels of gray channels, or of one binary mask for each object, from 1."""
    is_color = not is_stack and len(layers) <= 4 and (layers.max() > 1 or layers[-1].all())
    if (layers[: -1 if is_color and len(layers) % 2 == 0 else None] == layers[0]).all():
        return layers[0]
    if is_color or len(list_labels(layers)) > 1:
        kind = "a color image" if is_color else "a stack of masks that are not binary"
        raise InputError(f"`mask` is {kind}; expected one integer label for each pixel")
    labels = np.zeros(layers.shape[1:], np.uint16)
    for index in np.argsort([-np.count_nonzero(layer) for layer in layers], kind="stable"):
        labels[layers[index] > 0] = index + 1  # the smaller of two overlapping masks is on top
    return labels


def clean_borders(labels: Array, distinct: list[int]) -> Array:
    """Return (height, width) `labels` without antialiasing and without a void border."""

    def is_mostly_near(pixels: Array, region: Array, radius: int) -> bool:
        return bool(maximum_filter(region, 2 * radius + 1)[pixels].sum() > pixels.sum() / 2)

    # The levels of an antialiased edge are thin, and lie along a region that is solid.
    is_interior = maximum_filter(labels, 3) == minimum_filter(labels, 3)
    solid = [label for label in distinct if is_interior[labels == label].mean() > 0.2]
    peak = max(solid) if max(solid, default=0) >= MIN_GRAY_LEVEL else distinct[-1]
    is_edge = (labels > 0) & (labels != peak)
    if len(distinct) - len(solid) >= max(len(solid), 1 if peak in solid else 3):
        if any(0.05 < label / peak < 0.95 for label in solid):
            is_solid = np.isin(labels, solid)
            if is_mostly_near(is_edge & ~is_solid, is_solid, BORDER_WIDTH):
                raise InputError("`mask` has interpolated labels; resize it with nearest neighbors")
        elif is_mostly_near(is_edge, labels == peak, 4 * BORDER_WIDTH):
            return (labels > peak // 2) * labels.dtype.type(peak)
    is_void = np.isin(labels, VOID_LABELS) & (labels == distinct[-1])
    is_object = (labels > 0) & ~is_void
    is_outline = maximum_filter(is_object, 3) & ~is_object
    if is_mostly_near(is_outline, is_void, 0) and is_mostly_near(is_void, is_object, BORDER_WIDTH):
        return labels * ~is_void
    return labels
