"""A scene's output directory, which holds the files of exactly one run."""

import json
import re
from collections.abc import Iterable, Mapping
from contextlib import ExitStack, suppress
from pathlib import Path

from shapefill.errors import InputError
from shapefill.geometry.shape import Shape
from shapefill.io.atomic import atomic_write, validate_output_path
from shapefill.io.files import write_shapes

MANIFEST = "scene.json"
OUTPUT_NAME = re.compile(
    r"scene\.(json|xml|urdf|glb)|object-\d+\.(ply|urdf)|meshes/object-\d+(-part-\d+)?\.obj"
)


def read_previous_outputs(directory: Path) -> set[str]:
    """Return the names of the files that the directory's manifest lists, if it has one."""
    try:
        names = json.loads((directory / MANIFEST).read_bytes())["files"]
        return {name for name in names if OUTPUT_NAME.fullmatch(name)}
    except OSError, ValueError, KeyError, TypeError:
        return set()


def list_object_files(directory: Path) -> set[str]:
    return {path.name for path in directory.glob("object-*") if OUTPUT_NAME.fullmatch(path.name)}


def validate_output_names(
    directory: Path, names: Iterable[str], inputs: Iterable[Path], overwrite: bool
) -> None:
    """Raise InputError unless a run may replace `names` and the object files in `directory`."""
    names = {*names, *list_object_files(directory), *read_previous_outputs(directory)}
    for path in (directory / name for name in sorted(names, reverse=True)):
        target = path.resolve()
        if target.exists() and any(
            source.exists() and target.samefile(source) for source in inputs
        ):
            raise InputError(
                f"{path}: is an input, which is never overwritten; choose another directory"
            )
        validate_output_path(path, overwrite)


def write_scene_directory(
    directory: Path, files: Mapping[str, bytes | Shape], inputs: list[Path], overwrite: bool
) -> None:
    """Write all of `files`, by relative name, and delete the previous run's other files.

    No file takes its name until all are written, and the manifest is the last to do so.
    """
    validate_output_names(directory, files, inputs, overwrite)
    stale = read_previous_outputs(directory) - set(files)
    if unknown := list_object_files(directory) - stale - set(files):
        raise InputError(
            f"{directory / min(unknown)}: is not in {MANIFEST}, but would be mistaken for a part "
            "of this scene; move it or choose another directory"
        )
    with ExitStack() as stack:  # unwinds in reverse
        for name in sorted(files, key=lambda name: name != MANIFEST):
            if isinstance(content := files[name], bytes):
                stack.enter_context(atomic_write(directory / name, overwrite)).write_bytes(content)
        shapes = {directory / name: one for name, one in files.items() if isinstance(one, Shape)}
        write_shapes(shapes, overwrite)
        for name in stale:
            (directory / name).unlink(missing_ok=True)
    if any(name.startswith("meshes/") for name in stale):
        with suppress(OSError):  # it is not empty
            (directory / "meshes").rmdir()
