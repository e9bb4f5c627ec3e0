"""The probability density of the surface, over all shapes consistent with a scan."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.random import Generator
from scipy.ndimage import convolve1d, map_coordinates

from shapefill.geometry.arrays import Array, Points

SPLAT_KERNEL = (1 / 8, 3 / 4, 1 / 8)  # the blur of trilinear splatting, per axis
DECONVOLUTION_STEP_COUNT = 5


def blur_grid(grid: Array) -> Array:
    for axis in range(3):
        grid = convolve1d(grid, SPLAT_KERNEL, axis)
    return grid


@dataclass(frozen=True, eq=False)
class Density:
    """The expected fraction of the surface in each cell of the box [-extent, extent]."""

    grid: Array
    extent: Array

    def interpolate_at(self, points: Points) -> Array:
        """Return the (n,) density at (n, 3) `points`."""
        cells = (points / self.extent + 1) * (len(self.grid) / 2) - 0.5
        return map_coordinates(self.grid, cells.T, order=1, mode="nearest")

    @cached_property
    def deconvolved_grid(self) -> Array:
        """The grid without the blur of splatting, by Richardson-Lucy deconvolution."""
        estimate = self.grid
        for _ in range(DECONVOLUTION_STEP_COUNT):
            estimate = estimate * blur_grid(self.grid / (blur_grid(estimate) + 1e-12))
        return estimate

    def sample_points(self, count: int, rng: Generator, sharpness: float = 1.0) -> Points:
        """Return (count, 3) shuffled stratified samples of density ** `sharpness`."""
        cumulative = np.cumsum(self.deconvolved_grid**sharpness, dtype=float)
        levels = (rng.permutation(count) + 0.5) * cumulative[-1] / count
        indices = np.searchsorted(cumulative, levels)
        cells = np.column_stack(np.unravel_index(indices, self.grid.shape)) + rng.random((count, 3))
        return (cells * (2 / len(self.grid)) - 1) * self.extent
