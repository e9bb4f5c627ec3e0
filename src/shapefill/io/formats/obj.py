"""OBJ and OFF, with NumPy alone: trimesh is slow to import, and changes vertices on load."""

import logging
import re
from collections import defaultdict
from dataclasses import replace
from itertools import chain
from pathlib import Path

import numpy as np

from shapefill.errors import InputError
from shapefill.geometry.shape import Shape, Texture
from shapefill.io import textures
from shapefill.io.colors import create_color_fields, extract_colors, quantize_colors
from shapefill.io.faces import triangulate_polygons, weld_seams
from shapefill.io.limits import validate_declared_count
from shapefill.io.records import MSVC_NONFINITE, write_text_rows
from shapefill.io.tags import apply_tags, format_tags

MAP_OPTIONS = r"^(-\w+(\s+(on|off|[-+.\d]+)(?=\s))*\s+)*"
UV_OPTION = r"(?<!\S)(-[so])((?:\s+[-+.\d]+(?=\s))+)"  # the scale or the offset of a map

logger = logging.getLogger(__name__)


def read_text(path: Path) -> str:
    text = path.read_text("utf-8-sig", "replace").replace("\\\n", " ")
    return re.sub(MSVC_NONFINITE, "nan", text) if "(" in text or ".#" in text else text


def build_mesh(
    rows: list[str], polygons: list[list[int]], may_have_colors: bool
) -> tuple[Shape, np.ndarray]:
    """Return a mesh for `rows` of x, y, z and perhaps a color, and its `triangulate_polygons`."""
    if not all(rows):
        raise InputError("truncated: a vertex has no coordinates")
    width = 6 if may_have_colors and all(len(row.split()) >= 6 for row in rows) else 3
    table = np.loadtxt(rows, usecols=range(width), ndmin=2) if rows else np.empty((0, 3))
    fields = create_color_fields(quantize_colors(table[:, 3:]))
    lengths = np.fromiter(map(len, polygons), int)
    if (lengths < 3).any():
        raise InputError("truncated: a face has fewer than three vertices")
    points, corners = table[:, :3].copy(), np.fromiter(chain.from_iterable(polygons), int)
    triangles = triangulate_polygons(corners, lengths, points)
    return Shape(points, corners[triangles], fields), triangles


def read_obj(path: Path) -> Shape:
    rows, uv_rows, polygons, uv_indices, comments = [], list[str](), [], [], []
    materials, material_name, face_materials = dict[str, dict[str, str]](), "", []
    for line in read_text(path).split("\n"):
        match line.split(None, 1):
            case ["v", *rest]:
                rows.append("".join(rest))
            case ["f", *rest]:
                corners = [c.split("/") for c in "".join(rest).partition("#")[0].split()]
                polygons.append([resolve_index(c[0], len(rows)) for c in corners])
                if materials:
                    uv_indices += [resolve_index([*c, ""][1], len(uv_rows)) for c in corners]
                    face_materials += [material_name] * (len(corners) - 2)
            case ["vt", rest]:
                uv_rows.append(f"{rest} 0")
            case ["mtllib", name] if not polygons:
                materials |= read_materials(path.parent / name.strip().replace("\\", "/"))
            case ["usemtl", name]:
                material_name = name.strip()
            case [word, *_] if word.startswith("#"):
                comments.append(line)
    if not rows:
        raise InputError("has no vertices: no line starts with 'v'")
    shape, triangles = build_mesh(rows, polygons, may_have_colors=True)
    shape = apply_tags(shape, "\n".join(comments))
    if materials.keys().isdisjoint(face_materials):
        return shape
    uv = np.loadtxt([*uv_rows, "0 0"], usecols=(0, 1), ndmin=2)[uv_indices][triangles]
    return apply_materials(shape, uv, face_materials, materials)


def resolve_index(text: str, count: int) -> int:
    """Return a zero-based index for one that counts from 1 or back from `count`; -1 for ""."""
    return -1 if not text else index - 1 if (index := int(text)) > 0 else count + index


def read_materials(path: Path) -> dict[str, dict[str, str]]:
    """Return the statements of each material in an MTL file, with "map_kd" as a path."""
    if not path.is_file():
        logger.warning(f"{path}: no such file, so the mesh's materials are ignored")
        return {}
    materials: dict[str, dict[str, str]] = defaultdict(dict)
    name = ""
    for key, value in re.findall(r"(?m)^\s*(\w+)[ \t]+(.*\S)", read_text(path)):
        name = value if key == "newmtl" else name
        if key.lower() == "map_kd":
            materials[name] |= re.findall(UV_OPTION, value)
            value = str(path.parent / re.sub(MAP_OPTIONS, "", value).replace("\\", "/"))
        materials[name][key.lower()] = value
    return materials


def apply_materials(
    shape: Shape, uv: np.ndarray, face_materials: list[str], materials: dict[str, dict[str, str]]
) -> Shape:
    """Return `shape` with the colors and textures of its materials, given (m, 3, 2) `uv`."""
    names, indices = np.unique(face_materials, return_inverse=True)
    used = [materials.get(name, {}) for name in names.tolist()]
    paths = {material["map_kd"] for material in used if "map_kd" in material and uv.any()}
    images = {p: image for p in paths if (image := textures.load_image(Path(p), p)) is not None}
    if shape.fields and not images:
        return shape
    parts = []
    for k, material in enumerate(used):
        color = np.resize(np.array(re.findall(r"[.\d]+\S*", material.get("kd", "1")), float), 3)
        scale, offset = (
            np.array([*material.get(option, "").split(), default, default][:2], float)
            for option, default in (("-s", 1), ("-o", 0))
        )
        face_uv = uv[indices == k] * scale + offset
        uniform = textures.create_uniform_texture(np.rint(255 * color.clip(0, 1)), len(face_uv))
        image = images.get(material.get("map_kd", ""))
        parts.append(uniform if image is None else Texture(image, face_uv))
    shape = textures.bake_face_groups(shape, parts, indices)
    return weld_seams(shape) if images else replace(shape, texture=None)


def read_off(path: Path) -> Shape:
    text = re.sub("#.*", "", read_text(path))
    # ModelNet's files have no space between the keyword and the counts.
    if not (header := re.match(r"\s*(\w*?)OFF\s*(\d+)\s+(\d+).*", text)):
        raise InputError("not an OFF file: it does not start with 'OFF' and two counts")
    lines = [line for line in text[header.end() :].splitlines() if line.strip(" \t\0\x1a")]
    point_count, row_count = int(header[2]), int(header[2]) + int(header[3])
    validate_declared_count(row_count, "points and faces", len(lines))
    if any(re.match(r"\s*[-\d]\S*\s+\S+\s+\S", line) for line in lines[row_count:]):
        raise InputError(f"its header declares {row_count:,} rows, but it holds {len(lines):,}")
    polygons = []
    for count, *corners in map(str.split, lines[point_count:row_count]):
        validate_declared_count(int(count), "vertices for a face", len(corners))
        polygons.append([int(corner) for corner in corners[: int(count)]])
    return build_mesh(lines[:point_count], polygons, may_have_colors=header[1] == "C")[0]


def write_obj(shape: Shape, path: Path) -> None:
    colors = extract_colors(shape)
    columns = [*shape.points.T, *(() if colors is None else (colors.T[:3] / 255).round(6))]
    write_text_rows(path, format_tags(shape, "# "), columns, " ", prefix="v ")
    if shape.faces is not None:
        indices = tuple((shape.faces + 1).ravel().tolist())
        with path.open("a", newline="\n") as file:
            file.write("f %d %d %d\n" * len(shape.faces) % indices)
