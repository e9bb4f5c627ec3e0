"""Replacement of several files in a directory, with rollback after an error or a killed process.

The old files move to `BACKUP`, then the new ones out of `STAGING`. The manifest leaves first and
arrives last, so it is never beside another run's files, and its arrival is the commit.
"""

import errno
import json
import os
import shutil
import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from shapefill.errors import InputError

MANIFEST = "scene.json"
TRANSACTION_DIRECTORY = ".shapefill-transaction"
STAGING, BACKUP, JOURNAL = (Path(TRANSACTION_DIRECTORY, n) for n in ("new", "old", "journal.json"))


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
