"""Tracked sequences of 2-D masks, as PLUS and SlicerIGT store them: Seq_Frame0000_* header keys."""

import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from shapefill.errors import InputError
from shapefill.geometry.arrays import Array
from shapefill.geometry.shape import LabelMap

TARGET_SYSTEMS = ("Ras", "Reference", "World", "Tracker")  # in order of preference


@dataclass(frozen=True, eq=False, kw_only=True)
class TrackedSweep(LabelMap):
    """`labels` is (columns, rows, frames), and `affine` is unused."""

    transforms: Array  # (frames, 4, 4) from pixels to LPS millimeters; NaN for an invalid frame


def is_tracked(header: Mapping[str, Any]) -> bool:
    return any(key.startswith("Seq_Frame") for key in header)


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


def build_sweep(labels: Array, header: Mapping[str, Any], spacing: Array) -> TrackedSweep:
    """Return the sweep in `header`. The (2,) pixel `spacing` applies only to rigid transforms."""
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
    labels = np.flip(labels, [axis for axis in (0, 1) if code[axis : axis + 1] == "UN"[axis]])
    return TrackedSweep(labels, np.eye(4), transforms=transforms)
