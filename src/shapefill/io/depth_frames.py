"""Depth images as scans, and the meters per unit of their values."""

import math
from collections.abc import Sequence
from dataclasses import replace
from numbers import Real
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from shapefill.errors import InputError
from shapefill.geometry.arrays import Array, Points
from shapefill.geometry.shape import Shape
from shapefill.geometry.views import View
from shapefill.io.columns import fits_float32
from shapefill.io.images import MAX_PIXELS, read_image
from shapefill.io.inputs import convert_to_array
from shapefill.io.intrinsics import Calibration, load_calibrations
from shapefill.io.limits import validate_limit
from shapefill.io.masks import load_labels
from shapefill.io.poses import load_poses

MAX_DEPTH = 1e9  # renderers write 1e10, or the greatest float, where nothing is hit
MILLIMETER = 0.001
PLAUSIBLE_RANGE = (0.02, 100)  # of the median depth in meters, under an inferred scale
POSSIBLE_RANGE = (0.005, 10_000)  # under the user's own scale


def from_depth(
    depth: Any,
    intrinsics: Any,
    mask: Any = None,
    *,
    camera_to_world: Any = None,
    depth_scale: float | None = None,
) -> Shape:
    """Return the scan in a depth image: in the camera's frame and the depths' units by default.

    The camera looks along +Z, with +X to the right and +Y down, as in OpenCV and ROS. The depths,
    the intrinsics, the mask and the pose may each be the path of a file.

    Parameters
    ----------
    depth
        (height, width) depths along Z. Those that are zero, negative, not finite, saturated (the
        maximum of an integer dtype) or masked (in a NumPy masked array) are dropped.
    intrinsics
        The 3 × 3 camera matrix, or (fx, fy, cx, cy), in pixels.
    mask
        (height, width), positive on the object. The other pixels still indicate free space.
    camera_to_world
        The rigid 4 × 4 pose in meters. The scan is then in the world frame, and in meters.
    depth_scale
        The meters per unit of `depth`. The scan is then in meters. With `camera_to_world`, the
        default is the camera file's, or else 0.001 for integer depths and 1 otherwise.
    """
    path = Path(depth) if isinstance(depth, str | PathLike) else None
    (calibration,), pose = load_calibrations(intrinsics, [path]), None
    if camera_to_world is not None:
        (pose,) = load_poses(camera_to_world, [path], "`camera_to_world`")
    image = read_image(path) if path else depth
    view = create_view(image, calibration, depth_scale, pose is not None or depth_scale is not None)
    if mask is not None:
        view = replace(view, mask=load_labels(mask, [view.depths.shape]) > 0)
    scan = back_project_view(view, pose)
    if calibration.depth_scales and pose is None and depth_scale is None:
        scan.headers["depth_scales"] = calibration.depth_scales  # for a scene's exports
    return scan


def create_view(
    image: Any, calibration: Calibration, depth_scale: float | None, to_meters: bool
) -> View:
    """Return the view of a depth image, with 0 in place of each invalid depth."""
    validate_limit(math.prod(getattr(image, "shape", ())[:2]), "pixels", MAX_PIXELS)
    depths = convert_to_array(image.filled(0) if np.ma.isMaskedArray(image) else image, "depth")
    if depths.ndim == 3 and 1 in depths.shape[::2]:
        depths = depths[..., 0] if depths.shape[2] == 1 else depths[0]
    if depths.ndim != 2:
        raise InputError(
            f"depth has shape {depths.shape}, like a color image; expected (height, width)"
        )
    name = str(getattr(image, "dtype", "")).removeprefix("torch.")
    dtype: np.dtype[Any] = np.dtype(name if name.lstrip("<>").startswith(("i", "u")) else float)
    limit = MAX_DEPTH if dtype.kind == "f" else np.iinfo(dtype).max
    depths = np.where((depths > 0) & (depths < limit), depths, 0)
    camera = calibration.fit_camera(depths.shape)
    if depth_scale is None:
        validate_linear_depths(depths, dtype)
    if to_meters:
        scale = resolve_depth_scale(depths, dtype, depth_scale, calibration.depth_scales)
        depths = depths if scale == 1 else (depths * scale).astype(np.float32)
    return View(camera, depths)


def back_project_view(view: View, pose: Array | None) -> Shape:
    """Return the scan of the pixels of `view`, which has no pose yet."""
    view = view if pose is None else replace(view, pose=pose, is_posed=True)
    points = view.back_project(pixel_mask := compute_pixel_mask(view))
    if view.camera.distortion is not None:  # a pixel beyond the lens model's range has no ray
        view.depths[pixel_mask] *= (has_ray := np.isfinite(points[:, 0]))
        points = points[has_ray]
    return Shape(narrow_points(points, view.depths.dtype), sensor=view.position, views=(view,))


def compute_pixel_mask(view: View) -> Array:
    """Return the (height, width) mask of the pixels that give the points of the view's scan."""
    return view.depths > 0 if view.mask is None else view.mask & (view.depths > 0)


def narrow_points(points: Points, dtype: np.dtype) -> Points:
    """Return float64 `points` as `dtype`, unless that would round them, as at map coordinates."""
    is_exact = fits_float32(points[:: len(points) // 4096 + 1])
    return points.astype(dtype if is_exact else float, order="C")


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
    far_fraction = np.mean(values == 1)
    values = np.where((values > 0) & (values < 1), values, np.nan)
    # On a plane, a buffer is linear in the pixel's row, and so is the reciprocal of a true depth.
    bend, reciprocal_bend = (np.abs(np.diff(one, 2, axis=0)) for one in (values, 1 / values))
    is_planar = np.sum(10 * bend < reciprocal_bend - 1e-9) > np.isfinite(bend).sum() / 2
    nearest = np.nanmin(values, initial=1)
    if 0.95 < nearest < 1 or (nearest > 0.75 and is_planar) or 0.01 < far_fraction < 0.5:
        raise InputError(
            "the values resemble a nonlinear depth buffer (z-buffer): convert them to depths with "
            "the near and far planes or, if they are linear, set `depth_scale`"
        )
