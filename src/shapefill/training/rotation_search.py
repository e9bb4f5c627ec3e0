"""The search for the rotation at which a cloud best matches aligned shapes, or its mirror image."""

from collections.abc import Callable

import numpy as np
from scipy.ndimage import gaussian_filter
from scipy.sparse import csr_array
from scipy.spatial.transform import Rotation
from scipy.special import logsumexp

from shapefill.geometry.arrays import Array, Points
from shapefill.geometry.transforms import MIRROR, build_rotation_grid, sample_sphere_directions

GRID_SIZE, GRID_HALF_EXTENT = 28, 2.2  # for clouds whose RMS radius is 1
BLUR_SIGMA = 0.7  # in cells
EFFECTIVE_POINT_COUNT = 20  # a cloud counts as this many independent points
INVERSE_TEMPERATURE = 0.3  # at 1, a few similar shapes can keep one another at a wrong heading

type RotationScorer = Callable[[Array, int], Array]
"""Maps (..., 3, 3) rotations, and the number of points to use, to (...) log-likelihoods."""

AXES = np.concatenate([np.eye(3), -np.eye(3)])
HEADING_COUNT = 24
CANDIDATE_UPS = np.concatenate([AXES, sample_sphere_directions(60)])
CANDIDATES = build_rotation_grid(CANDIDATE_UPS, HEADING_COUNT).mT
UPRIGHT_CANDIDATES = CANDIDATES[: len(AXES) * HEADING_COUNT]  # one of the file's axes is up
IS_AXIS_ALIGNED = np.abs(UPRIGHT_CANDIDATES).max(axis=2).min(axis=1) > 0.999

SEARCH_POINT_COUNT, REFINEMENT_POINT_COUNT = 96, 768
START_COUNT = 4
STEP_ANGLES = np.radians([10, 10, 6, 4, 2, 1])
STEP_AXES = np.concatenate([np.zeros((1, 3)), AXES[[2, 5, 0, 3, 1, 4]]])
PRIOR_WEIGHT = 2.0  # of the other files' rotations, against a shape's own score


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


class RotationPrior:
    """The expectation for each of `CANDIDATES` that other files' (n, 3, 3) `rotations` imply.

    Files of one collection tend to share an up axis, and often a heading. `has_exact_axes` states
    that axes which nearly fit are exact: true of modeled shapes, but not of patients in a scanner.
    """

    def __init__(self, rotations: Array, has_exact_axes: bool) -> None:
        min_cosine = np.cos(np.radians(4 if has_exact_axes else 20))
        matches_up = rotations[:, 2] @ AXES.T > min_cosine
        cosines = (rotations.reshape(-1, 9) @ UPRIGHT_CANDIDATES.reshape(-1, 9).T - 1) / 2
        matches_axes = (cosines > min_cosine) & IS_AXIS_ALIGNED
        is_tilted, is_axis_aligned = ~matches_up.any(axis=1), matches_axes.any(axis=1)

        up_counts = matches_up[~is_axis_aligned].sum(axis=0) + 0.2
        # The more distinct conventions there are, the more probable is an unseen one.
        pseudocounts = IS_AXIS_ALIGNED * (matches_axes.any(axis=0).sum() / 8) ** 2
        axes_counts = matches_axes.sum(axis=0) + pseudocounts
        upright = slice(len(UPRIGHT_CANDIDATES))
        odds = np.full(len(CANDIDATES), (is_tilted.sum() + 0.5) / len(CANDIDATES))
        odds[upright] += np.repeat(up_counts, HEADING_COUNT) / HEADING_COUNT + axes_counts
        self.log_odds = PRIOR_WEIGHT * np.log(odds)
        self.degrees_of_freedom = np.full(len(CANDIDATES), 3)  # in refinement: 0, 1 (about Z) or 3
        if has_exact_axes and is_tilted.sum() <= 0.6 * len(rotations):
            is_mostly_axis_aligned = is_axis_aligned.sum() > 0.6 * len(rotations) > 2
            self.degrees_of_freedom[upright] = ~(IS_AXIS_ALIGNED & is_mostly_axis_aligned)

    def get_log_odds(self, rotations: Array) -> Array:
        """Return the log odds of the candidate nearest to each of (n, 3, 3) rotations."""
        return self.log_odds[(rotations.reshape(-1, 9) @ CANDIDATES.reshape(-1, 9).T).argmax(1)]


def find_best_rotation(score_rotations: RotationScorer, prior: RotationPrior) -> Array:
    """Return the most probable (3, 3) rotation, by grid search and then hill climbing."""
    scores = score_rotations(CANDIDATES, SEARCH_POINT_COUNT)
    starts = np.argsort(-scores - prior.log_odds)[:START_COUNT]
    rotations = CANDIDATES[starts]
    is_allowed = np.arange(len(STEP_AXES)) <= 2 * prior.degrees_of_freedom[starts, None]
    step_axes = (STEP_AXES * is_allowed[..., None]).reshape(-1, 3)
    for angle in STEP_ANGLES:
        steps = Rotation.from_rotvec(angle * step_axes).as_matrix()
        neighbors = steps.reshape(START_COUNT, -1, 3, 3) @ rotations[:, None]
        scores = score_rotations(neighbors, REFINEMENT_POINT_COUNT)
        rotations = neighbors[np.arange(START_COUNT), scores.argmax(axis=1)]
    return rotations[np.argmax(scores.max(axis=1) + prior.log_odds[starts])]
