"""Statistics of a collection of aligned clouds: near duplicates, symmetries and extent.

Clouds are (n, 3), inside [-1, 1]³. Descriptors are (shapes, 12, 12, 12) unit vectors.
"""

import numpy as np

from shapefill.geometry.arrays import Array, Points
from shapefill.registration.histograms import BIN_COUNT, compute_histograms

MAX_VALIDATION_COUNT = 64


def compute_descriptors(clouds: list[Points]) -> Array:
    """Return blurred histograms, whose distances measure the dissimilarity of the shapes."""
    return np.stack([compute_histograms(cloud[None]).reshape((BIN_COUNT,) * 3) for cloud in clouds])


def compute_neighbor_distances(queries: Array, descriptors: Array) -> Array:
    """Return each query's distance to the nearest descriptor with a different index."""
    similarities = queries.reshape(len(queries), -1) @ descriptors.reshape(len(descriptors), -1).T
    np.fill_diagonal(similarities, 0)
    return np.sqrt(np.maximum(2 - 2 * similarities.max(axis=1), 0))


def matches_distribution(transformed: Array, descriptors: Array) -> bool:
    """Return whether the `transformed` shapes are about as near the collection as the originals."""
    original_distance = np.median(compute_neighbor_distances(descriptors, descriptors))
    transformed_distance = np.median(compute_neighbor_distances(transformed, descriptors))
    return bool(transformed_distance < 1.35 * original_distance)


def split_train_validation(clouds: list[Points], weights: Array, seed: int) -> tuple[Array, Array]:
    """Return the training indices and the validation indices.

    Validation takes a tenth of the shapes, sampled by `weights` from those with no near duplicate.
    """
    count = min(max(len(clouds) // 10, 1), MAX_VALIDATION_COUNT)
    descriptors = compute_descriptors(clouds)
    distances = compute_neighbor_distances(descriptors, descriptors)
    weights = weights * (distances >= np.quantile(distances, 0.4))
    rng = np.random.default_rng(seed)
    validation = rng.choice(len(clouds), count, replace=False, p=weights / weights.sum())
    return np.setdiff1d(np.arange(len(clouds)), validation), validation
