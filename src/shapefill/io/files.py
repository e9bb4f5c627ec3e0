"""Reading and writing shapes, in the format that a file's suffix selects."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from stat import S_ISREG

import numpy as np

from shapefill.errors import InputError
from shapefill.geometry.arrays import Array
from shapefill.geometry.shape import Shape
from shapefill.io.atomic import atomic_write
from shapefill.io.columns import find_null_returns, fits_float32
from shapefill.io.label_maps import convert_layers_to_shape, validate_labels_present
from shapefill.io.limits import MAX_FILE_BYTES, validate_limit
from shapefill.io.registry import FORMATS, get_format, get_suffix


def read_shape(path: str | Path, labels: Sequence[int] = ()) -> Shape:
    """Return a file's valid points in its own coordinates; a label map's are RAS millimeters.

    `labels` selects segments of a label map, or points by their "label" field.
    """
    if len(shapes := read_shapes(path, labels)) != 1:
        raise InputError(f"{path}: holds {len(shapes):,} shapes, not one: save an (n, 3) array")
    return shapes[0]


def read_shapes(path: str | Path, labels: Sequence[int] = ()) -> list[Shape]:
    """Like `read_shape`, for a file that may hold a collection."""
    validate_input_path(path := Path(path))
    spec = get_format(path)
    with translate_read_errors(path):
        content = spec.load_function(spec.reader)(path)
        if spec.is_label_map:
            shape = convert_layers_to_shape(content, list(labels))
            return [shape if shape.image else drop_invalid_points(shape)]
        shapes = list(map(drop_invalid_points, content if isinstance(content, list) else [content]))
        if not len(labels) or len(shapes) != 1:
            return shapes
        # CloudCompare prefixes the name of every field.
        columns = {name.lower().removeprefix("scalar_"): c for name, c in shapes[0].fields.items()}
        validate_labels_present(list(labels), np.unique(columns.get("label", [])))
        return [select_points(shapes[0], np.isin(columns["label"], labels))]


def list_shape_files(paths: Iterable[str | Path]) -> list[Path]:
    """Return `paths`, with each directory replaced by its files that have a known suffix."""
    files = []
    for path in map(Path, paths):
        try:
            entries = sorted(path.iterdir()) if path.is_dir() else None
        except OSError as error:
            raise InputError(f"{path}: cannot be read: {error.strerror}") from error
        found = [p for p in entries or () if get_suffix(p) and p.name[0] != "." and not p.is_dir()]
        if entries is not None and not found:
            raise InputError(f"{path}: the directory has no file in a readable format")
        files += found or [path]
    return list(dict.fromkeys(files))


def write_shape(shape: Shape, path: str | Path, overwrite: bool = False) -> None:
    """Write `shape` atomically, in its own coordinates."""
    write_shapes({Path(path): shape}, overwrite)


def write_shapes(shapes: Mapping[Path, Shape], overwrite: bool = False) -> None:
    """Write `shapes` atomically. No file is renamed to its path until all are written."""
    with ExitStack() as stack:
        for path, shape in shapes.items():
            validate_output_format(path, shape, is_mesh=shape.faces is not None)
            spec = get_format(path, writing=True)
            temporary = stack.enter_context(atomic_write(path, overwrite))
            try:
                spec.load_function(spec.writer)(shape, temporary)
            except InputError as error:
                raise InputError(f"{path}: {error}") from error


def validate_output_format(path: Path, shape: Shape, is_mesh: bool) -> None:
    """Raise InputError if `path` cannot hold the coordinates of `shape`, or of its result."""
    spec, suffix = get_format(path, writing=True), get_suffix(path)
    if not (is_mesh or spec.supports_clouds or (spec.is_label_map and shape.image)):
        raise InputError(f"{path}: {suffix} requires a mesh, and this is a point cloud; use .ply")
    if not spec.supports_float64 and not fits_float32(shape.points):
        raise InputError(
            f"{path}: {suffix} would round these coordinates, which lie far from the origin; "
            "use .ply or .laz"
        )
    if shape.crs and not spec.supports_crs:
        raise InputError(f"{path}: {suffix} cannot hold the scan's CRS; use .laz, .ply or .npz")


def validate_mesh_format(path: Path) -> None:
    """Raise InputError if the format of `path` cannot hold the faces that `mesh=True` requests."""
    if not get_format(path, writing=True).supports_faces:
        suffixes = " ".join(s for s, spec in sorted(FORMATS.items()) if spec.supports_faces)
        raise InputError(f"{path}: cannot hold faces; with `mesh=True` use one of {suffixes}")


def validate_input_path(path: Path) -> None:
    try:
        mode = path.stat().st_mode
    except FileNotFoundError as error:
        raise InputError(f"{path}: no such file") from error
    except (OSError, ValueError) as error:
        raise InputError(f"{path}: cannot be read: {getattr(error, 'strerror', error)}") from error
    if not S_ISREG(mode):
        raise InputError(f"{path}: is a directory or a special file, not a regular file")


@contextmanager
def translate_read_errors(path: Path) -> Iterator[None]:
    """Validate the file `path`, and convert any parser exception to one line that names it."""
    validate_input_path(path)
    try:
        if not (size := path.stat().st_size):
            raise InputError("the file is empty")
        validate_limit(size, "bytes", MAX_FILE_BYTES)
        with np.errstate(all="ignore"):
            yield
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    except (PermissionError, MemoryError) as error:
        cause = getattr(error, "strerror", "too large for this machine's memory")
        raise InputError(f"{path}: cannot be read: {cause}") from error
    except Exception as error:  # on a damaged file, a library can raise any type
        detail = f"no {error}" if isinstance(error, KeyError) else " ".join(str(error).split())
        cause = f"damaged, truncated or not a {get_suffix(path) or path.suffix} file"
        raise InputError(f"{path}: {cause} ({detail[:160]})") from error


def drop_invalid_points(shape: Shape) -> Shape:
    """Return `shape` without non-finite points and null returns, which `skipped` counts."""
    validate_limit(len(shape.points), "points")
    if shape.faces is not None and not len(shape.faces):
        shape = replace(shape, faces=None, texture=None)
    faces = shape.faces
    if faces is not None and (faces.shape[1:] != (3,) or faces.dtype.kind not in "iu"):
        raise InputError("its faces are not triangles")
    if faces is not None and not 0 <= faces.min() <= faces.max() < len(shape.points):
        raise InputError(f"a face references a vertex beyond the {len(shape.points):,} that it has")
    is_invalid = find_null_returns(shape.points) if faces is None else np.zeros(1, bool)
    if not is_invalid.any() and np.isfinite(shape.points).all():
        return shape
    is_invalid = is_invalid | ~np.isfinite(shape.points).all(axis=1)
    return replace(select_points(shape, ~is_invalid), skipped=shape.skipped + int(is_invalid.sum()))


def select_points(shape: Shape, mask: Array) -> Shape:
    """Return the points in the (n,) boolean `mask`, with the faces that lie wholly among them."""
    faces = texture = None
    if shape.faces is not None and (face_mask := mask[shape.faces].all(axis=1)).any():
        faces = (np.cumsum(mask) - 1)[shape.faces[face_mask]]
        texture = shape.texture and replace(shape.texture, uv=shape.texture.uv[face_mask])
    fields = {name: column[mask] for name, column in shape.fields.items()}
    return replace(shape, points=shape.points[mask], faces=faces, fields=fields, texture=texture)
