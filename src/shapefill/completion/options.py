"""The options of a completion, validated once for the command and the API."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.metadata import version
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from shapefill.diffusion.nsds import Nsds
from shapefill.errors import InputError
from shapefill.geometry.arrays import Array
from shapefill.progress import Progress, ignore_progress

MAX_OUTPUT_POINTS = 1_000_000
MAX_SAMPLES = 100


@dataclass(frozen=True, kw_only=True, eq=False)
class Options:
    """The keywords of `shapefill.complete`. Lengths are in the scan's units."""

    method: str | Nsds = "auto"  # or the name of a paper's method
    pose: str | ArrayLike = "auto"  # or "aligned", or the (4, 4) pose of an earlier result
    up: str | ArrayLike | None = None  # an axis such as "z" or "-y", or a (3,) vector
    sensor: str | ArrayLike | None = None  # its (3,) position
    size: float | None = None  # the longest side of the complete object
    parts: Sequence[int] = ()  # the labels of the prior's parts that the scan covers
    points: int | None = None  # the number of evenly distributed points in the result
    max_faces: int | None = None  # of the mesh, which is simplified and stays closed
    samples: int = 0  # the number of additional completions
    label: Sequence[int] = ()  # the labels of the file's segments that form the scan
    force: bool = False  # complete a scan that the prior does not explain
    seed: int = 0
    device: str = "auto"  # "auto" and "cpu" run in NumPy; any other is a torch device
    progress: Progress = ignore_progress  # a callback of (stage, fraction)

    def __post_init__(self) -> None:
        if not isinstance(self.method, str | Nsds):
            raise InputError(f"`method` must be a name or an Nsds, not {self.method!r}")
        is_length = isinstance(self.size, Real) and 0 < float(self.size) < math.inf
        if self.size is not None and not is_length:
            raise InputError(f"`size` must be a positive length, not {self.size!r}")
        if self.points is not None:
            validate_count("`points`", self.points, 1, MAX_OUTPUT_POINTS)
        if self.max_faces is not None:
            validate_count("`max_faces`", self.max_faces, 4, 2**31 - 1)
        validate_count("`samples`", self.samples, 0, MAX_SAMPLES)
        validate_seed(self.seed)
        if self.force is not None and not isinstance(self.force, Integral | np.bool_):
            raise InputError(f"`force` must be True or False, not {self.force!r}")
        if not callable(self.progress):
            raise InputError(f"`progress` must be callable, not {self.progress!r}")
        for name in ("parts", "label"):
            object.__setattr__(self, name, parse_labels(name, getattr(self, name)))
        # Evaluated now, so that an invalid hint fails before any work is done.
        _ = self.up_vector, self.sensor_position, self.initial_pose

    def describe_run(self, **keywords: Any) -> dict[str, Any]:
        """Return the package's "version", and these "options" and `keywords` as JSON values."""
        values = vars(self) | {"method": self.method_name} | keywords
        options = {k: np.asarray(value).tolist() for k, value in values.items() if k != "progress"}
        return {"version": version("shapefill"), "options": options}

    @property
    def method_name(self) -> str:
        return "nsds" if isinstance(self.method, Nsds) else self.method

    @property
    def aligned(self) -> bool:
        return isinstance(self.pose, str) and self.pose == "aligned"

    @property
    def initial_pose(self) -> Array | None:
        """The (4, 4) similarity to refine, from the prior's frame to the scan's."""
        if isinstance(self.pose, str) and self.pose in ("auto", "aligned"):
            return None
        expected = "`pose` must be auto, aligned or, from Python, a 4 × 4 similarity"
        pose = parse_numbers(self.pose, (4, 4), expected)
        gram, determinant = pose[:3, :3].T @ pose[:3, :3], np.linalg.det(pose[:3, :3])
        if determinant <= 0 or not np.allclose(gram / gram[0, 0], np.eye(3), atol=1e-3):
            raise InputError(f"{expected}: it may rotate and scale, but not shear or mirror")
        return pose

    @property
    def up_vector(self) -> Array | None:
        return None if self.up is None else parse_direction(self.up)

    @property
    def sensor_position(self) -> Array | None:
        expected = "`sensor` must be X,Y,Z"
        return None if self.sensor is None else parse_numbers(self.sensor, (3,), expected)


def validate_count(name: str, count: Any, minimum: int, maximum: int) -> None:
    """Raise InputError, naming `name`, unless `count` is an integer in the closed range."""
    if not isinstance(count, Integral) or not minimum <= int(count) <= maximum:
        raise InputError(f"{name} must be an integer from {minimum} to {maximum:,}, not {count!r}")


def validate_seed(seed: Any) -> None:
    validate_count("`seed`", seed, 0, 2**63 - 1)


def parse_labels(name: str, value: Any) -> tuple[int, ...]:
    """Return the option `name`, which is an integer or a collection of them, as a tuple."""
    labels = list(value) if np.iterable(value) else [] if value is None else [value]
    if not all(isinstance(label, Real) and float(label).is_integer() for label in labels):
        raise InputError(f"`{name}` must be an integer or a sequence of integers, not {value!r}")
    return tuple(map(int, labels))


def parse_numbers(value: Any, shape: tuple[int, ...], expected: str) -> Array:
    """Return finite numbers of `shape` from an array, a sequence or comma-separated text."""
    try:
        array = np.asarray(value.split(",") if isinstance(value, str) else value, dtype=float)
    except TypeError, ValueError:
        array = np.empty(0)
    if array.shape != shape or not np.isfinite(array).all():
        raise InputError(f"{expected}, not {' '.join(str(value).split())}")
    return array


def parse_direction(up: Any) -> Array:
    """Return a (3,) unit vector from an axis, such as "z" or "-y", or from three numbers."""
    axes = {sign + name: index for sign in ("", "+", "-") for index, name in enumerate("xyz")}
    if isinstance(up, str) and up.lower() in axes:
        return np.eye(3)[axes[up.lower()]] * (-1 if up[0] == "-" else 1)
    vector = parse_numbers(up, (3,), "`up` must be an axis, such as z or -y, or a vector X,Y,Z")
    if not vector.any():
        raise InputError("`up` must not be the zero vector")
    return vector / np.linalg.norm(vector)
