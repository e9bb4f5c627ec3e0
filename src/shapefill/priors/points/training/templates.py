"""The registration templates of a point prior: averages of similar training shapes."""

import time

import numpy as np
from numpy.random import Generator
from scipy.spatial import KDTree

from shapefill.geometry.arrays import Array, Points
from shapefill.geometry.sampling import downsample_evenly, upsample_points
from shapefill.geometry.transforms import MIRROR, normalize_points
from shapefill.registration.histograms import compute_histograms
from shapefill.registration.search import build_template_arrays

MIN_TEMPLATES, MAX_TEMPLATES = 8, 96
MAX_CANDIDATES = 2500
SHAPES_PER_TEMPLATE = 4
DUPLICATE_SIMILARITY = 0.995  # two shapes above it count as one


def build_templates(
    clouds: list[Points], seconds: float, is_mirror_symmetric: bool, rng: Generator
) -> dict[str, Array]:
    """Return the arrays of as many templates as `seconds` allow. None copies a training shape.

    `clouds` are (n, 3), in the prior's frame.
    """
    deadline = time.monotonic() + seconds
    clouds = [clouds[index] for index in rng.permutation(len(clouds))[:MAX_CANDIDATES]]
    histograms = compute_histograms(np.stack([np.resize(cloud, (1024, 3)) for cloud in clouds]))
    similarities = histograms @ histograms.T
    templates: list[Points] = []
    nearest = np.ones(len(clouds), similarities.dtype)  # each shape's distance to a medoid
    for _ in range(min(MAX_TEMPLATES, len(clouds))):
        if len(templates) >= MIN_TEMPLATES and time.monotonic() > deadline:
            break
        # Greedy k-medoids. The distances are squared, so that rare shapes get templates too.
        medoid = np.square(np.minimum(1 - similarities, nearest)).sum(axis=1).argmin()
        similarity = similarities[medoid]
        nearest = np.minimum(nearest, 1 - similarity)
        order = np.argsort(-np.where(similarity > DUPLICATE_SIMILARITY, 0, similarity))
        neighbors = [clouds[index] for index in order[order != medoid][: SHAPES_PER_TEMPLATE - 1]]
        if is_mirror_symmetric:
            neighbors = [np.concatenate([cloud, cloud * MIRROR]) for cloud in neighbors]
        # The template lies midway between the medoid and the nearest points of its neighbors.
        points = np.concatenate([clouds[medoid], upsample_points(clouds[medoid], 4096, rng)])
        points = points[downsample_evenly(points, 2048)]
        targets = [cloud[KDTree(cloud).query(points, 4)[1]].mean(axis=1) for cloud in neighbors]
        points = normalize_points((points + np.mean(targets, axis=0)) / 2)
        templates.append(upsample_points(points, 6144, rng))
    return build_template_arrays(np.stack(templates))
