"""A scene's output directory, in which only the files that the manifest lists are replaced.

The old files move to `BACKUP`, then the new ones out of `STAGING`. The manifest leaves first and
arrives last, so it is never beside another run's files, and its arrival is the commit. A run that
fails or is killed before that is rolled back.
"""

import errno
import json
import os
import re
import shutil
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from shapefill.errors import InputError
from shapefill.geometry.shape import Shape
from shapefill.io.atomic import atomic_write, validate_output_path
from shapefill.io.files import write_shape

MANIFEST = "scene.json"
TRANSACTION_DIRECTORY = ".shapefill-transaction"
STAGING, BACKUP, JOURNAL = (Path(TRANSACTION_DIRECTORY, n) for n in ("new", "old", "journal.json"))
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
        validate_targets(directory, set(names), list(inputs), overwrite)


def validate_targets(directory: Path, names: set[str], inputs: list[Path], overwrite: bool) -> None:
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
        validate_targets(directory, set(files), inputs, overwrite)  # after any concurrent writer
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


@contextmanager
def replace_files(directory: Path, previous: Iterable[str], names: Iterable[str]) -> Iterator[Path]:
    """Yield the directory to write `names` in. They replace `previous` on success."""
    old, new = (sorted(group, key=MANIFEST.__eq__) for group in (previous, names))
    (directory / TRANSACTION_DIRECTORY).mkdir()
    try:
        yield directory / STAGING
        (temporary := directory / JOURNAL.with_suffix(".tmp")).write_text(json.dumps([old, new]))
        temporary.rename(directory / JOURNAL)
        for name in reversed(old):
            if (directory / name).exists():
                move_file(directory / name, directory / BACKUP / name)
        for name in new:
            move_file(directory / STAGING / name, directory / name)
    finally:
        recover_directory(directory)


def recover_directory(directory: Path) -> None:
    """Roll back unless the transaction committed, then delete its files. It is idempotent."""
    staging, backup, journal = directory / STAGING, directory / BACKUP, directory / JOURNAL
    if journal.exists() and (staging / MANIFEST).exists():
        old, new = json.loads(journal.read_bytes())
        for name in new:
            if not (staging / name).exists() and (directory / name).exists():
                move_file(directory / name, staging / name)
        for name in old:
            if (backup / name).exists():
                move_file(backup / name, directory / name)
        journal.unlink()
    for subdirectory in journal.parent.glob("*/*/"):
        with suppress(OSError):  # it is not empty
            (directory / subdirectory.name).rmdir()
    shutil.rmtree(journal.parent, ignore_errors=True)


def move_file(source: Path, target: Path) -> None:
    if target.exists(follow_symlinks=False):
        raise FileExistsError(errno.EEXIST, "another program created it; move it", str(target))
    target.parent.mkdir(parents=True, exist_ok=True)
    source.rename(target)


@contextmanager
def lock_directory(directory: Path, create: bool = False) -> Iterator[None]:
    """Exclude other writers, roll back a killed one, and convert an OSError to an InputError."""
    try:
        if create:
            directory.resolve().mkdir(parents=True, exist_ok=True)
        with ExitStack() as stack:
            if sys.platform != "win32":
                import fcntl

                with suppress(OSError):  # it is missing, or its file system has no locks
                    descriptor = os.open(directory.resolve(), os.O_RDONLY | os.O_DIRECTORY)
                    stack.callback(os.close, descriptor)
                    fcntl.flock(descriptor, fcntl.LOCK_EX)
            recover_directory(directory.resolve())
            yield
    except OSError as error:
        path = error.filename if isinstance(error, FileExistsError) else directory
        raise InputError(f"{path}: cannot be written: {error.strerror or error}") from error
