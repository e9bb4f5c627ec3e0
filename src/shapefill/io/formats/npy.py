"""NumPy's NPY and NPZ. Nothing is unpickled."""

import math
import zipfile
from pathlib import Path
from typing import IO

import numpy as np

from shapefill.errors import InputError
from shapefill.geometry.arrays import Array
from shapefill.geometry.shape import Shape
from shapefill.io.columns import AXES, VECTOR_FIELDS, build_columns, build_shape, split_vector
from shapefill.io.coordinate_columns import name_columns
from shapefill.io.limits import MAX_FILE_BYTES, validate_declared_count, validate_limit
from shapefill.io.tags import apply_tags, format_tags

POINT_KEYS = ("points", "xyz", "vertices", "pos", "coord", "coords")
MAX_COLUMNS = 16


def read_array(file: IO[bytes], size: int) -> Array:
    if np.lib.format.read_magic(file) == (1, 0):
        shape, _, dtype = np.lib.format.read_array_header_1_0(file)
    else:
        shape, _, dtype = np.lib.format.read_array_header_2_0(file)
    if dtype.hasobject:
        raise InputError("holds Python objects, which are never unpickled: save plain numbers")
    capacity = (size - file.tell()) // max(dtype.itemsize, 1)
    validate_declared_count(math.prod(shape), "numbers", capacity, MAX_FILE_BYTES)
    validate_limit(max(shape, default=0), "points")
    file.seek(0)
    return np.lib.format.read_array(file, allow_pickle=False)


def read_npy(path: Path) -> list[Shape]:
    """Return each shape of a (shapes, points, 3) array, or the one shape of any other."""
    with path.open("rb") as file:
        array = read_array(file, path.stat().st_size)
    arrays = array if array.ndim == 3 and not array.dtype.names else [array]
    return [build_shape(extract_columns(array)) for array in arrays]


def extract_columns(array: Array) -> dict[str, Array]:
    if array.dtype.names:
        return extract_named_columns({name: array.ravel()[name] for name in array.dtype.names})
    if array.dtype.kind not in "fiu":
        raise InputError(f"holds {array.dtype.name} values, not real numbers")
    if array.ndim == 2 and len(array) == 3 and array.shape[1] > MAX_COLUMNS:
        array = array.T
    if array.ndim != 2 or not 3 <= array.shape[1] <= MAX_COLUMNS:
        raise InputError(f"holds an array of shape {array.shape}, not (n, 3)")
    return name_columns(list(array.T))


def extract_named_columns(arrays: dict[str, Array]) -> dict[str, Array]:
    """Return the columns of an archive's arrays, or of a structured array's fields."""
    by_lower_name = {name.lower(): array for name, array in arrays.items()}
    columns = {}
    if "points" in arrays or not by_lower_name.keys() >= set(AXES):
        candidates = [key for key in arrays if key.lower() not in VECTOR_FIELDS]
        triples = [key for key in candidates if arrays[key].ndim == 2 and 3 in arrays[key].shape]
        if len(keys := [k for k in POINT_KEYS if k in arrays][:1] or triples or candidates) != 1:
            names = ", ".join(arrays)
            raise InputError(f"name the coordinates 'points', or x, y, z; it has: {names}")
        columns = extract_columns(arrays.pop(keys[0]))
    count = len(next(iter(columns.values())) if columns else by_lower_name["x"])
    for name, array in arrays.items():
        if array.shape[:1] == (count,) and array.dtype.kind in "fiub" and array.ndim <= 2:
            columns = columns | split_vector(name, array) | columns
    return columns


def read_archive(path: Path) -> dict[str, Array]:
    with zipfile.ZipFile(path) as archive:
        validate_limit(sum(entry.file_size for entry in archive.filelist), "bytes", MAX_FILE_BYTES)
        return {
            entry.filename.removesuffix(".npy"): read_array(archive.open(entry), entry.file_size)
            for entry in archive.infolist()
        }


def read_npz(path: Path) -> Shape:
    arrays = read_archive(path)
    faces = arrays.pop("faces") if np.ndim(arrays.get("faces", 0)) > 1 else None
    tags = "\n".join(map(str, np.ravel(arrays.get("tags", ""))[:1000]))
    return apply_tags(build_shape(extract_named_columns(arrays), faces), tags)


def write_npy(shape: Shape, path: Path) -> None:
    with path.open("wb") as file:
        np.save(file, shape.points)


def write_npz(shape: Shape, path: Path) -> None:
    columns = build_columns(shape, reserved=("points", "faces", "tags", "file", "allow_pickle"))
    arrays: dict = {n: c for n, c in columns.items() if n not in AXES} | {"points": shape.points}
    if shape.faces is not None:
        arrays["faces"] = shape.faces
    if tags := format_tags(shape):
        arrays["tags"] = np.array(tags)
    with path.open("wb") as file:
        np.savez(file, **arrays)
