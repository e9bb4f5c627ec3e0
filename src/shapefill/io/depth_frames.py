"""Depth images as scans."""

from dataclasses import replace
from typing import Any

import numpy as np

from shapefill.errors import InputError
from shapefill.geometry.arrays import Array, Points
from shapefill.geometry.cameras import Camera
from shapefill.geometry.shape import Shape
from shapefill.geometry.views import View
from shapefill.io.columns import fits_float32
from shapefill.io.depth_scale import resolve_depth_scale
from shapefill.io.inputs import convert_to_array
from shapefill.io.poses import load_poses


def from_depth(
    depth: Any,
    intrinsics: Any,
    mask: Any = None,
    *,
    camera_to_world: Any = None,
    depth_scale: float | None = None,
) -> Shape:
    """Return the scan in a depth image: in the camera's frame and the depths' units by default.

    The camera looks along +Z, with +X to the right and +Y down, as in OpenCV and ROS.

    Parameters
    ----------
    depth
        (height, width) depths along Z. Those that are zero, negative, not finite, saturated (the
        maximum of an integer dtype) or masked (in a NumPy masked array) are dropped.
    intrinsics
        The 3 × 3 camera matrix, or (fx, fy, cx, cy), in pixels.
    mask
        (height, width), nonzero on the object. The other pixels still indicate free space.
    camera_to_world
        The camera's rigid 4 × 4 pose in meters, or its file. The scan is then in the world frame,
        and in meters.
    depth_scale
        The meters per unit of `depth`; the scan is then in meters. With `camera_to_world`, the
        default is 0.001 for integer depths, and 1 otherwise.
    """
    depths = convert_to_depths(depth)
    is_object = None if mask is None else convert_to_image(mask, "mask", depths.shape) != 0
    pose = None
    if camera_to_world is not None:
        (pose,) = load_poses(camera_to_world, [None], "`camera_to_world`")
    if pose is not None or depth_scale is not None:
        scale = resolve_depth_scale(depths, get_dtype(depth), depth_scale)
        depths = depths if scale == 1 else (depths * scale).astype(np.float32)
    view = View(Camera(convert_to_camera_matrix(intrinsics)), depths, mask=is_object)
    return back_project_view(view, pose)


def back_project_view(view: View, pose: Array | None) -> Shape:
    """Return the scan of the pixels of `view`, which has no pose yet."""
    view = view if pose is None else replace(view, pose=pose, is_posed=True)
    points = narrow_points(view.back_project(compute_pixel_mask(view)), view.depths.dtype)
    return Shape(points, sensor=view.position, views=(view,))


def compute_pixel_mask(view: View) -> Array:
    """Return the (height, width) mask of the pixels that give the points of the view's scan."""
    return view.depths > 0 if view.mask is None else view.mask & (view.depths > 0)


def narrow_points(points: Points, dtype: np.dtype) -> Points:
    """Return float64 `points` as `dtype`, unless that would round them, as at map coordinates."""
    return points.astype(dtype) if fits_float32(points[:: len(points) // 4096 + 1]) else points


def convert_to_image(values: Any, name: str, shape: tuple[int, ...] | None = None) -> Array:
    """Return `values` as a (height, width) float array, with 0 where a masked array is masked.

    `name` is the parameter's name in errors, and `shape` the depth image's, which it must match.
    """
    image = convert_to_array(values.filled(0) if np.ma.isMaskedArray(values) else values, name)
    image = image[..., 0] if image.shape[2:] == (1,) else image
    if image.ndim != 2:
        raise InputError(f"{name} has shape {image.shape}; expected (height, width)")
    if shape is not None and image.shape != shape:
        raise InputError(f"{name} has shape {image.shape}, but depth has shape {shape}")
    return image


def convert_to_depths(depth: Any) -> Array:
    """Return (height, width) float depths, with 0 in place of each invalid value."""
    depths = convert_to_image(depth, "depth")
    is_valid = np.isfinite(depths) & (depths > 0)
    if (dtype := get_dtype(depth)).kind in "iu":
        is_valid &= depths < np.iinfo(dtype).max
    return np.where(is_valid, depths, 0)


def get_dtype(values: Any) -> np.dtype:
    """Return the integer dtype of an array or a tensor, and float64 for anything else."""
    name = str(getattr(values, "dtype", "")).removeprefix("torch.")
    return np.dtype(name if name.lstrip("<>").startswith(("i", "u")) else float)


def convert_to_camera_matrix(intrinsics: Any) -> Array:
    """Return the (3, 3) camera matrix for a matrix, its 9 entries by row, or (fx, fy, cx, cy)."""
    matrix = convert_to_array(intrinsics, "intrinsics").astype(float)
    if matrix.shape == (4,):
        fx, fy, cx, cy = matrix
        matrix = np.array([[fx, 0, cx], [0, fy, cy], [0, 0, 1]])
    if matrix.shape not in ((3, 3), (9,)):
        raise InputError(
            f"intrinsics has shape {matrix.shape}; expected a 3 × 3 matrix or (fx, fy, cx, cy)"
        )
    matrix = matrix.reshape(3, 3)
    if not (np.isfinite(matrix).all() and matrix.diagonal().all()) or matrix[2, :2].any():
        raise InputError(
            f"intrinsics is {matrix.tolist()}; expected [[fx, 0, cx], [0, fy, cy], [0, 0, 1]] "
            "with nonzero fx and fy"
        )
    return matrix
