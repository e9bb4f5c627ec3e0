"""Loading whole frames: depth images or clouds, with their poses, labels, colors and units."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from shapefill.errors import InputError
from shapefill.geometry.arrays import Array
from shapefill.geometry.cameras import Camera as Projection
from shapefill.geometry.shape import COLOR_FIELDS, Shape
from shapefill.geometry.transforms import transform_points
from shapefill.geometry.views import View
from shapefill.io.camera_files import FramePaths
from shapefill.io.colors import create_color_fields, quantize_colors
from shapefill.io.columns import NORMAL_FIELDS
from shapefill.io.depth_frames import (
    back_project_view,
    compute_pixel_mask,
    convert_to_depths,
    get_dtype,
    narrow_points,
)
from shapefill.io.depth_scale import (
    MILLIMETER,
    is_integral,
    resolve_depth_scale,
    validate_depth_scale,
)
from shapefill.io.frame_arguments import (
    MIN_IMAGE_SIDE,
    get_rank,
    is_image_list,
    is_intrinsics_list,
    split_argument,
)
from shapefill.io.images import IMAGE_SUFFIXES, read_image, read_image_shape, validate_pixel_count
from shapefill.io.inputs import convert_to_array, convert_to_shape
from shapefill.io.intrinsics import Camera, load_camera
from shapefill.io.limits import validate_limit
from shapefill.io.organized import convert_grid, read_organized_pcd
from shapefill.io.poses import load_poses
from shapefill.io.registry import get_stem

MAX_FRAME_COUNT = 1000
MAX_TOTAL_PIXELS = 100_000_000  # of all frames; a cloud's point counts as one
MAX_LABEL_COUNT = 256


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

    @property
    def is_mask_binary(self) -> bool:
        """Whether the mask is one foreground label, which may cover separate objects."""
        return len(self.mask_labels) == 1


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
    if not (count := len(sources)):
        raise InputError("the list of frames is empty")
    validate_limit(count, "frames", MAX_FRAME_COUNT)
    paths = [Path(one) if isinstance(one, str | PathLike) else None for one in sources]
    titles = [f"frame {n}" + (f" ({path})" if path else "") for n, path in enumerate(paths, 1)]
    # Beside a lone frame, any array is that frame's own, such as a stack of instance masks.
    masks, colors = (
        split_argument(value, name, is_list_of_images(value, is_list), count)
        for name, value in (("mask", mask), ("color", color))
    )
    scales = split_argument(depth_scale, "depth_scale", get_rank(depth_scale) > 0, count, True)
    camera_sources = split_argument(
        intrinsics, "intrinsics", is_intrinsics_list(intrinsics), count, True
    )
    pose_sources = split_argument(
        camera_pose, "camera_pose", get_rank(camera_pose) > 2, count, True
    )
    cameras = load_each(load_cameras, camera_sources, paths, titles)
    poses = load_each(load_poses, pose_sources, paths, titles)
    for source, pose, title in zip(sources, poses, titles, strict=True):
        if count > 1 and pose is None and not is_scan_posed(source):
            raise InputError(f"{title} has no `camera_pose`, which each of several frames needs")
    sizes = [count_pixels(path or source) for path, source in zip(paths, sources, strict=True)]
    frames = []
    for index, title in enumerate(titles):
        validate_limit(sum(sizes), "pixels in all frames", MAX_TOTAL_PIXELS)
        values = [one[index % len(one)] for one in (sources, cameras, scales, masks, colors, poses)]
        with name_errors(title if count > 1 else None):
            frame = load_frame(*values)
        inputs = (*values, *(one[index % len(one)] for one in (camera_sources, pose_sources)))
        files = [Path(one).absolute() for one in inputs if isinstance(one, str | PathLike)]
        frames.append(replace(frame, input_paths=files, title=title))
        sizes[index] = sizes[index] or len(frame.shape.points)
    if all(frame.labels is not None and not frame.mask_labels for frame in frames):
        raise InputError("`mask` is empty: it has no label above 0")
    return frames


def is_list_of_images(value: Any, is_frame_list: bool) -> bool:
    if not is_frame_list:
        return get_rank(value) == math.inf
    return is_image_list(value) or (isinstance(value, list | tuple) and get_rank(value) == 2)


@contextmanager
def name_errors(title: str | None) -> Iterator[None]:
    """Prefix `title`, if there is one, to the message of an InputError."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{title}: {error}" if title else str(error)) from error


def load_cameras(source: Any, frames: FramePaths) -> list[Camera]:
    return [load_camera(source, frame.stem if frame else "") for frame in frames]


def load_each(
    load: Callable[[Any, FramePaths], list[Any]],
    values: list[Any],
    paths: FramePaths,
    titles: list[str],
) -> list[Any]:
    """Return what `load` gives for each frame, from one shared value or from one value each."""
    if len(values) == 1:
        return [None] if values[0] is None else load(values[0], paths)
    results: list[Any] = []
    for value, path, title in zip(values, paths, titles, strict=True):
        with name_errors(title):
            results += [None] if value is None else load(value, [path])
    return results


def count_pixels(source: Any) -> int:
    """Return the pixel or point count of a frame without decoding it; 0 if that is impossible."""
    if isinstance(source, Path):
        is_image = source.suffix.lower() in (".npy", *IMAGE_SUFFIXES)
        shape = read_image_shape(source) if is_image else (0,)
    else:
        shape = getattr(source, "shape", (0,))
    return math.prod(shape[: 1 + (min(shape[1:2], default=0) >= MIN_IMAGE_SIDE)])


def is_scan_posed(source: Any) -> bool:
    return isinstance(source, Shape) and any(view.is_posed for view in source.views)


def load_frame(
    source: Any,
    camera: Camera | None,
    depth_scale: float | None,
    mask: Any,
    color: Any,
    pose: Array | None,
) -> Frame:
    validate_depth_scale(depth_scale)
    path = Path(source) if isinstance(source, str | PathLike) else None
    name = "scene" if path is None else get_stem(path)
    is_image_file = path is not None and path.suffix.lower() in IMAGE_SUFFIXES
    array = source
    if path is not None and (is_image_file or path.suffix.lower() == ".npy"):
        array, name = read_image(path), path.stem
    dimensions = tuple(getattr(array, "shape", ()))
    is_grid = len(dimensions) == 3 and dimensions[2] == 3 and not is_image_file
    is_image = len(dimensions) in (2, 3) and (camera or min(dimensions[:2]) >= MIN_IMAGE_SIDE)

    pixel_mask: Array | None
    if is_image_file or (is_image and not is_grid):
        view = convert_depth_image(array, camera, depth_scale)
        shape, pixel_mask, unit = back_project_view(view, pose), compute_pixel_mask(view), 1.0
    else:
        if camera is not None:
            raise InputError("`intrinsics` apply to a depth image, but the frame is a cloud")
        if is_grid:
            points = np.array(convert_to_array(array, "frame")).reshape(-1, 3)
            shape, pixel_mask = convert_grid(Shape(points), dimensions[0])
        elif path and path.suffix.lower() == ".pcd" and (organized := read_organized_pcd(path)):
            shape, pixel_mask = organized
        else:
            shape = convert_to_shape(source)
            pixel_mask = compute_pixel_mask(shape.views[0]) if shape.views else None
        is_millimeters = (
            shape.views and not is_scan_posed(shape) and is_integral(shape.views[0].depths)
        )
        unit = float(depth_scale or (MILLIMETER if is_millimeters else 1))
        if pose is not None:
            shape, unit = apply_pose(shape, pose, unit), 1.0
    if not len(shape.points):
        raise InputError("the frame is empty: it has no valid depth or point")

    if color is not None:
        fields = {key: values for key, values in shape.fields.items() if key not in COLOR_FIELDS}
        shape = replace(
            shape, fields=fields | create_color_fields(load_colors(color, shape, pixel_mask))
        )
    frame = Frame(shape, None, [], unit, name, [], None, pose is not None or is_scan_posed(shape))
    if mask is None:
        return frame
    image = load_labels(mask)
    labels = select_point_values(image[..., None], "mask", shape, pixel_mask)[:, 0]
    if len(distinct := np.unique(image[image > 0]).tolist()) > MAX_LABEL_COUNT:
        raise InputError(f"`mask` has {len(distinct):,} labels; the limit is {MAX_LABEL_COUNT}")
    return replace(
        frame, labels=labels, mask_labels=distinct, label_image=image if image.ndim == 2 else None
    )


def apply_pose(shape: Shape, pose: Array, unit: float) -> Shape:
    """Return a scan of its sensor's frame, with `unit` meters per unit, in the world frame."""
    if is_scan_posed(shape):
        raise InputError("the frame already has its `camera_to_world`; omit `camera_pose`")
    matrix, fields = pose * [unit, unit, unit, 1], dict(shape.fields)
    if fields.keys() >= set(NORMAL_FIELDS):
        normals = pose[:3, :3] @ [fields[name] for name in NORMAL_FIELDS]
        fields |= zip(NORMAL_FIELDS, normals.astype(np.float32), strict=True)
    return replace(
        shape,
        points=narrow_points(transform_points(matrix, shape.points), shape.points.dtype),
        fields=fields,
        sensor=pose[:3, 3] + (0 if shape.sensor is None else matrix[:3, :3] @ shape.sensor),
        views=tuple(
            replace(view, depths=view.depths * unit, pose=pose, is_posed=True)
            for view in shape.views
        ),
    )


def convert_depth_image(image: Any, camera: Camera | None, depth_scale: float | None) -> View:
    """Return the view of a depth image, with float32 depths in meters."""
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
    scale = resolve_depth_scale(depths, get_dtype(image), depth_scale or camera.depth_scale)
    return View(Projection(camera.matrix), (depths * scale).astype(np.float32))


def format_size(image_shape: tuple[int, ...]) -> str:
    return " × ".join(map(str, image_shape[1::-1]))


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
    return values.reshape(pixel_mask.size, -1).compress(pixel_mask.ravel(), axis=0)


def load_labels(mask: Any) -> Array:
    """Return the labels of `mask` in the smallest unsigned dtype."""
    mask = read_image(Path(mask)) if isinstance(mask, str | PathLike) else mask
    values = convert_to_array(mask.filled(0) if np.ma.isMaskedArray(mask) else mask, "`mask`")
    if values.ndim == 3 and values.shape[2] <= 4:
        channels = values[..., : 3 if values.shape[2] > 2 else 1]  # without alpha
        if np.ptp(channels, axis=2).any():
            raise InputError("`mask` is a color image; expected one integer label for each pixel")
        values = values[..., 0]
    if not (is_integral(values) and (np.abs(values) < 2**32).all()):
        raise InputError("`mask` must hold integer labels below 2³²")
    return values.clip(0).astype(np.min_scalar_type(int(values.max(initial=0))))


def load_colors(color: Any, shape: Shape, pixel_mask: Array | None) -> Array:
    """Return the (n, 3) uint8 color of each point."""
    image = read_image(Path(color), as_rgb=True) if isinstance(color, str | PathLike) else color
    values = (
        image
        if isinstance(image, np.ndarray) and image.dtype == np.uint8
        else convert_to_array(image, "`color`")
    )
    if values.ndim == 2 and values.shape[1] not in (3, 4):
        values = np.repeat(values[..., None], 3, axis=2)
    if values.ndim < 2 or values.shape[-1] not in (3, 4):
        raise InputError(f"`color` has shape {values.shape}; expected (height, width, 3)")
    return quantize_colors(select_point_values(values, "color", shape, pixel_mask)[:, :3])
