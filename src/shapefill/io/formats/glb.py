"""Binary glTF 2.0. trimesh ignores sparse accessors, instancing and the color space."""

import base64
import json
import struct
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from io import BytesIO
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np
from PIL import Image
from scipy.spatial.transform import Rotation

from shapefill.errors import InputError
from shapefill.geometry.arrays import Array
from shapefill.geometry.shape import Shape, Texture
from shapefill.geometry.transforms import build_similarity, transform_points
from shapefill.io.colors import create_color_fields, decode_srgb, encode_srgb, extract_colors
from shapefill.io.faces import build_fan, find_unique_rows, triangulate_strips
from shapefill.io.limits import validate_declared_count, validate_limit
from shapefill.io.tags import apply_tags, format_tags
from shapefill.io.textures import NEUTRAL_TEXELS, bake_texture, load_image, merge_scene

DTYPES = {5120: "i1", 5121: "u1", 5122: "<i2", 5123: "<u2", 5125: "<u4", 5126: "<f4"}
WIDTHS = {"SCALAR": 1, "VEC2": 2, "VEC3": 3, "VEC4": 4}
POINTS, TRIANGLES, TRIANGLE_STRIP, TRIANGLE_FAN = 0, 4, 5, 6
SCAN_MODES = (POINTS, TRIANGLES, TRIANGLE_STRIP, TRIANGLE_FAN)  # the others are lines
UNSIGNED_INT, FLOAT, CLAMP_TO_EDGE = 5125, 5126, 33071
FIELD_ATTRIBUTES = {"_OBSERVED": "observed", "_UNCERTAINTY": "uncertainty", "_LABEL": "label"}


def read_glb(path: Path) -> Shape:
    """Return the meshes or clouds of the default scene, in the scene's frame."""
    content = path.read_bytes()
    if content[:4] != b"glTF":
        raise InputError("not a GLB file: it does not start with 'glTF'")
    size, json_size = struct.unpack_from("<2I", content, 8)
    validate_declared_count(max(size, json_size), "bytes", len(content), 2**32)
    document = json.loads(content[20 : 20 + json_size].rstrip(b"\0"))
    for extension in document.get("extensionsRequired", []):
        if extension.endswith("_compression"):
            raise InputError(f"its meshes use {extension}: export it again without compression")
    reader = SceneReader(path, document, memoryview(content)[28 + json_size :])
    scene = (document.get("scenes") or [{}])[document.get("scene", 0)]
    parts = [part for node in scene.get("nodes", []) for part in reader.read_node(node, np.eye(4))]
    tags = extras.get("shapefill", "") if isinstance(extras := scene.get("extras"), dict) else ""
    return apply_tags(merge_scene(parts), tags)


@dataclass
class SceneReader:
    path: Path
    document: dict[str, Any]
    binary_chunk: memoryview
    images: dict[tuple, Array | None] = field(default_factory=dict)
    element_count: int = 0

    @property
    def is_from_trimesh(self) -> bool:
        return "trimesh" in self.document["asset"].get("generator", "")

    def get_item(self, key: str, index: int | None) -> dict[str, Any]:
        return {} if index is None else self.document[key][index]

    def read_bytes(self, item: dict[str, Any]) -> Any:
        """Return the content of a buffer, or of any item that references a buffer view."""
        if "bufferView" in item:
            view = self.document["bufferViews"][item["bufferView"]]
            buffer = self.read_bytes(self.document["buffers"][view["buffer"]])
            return buffer[view.get("byteOffset", 0) :][: view["byteLength"]]
        if (uri := item.get("uri")) is None:
            return self.binary_chunk
        if uri.startswith("data:"):
            return base64.b64decode(uri.partition(",")[2])
        return file.read_bytes() if (file := self.path.parent / unquote(uri)).is_file() else b""

    def read_array(self, item: dict[str, Any], count: int, width: int = 1) -> Array:
        dtype = np.dtype(DTYPES[item["componentType"]])
        if "bufferView" not in item:
            return np.zeros((count, width), dtype)
        stride = self.document["bufferViews"][item["bufferView"]].get("byteStride")
        strides, offset = (stride, dtype.itemsize) if stride else None, item.get("byteOffset", 0)
        return np.ndarray((count, width), dtype, self.read_bytes(item), offset, strides).copy()

    def read_accessor(self, index: int) -> Array:
        accessor = self.document["accessors"][index]
        validate_limit(accessor["count"] // 3, "elements")
        values = self.read_array(accessor, accessor["count"], width := WIDTHS[accessor["type"]])
        if sparse := accessor.get("sparse"):
            item = {"componentType": accessor["componentType"], **sparse["values"]}
            indices = self.read_array(sparse["indices"], sparse["count"])[:, 0]
            values[indices] = self.read_array(item, sparse["count"], width)
        if accessor.get("normalized") and values.dtype.kind in "iu":
            return np.maximum(values / np.iinfo(values.dtype).max, -1)
        return values

    def read_node(self, index: int, parent_matrix: Array) -> Iterator[Shape]:
        node = self.document["nodes"][index]
        if node.get("is_visited") or "camera" in node:  # a mesh on a camera is its marker
            return
        node["is_visited"] = True
        matrices = [matrix := parent_matrix @ build_matrix(node)]
        if instancing := node.get("extensions", {}).get("EXT_mesh_gpu_instancing"):
            arrays = {k.lower(): self.read_accessor(i) for k, i in instancing["attributes"].items()}
            rows = zip(*arrays.values(), strict=True)
            matrices = [matrix @ build_matrix(dict(zip(arrays, row, strict=True))) for row in rows]
        mesh = self.get_item("meshes", node.get("mesh"))
        for primitive in mesh.get("primitives", []):
            if primitive.get("mode", TRIANGLES) in SCAN_MODES:
                part = self.read_primitive(primitive, node.get("weights", mesh.get("weights", [])))
                self.element_count += len(matrices) * len(part.points)
                validate_limit(self.element_count, "points")
                yield from (transform_part(part, m) for m in matrices if len(part.points))
        for child in node.get("children", []):
            yield from self.read_node(child, matrix)

    def read_primitive(self, primitive: dict[str, Any], morph_weights: list[float]) -> Shape:
        attributes, mode = primitive["attributes"], primitive.get("mode", TRIANGLES)
        points = self.read_accessor(attributes["POSITION"]).astype(float)
        for weight, target in zip(morph_weights, primitive.get("targets", []), strict=False):
            points += weight * self.read_accessor(target["POSITION"]) if "POSITION" in target else 0
        indices = np.arange(len(points))
        if "indices" in primitive:
            indices = self.read_accessor(primitive["indices"])[:, 0].astype(np.int64)
        if indices.max(initial=-1) >= len(points):
            raise InputError(f"a face references a vertex beyond the {len(points):,} that it has")
        keys = [key for key in FIELD_ATTRIBUTES if key in attributes]
        fields = {FIELD_ATTRIBUTES[key]: self.read_accessor(attributes[key])[:, 0] for key in keys}
        material = self.get_item("materials", primitive.get("material"))
        legacy = material.get("extensions", {}).get("KHR_materials_pbrSpecularGlossiness", {})
        pbr = {key.replace("diffuse", "baseColor"): value for key, value in legacy.items()}
        pbr = pbr or material.get("pbrMetallicRoughness", {})
        factor = np.array(pbr.get("baseColorFactor", [1.0] * 3)[:3])
        if "COLOR_0" in attributes:
            colors = self.read_accessor(attributes["COLOR_0"])[:, :3]
            if self.is_from_trimesh:  # it stores sRGB
                colors = decode_srgb(255 * colors)
            fields |= create_color_fields(encode_srgb(colors * factor))
        elif "baseColorFactor" in pbr:
            fields |= create_color_fields(np.tile(encode_srgb(factor), (len(points), 1)))
        if mode == POINTS:
            return Shape(points[indices], fields={name: c[indices] for name, c in fields.items()})
        if mode == TRIANGLE_FAN:
            indices = indices[build_fan(len(indices))]
        faces = triangulate_strips(indices) if mode == TRIANGLE_STRIP else indices.reshape(-1, 3)
        shape, entries = Shape(points, faces, fields), material | pbr
        names = [name for name in ("baseColorTexture", *NEUTRAL_TEXELS) if entries.get(name)]
        reference = entries[names[0]] if names else {}
        transform = reference.get("extensions", {}).get("KHR_texture_transform", {})
        uv_key = f"TEXCOORD_{transform.get('texCoord', reference.get('texCoord', 0))}"
        if not reference or uv_key not in attributes:
            return shape
        texture = self.document["textures"][reference["index"]]
        maps = self.read_maps(entries, names, factor)
        if (image := maps.pop("baseColorTexture", None)) is None:
            if not maps or "COLOR_0" in attributes:
                return shape
            image = np.full_like(next(iter(maps.values())), encode_srgb(factor))
        cos, sin = np.cos(angle := transform.get("rotation", 0)), np.sin(angle)
        uv = self.read_accessor(attributes[uv_key]) * transform.get("scale", 1.0)
        uv = uv @ [[cos, -sin], [sin, cos]] + transform.get("offset", 0)
        sampler = self.get_item("samplers", texture.get("sampler"))
        uv = np.where([sampler.get(f"wrap{a}") == CLAMP_TO_EDGE for a in "ST"], uv.clip(0, 1), uv)
        return bake_texture(shape, Texture(image, (uv * [1, -1] + [0, 1])[faces], maps))

    def read_maps(self, entries: dict, names: list[str], color: Array) -> dict[str, Array]:
        """Return the images `names` of a material that share one uv set, times their factors."""
        roughness, metalness = entries.get("roughnessFactor", 1), entries.get("metallicFactor", 1)
        factors = {
            "baseColorTexture": color,
            "emissiveTexture": entries.get("emissiveFactor", [0, 0, 0]),
            "metallicRoughnessTexture": [1, roughness, metalness],
        }
        maps, uv_set = {}, entries[names[0]].get("texCoord", 0)
        for name in names:
            texture = self.document["textures"][entries[name]["index"]]
            image = self.read_image(texture, np.array(factors.get(name, [1] * 3)), "Rough" in name)
            if image is not None and entries[name].get("texCoord", 0) == uv_set:
                maps[name] = image
        return maps

    def read_image(self, texture: dict[str, Any], factor: Array, is_linear: bool) -> Array | None:
        """Return the image, which `is_linear` or sRGB, multiplied by the linear (3,) `factor`."""
        for extension in texture.get("extensions", {}).values():  # such as EXT_texture_webp
            texture = extension | texture
        if (source := texture.get("source")) is None:
            return None
        is_trimesh_default = self.is_from_trimesh and np.allclose(factor, 0.4)
        tint = np.ones(3) if is_trimesh_default else factor
        if (key := (source, is_linear, *tint)) not in self.images:
            content = self.read_bytes(self.document["images"][source])
            image = load_image(BytesIO(content), str(self.path))
            table = encode_srgb(decode_srgb(np.arange(256))[:, None] * tint)
            table = np.outer(range(256), tint).round().astype(np.uint8) if is_linear else table
            self.images[key] = image if image is None or tint.min() == 1 else table[image, range(3)]
        return self.images[key]


def build_matrix(node: dict[str, Any]) -> Array:
    """Return the (4, 4) transform of a node or an instance."""
    if "matrix" in node:
        return np.reshape(node["matrix"], (4, 4)).T
    rotation = Rotation.from_quat(node.get("rotation", [0, 0, 0, 1])).as_matrix()
    return build_similarity(rotation * node.get("scale", 1), 1, node.get("translation", 0))


def transform_part(part: Shape, matrix: Array) -> Shape:
    """Return `part` transformed by the (4, 4) `matrix`. A reflection reverses the winding."""
    part = replace(part, points=transform_points(matrix, part.points))
    if part.faces is None or np.linalg.det(matrix) >= 0:
        return part
    texture = part.texture and replace(part.texture, uv=part.texture.uv[:, ::-1])
    return replace(part, faces=part.faces[:, ::-1], texture=texture)


def write_glb(shape: Shape, path: Path) -> None:
    fields = {k: shape.fields[n][:, None] for k, n in FIELD_ATTRIBUTES.items() if n in shape.fields}
    attributes, faces = {"POSITION": shape.points} | fields, shape.faces
    primitive: dict[str, Any] = {"mode": POINTS if faces is None else TRIANGLES}
    document: dict[str, Any] = {
        "asset": {"version": "2.0", "generator": "shapefill"},
        "scene": 0,
        "scenes": [{"nodes": [0], "extras": {"shapefill": "\n".join(format_tags(shape))}}],
        "nodes": [{"mesh": 0}],
        "meshes": [{"primitives": [primitive]}],
    }
    binary = bytearray()

    def append_item(key: str, item: dict[str, Any]) -> int:
        document.setdefault(key, []).append(item)
        return len(document[key]) - 1

    def append_view(content: bytes) -> int:
        view = {"buffer": 0, "byteOffset": len(binary), "byteLength": len(content)}
        binary.extend(content + bytes(-len(content) % 4))
        return append_item("bufferViews", view)

    def append_accessor(values: Array, component_type: int = FLOAT) -> int:
        values = values.astype(DTYPES[component_type])
        accessor = {"bufferView": append_view(values.tobytes()), "componentType": component_type}
        if len(values) and np.isfinite(values).all():
            accessor |= {"min": values.min(axis=0).tolist(), "max": values.max(axis=0).tolist()}
        type_name = list(WIDTHS)[values.shape[1] - 1]
        return append_item("accessors", {**accessor, "count": len(values), "type": type_name})

    pbr: dict[str, Any] = {"metallicFactor": 0}  # glTF's default material is a metal
    material: dict[str, Any] = {"pbrMetallicRoughness": pbr}
    primitive["material"] = append_item("materials", material)
    if shape.texture and faces is not None:
        uv = shape.texture.uv.reshape(-1, 2) * [1, -1] + [0, 1]
        corners, inverse = find_unique_rows(np.column_stack([faces.ravel(), uv]))
        attributes = {key: values[faces.ravel()[corners]] for key, values in attributes.items()}
        attributes["TEXCOORD_0"], faces = uv[corners], inverse
        for name, image in {"baseColorTexture": shape.texture.image, **shape.texture.maps}.items():
            Image.fromarray(image).save(png := BytesIO(), "PNG", compress_level=1)
            item = {"bufferView": append_view(png.getvalue()), "mimeType": "image/png"}
            index = append_item("textures", {"source": append_item("images", item)})
            (pbr if name.startswith(("base", "metallic")) else material)[name] = {"index": index}
        pbr["metallicFactor"] = int("metallicRoughnessTexture" in pbr)
        material["emissiveFactor"] = [int("emissiveTexture" in material)] * 3
    elif (colors := extract_colors(shape)) is not None:  # beside a texture, they would multiply it
        attributes["COLOR_0"] = decode_srgb(colors[:, :3])
    primitive["attributes"] = {key: append_accessor(values) for key, values in attributes.items()}
    if faces is not None:
        primitive["indices"] = append_accessor(faces.reshape(-1, 1), UNSIGNED_INT)
    append_item("buffers", {"byteLength": len(binary)})
    text = json.dumps(document).encode()
    text += b" " * (-len(text) % 4)
    header = struct.pack("<4s3I4s", b"glTF", 2, 28 + len(text) + len(binary), len(text), b"JSON")
    path.write_bytes(header + text + struct.pack("<I4s", len(binary), b"BIN") + binary)
