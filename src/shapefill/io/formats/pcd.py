"""PCL's PCD files, of any version: ascii, binary and binary_compressed."""

import math
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO

import lzf
import numpy as np

from shapefill.errors import InputError
from shapefill.geometry.arrays import Array
from shapefill.geometry.shape import COLOR_FIELDS, Shape
from shapefill.io import records
from shapefill.io.colors import create_color_fields, extract_colors
from shapefill.io.columns import AXES, build_columns, build_shape, fits_float32, pack_records
from shapefill.io.limits import validate_declared_count
from shapefill.io.tags import apply_tags, format_tags

NORMAL_NAMES = {f"n{axis}": f"normal_{axis}" for axis in AXES}
PACKED_COLOR_CHANNELS = {"rgb": 3, "rgba": 4}
BGRA = [2, 1, 0, 3]
MAX_LZF_RATIO = 100


def read_pcd(path: Path) -> Shape:
    with path.open("rb") as file:
        lines = records.read_header_lines(file, "DATA")
        header = {words[0]: words[1:] for words in map(str.split, lines) if words}
        columns = read_columns(file, header)
    for name, channel_count in PACKED_COLOR_CHANNELS.items():
        if name in columns and columns[name].itemsize == 4:
            bgra = np.ascontiguousarray(columns.pop(name)).view(np.uint8).reshape(-1, 4)
            columns |= create_color_fields(bgra[:, BGRA[:channel_count]])
    shape = build_shape({name: c for name, c in columns.items() if not name.startswith(" ")})
    return apply_tags(replace(shape, headers={"pcd": header}), "\n".join(lines))


def read_columns(file: BinaryIO, header: dict[str, list[str]]) -> dict[str, Array]:
    names = header.get("FIELDS") or header["COLUMNS"]
    sizes, kinds, widths = (
        header.get(key, [default] * len(names))
        for key, default in (("SIZE", "4"), ("TYPE", "F"), ("COUNT", "1"))
    )
    groups: list[dict[str, str]] = []  # each field's columns
    for name, size, kind, width in zip(names, sizes, kinds, widths, strict=True):
        validate_declared_count(int(width), "columns", np.inf, limit=10_000)
        stem = f" {len(groups)}" if name == "_" else name  # padding, which may repeat
        group = [stem] if width == "1" else [f"{stem}_{k}" for k in range(int(width))]
        groups.append(dict.fromkeys(group, f"<{kind.lower()}{size}"))
    layout = {name: code for group in groups for name, code in group.items()}
    dimensions = header.get("POINTS") or [*header["WIDTH"], *header.get("HEIGHT", [])]
    count = math.prod(map(int, dimensions))
    if header["DATA"] == ["binary_compressed"]:
        return read_compressed_columns(file, groups, count)
    is_text = {"ascii": True, "binary": False}[header["DATA"][0]]
    color_names = [n for n in PACKED_COLOR_CHANNELS if is_text and layout.get(n) == "<f4"]
    read_records = records.read_text_records if is_text else records.read_binary_records
    columns = read_records(file, layout | dict.fromkeys(color_names, "U32"), count, "points", True)
    records.validate_no_trailing_data(file, is_text)
    for name in color_names:  # PCL prints the bits as an integer, and other programs as a float
        is_integer = np.strings.isdigit(columns[name]).all()
        columns[name] = columns[name].astype("<u4" if is_integer else "<f4")
    return columns


def read_compressed_columns(
    file: BinaryIO, groups: list[dict[str, str]], count: int
) -> dict[str, Array]:
    """Read one LZF block, which holds each field for all points in turn."""
    stored_size, size = np.frombuffer(file.read(8).ljust(8, b"\0"), "<u4").tolist()
    dtypes = [np.dtype(list(group.items())) for group in groups]
    row_size = sum(dtype.itemsize for dtype in dtypes)
    is_whole = size / MAX_LZF_RATIO <= stored_size <= records.count_remaining_bytes(file)
    validate_declared_count(count, "points", size // row_size if is_whole else 0)
    if size // row_size > count:
        raise InputError(f"its header declares {count:,} points, but it holds {size // row_size:,}")
    data = lzf.decompress(file.read(stored_size), size) if count else b""
    columns, offset = dict[str, Array](), 0
    for group, dtype in zip(groups, dtypes, strict=True):
        rows = np.frombuffer(data, dtype, count, offset)
        columns |= {name: rows[name] for name in group}
        offset += rows.nbytes
    return columns


def write_pcd(shape: Shape, path: Path) -> None:
    # PCL's point types are float32, and Open3D reads binary float64 as zeros.
    is_binary = fits_float32(shape.points)
    columns = build_columns(shape, reserved=PACKED_COLOR_CHANNELS)
    if columns.keys() >= NORMAL_NAMES.keys() and columns.keys().isdisjoint(NORMAL_NAMES.values()):
        columns = {NORMAL_NAMES.get(name, name): column for name, column in columns.items()}
    for name in columns.keys() & {*AXES, *NORMAL_NAMES.values()} if is_binary else ():
        columns[name] = columns[name].astype(np.float32)
    if (colors := extract_colors(shape)) is not None:
        bgra = np.zeros((len(colors), 4), np.uint8)
        bgra[:, BGRA[: colors.shape[1]]] = colors
        name = "rgba"[: colors.shape[1]]
        columns = {n: c for n, c in columns.items() if n not in COLOR_FIELDS}
        columns[name] = bgra.view("<f4" if name == "rgb" and is_binary else "<u4")[:, 0]
    # Viewers transform a cloud by its viewpoint, so a result needs its scan's.
    viewpoint = shape.headers.get("pcd", {}).get("VIEWPOINT", ["0 0 0 1 0 0 0"])
    header = [
        "# .PCD v0.7 - Point Cloud Data file format",
        *format_tags(shape, "# "),
        "VERSION 0.7",
        "FIELDS " + " ".join(columns),
        "SIZE " + " ".join(str(column.itemsize) for column in columns.values()),
        "TYPE " + " ".join(column.dtype.kind.upper() for column in columns.values()),
        "COUNT" + " 1" * len(columns),
        f"WIDTH {len(shape.points)}",
        "HEIGHT 1",
        "VIEWPOINT " + " ".join(viewpoint),
        f"POINTS {len(shape.points)}",
    ]
    if is_binary:
        text = "\n".join([*header, "DATA binary\n"])
        path.write_bytes(text.encode() + pack_records(columns).data)
    else:
        records.write_text_rows(path, [*header, "DATA ascii"], columns.values(), " ")
