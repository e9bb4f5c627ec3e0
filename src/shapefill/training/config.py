"""The options of a training run. Importing it does not import torch."""

import hashlib
import math
import os
import shlex
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from cyclopts import Parameter

from shapefill.completion.options import parse_direction, validate_count, validate_seed
from shapefill.errors import InputError

MAX_MINUTES = 60 * 24 * 365
SIZE_RANGES = {"blocks": (0, 48), "point_width": (8, 2048), "depth": (6, 8), "grid_size": (16, 128)}
SIZE_SETTINGS = ("widths", *SIZE_RANGES)
DATA_SETTINGS = ("procedural_fraction",)
HASHED_BYTE_COUNT = 2**16  # of each file; copying a file changes its modification time
CONFIG_KEY_FORMAT = (
    "Recipe(kind={kind!r}, minutes=1.0, start={start!r}, pose={pose!r}, up={up!r}, "
    "label={label!r}, widths={widths!r}, blocks={blocks!r}, point_width={point_width!r}, "
    "depth={depth!r}, rate=1.0, seed={seed!r})"
)
"""Hashed into a checkpoint's name, so it is a stored format: any change orphans checkpoints."""


@dataclass(frozen=True, kw_only=True)
class TrainingConfig:
    """The options of a training run.

    Parameters
    ----------
    minutes
        The time budget of the whole run, including preparation and calibration.
    start
        The initial weights: a shipped prior's name, a prior's file, or none.
    pose
        aligned states that the shapes share a frame, with +Z up and any mirror plane at y = 0.
    up
        The up axis of most files, such as z or -y. By default it is estimated.
    label
        The segments of each label map that form the shape. By default, all.
    widths
        The UNet's channel counts at its three resolutions, from fine to coarse.
    blocks
        The number of attention blocks in the UNet.
    point_width
        The channel count of the per-point MLP.
    depth
        The depth of the finest octree cells.
    grid_size
        The number of voxels along each side of the occupancy grid.
    procedural_fraction
        The fraction of the examples that come from procedural shapes. By default, 0.
    rate
        A factor on the learning rate.
    seed
        Determines the validation shapes, the initial weights and the batches.
    """

    kind: Annotated[str | None, Parameter(parse=False)] = None  # the command lists the registry's
    minutes: float = 20.0
    start: Annotated[str | None, Parameter(name="--from")] = None
    pose: Literal["auto", "aligned"] = "auto"
    up: Annotated[str | None, Parameter(allow_leading_hyphen=True)] = None
    label: tuple[int, ...] = ()
    widths: tuple[int, int, int] | None = None
    blocks: int | None = None
    point_width: int | None = None
    depth: int | None = None
    grid_size: int | None = None
    procedural_fraction: float | None = None
    rate: float = 1.0
    seed: int = 0

    def __post_init__(self) -> None:
        if not 0 < self.minutes <= MAX_MINUTES:
            raise InputError(f"`minutes` must be above 0 and at most a year, not {self.minutes}")
        if not 0 < self.rate < math.inf:
            raise InputError(f"`rate` must be a positive factor, not {self.rate}")
        if not 0 <= (fraction := self.procedural_fraction or 0) < 1:
            raise InputError(f"`procedural_fraction` must be from 0 to below 1, not {fraction}")
        validate_seed(self.seed)
        if self.up is not None and self.pose == "aligned":
            raise InputError(f"`pose='aligned'` states that +Z is up; omit it or `up` ({self.up})")
        if self.up is not None and abs(parse_direction(self.up)).max() < 1:
            raise InputError(f"`up` must be one of the files' axes, such as z or -y, not {self.up}")
        for width in self.widths or ():
            validate_count("each of `widths`", width, 8, 2048)
        if self.widths and self.widths[2] % 32:
            raise InputError(f"the last of `widths` must be a multiple of 32, not {self.widths[2]}")
        for name, (minimum, maximum) in SIZE_RANGES.items():
            if not minimum <= (value := self.sizes.get(name, minimum)) <= maximum:
                raise InputError(f"`{name}={value}` is outside the range {minimum} to {maximum:,}")
        if self.grid_size and self.grid_size % 8:
            raise InputError(f"`grid_size` must be a multiple of 8, not {self.grid_size}")
        if self.sizes and self.start not in (None, "none"):
            raise InputError(
                f"`start` ({self.start}) fixes the network's sizes; "
                f"omit {self.format_setting(next(iter(self.sizes)))}, or use `start='none'`"
            )

    @property
    def sizes(self) -> dict[str, Any]:
        """The network sizes that were given."""
        return {name: value for name, value in self.settings.items() if name in SIZE_SETTINGS}

    @property
    def settings(self) -> dict[str, Any]:
        """The kind-specific settings that were given."""
        values = {name: getattr(self, name) for name in SIZE_SETTINGS + DATA_SETTINGS}
        return {name: value for name, value in values.items() if value is not None}

    def format_setting(self, name: str) -> str:
        value = getattr(self, name)
        return f"`{name}`" if isinstance(value, tuple) else f"`{name}={value}`"

    def format_command(self, shapes_path: Path, output: Path) -> str:
        """Return the command line for the prior's card, with no parent directories in it."""
        arguments = ["shapefill", "train", shapes_path.resolve().name, "-o", output.name]
        for name, value in asdict(self).items():
            if name == "minutes" or value != getattr(TrainingConfig, name):
                arguments.append("--from" if name == "start" else f"--{name.replace('_', '-')}")
                items = value if isinstance(value, tuple) else [value]
                arguments += [Path(str(item)).name.removesuffix(".0") for item in items]
        return shlex.join(arguments)

    def format_key(self) -> str:
        """Return the text that identifies these options, apart from `minutes` and `rate`.

        A field that `CONFIG_KEY_FORMAT` lacks is appended only if it is set, so adding a field
        leaves existing keys unchanged.
        """
        return CONFIG_KEY_FORMAT.format(**asdict(self)) + "".join(
            f" {name}={value!r}"
            for name, value in sorted(asdict(self).items())
            if f"{name}=" not in CONFIG_KEY_FORMAT and value is not None
        )

    def locate_checkpoint(self, output: Path, files: list[Path]) -> Path:
        """Return the directory from which the training of `output` on `files` resumes."""
        digest = hashlib.sha256(self.format_key().encode())
        for path in files:
            if path.is_file() and os.access(path, os.R_OK):
                with path.open("rb") as file:
                    digest.update(b"%d " % path.stat().st_size + file.read(HASHED_BYTE_COUNT))
        return output.with_name(f"{output.name}.checkpoint-{digest.hexdigest()[:8]}")
