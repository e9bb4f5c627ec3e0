"""A scene's output directory, in which only the files that the manifest lists are replaced."""

import json
import re
import shutil
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from shapefill.errors import InputError
from shapefill.geometry.shape import Shape
from shapefill.io.atomic import atomic_write, validate_output_path
from shapefill.io.files import write_shape
from shapefill.scene.transaction import MANIFEST, STAGING, lock_directory, replace_files

MANIFEST_KEYS = {"support_plane", "objects", "left_out", "files"}  # identify it as shapefill's
OUTPUT_NAME = re.compile(
    r"scene\.(json|xml|urdf|glb)|obstacles\.ply|objects\.xml|object-\d+\.(ply|urdf)"
    r"|meshes/object-\d+(-part-\d+)?\.obj"
)
MESH_REFERENCING_SUFFIXES = (".xml", ".urdf")  # of the exports that also write meshes/


def read_previous_outputs(directory: Path) -> set[str]:
    """Return the names of the manifest and its files, or none unless shapefill wrote it."""
    with suppress(OSError, ValueError, TypeError, RecursionError):
        if (path := directory / MANIFEST).is_file():
            manifest = json.loads(path.read_bytes())
            if MANIFEST_KEYS.issubset(manifest):
                return {MANIFEST, *filter(OUTPUT_NAME.fullmatch, manifest["files"])}
    return set()


def validate_output_names(
    directory: Path, names: Iterable[str], inputs: Iterable[Path], overwrite: bool
) -> None:
    """Raise InputError unless a run may write `names`, and any object's files, in `directory`."""
    with lock_directory(directory):
        validate_ownership(directory, set(names), list(inputs), overwrite)


def validate_ownership(
    directory: Path, names: set[str], inputs: list[Path], overwrite: bool
) -> None:
    root = directory.resolve()
    previous, candidates = read_previous_outputs(root), list(root.glob("object-*"))
    if any(name.endswith(MESH_REFERENCING_SUFFIXES) for name in names):
        validate_output_path(directory / "meshes" / "object-1.obj", overwrite=True)
        candidates += root.glob("meshes/object-*")
    existing = filter(OUTPUT_NAME.fullmatch, (p.relative_to(root).as_posix() for p in candidates))
    for name in sorted({*names, *existing, *previous}, reverse=True):
        path, target = directory / name, root / name
        if target.exists() and any(item.exists() and target.samefile(item) for item in inputs):
            reason = "is an input, which is never overwritten"
        elif target.is_symlink() or target.parent.is_symlink():
            reason = "is behind a symbolic link, which is never replaced or followed"
        elif target.is_file() and name not in previous:
            reason = (
                f"is not listed in a {MANIFEST} that shapefill wrote, so it must not be replaced "
                "or mistaken for a part of this scene"
            )
        else:
            validate_output_path(path, overwrite)
            continue
        raise InputError(f"{path}: {reason}; move it or choose another directory")


def write_scene_directory(
    directory: Path, files: Mapping[str, bytes | Shape], inputs: list[Path], overwrite: bool
) -> None:
    """Replace the scene in `directory` with `files`, by relative name, or change nothing.

    `files` includes the manifest, which lists the others.
    """
    validate_output_names(directory, files, inputs, overwrite)
    with lock_directory(directory, create=True):
        validate_ownership(directory, set(files), inputs, overwrite)  # after any concurrent writer
        root = directory.resolve()
        try:
            with replace_files(root, read_previous_outputs(root), files) as staging:
                for name, content in files.items():
                    if isinstance(content, Shape):
                        write_shape(content, staging / name)
                    else:
                        with atomic_write(staging / name) as temporary:
                            temporary.write_bytes(content)
                    with suppress(OSError):  # the file is new, or the file system has no modes
                        shutil.copymode(root / name, staging / name)
        except InputError as error:
            raise InputError(str(error).replace(str(root / STAGING), str(directory))) from error
