"""Rotates complete shapes, in any heading and with any up axis, into one frame.

A core of shapes is aligned incrementally and set upright. The other shapes are fitted to it.
Last, the 180° ambiguities of shapes that are nearly the same from both sides are resolved.
"""

import numpy as np

from shapefill.geometry.arrays import Array, Points
from shapefill.progress import Progress
from shapefill.training.augmentation import normalize_to_unit_box
from shapefill.training.collection import compute_descriptors
from shapefill.training.common_frame import find_common_frame
from shapefill.training.rotation_search import (
    Atlas,
    RotationPrior,
    compute_asymmetry,
    create_mirror_scorer,
    find_best_rotation,
    standardize_cloud,
)

CORE_SHAPE_COUNT = 48
SEED_CANDIDATE_COUNT = 9
MAX_ASYMMETRY = 0.04
REFERENCE_COUNT = 400  # the shapes that every shape is compared with
FLIPS = np.array([[-1, -1, 1], [1, -1, -1], [-1, 1, -1]])  # the diagonals of 180° rotations
MAX_LOG_ODDS_LOSS = 3.5


def refit_rotations(
    clouds: list[Points], rotations: Array, is_symmetric: bool, has_exact_axes: bool
) -> tuple[Atlas, Array]:
    """Fit each cloud to all the others. Those past the end of `rotations` are added first."""
    atlas, fitted = Atlas(len(clouds), is_symmetric), dict(enumerate(rotations))
    for index, rotation in fitted.items():
        atlas.set_component(index, rotation, clouds[index])
    for index in np.roll(range(len(clouds)), -len(rotations)).tolist():
        others = np.array([rotation for other, rotation in fitted.items() if other != index])
        prior = RotationPrior(others, has_exact_axes)
        fitted[index] = find_best_rotation(atlas.create_scorer(clouds[index], index), prior)
        atlas.set_component(index, fitted[index], clouds[index])
    return atlas, np.array(list(fitted.values()))


def select_shapes_to_flip(descriptors: Array, flip: Array) -> Array:
    """Return an (n,) mask of the shapes to flip so that similar shapes face the same way.

    An eigenvector decides for all shapes at once, so a cluster cannot stay reversed merely
    because its members agree with one another.
    """
    original = descriptors.reshape(len(descriptors), -1)
    flipped = np.flip(descriptors, tuple(1 + np.flatnonzero(flip < 0))).reshape(original.shape)
    references = original[:REFERENCE_COUNT].T
    distances, flipped_distances = 1 - original @ references, 1 - flipped @ references
    min_distances = np.minimum(distances, flipped_distances)
    affinity = (flipped_distances - distances) / (min_distances + 1e-3) ** 2
    np.fill_diagonal(affinity, 0)
    scales = (np.abs(affinity[:REFERENCE_COUNT]).sum(axis=1) + 1e-9) ** -0.5
    eigenvector = np.linalg.eigh(scales[:, None] * affinity[:REFERENCE_COUNT] * scales)[1][:, -1]
    mask = affinity @ (scales * eigenvector) < 0
    return mask if mask.mean() < 0.5 else ~mask


def resolve_flips(clouds: list[Points], rotations: Array, prior: RotationPrior) -> Array:
    """Return (n, 3, 3) `rotations`, flipped where that improves agreement and `prior` allows it."""
    for flip in FLIPS:
        # Scaled to a cube, so that proportions do not dominate the details.
        pairs = zip(clouds, rotations, strict=True)
        cubes = [2 * normalize_to_unit_box(cloud @ rotation.T) - 1 for cloud, rotation in pairs]
        flipped = flip[:, None] * rotations
        is_allowed = prior.get_log_odds(flipped) > prior.get_log_odds(rotations) - MAX_LOG_ODDS_LOSS
        mask = select_shapes_to_flip(compute_descriptors(cubes), flip) & is_allowed
        rotations = np.where(mask[:, None, None], flipped, rotations)
    return rotations


def align_clouds(
    clouds: list[Points], file_up: Array | None, has_exact_axes: bool, progress: Progress
) -> Array:
    """Return (n, 3, 3) rotations that align `clouds`, with +Z up and any mirror plane at y = 0.

    The clouds, of one category, and their points are in random order. `file_up` is the (3,) up
    axis of most files, if known. For `has_exact_axes`, see `RotationPrior`.
    """
    progress("aligning shapes", 0)
    clouds = [standardize_cloud(cloud) for cloud in clouds]
    # The shapes with the most typical proportions come first.
    variances = [np.linalg.eigvalsh(np.cov(cloud.T)) for cloud in clouds[:CORE_SHAPE_COUNT]]
    deviations = np.sqrt(np.abs(variances))
    order = np.argsort(np.abs(deviations - np.median(deviations, 0)).sum(axis=1), kind="stable")
    candidates = [clouds[index] for index in order[:SEED_CANDIDATE_COUNT]]
    # If most have a mirror plane, the first of the more symmetric half is the seed.
    prior = RotationPrior(np.empty((0, 3, 3)), has_exact_axes)
    planes = [find_best_rotation(create_mirror_scorer(cloud), prior) for cloud in candidates]
    asymmetries = np.array(list(map(compute_asymmetry, planes, candidates, strict=True)))
    is_symmetric = bool(np.median(asymmetries) <= MAX_ASYMMETRY)
    seed_index = int(np.argmax(asymmetries <= np.median(asymmetries))) if is_symmetric else 0
    order[[0, seed_index]] = order[[seed_index, 0]]
    core = [clouds[index] for index in order]

    core_rotations = (planes[seed_index] if is_symmetric else np.eye(3))[None]
    for _ in range(2):
        _, core_rotations = refit_rotations(core, core_rotations, is_symmetric, has_exact_axes)
    frame, is_symmetric = find_common_frame(core, core_rotations, file_up, is_symmetric)
    core_rotations = frame @ core_rotations
    for _ in range(2):
        atlas, core_rotations = refit_rotations(core, core_rotations, is_symmetric, has_exact_axes)

    rotations = list(core_rotations[np.argsort(order)])
    prior = RotationPrior(core_rotations, has_exact_axes)
    for index in range(len(core), len(clouds)):
        progress("aligning shapes", index / len(clouds))
        rotations.append(find_best_rotation(atlas.create_scorer(clouds[index], index), prior))
    return resolve_flips(clouds, np.array(rotations), prior)
