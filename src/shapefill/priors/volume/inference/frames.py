"""The position of the network's grid around a scan."""

from functools import cache
from typing import NamedTuple

import numpy as np
from scipy import ndimage
from scipy.spatial.transform import Rotation

from shapefill.geometry import transforms
from shapefill.geometry.arrays import Array, Points
from shapefill.geometry.planes import Plane
from shapefill.registration.search import SIZE_TOLERANCE, RegistrationHints

INITIAL_MARGIN, FITTED_MARGIN = 1.35, 1.13  # the grid's half side over the shape's
MIN_UP_LENGTH = 0.6  # of the predicted up vector, which is shorter when uncertain
NORMAL_COUNT = 600
CUBE_ROTATIONS = Rotation.create_group("O").as_matrix().round()
UP_ROTATIONS = CUBE_ROTATIONS[np.unique(CUBE_ROTATIONS[:, 2] + 0, axis=0, return_index=True)[1]]
MIRRORS = np.array([np.diag([x, y, 1]) for x in (1, -1) for y in (1, -1)])


class GridFrame(NamedTuple):
    """The grid spans [-1, 1]³."""

    to_grid: Array  # (4, 4) similarity from the cloud's frame
    is_fitted: bool  # to the complete shape, and not only to the scan
    is_upright: bool  # +Z is up


def build_initial_frame(points: Points, hints: RegistrationHints, plane: Plane | None) -> GridFrame:
    """Return a frame around (n, 3) `points`, with room for the rest of the object.

    It reaches down to `plane`, and if up is known, it has the heading of the hints' pose.
    """
    rotation = np.eye(3)
    if hints.initial_pose is not None and hints.upright:
        x, y = hints.initial_pose[:2, 0]
        rotation = transforms.build_z_rotation(np.array(-np.arctan2(y, x)))
    if plane is not None:
        points = np.vstack([points, points - np.outer(plane.compute_heights(points), plane.normal)])
    points = points @ rotation.T
    center = transforms.compute_box_center(points)
    half_size = INITIAL_MARGIN * float(np.linalg.norm(points - center, axis=1).max())
    to_grid = transforms.build_similarity(rotation, 1 / half_size, -center / half_size)
    return GridFrame(to_grid, False, hints.upright)


@cache
def build_search_rotations() -> list[Array]:
    """Return the candidates of a coarse-to-fine search, up to the symmetries of a cube."""
    rng = np.random.default_rng(0)
    offsets = [rng.normal(0, step, (48, 3)) for step in (0.08, 0.035, 0.015)]
    return [Rotation.random(400, rng=rng).as_matrix()] + [
        Rotation.from_rotvec(np.vstack([np.zeros(3), offset])).as_matrix() for offset in offsets
    ]


def find_dominant_axes(probability: Array, keep_z: bool) -> Array:
    """Return the (3, 3) rotation nearest the identity that puts most normals on the axes."""
    gradient = np.stack(np.gradient(ndimage.gaussian_filter(probability, 0.8))).reshape(3, -1)
    weights = np.square(gradient).sum(axis=0)
    indices = np.flatnonzero(weights > weights.max() / 16)
    if not len(indices):
        return np.eye(3)
    indices = indices[:: 1 + len(indices) // NORMAL_COUNT]
    normals, weights = gradient[:, indices] / np.sqrt(weights[indices]), weights[indices]

    def select_best(rotations: Array) -> Array:
        squares = np.square(rotations.astype(np.float32) @ normals)
        return rotations[(np.square(np.square(squares)).sum(axis=1) @ weights).argmax()]

    if keep_z:
        return select_best(transforms.build_z_rotation(np.radians(np.arange(-45, 45, 0.5))))
    rotation = np.eye(3)
    for candidates in build_search_rotations():
        rotation = select_best(candidates @ rotation)
    equivalents = CUBE_ROTATIONS @ rotation
    return equivalents[np.trace(equivalents, axis1=1, axis2=2).argmax()]


def fit_frame(
    frame: GridFrame, probability: Array, up: Array, hints: RegistrationHints
) -> GridFrame:
    """Return a frame on the dominant axes and the box of a predicted shape.

    `probability` is its (n, n, n) occupancy in `frame`, and `up` its predicted (3,) up vector.
    """
    rotation, is_upright = find_dominant_axes(probability, hints.upright), frame.is_upright
    if not is_upright and np.linalg.norm(up) > MIN_UP_LENGTH:
        equivalents = CUBE_ROTATIONS @ rotation
        rotation, is_upright = equivalents[(equivalents[:, 2] @ up).argmax()], True
    voxels = np.argwhere(probability >= 0.5 * probability.max())
    centers = ((voxels + 0.5) * (2 / len(probability)) - 1) @ rotation.T
    low, high = np.percentile(centers, [0.05, 99.95], axis=0)
    half_size = FITTED_MARGIN * max((high - low).max() / 2, 0.1)
    if hints.size is not None:
        expected = FITTED_MARGIN * hints.size / 2 * float(transforms.get_scale(frame.to_grid))
        half_size = max(half_size, (1 - SIZE_TOLERANCE) * expected)
    refit = transforms.build_similarity(rotation, 1 / half_size, -(low + high) / 2 / half_size)
    return GridFrame(refit @ frame.to_grid, True, is_upright)
