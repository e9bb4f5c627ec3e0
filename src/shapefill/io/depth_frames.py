"""Depth images as scans."""

from typing import Any

import numpy as np

from shapefill.errors import InputError
from shapefill.geometry.arrays import Array
from shapefill.geometry.cameras import Camera
from shapefill.geometry.shape import Shape
from shapefill.geometry.views import View
from shapefill.io.inputs import convert_to_array


def from_depth(depth: Any, intrinsics: Any, mask: Any = None) -> Shape:
    """Return the scan in a depth image, in the camera's frame and the depths' units.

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
    """
    depths = convert_to_depths(depth)
    is_object = None if mask is None else convert_to_image(mask, "mask", depths.shape) != 0
    view = View(Camera(convert_to_camera_matrix(intrinsics)), depths, mask=is_object)
    points = view.back_project(depths > 0 if is_object is None else is_object & (depths > 0))
    return Shape(points.astype(depths.dtype), sensor=view.position, views=(view,))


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
    # A tensor's dtype prints as "torch.uint16".
    dtype_name = str(getattr(depth, "dtype", "")).removeprefix("torch.")
    if dtype_name.lstrip("<>").startswith(("i", "u")):
        is_valid &= depths < np.iinfo(np.dtype(dtype_name)).max
    return np.where(is_valid, depths, 0)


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
