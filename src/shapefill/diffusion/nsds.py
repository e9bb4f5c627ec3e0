"""Null-Space Diffusion Sampling (NSDS; Cheng et al. 2023).

The state is the paper's xₜ / √ᾱₜ = x₀ + σₜε, with σₜ² = (1 - ᾱₜ) / ᾱₜ. Its DDPM step equals the
paper's, and also holds between timesteps that are not consecutive.
"""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Generator, Tensor

from shapefill.diffusion.nsds_settings import PAPER_SETTINGS, STEP_COUNT, Nsds
from shapefill.diffusion.solver import Denoiser, build_karras_sigmas
from shapefill.errors import InputError
from shapefill.progress import Progress, ignore_progress

ALPHA_BARS = (1 - torch.linspace(1e-4, 0.02, STEP_COUNT, dtype=torch.float64)).cumprod(0)
SIGMAS = [0.0, *(1 / ALPHA_BARS - 1).sqrt().tolist()]  # at t = 0 … T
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


def find_nearest_unused_indices(scan: Tensor, clouds: Tensor) -> Tensor:
    """Return the dynamic matrix A of each of (count, n, 3) `clouds`, as (count, d) indices.

    Each point of the (d, 3) `scan` in turn selects the nearest point that no earlier one selected.
    The rows of A are therefore distinct, so that A⁺ = Aᵀ and the replacement gives Ax = y exactly.
    """
    indices = np.empty((len(clouds), len(scan)), np.int64)
    for cloud, selected in zip(clouds, indices, strict=True):
        distances = torch.cdist(scan, cloud).detach().float().cpu().numpy()
        penalties = np.zeros(len(cloud), distances.dtype)
        for row, row_distances in enumerate(distances):
            selected[row] = (row_distances + penalties).argmin()
            penalties[selected[row]] = np.inf
    return torch.from_numpy(indices).to(clouds.device)


def replace_range_space(clouds: Tensor, scan: Tensor, indices: Tensor) -> Tensor:
    """Return A⁺y + (I - A⁺A)x, where the rows of A select the distinct (count, d) `indices`."""
    index = indices[..., None].expand(-1, -1, 3)
    return clouds.scatter(1, index, scan.expand_as(index))


def sample_nsds(
    denoiser: Denoiser,
    scan: Tensor,
    generator: Generator,
    settings: Nsds = PAPER_SETTINGS,
    count: int = 1,
    spread: float = 1.0,
    progress: Progress = ignore_progress,
) -> Tensor:
    """Return (count, settings.points, 3) completions, each of which contains all of `scan`.

    Parameters
    ----------
    denoiser
        Maps (count, n, 3) tensors of x + σε, and their (count,) σ, to estimates of x.
    scan
        (d, 3) points in the denoiser's frame and units, with d < `settings.points`.
    generator
        The CPU generator of the noise.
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
    indices = torch.arange(len(scan), device=scan.device).expand(count, -1)

    def sample_noise() -> Tensor:
        return spread * torch.randn(count, settings.points, 3, generator=generator).to(scan)

    schedule = build_schedule(settings)
    clouds = math.hypot(1, schedule[0].sigma) * sample_noise()
    previous: tuple[Tensor, float] | None = None  # this loop's last estimate, and its σ
    for step_count, (sigma, next_sigma, is_guided) in enumerate(schedule, start=1):
        clean = estimate = denoiser(clouds, scan.new_full((count,), spread * sigma))
        if settings.second_order and previous and next_sigma:
            step_ratio = math.log(next_sigma / sigma) / math.log(sigma / previous[1])
            clean = estimate + step_ratio / 2 * (estimate - previous[0])
        previous = (estimate, sigma) if next_sigma else None
        if is_guided:
            indices = find_nearest_unused_indices(scan, clean) if settings.dynamic else indices
            clean = replace_range_space(clean, scan, indices)
        decay = (next_sigma / sigma) ** 2
        clouds = clean + decay * (clouds - clean) + next_sigma * (1 - decay) ** 0.5 * sample_noise()
        if not next_sigma and step_count < len(schedule):
            clouds = clouds + SIGMAS[settings.level] * sample_noise()
        progress("NSDS", step_count / len(schedule))
    return clouds
