"""Replacement of several files in a directory, with rollback after an error or a killed process."""

import errno
import json
import os
import shutil
import sys
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from shapefill.errors import InputError

TRANSACTION_DIRECTORY = ".shapefill-transaction"


class DirectoryTransaction:
    """Moves the old files to `backup`, then the new ones out of `staging`.

    The file `manifest` leaves first and arrives last, so it is never beside another run's files,
    and its arrival is the commit. The caller holds `lock_directory`.
    """

    def __init__(self, directory: Path, manifest: str) -> None:
        self.directory, self.manifest = directory, manifest
        self.root = directory / TRANSACTION_DIRECTORY
        self.staging, self.backup = self.root / "new", self.root / "old"
        self.journal = self.root / "journal.json"

    @contextmanager
    def replace_files(
        self, old_names: Collection[str], new_names: Collection[str]
    ) -> Iterator[Path]:
        """Yield the directory to write `new_names` in. They replace `old_names` on success."""
        old, new = (sorted(n, key=self.manifest.__eq__) for n in (old_names, new_names))
        self.root.mkdir()
        try:
            yield self.staging
            (temporary := self.journal.with_suffix(".tmp")).write_text(json.dumps([old, new]))
            temporary.rename(self.journal)
            for name in reversed(old):
                if (self.directory / name).exists():
                    move_file(name, self.directory, self.backup)
            for name in new:
                move_file(name, self.staging, self.directory)
        finally:
            self.recover()

    def recover(self) -> None:
        """Roll back unless the transaction committed, then delete its files. It is idempotent."""
        if not self.root.is_dir():
            return
        if self.journal.exists() and (self.staging / self.manifest).exists():
            old, new = json.loads(self.journal.read_bytes())
            for name in new:
                if not (self.staging / name).exists() and (self.directory / name).exists():
                    move_file(name, self.directory, self.staging)
            for name in old:
                if (self.backup / name).exists():
                    move_file(name, self.backup, self.directory)
            self.journal.unlink()
        for subdirectory in self.root.glob("*/*/"):
            with suppress(OSError):  # it is not empty
                (self.directory / subdirectory.name).rmdir()
        shutil.rmtree(self.root, ignore_errors=True)


def move_file(name: str, source_directory: Path, target_directory: Path) -> None:
    """Move the file with the relative `name`, or raise FileExistsError if its target exists."""
    target = target_directory / name
    if target.exists(follow_symlinks=False):
        raise FileExistsError(errno.EEXIST, "another program created it; move it", str(target))
    target.parent.mkdir(parents=True, exist_ok=True)
    (source_directory / name).rename(target)


@contextmanager
def lock_directory(directory: Path, create: bool = False) -> Iterator[None]:
    """Exclude other writers of `directory`, and convert an OSError to an InputError."""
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
            yield
    except OSError as error:
        path = error.filename if isinstance(error, FileExistsError) else directory
        raise InputError(f"{path}: cannot be written: {error.strerror or error}") from error
