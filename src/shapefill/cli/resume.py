"""The provenance of results, from which `--resume` determines whether they are up to date."""

import hashlib
import json
import tempfile
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any

from shapefill.cli.jobs import Job
from shapefill.errors import InputError
from shapefill.geometry.shape import Shape
from shapefill.io.atomic import atomic_write
from shapefill.io.files import validate_input_path, write_shape

RECORD_DIRECTORY = ".shapefill"


def hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def hash_settings(options: Mapping[str, Any], prior_paths: Iterable[Path]) -> str:
    """Return a digest of everything but the scan that determines a result."""
    settings = [version("shapefill"), options, [hash_file(path) for path in prior_paths]]
    return hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()


@dataclass
class Provenance:
    """A job's record, which maps each output's name to its digest and those of its inputs."""

    job: Job
    settings_digest: str

    @property
    def path(self) -> Path:
        return self.job.output.parent.resolve() / RECORD_DIRECTORY / f"{self.job.output.name}.json"

    @cached_property
    def record(self) -> dict[str, Any]:
        try:
            return json.loads(self.path.read_bytes())
        except OSError, ValueError:
            return {}

    @cached_property
    def input_digests(self) -> dict[str, str]:
        validate_input_path(self.job.source)
        return {"scan": hash_file(self.job.source), "settings": self.settings_digest}

    def create_entry(self, output: Path) -> dict[str, str]:
        return self.input_digests | {"output": hash_file(output)}

    def is_current(self, output: Path) -> bool:
        return output.is_file() and self.record.get(output.name) == self.create_entry(output)

    def select_outdated(self, shapes: Mapping[Path, Shape]) -> list[Path]:
        """Return the outputs to write for the new `shapes`. Unknown content is never replaced."""
        outdated = [path for path in self.job.output_paths if not self.is_current(path)]
        nonempty = (path for path in outdated if path.exists() and path.stat().st_size)
        unknown = [p for p in nonempty if self.record.get(p.name, {}).get("output") != hash_file(p)]
        for path in unknown:
            # A report states the elapsed time, so only shapes can be compared.
            if not (has_content(path, shapes[path]) if path in shapes else shapes.keys() & unknown):
                raise InputError(
                    f"{path}: exists, and is not the result of this scan with these options; "
                    "pass `overwrite=True` to replace it"
                )
        return [path for path in outdated if path not in unknown]

    def save(self, summary: dict[str, Any] | None) -> None:
        """`summary` holds a spine's measurements, for the table of a resumed batch."""
        entries = {path.name: self.create_entry(path) for path in self.job.output_paths}
        with atomic_write(self.path, overwrite=True) as temporary:
            temporary.write_text(json.dumps(self.record | entries | {"summary": summary}))


def has_content(path: Path, shape: Shape) -> bool:
    """Return whether writing `shape` to `path` would reproduce its bytes."""
    with tempfile.TemporaryDirectory() as directory:
        write_shape(shape, candidate := Path(directory, path.name))
        return hash_file(candidate) == hash_file(path)
