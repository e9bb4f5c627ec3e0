"""The up direction of a collection of shapes and, if they are aligned, their mirror plane."""

import numpy as np
from scipy.spatial import ConvexHull

from shapefill.geometry.arrays import Array, Points
from shapefill.geometry.transforms import build_basis, build_z_rotation
from shapefill.geometry.triangles import compute_area_normals
from shapefill.training.rotation_search import AXES, compute_asymmetry, standardize_cloud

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
