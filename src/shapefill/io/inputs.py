"""Conversion of the objects that the Python API accepts to a `Shape`."""

from collections.abc import Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from shapefill.errors import InputError
from shapefill.geometry.arrays import Array
from shapefill.geometry.shape import Shape, Texture
from shapefill.io.colors import create_color_fields
from shapefill.io.files import drop_invalid_points, read_shape
from shapefill.io.textures import bake_texture, merge_scene


def convert_to_shape(scan: Any, labels: Sequence[int] = ()) -> Shape:
    """Return `scan` as a shape whose three axes share one unit of length.

    It is an (n, 3) array or tensor, a trimesh object, a `Shape`, or a path to select `labels` from.
    """
    if isinstance(scan, str | PathLike):
        scan = read_shape(Path(scan), labels)
    elif len(labels):
        raise InputError("`label` selects segments of a file; pass its path as `scan`")
    if isinstance(scan, Shape):
        if message := scan.headers.get("unit_error"):
            raise InputError(message)
        return scan
    if hasattr(scan, "graph"):  # a trimesh scene, whose paths are lines
        parts = [convert_geometry(part) for part in scan.dump() if not hasattr(part, "entities")]
        return drop_invalid_points(merge_scene(parts))
    shape = convert_geometry(scan)
    return drop_invalid_points(merge_scene([shape]) if shape.texture else shape)


def convert_geometry(geometry: Any) -> Shape:
    """Return the shape of an array, or of a trimesh cloud or mesh with its colors."""
    points = convert_to_array(getattr(geometry, "vertices", geometry), "`scan`")
    if points.ndim != 2 or points.shape[1] != 3:
        raise InputError(f"`scan` must be an (n, 3) array, not one of shape {points.shape}")
    if np.ma.is_masked(geometry):
        points = np.where(geometry.mask, np.nan, points)
    shape = Shape(points, np.asarray(geometry.faces) if hasattr(geometry, "faces") else None)
    visual: Any = getattr(geometry, "visual", None)
    if visual and visual.kind in ("vertex", "face") and len(visual.vertex_colors):
        return replace(shape, fields=create_color_fields(np.asarray(visual.vertex_colors)))
    material = getattr(visual, "material", None)
    image = getattr(material, "baseColorTexture", None) or getattr(material, "image", None)
    if image is None and material and "color" in visual.vertex_attributes:  # glTF's COLOR_0
        return replace(shape, fields=create_color_fields(visual.vertex_attributes["color"]))
    if image is None or visual.uv is None or len(visual.uv) != len(points):
        return shape
    uv = np.asarray(visual.uv)[shape.faces, :2]
    return bake_texture(shape, Texture(np.asarray(image.convert("RGB")), uv))


def convert_to_array(values: Any, name: str) -> Array:
    """Return float32 unchanged, and other numbers as float64. An error starts with `name`."""
    if hasattr(values, "detach"):  # a tensor, on any device
        values = values.detach().cpu()
        values = values.float() if values.element_size() == 2 else values
    try:
        array = np.asarray(values)
        dtype = np.float32 if array.dtype == np.float32 else np.float64
        return array.astype(dtype, casting="same_kind", copy=False)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be numbers, not a {type(values).__name__}") from error
