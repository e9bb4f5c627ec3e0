"""ZODIAC's samplers of the split grid (Gafencu et al.).

Each takes a denoiser, the scan's boolean split grid `observed`, a step count and a generator, and
returns the boolean split grid of a complete shape.
"""

from collections.abc import Callable
from itertools import pairwise

import numpy as np
from numpy.random import Generator

from shapefill.diffusion.schedule import TimeDenoiser, add_noise, compute_scales
from shapefill.geometry.arrays import Array

PAPER_STEP_COUNT = 200
TRUNCATION_TIME = 0.7  # below it, the prediction is rounded to ±1 and no noise is added

type BlendFunction = Callable[[Array, float], Array]
"""Maps a sample and its time to the sample blended with the observation."""


def sample_ancestral(
    denoise: TimeDenoiser,
    grid: Array,
    step_count: int,
    rng: Generator,
    blend: BlendFunction | None = None,
) -> Array:
    """Return the sign of an ancestral sample, from `grid` at t = 1."""
    for t, next_t in pairwise(np.linspace(1, 0, step_count + 1).tolist()):
        clean = denoise(grid, t)
        if t < TRUNCATION_TIME:
            clean = np.sign(clean)
        (alpha, sigma), (next_alpha, next_sigma) = map(compute_scales, (t, next_t))
        clean_weight = 1 - (alpha * next_sigma / (next_alpha * sigma)) ** 2
        grid = next_alpha * (grid * (1 - clean_weight) / alpha + clean_weight * clean)
        if next_t > TRUNCATION_TIME:
            grid = grid + next_sigma * clean_weight**0.5 * rng.standard_normal(grid.shape)
        if blend:
            grid = blend(grid, next_t)
    return grid > 0


def sample_zodiac(denoise: TimeDenoiser, observed: Array, step_count: int, rng: Generator) -> Array:
    """Replace the `observed` cells at each step with the scan's grid under new noise."""
    scan = 2.0 * observed - 1

    def blend_scan(grid: Array, t: float) -> Array:
        return np.where(observed, add_noise(scan, t, rng.standard_normal(scan.shape)), grid)

    initial = add_noise(scan, 1, rng.standard_normal(scan.shape))
    return sample_ancestral(denoise, initial, step_count, rng, blend_scan)


def sample_zodiac_clean(
    denoise: TimeDenoiser, observed: Array, step_count: int, rng: Generator
) -> Array:
    """Replace the `observed` cells at each step with the scan's grid, without noise."""
    initial = np.where(observed, 1, rng.standard_normal(observed.shape))
    return sample_ancestral(
        denoise, initial, step_count, rng, lambda grid, _: np.where(observed, 1, grid)
    )


def sample_unblended(
    denoise: TimeDenoiser, observed: Array, step_count: int, rng: Generator
) -> Array:
    """Sample from pure noise. With a denoiser conditioned on the scan, this is TP-ODIAC."""
    return sample_ancestral(denoise, rng.standard_normal(observed.shape), step_count, rng)
