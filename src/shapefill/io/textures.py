"""Loading textures, packing them into an atlas, and merging the parts of a textured scene."""

import logging
import math
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO

import numpy as np
from PIL import Image

from shapefill.geometry.arrays import Array
from shapefill.geometry.shape import COLOR_FIELDS, Shape, Texture
from shapefill.io.colors import create_color_fields, extract_colors
from shapefill.io.columns import concatenate_columns
from shapefill.io.faces import weld_seams

MAX_ATLAS_PIXELS = 8192**2
MAX_REPEATS = 8  # of an image across one triangle
PADDING = 2  # pixels around each image of an atlas, against bleeding
DEFAULT_COLOR = (255, 255, 255)
NEUTRAL_TEXELS = {
    "metallicRoughnessTexture": (255, 255, 0),
    "normalTexture": (128, 128, 255),
    "occlusionTexture": DEFAULT_COLOR,
    "emissiveTexture": (0, 0, 0),
}

logger = logging.getLogger(__name__)


def load_image(source: Path | BinaryIO, name: str) -> Array | None:
    """Return (height, width, 3) uint8, or None with a warning: the geometry is still usable."""
    try:
        with Image.open(source) as image:
            return np.asarray(image.convert("RGB"))
    except (OSError, Image.DecompressionBombError) as error:
        logger.warning(f"{name}: the texture is ignored: {type(error).__name__}")
        return None


def create_uniform_texture(color: Array | tuple, face_count: int) -> Texture:
    return Texture(np.array([[color]], np.uint8), np.full((face_count, 3, 2), 0.5))


def bake_texture(shape: Shape, texture: Texture) -> Shape:
    """Return the mesh `shape` with `texture`, whose values at the vertices become its colors."""
    height, width = texture.image.shape[:2]
    uv = np.nan_to_num(np.where((texture.uv < 0) | (texture.uv > 1), texture.uv % 1, texture.uv))
    rows = np.minimum((1 - uv[..., 1]) * height, height - 1).astype(int)
    columns = np.minimum(uv[..., 0] * width, width - 1).astype(int)
    colors = np.full((len(shape.points), 3), DEFAULT_COLOR, np.uint8)
    colors[shape.faces] = texture.image[rows, columns]
    return replace(shape, fields=shape.fields | create_color_fields(colors), texture=texture)


def bake_face_groups(shape: Shape, parts: list[Texture], groups: Array) -> Shape:
    """Return `shape` with an atlas of `parts`, one for each value of its faces' `groups`."""
    atlas, face_order = pack_textures(parts), np.argsort(np.argsort(groups, kind="stable"))
    return bake_texture(shape, replace(atlas, uv=atlas.uv[face_order]))


def pack_textures(textures: list[Texture]) -> Texture:
    """Return one atlas for the faces of all `textures` in order, with its uv from 0 to 1."""
    images = {id(texture.image): texture.image for texture in textures}
    repeats, uvs = dict.fromkeys(images, np.ones(2, int)), []
    for texture in textures:
        uv, key = np.nan_to_num(texture.uv), id(texture.image)
        if np.abs(uv - 0.5).max(initial=0) > 0.51:  # the image repeats
            uv = np.minimum(uv - np.floor(uv.min(axis=1, keepdims=True)), MAX_REPEATS)
            repeats[key] = np.maximum(repeats[key], np.ceil(uv.max(axis=(0, 1))).astype(int))
        uvs.append(uv.clip(0, repeats[key]))
    area = sum(image[..., 0].size * repeats[key].prod() for key, image in images.items())
    stride, padding = math.ceil((area / MAX_ATLAS_PIXELS) ** 0.5), PADDING * (len(images) > 1)
    tiles, origins = {}, {}
    x = y = atlas_width = atlas_height = 0
    for key in sorted(images, key=lambda key: -len(images[key]) * repeats[key][1]):  # in shelves
        tile = np.tile(images[key][::-stride, ::stride], (*repeats[key][::-1], 1))  # row 0 at v = 0
        tiles[key] = tile = np.pad(tile, [(padding, padding)] * 2 + [(0, 0)], "edge")
        x, y = (0, atlas_height) if x >= area**0.5 / stride else (x, y)
        origins[key], x = (x, y), x + tile.shape[1]
        atlas_width, atlas_height = max(atlas_width, x), max(atlas_height, y + len(tile))
    atlas = np.zeros((atlas_height, atlas_width, 3), np.uint8)
    for key, (x, y) in origins.items():
        atlas[y : y + len(tiles[key]), x : x + tiles[key].shape[1]] = tiles[key]
    for uv, key in zip(uvs, (id(texture.image) for texture in textures), strict=True):
        size = (np.array(tiles[key].shape[1::-1]) - 2 * padding) / repeats[key]
        uv[:] = (uv * size + origins[key] + padding) / (atlas_width, atlas_height)
    names = {name for texture in textures for name in texture.maps}
    maps = {name: pack_maps(textures, name) for name in NEUTRAL_TEXELS if name in names}
    return Texture(np.ascontiguousarray(atlas[::-1]), np.concatenate(uvs), maps)


def pack_maps(textures: list[Texture], name: str) -> Array:
    """Return the atlas of the maps `name` of `textures`, in the layout of their base colors."""
    images = {}
    for key, texture in {id(texture.image): texture for texture in textures}.items():
        image = texture.maps.get(name, np.array([[NEUTRAL_TEXELS[name]]], np.uint8))
        images[key] = np.asarray(Image.fromarray(image).resize(texture.image.shape[1::-1]))
    return pack_textures([Texture(images[id(t.image)], t.uv) for t in textures]).image


def merge_scene(parts: list[Shape]) -> Shape:
    """Return one shape for the clouds or the meshes among `parts`, which share a frame.

    A scene with both holds a scan and its markers, such as cameras; the largest part is the scan.
    """
    if not parts:
        return Shape(np.empty((0, 3)))
    is_cloud = max(parts, key=lambda part: len(part.points)).faces is None
    if ignored_count := sum((part.faces is None) != is_cloud for part in parts):
        kinds = "meshes beside the point cloud" if is_cloud else "point clouds beside the mesh"
        logger.warning(f"ignored the scene's smaller {kinds}: {ignored_count}")
    parts = [part for part in parts if (part.faces is None) == is_cloud]
    lengths = [len(part.points) for part in parts]
    defaults = dict.fromkeys(COLOR_FIELDS, 255)
    fields = concatenate_columns([part.fields for part in parts], lengths, defaults)
    shape = Shape(np.concatenate([part.points for part in parts]), fields=fields)
    if is_cloud:
        return shape
    faces = [np.asarray(part.faces) for part in parts]
    offsets = np.repeat(np.cumsum(lengths) - lengths, list(map(len, faces)))
    shape = replace(shape, faces=np.concatenate(faces) + offsets[:, None])
    if any(part.texture for part in parts):
        textures = []
        for part, part_faces in zip(parts, faces, strict=True):
            colors = extract_colors(part)
            color = DEFAULT_COLOR if colors is None else colors[:, :3].mean(axis=0)
            textures.append(part.texture or create_uniform_texture(color, len(part_faces)))
        shape = replace(shape, texture=pack_textures(textures))
    return weld_seams(shape)
