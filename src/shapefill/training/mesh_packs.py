"""Mesh packs: many upright meshes with sampling weights, delta-coded in one .npz file."""

import zipfile
from pathlib import Path
from typing import NamedTuple

import numpy as np

from shapefill.errors import InputError
from shapefill.geometry.arrays import Array
from shapefill.geometry.shape import Shape
from shapefill.io.files import drop_invalid_points, translate_read_errors
from shapefill.io.formats.npy import read_archive


class PackedMesh(NamedTuple):
    """One mesh of a pack. +Z is up."""

    shape: Shape
    weight: float  # its relative sampling probability
    may_topple: bool  # whether it can also rest on its side


def is_mesh_pack(path: Path) -> bool:
    """Return whether `path` is a readable .npz file with the array `vertex_deltas`."""
    if path.suffix.lower() != ".npz" or not zipfile.is_zipfile(path):
        return False
    with translate_read_errors(path), zipfile.ZipFile(path) as archive:
        return "vertex_deltas.npy" in archive.namelist()


def read_mesh_pack(path: Path) -> list[PackedMesh]:
    """Read and validate a pack. docs/training.md describes its arrays."""
    with translate_read_errors(path):
        arrays = read_archive(path)
        vertices = arrays["vertex_deltas"].cumsum(axis=1).T.astype(np.float32)
        first_deltas, second_offsets, third_offsets = arrays["face_deltas"]
        first = first_deltas.cumsum()
        faces = np.stack([first, first + second_offsets, first + third_offsets], axis=1)
        weights = arrays["weights"]
        if not (np.isfinite(weights) & (weights > 0)).all():
            raise InputError(f"array 'weights' must be positive, and includes {weights.min()}")
        points = split_rows(vertices, arrays["vertex_offsets"], "vertex_offsets")
        triangles = split_rows(faces, arrays["face_offsets"], "face_offsets")
        shapes = map(drop_invalid_points, map(Shape, points, triangles, strict=True))
        may_topple = arrays["may_topple"].astype(bool).tolist()
        return list(map(PackedMesh, shapes, weights.tolist(), may_topple, strict=True))


def split_rows(rows: Array, offsets: Array, name: str) -> list[Array]:
    if offsets[0] != 0 or offsets[-1] != len(rows) or (offsets[1:] < offsets[:-1]).any():
        raise InputError(f"array {name!r} must increase from 0 to {len(rows):,}")
    return np.split(rows, offsets[1:-1])
