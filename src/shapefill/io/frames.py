"""Loading a whole frame: a depth image or a cloud, with its labels, colors and units."""

import math
from dataclasses import dataclass, replace
from numbers import Real
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from shapefill.errors import InputError
from shapefill.geometry.arrays import Array
from shapefill.geometry.shape import COLOR_FIELDS, Shape
from shapefill.io.depth_frames import convert_to_depths, from_depth
from shapefill.io.images import IMAGE_SUFFIXES, read_image, validate_pixel_count
from shapefill.io.inputs import convert_to_array, convert_to_shape
from shapefill.io.intrinsics import Camera, load_camera
from shapefill.io.organized import convert_grid, read_organized_pcd
from shapefill.io.registry import get_stem

MIN_IMAGE_SIDE = 32  # a 2D array with fewer columns is a table of points
MAX_LABEL_COUNT = 256
MILLIMETER = 0.001
MAX_DEFAULT_DEPTH = 100  # meters; a greater median shows that float depths are in another unit


@dataclass(frozen=True, eq=False)
class Frame:
    """One view of a whole scene."""

    shape: Shape
    labels: Array | None  # (n,) the mask's label of each point; 0 is the background
    mask_labels: list[int]  # the mask's nonzero labels, including those without a valid depth
    meters_per_unit: float
    name: str
    input_paths: list[Path]


def load_frame(
    source: Any,
    intrinsics: Any = None,
    depth_scale: float | None = None,
    mask: Any = None,
    color: Any = None,
) -> Frame:
    """Return the frame for the arguments of the same names of `complete_scene`."""
    if depth_scale is not None and not (
        isinstance(depth_scale, Real) and 0 < depth_scale < math.inf
    ):
        raise InputError(f"`depth_scale` must be a positive number, not {depth_scale!r}")
    path = Path(source) if isinstance(source, str | PathLike) else None
    name = "scene" if path is None else get_stem(path)
    camera = None if intrinsics is None else load_camera(intrinsics, path.stem if path else "")
    is_image_file = path is not None and path.suffix.lower() in IMAGE_SUFFIXES
    array = source
    if path is not None and (is_image_file or path.suffix.lower() == ".npy"):
        array, name = read_image(path), path.stem
    dimensions = tuple(getattr(array, "shape", ()))
    is_grid = len(dimensions) == 3 and dimensions[2] == 3 and not is_image_file
    is_image = len(dimensions) in (2, 3) and (camera or min(dimensions[:2]) >= MIN_IMAGE_SIDE)

    if is_image_file or (is_image and not is_grid):
        shape, depth_scale = convert_depth_image(array, camera, depth_scale), 1.0
        pixel_mask = compute_pixel_mask(shape)
    elif camera is not None:
        raise InputError("`intrinsics` apply to a depth image, but the frame is a cloud")
    elif is_grid:
        points = np.array(convert_to_array(array, "frame")).reshape(-1, 3)
        shape, pixel_mask = convert_grid(Shape(points), dimensions[0])
    elif path and path.suffix.lower() == ".pcd" and (organized := read_organized_pcd(path)):
        shape, pixel_mask = organized
    else:
        shape = convert_to_shape(source)
        pixel_mask = compute_pixel_mask(shape)
    if not len(shape.points):
        raise InputError("the frame is empty: it has no valid depth or point")

    labels, mask_labels = (None, []) if mask is None else load_labels(mask, shape, pixel_mask)
    if color is not None:
        colors = load_colors(color, shape, pixel_mask)
        fields = {key: values for key, values in shape.fields.items() if key not in COLOR_FIELDS}
        shape = replace(shape, fields=fields | dict(zip(COLOR_FIELDS, colors.T, strict=False)))
    if depth_scale is None:
        depth_scale = MILLIMETER if shape.views and is_integral(shape.views[0].depths) else 1.0
    inputs = (source, mask, color, camera and camera.path)
    input_paths = [Path(one).absolute() for one in inputs if isinstance(one, str | PathLike)]
    return Frame(shape, labels, mask_labels, float(depth_scale), name, input_paths)


def is_integral(values: Array) -> bool:
    return bool(np.array_equal(values, np.floor(values)))


def convert_depth_image(image: Any, camera: Camera | None, depth_scale: float | None) -> Shape:
    """Return the points of a depth image in meters."""
    if camera is None:
        raise InputError("a depth image needs `intrinsics`: FX,FY,CX,CY or a camera file")
    if tuple(image.shape[2:]) not in ((), (1,)):
        raise InputError(
            f"the frame has {image.shape[2]} channels, like a color image; a depth image has one"
        )
    validate_pixel_count(image.shape)
    depths = convert_to_depths(image)
    if camera.image_shape not in (None, depths.shape):
        raise InputError(
            f"`intrinsics` are for {format_size(camera.image_shape or ())} pixels, "
            f"but the depth image has {format_size(depths.shape)}"
        )
    depth_scale = depth_scale or camera.depth_scale
    if depth_scale is None and depths.any():
        median = np.median(depths[depths > 0])
        if image.itemsize == 1:
            raise InputError("an 8-bit depth image has no standard unit; set `depth_scale`")
        if not is_integral(depths) and median > MAX_DEFAULT_DEPTH:
            raise InputError(
                f"the median depth is {median:.4g}, too far for meters; set `depth_scale`"
            )
        # ROS's REP 118: integer depths are millimeters, and float depths are meters.
        is_float = "float" in str(image.dtype)
        depth_scale = 1.0 if is_float and median <= MAX_DEFAULT_DEPTH else MILLIMETER
    return from_depth(depths.astype(float) * (depth_scale or 1.0), camera.matrix)


def format_size(image_shape: tuple[int, ...]) -> str:
    return " × ".join(map(str, image_shape[1::-1]))


def compute_pixel_mask(shape: Shape) -> Array | None:
    """Return the (height, width) mask of the pixels that gave `shape`'s points, if it has any."""
    if not shape.views:
        return None
    view = shape.views[0]
    return view.depths > 0 if view.mask is None else view.mask & (view.depths > 0)


def select_point_values(values: Array, name: str, shape: Shape, pixel_mask: Array | None) -> Array:
    """Return the (n, c) values of the points, from (n, c) or (height, width, c) `values`."""
    if values.shape[:-1] == (len(shape.points),):
        return values
    if pixel_mask is None:
        raise InputError(
            f"`{name}` has shape {values.shape[:-1]}, but the frame is an unorganized cloud: "
            f"expected a value for each of its {len(shape.points):,} valid points"
        )
    if values.shape[:-1] != pixel_mask.shape:
        raise InputError(
            f"`{name}` has size {format_size(values.shape[:-1])}, but the frame has "
            f"{format_size(pixel_mask.shape)} pixels"
        )
    return values[pixel_mask]


def load_labels(mask: Any, shape: Shape, pixel_mask: Array | None) -> tuple[Array, list[int]]:
    """Return the (n,) label of each point, and the distinct positive labels of `mask`."""
    mask = read_image(Path(mask)) if isinstance(mask, str | PathLike) else mask
    values = convert_to_array(mask.filled(0) if np.ma.isMaskedArray(mask) else mask, "`mask`")
    if values.ndim == 3 and values.shape[2] <= 4:
        channels = values[..., : 3 if values.shape[2] > 2 else 1]  # without alpha
        if np.ptp(channels, axis=2).any():
            raise InputError("`mask` is a color image; expected one integer label for each pixel")
        values = values[..., 0]
    distinct = np.unique(values)
    if not (is_integral(distinct) and (np.abs(distinct) < 2**32).all()):
        raise InputError("`mask` must hold integer labels below 2³²")
    labels = select_point_values(values[..., None], "mask", shape, pixel_mask)[:, 0]
    distinct = distinct[distinct > 0]
    if not len(distinct):
        raise InputError("`mask` is empty: it has no label above 0")
    if len(distinct) > MAX_LABEL_COUNT:
        raise InputError(f"`mask` has {len(distinct):,} labels; the limit is {MAX_LABEL_COUNT}")
    return np.maximum(labels, 0).astype(np.int64), distinct.astype(np.int64).tolist()


def load_colors(color: Any, shape: Shape, pixel_mask: Array | None) -> Array:
    """Return the (n, 3) uint8 color of each point."""
    image = read_image(Path(color), as_rgb=True) if isinstance(color, str | PathLike) else color
    values = np.nan_to_num(convert_to_array(image, "`color`"))
    if values.ndim == 2 and values.shape[1] not in (3, 4):
        values = np.repeat(values[..., None], 3, axis=2)
    if values.ndim < 2 or values.shape[-1] not in (3, 4):
        raise InputError(f"`color` has shape {values.shape}; expected (height, width, 3)")
    colors = select_point_values(values, "color", shape, pixel_mask)[:, :3]
    full_scale = 65535 if values.max() > 255 else 255 if is_integral(values) else 1
    return np.rint(colors * (255 / full_scale)).clip(0, 255).astype(np.uint8)
