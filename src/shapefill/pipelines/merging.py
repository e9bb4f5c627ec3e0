"""Merging of several scans of one object into one scan with several views."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from os import PathLike
from typing import Any

import numpy as np

from shapefill.completion.preprocessing import MESH_SAMPLES, validate_point_count
from shapefill.errors import InputError
from shapefill.geometry.arrays import Array
from shapefill.geometry.sampling import estimate_spacing, sample_rows
from shapefill.geometry.shape import Shape, build_cloud, transform_scan
from shapefill.geometry.views import render_view
from shapefill.io.columns import NORMAL_FIELDS
from shapefill.io.inputs import convert_to_shape
from shapefill.io.limits import validate_limit
from shapefill.registration.views import POINT_COUNT, ViewCloud, register_views, validate_proximity

MAX_SCAN_COUNT = 128


def load_scan(scan: Any, labels: Sequence[int]) -> Shape:
    """Return the shape of one scan, or the registered union of a list of scans."""
    is_list = isinstance(scan, list | tuple) and len(scan) > 0
    if not is_list or not (isinstance(scan[0], str | PathLike) or np.ndim(scan[0]) != 1):
        return convert_to_shape(scan, labels)  # a list of rows is one cloud
    validate_limit(len(scan), "scans", MAX_SCAN_COUNT)
    shapes = [convert_to_shape(source, labels) for source in scan]
    if len(shapes) == 1:
        return shapes[0]
    names = [
        f"scan {number}" + (f" ({source})" if isinstance(source, str | PathLike) else "")
        for number, source in enumerate(scan, 1)
    ]
    for shape, name in zip(shapes, names, strict=True):
        if shape.views and not shape.views[0].is_posed:
            raise InputError(f"{name} has no `camera_to_world`, which each of several views needs")
        if shape.image is not None:
            raise InputError(f"{name} is a label map; only clouds, meshes and views can be merged")
        if (shape.space, shape.crs) != (shapes[0].space, shapes[0].crs):
            raise InputError(f"{name} declares other coordinates than {names[0]}")
    shapes = [sample_mesh(shape) for shape in shapes]
    validate_point_count(sum(len(shape.points) for shape in shapes))
    shapes = register_scans(shapes, [None] * len(shapes), names)[0]
    validate_proximity([shape.points for shape in shapes], names)
    return concatenate_scans(shapes)


def register_scans(
    shapes: list[Shape], object_masks: Iterable[Array | None], names: list[str]
) -> tuple[list[Shape], list[Array]]:
    """Return the clouds `shapes` aligned with the first, and their (4, 4) rigid corrections.

    Without an (n,) mask, all points are the object's, and the view's mask gives the background.
    """
    shapes, clouds, count = list(shapes), [], 4 * POINT_COUNT
    for index, (shape, is_object) in enumerate(zip(shapes, object_masks, strict=True)):
        points, background, view = shape.points, np.empty((0, 3)), next(iter(shape.views), None)
        if not view and shape.sensor is not None and len(points) >= POINT_COUNT // 100:
            view = render_view(points, shape.sensor, estimate_spacing(points) or np.inf)
            shapes[index] = replace(shape, views=(view,))
        if is_object is not None:
            points, background = points[is_object], sample_rows(points[~is_object], count)
        elif view and view.mask is not None:
            rng = np.random.default_rng(0)
            is_sampled = rng.random(view.mask.shape, np.float32) < count / view.mask.size
            pixel_mask = is_sampled & ~view.mask & (view.depths > 0)
            background = rng.permutation(view.back_project(pixel_mask))
        points = sample_rows(points, count).astype(float)
        clouds.append(ViewCloud(points, background.astype(float), view))
    corrections = register_views(clouds, names)
    return list(map(transform_scan, shapes, corrections, strict=True)), corrections


def sample_mesh(shape: Shape) -> Shape:
    """Return a mesh as a cloud with normals, since overlapping meshes cannot be stitched."""
    if shape.faces is None:
        return shape
    import trimesh

    mesh = trimesh.Trimesh(shape.points, shape.faces, process=False)
    count = max(MESH_SAMPLES, len(shape.points))
    points, faces = trimesh.sample.sample_surface(mesh, count, seed=0)[:2]
    cloud = build_cloud(shape, np.asarray(points), shape.faces[faces, 0])
    normals = mesh.face_normals[faces].T.astype(np.float32)
    return replace(cloud, fields=cloud.fields | dict(zip(NORMAL_FIELDS, normals, strict=True)))


def concatenate_scans(shapes: Sequence[Shape]) -> Shape:
    """Return the points of clouds in one frame, with the fields that all of them have."""
    first, *others = shapes
    if not others:
        return first
    fields = {}
    for name, values in first.fields.items():
        if all(name in s.fields and s.fields[name].dtype.kind == values.dtype.kind for s in others):
            fields[name] = np.concatenate([shape.fields[name] for shape in shapes])
    has_views = all(shape.views or not len(shape.points) for shape in shapes)
    views = tuple(view for shape in shapes for view in shape.views if has_views)
    points = np.concatenate([shape.points for shape in shapes])
    skipped = sum(shape.skipped for shape in shapes)
    return replace(first, points=points, fields=fields, sensor=None, views=views, skipped=skipped)
