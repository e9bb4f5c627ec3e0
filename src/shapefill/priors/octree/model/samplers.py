"""ZODIAC's samplers of the split grid (Gafencu et al.)."""

from itertools import pairwise

import numpy as np
from numpy.random import Generator

from shapefill.diffusion.schedule import TimeDenoiser, add_noise, compute_scales
from shapefill.geometry.arrays import Array

PAPER_STEP_COUNT = 200
TRUNCATION_TIME = 0.7  # below it, the prediction is rounded to ±1 and no noise is added
BLENDED_METHODS = ("zodiac", "zodiac-clean")


def sample_splits(
    denoise: TimeDenoiser, observed: Array, step_count: int, rng: Generator, method: str
) -> Array:
    """Return the boolean split grid of a complete shape, by ancestral sampling.

    At each step, the cells of the scan's split grid `observed` are replaced: under new noise for
    "zodiac", and without noise for "zodiac-clean". Any other `method` samples from pure noise,
    which with a denoiser conditioned on the scan is TP-ODIAC.
    """
    scan, grid = 2.0 * observed - 1, rng.standard_normal(observed.shape)

    def blend_scan(grid: Array, t: float) -> Array:
        if method == "zodiac":
            return np.where(observed, add_noise(scan, t, rng.standard_normal(scan.shape)), grid)
        return np.where(observed, 1, grid) if method == "zodiac-clean" else grid

    grid = add_noise(scan, 1, grid) if method == "zodiac" else blend_scan(grid, 1)
    for t, next_t in pairwise(np.linspace(1, 0, step_count + 1).tolist()):
        clean = denoise(grid, t)
        if t < TRUNCATION_TIME:
            clean = np.sign(clean)
        (alpha, sigma), (next_alpha, next_sigma) = map(compute_scales, (t, next_t))
        clean_weight = 1 - (alpha * next_sigma / (next_alpha * sigma)) ** 2
        grid = next_alpha * (grid * (1 - clean_weight) / alpha + clean_weight * clean)
        if next_t > TRUNCATION_TIME:
            grid = grid + next_sigma * clean_weight**0.5 * rng.standard_normal(grid.shape)
        grid = blend_scan(grid, next_t)
    return grid > 0
