"""A point cloud or a mesh, with its file's metadata."""

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from shapefill.geometry.arrays import Array, Points
from shapefill.geometry.planes import Plane
from shapefill.geometry.transforms import transform_points

if TYPE_CHECKING:
    from shapefill.geometry.views import View

NORMAL_FIELDS = ("nx", "ny", "nz")
COLOR_FIELDS = ("red", "green", "blue", "alpha")
"""The fields that hold a point's color, under any name in its file."""


@dataclass(frozen=True, eq=False)
class LabelMap:
    """A segmented image. 0 is background."""

    labels: Array  # (i, j, k) integers
    affine: Array  # 4 × 4, from voxel indices to RAS millimeters
    names: dict[int, str] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Texture:
    """The base color of a mesh, and the other images of its material."""

    image: Array  # (height, width, 3) uint8 sRGB; row 0 is the top
    uv: Array  # (m, 3, 2) for each corner of each face; (0, 0) is the bottom left of `image`
    maps: dict[str, Array] = field(default_factory=dict)  # by glTF's names, with the same `uv`


@dataclass(frozen=True, eq=False)
class Shape:
    """Finite points in their file's own frame and units."""

    points: Points  # (n, 3), float32 or float64
    faces: Array | None = None  # (m, 3) indices into `points`, for a mesh
    fields: dict[str, Array] = field(default_factory=dict)  # each is (n,)
    sensor: Array | None = None  # (3,) the sensor position, if there is one and it is known
    image: LabelMap | None = None  # the label map whose voxels `points` are the centers of
    skipped: int = 0  # the number of rows that were dropped because they were not finite
    space: str | None = None  # "RAS" or "LPS", if declared; with an image, None means LPS
    crs: str | None = None  # the map's coordinate reference system, as WKT
    part_names: dict[int, str] = field(default_factory=dict)  # for the "label" field of a result
    headers: dict[str, Any] = field(default_factory=dict)  # for the same format's writer to reuse
    texture: Texture | None = None  # for a mesh; the color fields hold its values at the vertices
    views: tuple[View, ...] = ()  # the whole images that the scan is part of
    support_plane: Plane | None = None  # the floor or table under the object, if known
    voxel_field: str | None = None  # the field that an image format stores in place of the labels
    filled_hole_count: int = 0  # the connected regions that a completion added to a scan


def build_cloud(shape: Shape, points: Points, rows: Array) -> Shape:
    """Return a cloud of (n, 3) `points`, with the metadata of `shape` and its fields at `rows`."""
    fields = {name: values[rows] for name, values in shape.fields.items()}
    return replace(shape, points=points, fields=fields, faces=None, texture=None)


def transform_scan(shape: Shape, matrix: Array) -> Shape:
    """Return the cloud `shape` with its normals, sensor and views after a (4, 4) rigid `matrix`."""
    if np.array_equal(matrix, np.eye(4)):
        return shape
    fields = dict(shape.fields)
    if all(name in fields for name in NORMAL_FIELDS):
        normals = matrix[:3, :3] @ [fields[name] for name in NORMAL_FIELDS]
        for name, values in zip(NORMAL_FIELDS, normals, strict=True):
            fields[name] = values.astype(fields[name].dtype)
    points = transform_points(matrix, shape.points).astype(shape.points.dtype)
    sensor = None if shape.sensor is None else transform_points(matrix, shape.sensor)[0]
    views = tuple(view.transform(matrix) for view in shape.views)
    return replace(shape, points=points, fields=fields, sensor=sensor, views=views)
