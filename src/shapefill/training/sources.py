"""Reads the complete shapes to train on."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.random import Generator
from scipy.ndimage import find_objects

from shapefill.errors import InputError
from shapefill.geometry.arrays import Points
from shapefill.geometry.sampling import sample_indices, sample_surface
from shapefill.geometry.shape import Shape
from shapefill.geometry.transforms import build_similarity, transform_points
from shapefill.io.files import read_shape, read_shapes, validate_input_path
from shapefill.io.registry import get_suffix
from shapefill.models.training_spec import ShapeType
from shapefill.training.mesh_packs import is_mesh_pack, read_mesh_pack

MIN_POINT_COUNT = 100
MAX_LISTED_FILE_COUNT = 10  # in one message

logger = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Source:
    """One complete shape, in its file's frame and units."""

    file: Path
    cloud: Points  # (n, 3) on its surface, in random order
    solid: Shape | None  # its label map or, if the kind of prior needs it, its mesh
    shape_type: ShapeType = "cloud"
    weight: float | None = None  # its relative sampling probability, if its file states one
    is_upright: bool = False  # whether its format defines +Z as up
    may_topple: bool = False  # whether it can also rest on its side


def list_training_files(shapes_path: Path) -> list[Path]:
    """Return a file, or a directory's readable files or, if it has none, its subdirectories'."""
    if not shapes_path.is_dir():
        validate_input_path(shapes_path)
        return [shapes_path]
    for pattern in ("*", "**/*"):
        files = [
            path
            for path in sorted(shapes_path.glob(pattern))
            if not path.is_dir()
            and not any(part.startswith(".") for part in path.relative_to(shapes_path).parts)
        ]
        if any(map(get_suffix, files)):
            break
    if names := [path.name for path in files if not get_suffix(path)]:
        unlisted_count = len(names) - MAX_LISTED_FILE_COUNT
        remainder = f" and {unlisted_count:,} more" if unlisted_count > 0 else ""
        listed = ", ".join(names[:MAX_LISTED_FILE_COUNT])
        logger.warning(f"skipped, as not in a readable format: {listed}{remainder}")
    return [path for path in files if get_suffix(path)]


def extract_outer_surface(shape: Shape) -> Shape:
    """Return the mesh around all of a label map's segments; any other `shape` is its own."""
    if not shape.image:
        return shape
    from skimage.measure import marching_cubes

    vertices, faces, *_ = marching_cubes(np.pad(shape.image.labels > 0, 1), 0.5)
    return Shape(transform_points(shape.image.affine, vertices - 1), faces)


def build_source(shape: Shape, file: Path, point_count: int, rng: Generator) -> Source:
    """Return the `Source` of `shape`, or raise InputError if it is too small or degenerate."""
    if len(shape.points) < (MIN_POINT_COUNT if shape.faces is None else 3):
        count = f"{len(shape.points)} {'labeled voxels' if shape.image else 'points'}"
        raise InputError(f"has {count}, and a complete shape needs {MIN_POINT_COUNT}")
    if image := shape.image:
        # The empty margins of full CT volumes would exhaust the memory.
        (window,) = find_objects((image.labels > 0).view(np.uint8))
        offset = build_similarity(np.eye(3), 1.0, np.array([axis.start for axis in window]))
        image = replace(image, labels=image.labels[window].copy(), affine=image.affine @ offset)
        shape = replace(shape, image=image, headers={})
    cloud = sample_surface(extract_outer_surface(shape), point_count, rng)[0]
    singular_values = np.linalg.svd(cloud - cloud.mean(axis=0, dtype=float), compute_uv=False)
    if not singular_values[1] > 1e-4 * singular_values[0]:
        raise InputError("has no surface, only a point or a line")
    if shape.image:
        return Source(file, cloud, shape, "label map", is_upright=True)  # label maps are RAS
    if shape.faces is None:
        return Source(file, cloud, None, "cloud")
    mesh = Shape(shape.points, shape.faces, shape.fields, part_names=shape.part_names)
    return Source(file, cloud, mesh, "mesh")


def read_sources(
    file: Path, labels: Sequence[int], point_count: int, max_count: int, rng: Generator
) -> tuple[list[Source], int]:
    """Return up to `max_count` random shapes of `file`, and the number left unread.

    `labels` selects a label map's segments. Unusable files and shapes are logged and skipped.
    """
    try:
        if pack := read_mesh_pack(file) if is_mesh_pack(file) else []:
            shapes = [mesh.shape for mesh in pack]
        else:
            shapes = [read_shape(file, labels)] if labels else read_shapes(file)
    except InputError as error:
        logger.warning(f"skipped {error}")
        return [], 0
    sources, indices = [], np.sort(sample_indices(len(shapes), max_count, rng))
    for index in indices:
        try:
            source = build_source(shapes[index], file, point_count, rng)
        except InputError as error:
            logger.warning(f"skipped {file}{f'[{index}]' if len(shapes) > 1 else ''}: {error}")
            continue
        if pack:
            _, weight, may_topple = pack[index]
            source = replace(source, weight=weight, is_upright=True, may_topple=may_topple)
        sources.append(source)
    return sources, len(shapes) - len(indices)
