"""Conversion between a shape and named columns, which is how most formats store one."""

import re
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from shapefill.errors import InputError
from shapefill.geometry.arrays import Array, Points
from shapefill.geometry.shape import COLOR_FIELDS, NORMAL_FIELDS, Shape

AXES = ("x", "y", "z")
ALIASES: dict[tuple[str, ...], list[str]] = {
    AXES: [],
    NORMAL_FIELDS: ["normal_x normal_y normal_z", "normals:0 normals:1 normals:2"],
    COLOR_FIELDS[:3]: ["r g b", "rf gf bf", "diffuse_red diffuse_green diffuse_blue"],
    **{(name,): [] for name in ("alpha", "intensity", "label")},
}
"""Standard names, and other spellings, which apply in any case and only as a whole group."""
VECTOR_FIELDS = {
    **dict.fromkeys(("normal", "normals"), NORMAL_FIELDS),
    **dict.fromkeys(("rgb", "rgba", "color", "colors", "colour", "colours"), COLOR_FIELDS),
}
FLOAT32_TOLERANCE = 1e-5
"""The fraction of a shape's size by which rounding may move its points."""


def build_shape(columns: Mapping[str, Array], faces: Array | None = None) -> Shape:
    """Return the shape whose points are the (n,) columns x, y and z, with the rest as fields."""
    by_lower_name = {name.lower(): name for name in sorted(columns)}  # lower case wins
    renames: dict[str, str] = {}
    for standard, spellings in ALIASES.items():
        for group in (standard, *map(str.split, spellings)):
            if by_lower_name.keys() >= set(group):
                renames |= zip(map(by_lower_name.__getitem__, group), standard, strict=True)
                break
    fields = {renames.get(name, name): column for name, column in columns.items()}
    if not fields.keys() >= set(AXES):
        raise InputError(f"has no x, y and z coordinates, only {', '.join(columns)}")
    points = np.stack([fields.pop(axis) for axis in AXES], axis=1)
    dtype = np.float32 if points.dtype.kind == "f" and points.itemsize <= 4 else np.float64
    fields = {name: c.astype(c.dtype.newbyteorder("=")) for name, c in fields.items()}
    return Shape(points.astype(dtype, copy=False), faces, fields)


def build_columns(shape: Shape, reserved: Collection[str] = ()) -> dict[str, Array]:
    """Return x, y, z and the fields, under unique one-word names that are not `reserved`."""
    columns = dict(zip(AXES, shape.points.T, strict=True))
    for name, column in shape.fields.items():
        dtype = {"bool": "uint8", "float16": "float32"}.get(column.dtype.name, column.dtype)
        word = re.sub(r"\W+", "_", name).strip("_") or "field"
        columns[create_unique_name(word, {*columns, *reserved})] = column.astype(dtype, copy=False)
    return columns


def create_unique_name(name: str, used: Collection[str]) -> str:
    return create_unique_name(f"{name}_", used) if name in used else name


def split_vector(name: str, array: Array) -> dict[str, Array]:
    """Return the columns of an (n,) or (n, k) array; colors and normals get standard names."""
    if array.ndim == 1:
        return {name: array}
    if 3 <= array.shape[1] <= len(names := VECTOR_FIELDS.get(name.lower(), ())):
        return dict(zip(names, array.T, strict=False))
    return {f"{name}_{k}": column for k, column in enumerate(array.T)}


def concatenate_columns(
    tables: Sequence[Mapping[str, Array]], lengths: Sequence[int], defaults: Mapping[str, int] = {}
) -> dict[str, Array]:
    """Concatenate `tables` of `lengths` rows. A missing column is its default, or 0."""
    dtypes = {name: column.dtype for table in tables for name, column in table.items()}
    rows = list(zip(tables, lengths, strict=True))
    return {
        name: np.concatenate(
            [t[name] if name in t else np.full(n, defaults.get(name, 0), dtype) for t, n in rows]
        )
        for name, dtype in dtypes.items()
    }


def pack_records(columns: Mapping[str, Array]) -> Array:
    """Return one little-endian record for each point."""
    layout = [(name, column.dtype.newbyteorder("<")) for name, column in columns.items()]
    return np.rec.fromarrays(list(columns.values()), dtype=layout)


def fits_float32(points: Points) -> bool:
    """Return whether rounding is within tolerance; at map coordinates its step is decimeters."""
    if points.dtype == np.float32 or not len(finite := points[np.isfinite(points).all(axis=1)]):
        return True
    error = np.abs(finite - finite.astype(np.float32)).max()
    return bool(error <= FLOAT32_TOLERANCE * (np.ptp(finite, axis=0).max() or 1))


def find_null_returns(points: Points) -> Array:
    """Return an (n,) mask of (0, 0, 0), if it repeats more often than any other point does."""
    is_origin = (points[:, 0] == 0) & (points[:, 1] == 0) & (points[:, 2] == 0)
    if 1 < (count := np.count_nonzero(is_origin)) < len(points):
        keys = points[~is_origin] @ np.array([1, np.e, np.pi])
        if count > np.unique(keys, return_counts=True, equal_nan=False)[1].max():
            return is_origin
    return np.zeros_like(is_origin)
