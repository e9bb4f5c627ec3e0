"""Null-Space Diffusion Sampling (NSDS; Cheng et al. 2023).

The state is the paper's xₜ / √ᾱₜ = x₀ + σₜε, with σₜ² = (1 - ᾱₜ) / ᾱₜ. Its DDPM step equals the
paper's, and also holds between timesteps that are not consecutive.
"""

import math
from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import Any

import numpy as np

from shapefill.diffusion.solver import Denoiser, build_karras_sigmas
from shapefill.errors import InputError
from shapefill.geometry.arrays import Array
from shapefill.models.devices import DeviceArray, get_namespace, import_torch, to_float32, to_numpy
from shapefill.progress import Progress, ignore_progress

STEP_COUNT = 1000  # T
ALPHA_BARS = np.cumprod(1 - np.linspace(1e-4, 0.02, STEP_COUNT))
SIGMAS = [0.0, *np.sqrt(1 / ALPHA_BARS - 1).tolist()]  # at t = 0 … T
MIN_SHORT_TIMESTEP = 20  # the last of a schedule with `Nsds.steps`; σ is 0.076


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


def build_schedule(settings: Nsds) -> list[tuple[float, float, bool]]:
    """Return the unguided steps from `settings.start`, followed by those of every loop.

    A step is its σ, the next σ (0 at the end of a loop), and whether it is guided.
    """
    timesteps = list(range(settings.start, 0, -1))
    if settings.steps is not None:
        min_sigma = SIGMAS[min(MIN_SHORT_TIMESTEP, settings.level)]
        targets = build_karras_sigmas(settings.steps, SIGMAS[settings.start], min_sigma)
        nearest = 1 + abs(SIGMAS[1:] - targets[:, None]).argmin(1)
        timesteps = sorted({*nearest.tolist(), settings.level}, reverse=True)
    steps = []
    for index, (t, next_t) in enumerate(zip(timesteps, [*timesteps[1:], 0], strict=True)):
        is_guided = t <= settings.level and (len(timesteps) - 1 - index) % settings.interval == 0
        steps.append((SIGMAS[t], SIGMAS[next_t], is_guided))
    loop_index = timesteps.index(settings.level)
    return steps[:loop_index] + steps[loop_index:] * settings.loops


def find_nearest_unused_indices(scan: Array, clouds: Array) -> Array:
    """Return the dynamic matrix A of each of (count, n, 3) `clouds`, as (count, d) indices.

    Each point of the (d, 3) `scan` in turn selects the nearest point that no earlier one selected.
    The rows of A are therefore distinct, so that A⁺ = Aᵀ and the replacement gives Ax = y exactly.
    """
    indices = np.empty((len(clouds), len(scan)), np.int64)
    for cloud, selected in zip(clouds, indices, strict=True):
        # A squared distance is twice this cost, plus a constant for each point of the scan.
        columns, half_norms = cloud.T.astype(float, order="C"), np.vecdot(cloud, cloud) / 2
        for row, point in enumerate(scan):
            selected[row] = (half_norms - point @ columns).argmin()
            half_norms[selected[row]] = np.inf
    return indices


def sample_nsds(
    denoiser: Denoiser,
    scan: DeviceArray,
    generator: Any,
    settings: Nsds = PAPER_SETTINGS,
    count: int = 1,
    spread: float = 1.0,
    progress: Progress = ignore_progress,
) -> DeviceArray:
    """Return (count, settings.points, 3) completions, each of which contains all of `scan`.

    Parameters
    ----------
    denoiser
        Maps (count, n, 3) arrays of x + σε, and their (count,) σ, to estimates of x.
    scan
        (d, 3) points in the denoiser's frame and units, with d < `settings.points`. The
        denoiser's arguments and the result are of its type: NumPy arrays or torch tensors.
    generator
        The generator of the noise: NumPy's, or torch's on the CPU.
    settings
        The schedule and the matrix; the default is Algorithm 1. `scan_fraction`, `mirror`, `runs`
        and `denoiser` select this function's arguments in `complete`, and are not read here.
    count
        The number of independent runs.
    spread
        The standard deviation of the data's coordinates. The schedule assumes 1, so its noise is
        multiplied by `spread`.
    progress
        A callback of (stage, fraction).
    """
    if len(scan) >= settings.points:
        raise InputError(
            f"`scan` has {len(scan)} points; NSDS needs fewer than `Nsds.points`, {settings.points}"
        )
    # The points are exchangeable, so the first d points are as random a choice as any.
    indices = np.tile(np.arange(len(scan)), (count, 1))
    xp, shape = get_namespace(scan.device), (count, settings.points, 3)

    def sample_noise() -> DeviceArray:
        if isinstance(generator, np.random.Generator):
            noise = generator.standard_normal(shape, np.float32)
        else:
            noise = import_torch("`generator`").randn(shape, generator=generator)
        return spread * xp.asarray(noise, dtype=scan.dtype, device=scan.device)

    schedule = build_schedule(settings)
    clouds = math.hypot(1, schedule[0][0]) * sample_noise()
    previous: tuple[DeviceArray, float] | None = None  # this loop's last estimate, and its σ
    for step_count, (sigma, next_sigma, is_guided) in enumerate(schedule, start=1):
        clean = estimate = denoiser(clouds, xp.full_like(clouds[:, 0, 0], spread * sigma))
        if settings.second_order and previous and next_sigma:
            step_ratio = math.log(next_sigma / sigma) / math.log(sigma / previous[1])
            clean = estimate + step_ratio / 2 * (estimate - previous[0])
        previous = (estimate, sigma) if next_sigma else None
        if is_guided:
            if settings.dynamic:
                indices = find_nearest_unused_indices(to_numpy(scan), to_numpy(to_float32(clean)))
            clean = xp.astype(clean, scan.dtype)  # a copy, which becomes A⁺y + (I - A⁺A)x
            clean[np.arange(count)[:, None], indices] = scan
        decay = (next_sigma / sigma) ** 2
        clouds = clean + decay * (clouds - clean) + next_sigma * (1 - decay) ** 0.5 * sample_noise()
        if not next_sigma and step_count < len(schedule):
            clouds = clouds + SIGMAS[settings.level] * sample_noise()
        progress("NSDS", step_count / len(schedule))
    return clouds
