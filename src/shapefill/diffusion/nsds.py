"""Null-Space Diffusion Sampling (NSDS; Cheng et al. 2023).

The state is the paper's xₜ / √ᾱₜ = x₀ + σₜε, with σₜ² = (1 - ᾱₜ) / ᾱₜ. Its DDPM step equals the
paper's, and also holds between timesteps that are not consecutive.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from shapefill.diffusion.nsds_settings import PAPER_SETTINGS, STEP_COUNT, Nsds
from shapefill.diffusion.solver import Denoiser, build_karras_sigmas
from shapefill.errors import InputError
from shapefill.geometry.arrays import Array
from shapefill.models.devices import DeviceArray, get_namespace, import_torch, to_float32, to_numpy
from shapefill.progress import Progress, ignore_progress

ALPHA_BARS = np.cumprod(1 - np.linspace(1e-4, 0.02, STEP_COUNT))
SIGMAS = [0.0, *np.sqrt(1 / ALPHA_BARS - 1).tolist()]  # at t = 0 … T
MIN_SHORT_TIMESTEP = 20  # the last of a schedule with `Nsds.steps`; σ is 0.076


class Step(NamedTuple):
    sigma: float
    next_sigma: float  # 0 at the end of a loop
    is_guided: bool


def build_schedule(settings: Nsds) -> list[Step]:
    """Return the unguided steps from `settings.start`, followed by those of every loop."""
    timesteps = list(range(settings.start, 0, -1))
    if settings.steps is not None:
        min_sigma = SIGMAS[min(MIN_SHORT_TIMESTEP, settings.level)]
        targets = build_karras_sigmas(settings.steps, SIGMAS[settings.start], min_sigma)
        nearest = 1 + abs(SIGMAS[1:] - targets[:, None]).argmin(1)
        timesteps = sorted({*nearest.tolist(), settings.level}, reverse=True)
    steps = []
    for index, (t, next_t) in enumerate(zip(timesteps, [*timesteps[1:], 0], strict=True)):
        is_guided = t <= settings.level and (len(timesteps) - 1 - index) % settings.interval == 0
        steps.append(Step(SIGMAS[t], SIGMAS[next_t], is_guided))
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


def replace_range_space(clouds: DeviceArray, scan: DeviceArray, indices: Array) -> DeviceArray:
    """Return A⁺y + (I - A⁺A)x, where the rows of A select the distinct (count, d) `indices`."""
    replaced = get_namespace(scan.device).astype(clouds, scan.dtype)  # a copy
    replaced[np.arange(len(clouds))[:, None], indices] = scan
    return replaced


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
    clouds = math.hypot(1, schedule[0].sigma) * sample_noise()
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
            clean = replace_range_space(clean, scan, indices)
        decay = (next_sigma / sigma) ** 2
        clouds = clean + decay * (clouds - clean) + next_sigma * (1 - decay) ** 0.5 * sample_noise()
        if not next_sigma and step_count < len(schedule):
            clouds = clouds + SIGMAS[settings.level] * sample_noise()
        progress("NSDS", step_count / len(schedule))
    return clouds
