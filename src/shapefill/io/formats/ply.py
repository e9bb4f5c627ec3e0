"""PLY, with NumPy alone: trimesh is slow to import, drops NaN rows and rounds to float32."""

import re
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import BinaryIO

import numpy as np

from shapefill.errors import InputError
from shapefill.geometry.arrays import Array
from shapefill.geometry.shape import Shape, Texture
from shapefill.io import records
from shapefill.io.colors import create_color_fields, extract_colors
from shapefill.io.columns import build_columns, build_shape, create_unique_name, pack_records
from shapefill.io.faces import triangulate_polygons, triangulate_strips, weld_seams
from shapefill.io.limits import validate_declared_count
from shapefill.io.tags import apply_tags, format_tags
from shapefill.io.textures import bake_face_groups, load_image

TYPE_NAMES = {"i1": "char", "u1": "uchar", "i2": "short", "u2": "ushort"}
TYPE_NAMES |= {"i4": "int", "u4": "uint", "f4": "float", "f8": "double"}
TYPE_CODES = {name: code for code, name in TYPE_NAMES.items()}
BYTE_ORDERS = {"ascii": "", "binary_little_endian": "<", "binary_big_endian": ">"}
TEXTURE_COMMENT = r"(?im)^comment\s+TextureFile\s+(.*\S)"
UV_PROPERTIES = (("texture_u", "texture_v"), ("s", "t"), ("u", "v"))


@dataclass
class Element:
    name: str
    count: int
    types: dict[str, str] = field(default_factory=dict)
    length_types: dict[str, str] = field(default_factory=dict)  # of the properties that are lists


def read_ply(path: Path) -> Shape:
    with path.open("rb") as file:
        if file.readline(16).strip().removeprefix(b"\xef\xbb\xbf").lower() != b"ply":
            raise InputError("not a PLY file: it does not start with 'ply'")
        lines = records.read_header_lines(file, "end_header")
        is_text, elements = parse_header(lines)
        data = {e.name: read_element(file, e, is_text, e is elements[-1]) for e in elements}
        records.validate_no_trailing_data(file, is_text)
    if "packed_position" in data["vertex"]:
        raise InputError("is a compressed Gaussian splat: export it again as an uncompressed PLY")
    columns = {name: c for name, c in data["vertex"].items() if not isinstance(c, list)}
    for name in [name[:-7] for name in columns if name.endswith("_high32")]:
        if f"{name}_low32" in columns:
            high, low = columns.pop(f"{name}_high32"), columns.pop(f"{name}_low32")
            columns[name] = (high.astype(f"{high.dtype.kind}8") << 32) | low
    polygons, strips = (
        data.get(name, {}).get("vertex_indices", data.get(name, {}).get("vertex_index", []))
        for name in ("face", "tristrips")
    )
    blocks = [*polygons, *(triangulate_strips(strip) for block in strips for strip in block)]
    shape = apply_tags(build_shape(columns), header := "\n".join(lines))
    if not blocks:
        return shape
    corners = np.concatenate(blocks, axis=None).astype(np.int64)
    lengths = np.repeat([block.shape[1] for block in blocks], list(map(len, blocks)))
    triangles = triangulate_polygons(corners, lengths, shape.points)
    shape = replace(shape, faces=corners[triangles])
    paths = [path.parent / name for name in re.findall(TEXTURE_COMMENT, header)]
    is_textured = len(triangles) and paths
    return apply_textures(shape, data.get("face", {}), triangles, paths) if is_textured else shape


def parse_header(lines: list[str]) -> tuple[bool, list[Element]]:
    """Return whether the data is text, and the elements that have any."""
    order, elements = "", []

    def get_type_code(name: str) -> str:
        return order + (TYPE_CODES.get(name) or np.dtype(name).str[1:])

    for line in lines:
        match line.split():
            case ["format", encoding, *_]:
                order = BYTE_ORDERS[encoding]
            case ["element", name, count]:
                elements.append(Element(name, int(count)))
            case ["property", "list", length_type, value_type, name]:
                elements[-1].length_types[name] = get_type_code(length_type)
                elements[-1].types[name] = get_type_code(value_type)
            case ["property", value_type, *words]:
                name = create_unique_name(" ".join(words), elements[-1].types)
                elements[-1].types[name] = get_type_code(value_type)
    return not order, [e for e in elements if e.types and (e.count or e.name == "vertex")]


def read_element(file: BinaryIO, element: Element, is_text: bool, is_last: bool) -> dict:
    """Return an (n,) array for each scalar property, and (rows, length) blocks for each list."""
    noun = "points" if element.name == "vertex" else f"{element.name}s"
    types, count = element.types, element.count
    if not element.length_types or not count:
        read_records = records.read_text_records if is_text else records.read_binary_records
        return read_records(file, types, count, noun, is_last)
    validate_declared_count(count, noun, records.count_remaining_bytes(file))
    size = 0
    if is_text:  # converted to binary rows in which every number is a float64
        lines = list(islice(filter(bytes.strip, file), count))
        validate_declared_count(count, noun, len(lines))
        as_float = (dict.fromkeys(names, "f8") for names in (types, element.length_types))
        row_element = Element(element.name, 1, *as_float)
        content = np.fromstring(b" ".join(lines), sep=" ").tobytes()
        with suppress(ValueError):
            runs, size = split_runs(content, replace(row_element, count=count), noun)
        if size != len(content):  # some rows have surplus values, or too few
            contents = (np.fromstring(line, sep=" ").tobytes() for line in lines)
            runs = [split_runs(content, row_element, noun)[0][0] for content in contents]
    else:
        start = file.tell()
        runs, size = split_runs(file.read(), element, noun)
        file.seek(start + size)
    blocks = {name: [run[name] for run in runs] for name in types}
    return {
        name: b if name in element.length_types else np.concatenate(b).astype(types[name])
        for name, b in blocks.items()
    }


def split_runs(data: bytes, element: Element, noun: str) -> tuple[list[Array], int]:
    """Return record arrays for the runs of rows with equal list lengths, and the bytes consumed."""
    runs, offset, remaining, window = [], 0, element.count, 64
    while remaining:
        layout: list[tuple] = []  # of the row at `offset`; a list beyond the end of `data` is empty
        for name, code in element.types.items():
            if length_code := element.length_types.get(name):
                start = offset + np.dtype(layout).itemsize
                length = np.frombuffer(data[start : start + 8].ljust(8, b"\0"), length_code)[0]
                layout += [(f"{name} length", length_code), (name, code, (int(length),))]
            else:
                layout.append((name, code))
        dtype = np.dtype(layout)
        count = min(window, remaining, (len(data) - offset) // dtype.itemsize)
        validate_declared_count(element.count, noun, np.inf if count else 0)
        rows = np.frombuffer(data, dtype, count, offset)
        for name in element.length_types:
            is_equal = rows[f"{name} length"] == rows[f"{name} length"][0]
            rows = rows if is_equal.all() else rows[: is_equal.argmin()]
        runs.append(rows)
        offset, remaining, window = offset + rows.nbytes, remaining - len(rows), 8 * len(rows)
    return runs, offset


def write_ply(shape: Shape, path: Path) -> None:
    if (colors := extract_colors(shape)) is not None:  # viewers show only 8-bit colors
        shape = replace(shape, fields=shape.fields | create_color_fields(colors))
    columns = {}
    for name, column in build_columns(shape).items():
        if column.dtype.str[1:] in TYPE_NAMES:
            columns[name] = column
        elif np.array_equal(column, column.astype(np.int32)):  # PLY has no 64-bit integers
            columns[name] = column.astype(np.int32)
        elif column.dtype.kind == "f" or np.abs(column).max() <= 2**53:
            columns[name] = column.astype(np.float64)
        else:
            columns[f"{name}_high32"] = (column >> 32).astype(f"{column.dtype.kind}4")
            columns[f"{name}_low32"] = column.astype(np.uint32)
    header = ["ply", "format binary_little_endian 1.0", *format_tags(shape, "comment ")]
    header += [f"element vertex {len(shape.points)}"]
    header += [f"property {TYPE_NAMES[c.dtype.str[1:]]} {name}" for name, c in columns.items()]
    if shape.faces is not None:
        header += [f"element face {len(shape.faces)}", "property list uchar int vertex_indices"]
    with path.open("wb") as file:
        file.write("\n".join([*header, "end_header\n"]).encode())
        file.write(pack_records(columns).data)
        if shape.faces is not None:
            faces = np.empty(len(shape.faces), [("length", "u1"), ("indices", "<i4", 3)])
            faces["length"], faces["indices"] = 3, shape.faces
            file.write(faces.data)


def apply_textures(shape: Shape, face_data: dict, triangles: Array, paths: list[Path]) -> Shape:
    """Return the mesh `shape` with the images at `paths`, or unchanged if it has no uv.

    `face_data` has the face element's properties, and (m, 3) `triangles` index its corners.
    """
    pairs = [pair for pair in UV_PROPERTIES if shape.fields.keys() >= set(pair)]
    image_indices = np.zeros(len(triangles), int)
    if blocks := face_data.get("texcoord"):
        uv = np.concatenate(blocks, axis=None).reshape(-1, 2)
        if len(uv) != triangles.max() + 1:
            return shape
        uv = uv[triangles]
        counts = np.repeat([block.shape[1] // 2 - 2 for block in blocks], list(map(len, blocks)))
        if "texnumber" in face_data:
            image_indices = np.repeat(face_data["texnumber"], counts).astype(int).clip(0)
    elif pairs:
        uv = np.stack([shape.fields[name][shape.faces] for name in pairs[0]], axis=2)
    else:
        return shape
    parts = []
    for index in np.unique(image_indices):
        if (image := load_image(paths[index], str(paths[index]))) is None:
            return shape
        parts.append(Texture(image, uv[image_indices == index].astype(float)))
    return weld_seams(bake_face_groups(shape, parts, image_indices))
