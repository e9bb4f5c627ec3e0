"""Rotates complete shapes, in any heading and with any up axis, into one frame.

A core of shapes is aligned incrementally and set upright. The other shapes are fitted to it.
Last, the 180° ambiguities of shapes that are nearly the same from both sides are resolved.
"""

import numpy as np
from scipy.spatial import ConvexHull

from shapefill.geometry.arrays import Array, Points
from shapefill.geometry.transforms import build_basis, build_z_rotation
from shapefill.geometry.triangles import compute_area_normals
from shapefill.progress import Progress
from shapefill.training.augmentation import normalize_to_unit_box
from shapefill.training.collection import compute_descriptors
from shapefill.training.rotation_search import (
    AXES,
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
UP_AXIS_WEIGHTS = np.array([0.7, 0.98, 1, 0.7, 0.7, 0.7])  # files mostly have +Y or +Z up
MIN_CLUSTER_COSINE = np.cos(np.radians(20))
MAX_SAMPLE_COUNT = 64  # of the shapes that vote on an up axis
POOLED_POINT_COUNT = 20_000
MAX_POOLED_ASYMMETRY = 0.025


def compute_hull_area(points: Array) -> float:
    return ConvexHull(points, qhull_options="QJ").volume if len(points) > 3 else 0.0


def cluster_directions(directions: Array, weights: Array) -> tuple[Array, Array]:
    """Return the cluster means of (shapes, k, 3) directions and their votes, most votes first."""
    weights = np.tile(weights, len(directions)) / len(directions)
    directions = directions.reshape(-1, 3)
    adjacency = directions @ directions.T > MIN_CLUSTER_COSINE
    means, votes = [], []
    while adjacency.any():
        members = adjacency[(adjacency @ weights).argmax()].copy()
        total = weights[members] @ directions[members]
        means.append(total / np.linalg.norm(total))
        votes.append(weights[members].sum())
        adjacency[members] = adjacency[:, members] = False
    return np.array(means), np.array(votes)


def score_up_direction(up: Array, clouds: list[Points], pooled: Points) -> float:
    """Return how plausible it is that standardized `clouds`, sampled in `pooled`, stand on `up`."""
    fractions = []  # the area of each support polygon, over that of the footprint
    for cloud in clouds:
        upright = cloud @ build_basis(up).T
        is_low = upright[:, 2] <= upright[:, 2].min() + 0.15
        footprint_area = max(compute_hull_area(upright[:, :2]), 1e-6)
        fractions.append(compute_hull_area(upright[is_low, :2]) / footprint_area)
    # Few objects are the same upside down, so a mirror plane's normal is not up.
    asymmetry = compute_asymmetry(np.roll(build_basis(up), -1, axis=0), pooled)
    return float((np.mean(fractions) + 0.05) * np.clip(asymmetry, 0.01, 0.05))


def find_up_direction(
    clouds: list[Points], rotations: Array, pooled: Points, file_up: Array | None
) -> Array:
    """Return the direction on which the files' axes agree; stability breaks ties."""
    if file_up is not None:
        return cluster_directions((rotations @ file_up)[:, None], np.ones(1))[0][0]
    directions, votes = cluster_directions(AXES @ rotations.mT, UP_AXIS_WEIGHTS)
    if votes[0] < 0.5:  # the candidates are instead the largest faces of the convex hulls
        normals, areas = [], []
        for cloud in clouds:
            hull = ConvexHull(cloud, qhull_options="QJ")
            face_areas = np.linalg.norm(compute_area_normals(cloud[hull.simplices]), axis=1)
            largest = np.argsort(-face_areas)[:24]
            normals.append(-hull.equations[largest, :3])
            areas.append(face_areas[largest])
        directions = cluster_directions(np.concatenate(normals)[None], np.concatenate(areas))[0][:6]
        votes = np.ones(len(directions))
    is_candidate = votes > 0.8 * votes[0]
    directions, votes = directions[is_candidate], votes[is_candidate]
    scores = [score_up_direction(up, clouds[:16], pooled) for up in directions]
    return directions[np.argmax(votes**4 * scores)]


def find_common_frame(
    clouds: list[Points], rotations: Array, file_up: Array | None, is_symmetric: bool
) -> tuple[Array, bool]:
    """Return the rotation to +Z up for standardized `clouds` that `rotations` have aligned.

    It keeps most files' heading, unless symmetric shapes have a vertical mirror plane to put at
    y = 0. The second value is whether they do.
    """
    aligned = [cloud @ rotation.T for cloud, rotation in zip(clouds, rotations, strict=True)]
    pooled = np.concatenate([cloud[: POOLED_POINT_COUNT // len(clouds)] for cloud in aligned])
    upright = build_basis(find_up_direction(aligned, rotations, pooled, file_up))

    # The files' x faces forward. Failing that, their y, which in RAS is anterior.
    forwards, votes = cluster_directions((upright @ rotations).mT[:, :2], np.array([1, 0.9]))
    x, y, _ = forwards[np.argmax(votes * (np.abs(forwards[:, 2]) < 0.7))]
    angles = np.radians([0, -90, *range(-90, 90)])
    frames = build_z_rotation(angles - np.arctan2(y, x)) @ upright
    asymmetries = np.array([compute_asymmetry(frame, pooled) for frame in frames])
    is_symmetric = is_symmetric and bool(asymmetries.min() < MAX_POOLED_ASYMMETRY)
    asymmetries[:2] -= [0.004, 0.003]  # sampling noise must not override the files' own heading
    return frames[asymmetries.argmin() if is_symmetric else 0], is_symmetric


def estimate_up_axis(clouds: list[Points]) -> Array:
    """Return the (3,) axis that is most plausibly up in all of `clouds`, of any categories."""
    indices = np.linspace(0, len(clouds) - 1, min(len(clouds), MAX_SAMPLE_COUNT)).astype(int)
    samples = [standardize_cloud(clouds[index]) for index in indices]
    scores = [[score_up_direction(up, [cloud], cloud) for up in AXES] for cloud in samples]
    return AXES[np.argmax(np.log(scores).mean(axis=0) + 4 * np.log(UP_AXIS_WEIGHTS))]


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
