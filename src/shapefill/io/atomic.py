"""Atomic file writes."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from shapefill.errors import InputError


def validate_output_path(path: Path, overwrite: bool) -> None:
    """Raise InputError unless `path` is unused or, with `overwrite`, a regular file."""
    target = path.resolve()
    if target.exists() and not target.is_file():
        raise InputError(f"{path}: cannot be written: it is a directory or a special file")
    if parent := next((parent for parent in target.parents if parent.is_file()), None):
        raise InputError(f"{path}: cannot be written: {parent} is a file, not a directory")
    if target.exists() and not overwrite:
        raise InputError(f"{path}: already exists; pass `overwrite=True` to replace it")


@contextmanager
def atomic_write(path: Path, overwrite: bool = False) -> Iterator[Path]:
    """Yield a temporary path with the same suffix, which becomes `path` on success.

    A symbolic link's target is replaced, and a replaced file keeps its mode.
    """
    validate_output_path(path, overwrite)
    target = path.resolve()
    temporary = target.with_name(f".{secrets.token_hex(4)}.{path.name[-32:]}")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        if is_replacement := target.exists():
            temporary.touch(0o600)
        yield temporary
        with temporary.open("rb+") as file:  # a network file system may report ENOSPC only now
            os.fsync(file.fileno())
        if is_replacement:
            with suppress(OSError):  # some file systems have no modes
                shutil.copymode(target, temporary)
        if not overwrite:  # either call raises FileExistsError, with no race between writers
            try:
                target.hardlink_to(temporary)
                return
            except OSError:  # FAT and some network file systems have no hard links
                target.touch(exist_ok=False)
        temporary.replace(target)
    except OSError as error:
        validate_output_path(path, overwrite)  # names the cause if another writer came first
        raise InputError(f"{path}: cannot be written: {error.strerror or error}") from error
    finally:
        with suppress(OSError):
            temporary.unlink()
