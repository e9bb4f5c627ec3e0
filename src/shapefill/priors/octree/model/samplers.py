"""ZODIAC's samplers of the split grid (Gafencu et al.).

Each takes a denoiser, the scan's boolean split grid `observed`, a step count and a generator, and
returns the boolean split grid of a complete shape.
"""

from collections.abc import Callable
from itertools import pairwise

import torch
from torch import Generator, Tensor

from shapefill.diffusion.schedule import TimeDenoiser, add_noise, compute_scales

PAPER_STEP_COUNT = 200
TRUNCATION_TIME = 0.7  # below it, the prediction is rounded to ±1 and no noise is added

type BlendFunction = Callable[[Tensor, Tensor], Tensor]
"""Maps a sample and its time to the sample blended with the observation."""


def sample_gaussian(like: Tensor, generator: Generator) -> Tensor:
    """Return noise shaped as `like`, sampled on the CPU so that seeds are device-independent."""
    return torch.randn(like.shape, generator=generator).to(like.device)


def sample_ancestral(
    denoise: TimeDenoiser,
    grid: Tensor,
    step_count: int,
    generator: Generator,
    blend: BlendFunction | None = None,
) -> Tensor:
    """Return the sign of an ancestral sample, from `grid` at t = 1."""
    for t, next_t in pairwise(torch.linspace(1, 0, step_count + 1, device=grid.device)):
        clean = denoise(grid, t)
        if t < TRUNCATION_TIME:
            clean = clean.sign()
        (alpha, sigma), (next_alpha, next_sigma) = map(compute_scales, (t, next_t))
        clean_weight = 1 - (alpha * next_sigma / (next_alpha * sigma)) ** 2
        grid = next_alpha * (grid * (1 - clean_weight) / alpha + clean_weight * clean)
        if next_t > TRUNCATION_TIME:
            grid = grid + next_sigma * clean_weight.sqrt() * sample_gaussian(grid, generator)
        if blend:
            grid = blend(grid, next_t)
    return grid > 0


def sample_zodiac(
    denoise: TimeDenoiser, observed: Tensor, step_count: int, generator: Generator
) -> Tensor:
    """Replace the `observed` cells at each step with the scan's grid under new noise."""
    scan = 2.0 * observed - 1

    def blend_scan(grid: Tensor, t: Tensor) -> Tensor:
        return torch.where(observed, add_noise(scan, t, sample_gaussian(scan, generator)), grid)

    initial = add_noise(scan, scan.new_ones(()), sample_gaussian(scan, generator))
    return sample_ancestral(denoise, initial, step_count, generator, blend_scan)


def sample_zodiac_clean(
    denoise: TimeDenoiser, observed: Tensor, step_count: int, generator: Generator
) -> Tensor:
    """Replace the `observed` cells at each step with the scan's grid, without noise."""
    initial = sample_gaussian(observed, generator).masked_fill(observed, 1)
    return sample_ancestral(
        denoise, initial, step_count, generator, lambda grid, _: grid.masked_fill(observed, 1)
    )


def sample_unblended(
    denoise: TimeDenoiser, observed: Tensor, step_count: int, generator: Generator
) -> Tensor:
    """Sample from pure noise. With a denoiser conditioned on the scan, this is TP-ODIAC."""
    return sample_ancestral(denoise, sample_gaussian(observed, generator), step_count, generator)
