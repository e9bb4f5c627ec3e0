"""NSDS's settings."""

from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import Any

from shapefill.diffusion.solver import Denoiser
from shapefill.errors import InputError

STEP_COUNT = 1000  # T


@dataclass(frozen=True, kw_only=True)
class Nsds:
    """The settings of NSDS, to pass as `method`. `Nsds()` is the paper's Algorithm 1.

    Attributes
    ----------
    loops, level, interval, points
        The paper's N, L, K and D: the number of loops, the timestep that each starts from, the
        steps between replacements, and the points in a cloud.
    dynamic
        Whether the matrix is estimated at each replacement. False keeps a fixed random one.
    start
        The timestep at which sampling starts from noise.
    steps
        The number of timesteps to visit, from `start` down. None visits every one.
    second_order
        Whether each estimate is extrapolated from the previous one, as in DPM-Solver++(2M).
    scan_fraction
        The fraction of a cloud's points that the scan replaces, repeating points if it has too
        few. None takes the scan's points, up to half of `points`.
    mirror
        Whether the scan's mirror image counts as observed, if the prior is symmetric.
    runs
        The number of independent runs whose consensus is the result.
    denoiser
        Used in place of the prior's network, in the prior's frame. It takes torch tensors.
    """

    loops: int = 20
    level: int = 100
    interval: int = 10
    points: int = 2048
    dynamic: bool = True
    start: int = STEP_COUNT
    steps: int | None = None
    second_order: bool = False
    scan_fraction: float | None = None
    mirror: bool = False
    runs: int = 1
    denoiser: Denoiser | None = None

    def __post_init__(self) -> None:
        minimums = {"loops": 1, "level": 1, "interval": 1, "points": 2, "start": 1, "runs": 1}
        for name, minimum in (minimums | ({} if self.steps is None else {"steps": 2})).items():
            value = getattr(self, name)
            if not isinstance(value, Integral) or int(value) < minimum:
                raise InputError(f"`Nsds.{name}` must be an integer ≥ {minimum}, not {value!r}")
        if self.start > STEP_COUNT:
            raise InputError(f"`Nsds.start` must be at most {STEP_COUNT}, not {self.start}")
        if self.level > self.start:
            raise InputError(
                f"`Nsds.level` must be at most `Nsds.start`, {self.start}, not {self.level}"
            )
        fraction = self.scan_fraction
        if fraction is not None and not (isinstance(fraction, Real) and 0 < float(fraction) < 1):
            raise InputError(f"`Nsds.scan_fraction` must be between 0 and 1, not {fraction!r}")
        for name in ("second_order", "mirror"):
            if (value := getattr(self, name)) not in (True, False):
                raise InputError(f"`Nsds.{name}` must be True or False, not {value!r}")
        if self.denoiser is not None and not callable(self.denoiser):
            raise InputError(f"`Nsds.denoiser` must be callable, not {self.denoiser!r}")

    @staticmethod
    def create_tuned(**changes: Any) -> Nsds:
        """Return the settings of `method="nsds"`, with the fields in `changes` replaced."""
        return replace(TUNED_SETTINGS, **changes)


PAPER_SETTINGS = Nsds()
TUNED_SETTINGS = Nsds(
    loops=1,
    level=800,
    interval=1,
    points=768,
    dynamic=False,
    start=800,
    steps=15,
    second_order=True,
    scan_fraction=0.4,
    mirror=True,
    runs=8,
)
SETTINGS_BY_METHOD = {"nsds": TUNED_SETTINGS, "nsds-paper": PAPER_SETTINGS}
