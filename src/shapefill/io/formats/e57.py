"""E57, through pye57: all scans of a file, each transformed by its pose."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pye57
from pye57.utils import convert_spherical_to_cartesian
from scipy.spatial.transform import Rotation

from shapefill.errors import InputError
from shapefill.geometry.arrays import Array
from shapefill.geometry.shape import Shape
from shapefill.io.colors import infer_full_scale
from shapefill.io.columns import AXES, build_shape, concatenate_columns, find_null_returns
from shapefill.io.limits import validate_declared_count

COLOR_NAMES = {"colorRed": "red", "colorGreen": "green", "colorBlue": "blue"}


def read_e57(path: Path) -> Shape:
    with path.open("rb") as file:
        start = file.read(24)
    if start[:8] != b"ASTM-E57":
        raise InputError("not an E57 file: it does not start with 'ASTM-E57'")
    size = path.stat().st_size
    validate_declared_count(int.from_bytes(start[16:], "little"), "bytes", size, size)
    with pye57.E57(str(path)) as e57:
        e57.make_buffer = partial(create_buffer, e57.image_file)
        counts = [e57.get_header(k).point_count for k in range(e57.scan_count)]
        validate_declared_count(sum(counts), "points", size * 8)  # a point takes at least a bit
        scans = [read_scan(e57, k) for k, count in enumerate(counts) if count]
        crs = get_value(e57.root, "coordinateMetadata", "")
    if not scans:
        return Shape(np.empty((0, 3)))
    shape = build_shape(concatenate_columns(scans, [len(scan["x"]) for scan in scans]))
    return replace(shape, crs=crs or None, skipped=sum(counts) - len(shape.points))


def read_scan(e57: Any, index: int) -> dict[str, Array]:
    node = e57.get_header(index).node
    data = e57.read_scan(
        index, intensity=True, colors=True, transform=False, ignore_missing_fields=True
    )
    if "cartesianX" in data:
        points = np.stack([data[f"cartesian{axis}"] for axis in "XYZ"], axis=1)
    else:
        spherical = [data[f"spherical{name}"] for name in ("Range", "Azimuth", "Elevation")]
        points = convert_spherical_to_cartesian(np.stack(spherical, axis=1))
    points[find_null_returns(points)] = np.nan
    # By name: pye57 takes a pose's components in the order in which the file stores them.
    quaternion = [get_value(node, f"pose/rotation/{name}", 0) for name in "xyzw"]
    points = Rotation.from_quat(quaternion if any(quaternion) else [0, 0, 0, 1]).apply(points)
    points += [get_value(node, f"pose/translation/{axis}", 0) for axis in AXES]
    columns = dict(zip(AXES, points.T, strict=True))
    if "intensity" in data:
        columns["intensity"] = data["intensity"]
    for key, name in COLOR_NAMES.items() if data.keys() >= COLOR_NAMES.keys() else ():
        low = get_value(node, f"colorLimits/{key}Minimum", 0)
        high = get_value(node, f"colorLimits/{key}Maximum", 0)
        colors = np.stack([data[channel] for channel in COLOR_NAMES])
        if not low < high >= colors.max(initial=0):  # the limits are missing or wrong
            low, high = 0, infer_full_scale(colors)
        levels = (data[key] - low).clip(0, high - low) * 255 / (high - low)
        columns[name] = np.rint(levels).astype(np.uint8)
    return columns


def get_value(node: Any, path: str, default: Any) -> Any:
    for name in path.split("/"):
        if not node.isDefined(name):
            return default
        node = node[name]
    return node.scaledValue() if hasattr(node, "scaledValue") else node.value()


def create_buffer(image_file: Any, name: str, count: int, **_: object) -> tuple[Array, Any]:
    """Replace pye57's buffers, which have 8 bits for a color: scanners also write 16, or floats."""
    values = np.empty(count)
    return values, pye57.libe57.SourceDestBuffer(image_file, name, values, count, True, True)
