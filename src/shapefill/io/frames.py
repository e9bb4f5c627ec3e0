"""Loading whole frames: depth images or clouds, with their poses, labels, colors and units."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import cycle
from numbers import Real
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from shapefill.errors import InputError
from shapefill.geometry.arrays import Array
from shapefill.geometry.shape import COLOR_FIELDS, Shape, transform_scan
from shapefill.io import depth_frames
from shapefill.io.colors import create_color_fields, quantize_colors
from shapefill.io.images import IMAGE_SUFFIXES, read_image, read_image_shape
from shapefill.io.inputs import convert_to_array
from shapefill.io.intrinsics import Calibration, load_calibrations
from shapefill.io.limits import validate_limit
from shapefill.io.masks import describe_mismatch, list_labels, load_labels
from shapefill.io.organized import convert_array_grid, is_grid, load_cloud
from shapefill.io.poses import load_poses
from shapefill.io.registry import get_stem

MAX_FRAME_COUNT = 1000
MAX_TOTAL_PIXELS = 100_000_000  # of all frames; a cloud's point counts as one
MIN_IMAGE_SIDE = 32  # an array's last axis holds coordinates or channels if it is shorter


@dataclass(frozen=True, eq=False)
class Frame:
    """One view of a whole scene. A posed frame is in the world frame, and in meters."""

    shape: Shape
    labels: Array | None  # (n,) the mask's label of each point, unsigned; 0 is the background
    mask_labels: list[int]  # the mask's nonzero labels, including those without a valid depth
    meters_per_unit: float
    name: str
    input_paths: list[Path]
    label_image: Array | None = None  # (height, width) labels, also where depth is missing
    is_posed: bool = False
    title: str = "the frame"  # identifies it in a message: "frame 2 (b/depth.png)"


def load_frames(
    sources: Any,
    intrinsics: Any = None,
    depth_scale: Any = None,
    mask: Any = None,
    color: Any = None,
    camera_pose: Any = None,
) -> list[Frame]:
    """Return the frames for the arguments of `complete_scene`: single values, or lists of them."""
    is_list = is_image_list(sources)
    sources = list(sources) if is_list else [sources]
    sources = [Path(one) if isinstance(one, str | PathLike) else one for one in sources]
    if not (count := len(sources)):
        raise InputError("the list of frames is empty")
    validate_limit(count, "frames", MAX_FRAME_COUNT)
    paths = [source if isinstance(source, Path) else None for source in sources]
    titles = [f"frame {n}" + (f" ({path})" if path else "") for n, path in enumerate(paths, 1)]
    names = "intrinsics", "depth_scale", "mask", "color", "camera_pose"
    arguments = zip(names, (intrinsics, depth_scale, mask, color, camera_pose), strict=True)
    values = {name: split_argument(name, value, count, is_list) for name, value in arguments}

    def load_each(load: Callable[..., list[Any]], items: list[Any]) -> list[Any]:
        if len(items) == 1 and items[0] is not None:  # one file is matched to all frames at once
            return load(items[0], paths)
        return [
            None if item is None else call_for_frame(title, load, item, [path])[0]
            for item, path, title in zip(cycle(items), paths, titles)
        ]

    calibrations = load_each(load_calibrations, values["intrinsics"])
    poses = load_each(load_poses, values["camera_pose"])
    for source, pose, title in zip(sources, poses, titles, strict=True):
        if count > 1 and pose is None and not is_scan_posed(source):
            raise InputError(f"{title} has no `camera_pose`, which each of several frames needs")
    sizes = []  # pixel or point counts; 0 where only decoding would tell
    for source in sources:
        sides = read_image_shape(source) if is_array_file(source) else getattr(source, "shape", [0])
        sizes.append(math.prod(sides[: 1 + (min(sides[1:2], default=0) >= MIN_IMAGE_SIDE)]))
    frames = []
    for index, (source, title) in enumerate(zip(sources, titles, strict=True)):
        validate_limit(sum(sizes), "pixels in all frames", MAX_TOTAL_PIXELS)
        own = [items[index % len(items)] for items in values.values()]
        inputs = (source, calibrations[index], *own[1:-1], poses[index])
        frame = call_for_frame(title if count > 1 else "", load_frame, *inputs)
        files = [Path(one).absolute() for one in (source, *own) if isinstance(one, str | PathLike)]
        frames.append(replace(frame, input_paths=files, title=title))
        sizes[index] = sizes[index] or len(frame.shape.points)
    if all(frame.labels is not None and not frame.mask_labels for frame in frames):
        raise InputError("`mask` is empty: it has no label above 0")
    return frames


def call_for_frame[T](title: str, function: Callable[..., T], *arguments: Any) -> T:
    """Call `function`, and prefix `title`, if there is one, to the message of an InputError."""
    try:
        return function(*arguments)
    except InputError as error:
        raise InputError(f"{title}: {error}" if title else str(error)) from error


def is_array_file(source: Any) -> bool:
    return isinstance(source, Path) and source.suffix.lower() in (".npy", *IMAGE_SUFFIXES)


def is_scan_posed(source: Any) -> bool:
    return isinstance(source, Shape) and any(view.is_posed for view in source.views)


def load_frame(
    source: Any,
    calibration: Calibration | None,
    depth_scale: float | None,
    mask: Any,
    color: Any,
    pose: Array | None,
) -> Frame:
    depth_frames.validate_depth_scale(depth_scale)
    array = read_image(source) if is_array_file(source) else source
    sides = tuple(getattr(array, "shape", ()))
    is_image = len(sides) in (2, 3) and (calibration or min(sides[:2]) >= MIN_IMAGE_SIDE)
    pixel_mask: Array | None
    is_image_file = isinstance(source, Path) and source.suffix.lower() in IMAGE_SUFFIXES
    if is_image_file or (is_image and not is_grid(array)):
        if calibration is None:
            raise InputError("a depth image needs `intrinsics`: FX,FY,CX,CY or a camera file")
        view = depth_frames.create_view(array, calibration, depth_scale, to_meters=True)
        view = replace(view, depths=view.depths.astype(np.float32, copy=False))
        shape, unit = depth_frames.back_project_view(view, pose), 1.0
        pixel_mask = view.depths > 0
    elif calibration is not None:
        raise InputError("`intrinsics` apply to a depth image, but the frame is a cloud")
    else:
        shape, pixel_mask = convert_array_grid(array) if is_grid(array) else load_cloud(source)
        unit = float(depth_scale or infer_unit(shape))
        if pose is not None:
            shape, unit = apply_pose(shape, pose, unit), 1.0
    if not len(shape.points):
        raise InputError("the frame is empty: it has no valid depth or point")

    shapes = [*([] if pixel_mask is None else [pixel_mask.shape]), (len(shape.points),)]
    if color is not None:
        fields = {key: values for key, values in shape.fields.items() if key not in COLOR_FIELDS}
        colors = load_colors(color, shapes, pixel_mask)
        shape = replace(shape, fields=fields | create_color_fields(colors))
    name = "scene"
    if isinstance(source, Path):
        name = source.stem if is_array_file(source) else get_stem(source)
    frame = Frame(shape, None, [], unit, name, [], None, pose is not None or is_scan_posed(shape))
    if mask is None:
        return frame
    labels = load_labels(mask, shapes)
    image = labels if labels.ndim == 2 else None
    point_labels = labels if image is None else image[pixel_mask]
    return replace(frame, labels=point_labels, mask_labels=list_labels(labels), label_image=image)


def infer_unit(shape: Shape) -> float:
    """Return the meters per unit of a cloud, or of a scan in its depth image's own units."""
    if not shape.views or is_scan_posed(shape):
        return 1.0
    depths, scales = shape.views[0].depths, shape.headers.get("depth_scales")
    if scales:
        return depth_frames.resolve_depth_scale(depths, np.dtype(float), None, scales)
    return depth_frames.MILLIMETER if depth_frames.is_integral(depths) else 1.0


def apply_pose(shape: Shape, pose: Array, unit: float) -> Shape:
    """Return a scan of its sensor's frame, with `unit` meters per unit, in the world frame."""
    if is_scan_posed(shape):
        raise InputError("the frame already has its `camera_to_world`; omit `camera_pose`")
    views = tuple(replace(view, depths=view.depths * unit, is_posed=True) for view in shape.views)
    sensor = np.zeros(3) if shape.sensor is None else shape.sensor * unit
    points = shape.points.astype(float) * unit
    posed = transform_scan(replace(shape, points=points, sensor=sensor, views=views), pose)
    return replace(posed, points=depth_frames.narrow_points(posed.points, shape.points.dtype))


def load_colors(color: Any, shapes: list[tuple[int, ...]], pixel_mask: Array | None) -> Array:
    """Return the (n, 3) uint8 color of each point, from colors in one of `shapes`."""
    values = read_image(Path(color), as_rgb=True) if isinstance(color, str | PathLike) else color
    if getattr(values, "dtype", None) != np.uint8:
        values = convert_to_array(values, "`color`")
    if values.ndim == 2 and values.shape[1] not in (3, 4):
        values = np.repeat(values[..., None], 3, axis=2)
    if values.ndim < 2 or values.shape[-1] not in (3, 4):
        raise InputError(f"`color` has shape {values.shape}; expected (height, width, 3)")
    if values.shape[:-1] not in shapes:
        raise InputError(f"`color` has {describe_mismatch(values.shape[:-1], shapes)}")
    colors = quantize_colors(values[..., :3]).reshape(-1, 3)
    if pixel_mask is None or values.ndim == 2:
        return colors
    return colors.compress(pixel_mask.ravel(), 0)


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
