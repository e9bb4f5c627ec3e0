"""Scores for how well a rotated cloud matches aligned shapes, or its own mirror image."""

from collections.abc import Callable

import numpy as np
from scipy.ndimage import gaussian_filter
from scipy.sparse import csr_array
from scipy.special import logsumexp

from shapefill.geometry.arrays import Array, Points
from shapefill.geometry.transforms import MIRROR

GRID_SIZE, GRID_HALF_EXTENT = 28, 2.2  # for clouds whose RMS radius is 1
BLUR_SIGMA = 0.7  # in cells
EFFECTIVE_POINT_COUNT = 20  # a cloud counts as this many independent points
INVERSE_TEMPERATURE = 0.3  # at 1, a few similar shapes can keep one another at a wrong heading

type RotationScorer = Callable[[Array, int], Array]
"""Maps (..., 3, 3) rotations, and the number of points to use, to (...) log-likelihoods."""


def standardize_cloud(cloud: Points) -> Points:
    """Return `cloud` with mean 0 and RMS radius 1, which do not depend on its rotation."""
    cloud = cloud - cloud.mean(axis=0)
    return (cloud / np.sqrt(np.square(cloud).sum(axis=1).mean())).astype(np.float32)


def compute_cell_indices(rotations: Array, cloud: Points) -> Array:
    """Return (rotations, points) flat indices into the grid."""
    scaled = (rotations.reshape(-1, 3) * GRID_SIZE / (2 * GRID_HALF_EXTENT)).astype(np.float32)
    cells = np.clip(scaled @ cloud.T + GRID_SIZE / 2, 0, GRID_SIZE - 1).astype(np.int32)
    return (cells[0::3] * GRID_SIZE + cells[1::3]) * GRID_SIZE + cells[2::3]


def compute_density(rotation: Array, cloud: Points) -> Array:
    """Return the blurred fraction of the rotated cloud in each cell."""
    counts = np.bincount(compute_cell_indices(rotation, cloud)[0], minlength=GRID_SIZE**3)
    return gaussian_filter((counts / np.float32(len(cloud))).reshape((GRID_SIZE,) * 3), BLUR_SIGMA)


def compute_log_density(density: Array) -> Array:
    """Return the flat log of `density` with heavy tails, which widen the basin of convergence."""
    tails = gaussian_filter(density, 2.5 * BLUR_SIGMA)
    return np.log(0.7 * density + 0.3 * tails + 0.05 / GRID_SIZE**3).ravel()


def compute_asymmetry(rotation: Array, cloud: Points) -> float:
    """Return the squared Hellinger distance from the rotated cloud to its mirror image in y."""
    density = compute_density(rotation, cloud)
    return float(1 - np.sqrt(density * density[:, ::-1]).sum())


def create_mirror_scorer(cloud: Points) -> RotationScorer:
    """Return a scorer that compares the rotated `cloud` with its mirror image in y."""
    log_density = compute_log_density(compute_density(np.eye(3), cloud))

    def score_rotations(rotations: Array, point_count: int) -> Array:
        indices = compute_cell_indices(rotations.mT * MIRROR @ rotations, cloud[:point_count])
        scores = EFFECTIVE_POINT_COUNT * log_density[indices].mean(axis=1)
        return scores.reshape(rotations.shape[:-2])

    return score_rotations


class Atlas:
    """A mixture of the densities of aligned, standardized clouds, with points in random order."""

    def __init__(self, component_count: int, is_symmetric: bool) -> None:
        self.is_symmetric = is_symmetric
        self.log_densities = np.full((GRID_SIZE**3, component_count), -100, dtype=np.float32)

    def set_component(self, index: int, rotation: Array, cloud: Points) -> None:
        density = compute_density(rotation, cloud)
        if self.is_symmetric:
            density = (density + density[:, ::-1]) / 2
        self.log_densities[:, index] = compute_log_density(density)

    def create_scorer(self, cloud: Points, excluded_index: int) -> RotationScorer:
        """Return a scorer of `cloud` against the other components, and any mirror image."""
        is_included = np.arange(self.log_densities.shape[1]) != excluded_index
        score_symmetry = create_mirror_scorer(cloud) if self.is_symmetric else None

        def score_rotations(rotations: Array, point_count: int) -> Array:
            points = cloud[:point_count]
            indices = compute_cell_indices(rotations, points)
            weights = np.full(indices.size, EFFECTIVE_POINT_COUNT / len(points), dtype=np.float32)
            offsets = np.arange(0, indices.size + 1, len(points), dtype=np.int32)
            counts = csr_array((weights, indices.ravel(), offsets), (len(indices), GRID_SIZE**3))
            tempered = INVERSE_TEMPERATURE * (counts @ self.log_densities)[:, is_included]
            scores = logsumexp(tempered, axis=1).reshape(rotations.shape[:-2]) / INVERSE_TEMPERATURE
            return scores + (score_symmetry(rotations, point_count) if score_symmetry else 0)

        return score_rotations
