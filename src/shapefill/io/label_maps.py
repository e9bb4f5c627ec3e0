"""Conversion between a segmented image or a tracked sweep and a shape, for every image format."""

import math
import re
from collections import defaultdict
from dataclasses import dataclass, replace

import numpy as np

from shapefill.errors import InputError
from shapefill.geometry.arrays import Array
from shapefill.geometry.shape import LabelMap, Shape
from shapefill.geometry.transforms import transform_points
from shapefill.io.limits import MAX_VOXELS, validate_limit
from shapefill.io.tags import convert_to_space

MAX_LABEL = 2**16 - 1
MIN_GRID_SIZE = 256  # voxels along the longest side of a shape that has no grid
MIN_GRAY_LEVELS = 32  # fewer distinct values are always labels
GRAY_VALUES_ERROR = "holds gray values or probabilities, not labels: segment or threshold it first"
TARGET_SYSTEMS = ("Ras", "Reference", "World", "Tracker")  # of a sweep, in order of preference


@dataclass(frozen=True, eq=False, kw_only=True)
class TrackedSweep(LabelMap):
    """Tracked 2-D masks. `labels` is (columns, rows, frames), and `affine` is unused."""

    transforms: Array  # (frames, 4, 4) from pixels to LPS millimeters; NaN for an invalid frame


def convert_to_labels(values: Array, tolerance: float = 1e-3) -> Array:
    """Return 3-D unsigned integers for `values` within `tolerance` of them. NaN is background."""
    if values.ndim < 3 or math.prod(values.shape[3:]) != 1:
        raise InputError(f"is an image of shape {values.shape}, not a 3-D label map")
    labels = values = values.reshape(values.shape[:3], order="A")
    if values.dtype.kind == "f":
        labels = np.rint(values)
        labels[np.isnan(labels)] = 0
    if not 0 <= labels.min(initial=0) <= labels.max(initial=0) <= MAX_LABEL or (
        labels is not values and np.any(np.abs(labels - values) > tolerance)
    ):
        raise InputError(GRAY_VALUES_ERROR)
    return labels.astype(np.min_scalar_type(int(labels.max(initial=0))))


def compose_transforms(fields: dict[str, str], check_status: bool) -> dict[str, Array]:
    """Return the transform from Image to each system that one frame's `fields` connect it to."""
    edges = {
        (match[1], match[2]): np.array(text.split(), float).reshape(4, 4)
        for key, text in fields.items()
        if (match := re.fullmatch(r"(\w+?)To([A-Z]\w*)Transform", key))
        and (not check_status or fields.get(f"{key}Status", "OK").upper() == "OK")
    }
    transforms = {"Image": np.eye(4)}
    for (source, target), matrix in len(edges) * list(edges.items()):
        if source in transforms:
            transforms.setdefault(target, matrix @ transforms[source])
        elif target in transforms and np.linalg.det(matrix):
            transforms[source] = np.linalg.solve(matrix, transforms[target])
    return transforms


def build_sweep(labels: Array, header: dict, spacing: Array) -> TrackedSweep:
    """Return the sweep in PLUS's Seq_Frame keys. The (2,) `spacing` scales only rigid poses."""
    frames: dict[int, dict[str, str]] = defaultdict(dict)
    for key, value in header.items():
        if match := re.fullmatch(r"Seq_Frame(\d+)_(\w+)", key):
            frames[int(match[1])][match[2]] = value.strip()
    systems = compose_transforms(frames[min(frames)], check_status=False)
    if not (target := next((name for name in TARGET_SYSTEMS if name in systems), None)):
        raise InputError(
            "is a tracked sequence with no transform from Image to Reference or Tracker: "
            "add the calibration, ImageToProbeTransform, to each frame"
        )
    transforms = np.full((labels.shape[2], 4, 4), np.nan)
    for index, transform in enumerate(transforms):
        if frames[index].get("ImageStatus", "OK").upper() == "OK":
            transform[:] = compose_transforms(frames[index], check_status=True).get(target, np.nan)
    if np.allclose(np.nanmedian(np.linalg.norm(transforms[:, :3, :2], axis=1), axis=0), 1, 1e-3):
        transforms[..., :2] *= spacing
    if target == "Ras":
        transforms[:, :2] *= -1
    # The transforms are for images whose axes point to the probe's Marked side and Far from it.
    code = header.get("UltrasoundImageOrientation", header.get("ultrasound image orientation", ""))
    labels = np.flip(labels, tuple(axis for axis in (0, 1) if code[axis : axis + 1] == "UN"[axis]))
    return TrackedSweep(labels, np.eye(4), transforms=transforms)


def convert_layers_to_shape(layers: list[LabelMap], requested: list[int]) -> Shape:
    """Return the voxel centers with a `requested` label, or any. Later layers take precedence."""
    affine, labels = layers[0].affine, layers[0].labels
    if not np.isfinite(affine).all() or np.linalg.det(affine) == 0:
        raise InputError("its voxels have no size or direction")
    if requested or len(layers) > 1:
        present = np.unique(np.concatenate([layer.labels[layer.labels > 0] for layer in layers]))
        validate_labels_present(requested, present)
        labels = np.zeros_like(labels, np.result_type(*(layer.labels for layer in layers)))
        for layer in layers:
            mask = np.isin(layer.labels, requested) if requested else layer.labels > 0
            labels[mask] = layer.labels[mask]
    validate_limit(int(np.count_nonzero(labels)), "labeled voxels")
    values = labels[indices := np.nonzero(labels)]
    # Labels form regions, whereas gray values differ between most adjacent voxels.
    changes_often = 2 * np.count_nonzero(values[1:] != values[:-1]) > len(values)
    sweep = layers[0] if isinstance(layers[0], TrackedSweep) else None
    if (changes_often or sweep) and len(np.unique(values)) >= MIN_GRAY_LEVELS:
        raise InputError(GRAY_VALUES_ERROR)
    if sweep:
        i, j, k = indices
        x_axes, y_axes, _, origins = sweep.transforms[:, :3].transpose(2, 0, 1)
        points = origins[k] + i[:, None] * x_axes[k] + j[:, None] * y_axes[k]
        return Shape(points, fields={"label": values}, space="LPS")
    points = transform_points(affine, np.stack(indices, axis=1))
    image = replace(layers[0], labels=labels)
    return Shape(points, fields={"label": values}, image=image, space="RAS")


def validate_labels_present(requested: list[int], present: Array) -> None:
    if missing := [label for label in requested if label not in present]:
        listed = " ".join(f"{label:g}" for label in present[:30]) or "none"
        raise InputError(f"has no label {missing[0]}; its labels: {listed}")


def convert_to_label_map(shape: Shape) -> LabelMap:
    """Voxelize a closed mesh's interior, or a cloud, on the scan's grid extended to hold it."""
    from shapefill.geometry.voxels import voxelize_mesh

    points = convert_to_space(shape, "RAS").points.astype(float)
    if shape.image:
        affine = shape.image.affine.copy()
    else:  # cubic voxels, whose size is 1, 2 or 5 times a power of ten
        max_spacing = np.ptp(points, axis=0).max() / MIN_GRID_SIZE
        power = 10.0 ** math.floor(math.log10(max_spacing))
        affine = np.diag([max(k * power for k in (1, 2, 5) if k * power <= max_spacing)] * 3 + [1])
    coordinates = transform_points(np.linalg.inv(affine), points)
    indices, margin = np.rint(coordinates).astype(int), 0 if shape.faces is None else 1
    low, high = indices.min(axis=0) - margin, indices.max(axis=0) + margin
    if shape.image:
        low, high = low.clip(max=0), high.clip(np.array(shape.image.labels.shape) - 1)
    size = tuple((high - low + 1).tolist())
    validate_limit(math.prod(size), "voxels", MAX_VOXELS)
    values = shape.fields.get("label", np.ones(len(points)))
    values = np.maximum(convert_to_labels(values[:, None, None]).ravel(), 1)
    if shape.faces is None:
        labels = np.zeros(size, values.dtype)
        labels[tuple((indices - low).T)] = values
    else:
        labels = voxelize_mesh(coordinates - low, shape.faces, values, size)
    affine[:3, 3] += affine[:3, :3] @ low
    scan_names = shape.image.names if shape.image and shape.faces is None else {}
    return LabelMap(labels, affine, shape.part_names or scan_names)


def convert_to_volume(shape: Shape) -> LabelMap:
    """Return the label map of `shape` or, if it has a `voxel_field`, float32 on that grid.

    There, a labeled voxel has the value of its approximate nearest vertex; the background is 0.
    """
    label_map = convert_to_label_map(shape)
    if shape.voxel_field is None:
        return label_map
    from shapefill.geometry.distances import find_approximate_nearest

    mask, values = label_map.labels > 0, np.zeros(label_map.labels.shape, np.float32)
    centers = transform_points(label_map.affine, np.argwhere(mask))
    nearest = find_approximate_nearest(centers, convert_to_space(shape, "RAS").points)[1]
    values[mask] = shape.fields[shape.voxel_field][nearest]
    return LabelMap(values, label_map.affine)
