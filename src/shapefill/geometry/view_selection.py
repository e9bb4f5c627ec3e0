"""Selection of the few views that cover the most of what many views show."""

from collections.abc import Sequence

import numpy as np

from shapefill.geometry.arrays import Array, Points
from shapefill.geometry.sampling import compute_voxel_keys
from shapefill.geometry.views import View, compute_tolerances

MAX_OBJECT_VIEW_COUNT = 8
SAMPLE_COUNT = 1000
CELL_SIZE = 0.04  # of the range
REDUNDANCY = 0.25  # the value of observing a cell again from one side


def select_covering(clouds: Sequence[Points], positions: Sequence[Array], count: int) -> list[int]:
    """Return the sorted indices of the first of `clouds` and of the best others, `count` in all.

    Each cloud was measured from its entry in `positions`. A greedy search maximizes the number of
    cells that are observed, where a cell counts once for each side that it is observed from.
    """
    if len(clouds) <= count:
        return list(range(len(clouds)))
    points = np.concatenate(clouds)
    indices = np.repeat(np.arange(len(clouds)), [len(cloud) for cloud in clouds])
    if not len(points):
        return list(range(count))
    rays = np.array(positions)[indices] - points
    ranges = np.linalg.norm(rays, axis=1, keepdims=True)
    sides = np.rint(2 * rays / ranges).astype(int) @ [25, 5, 1]
    voxels = np.unique(
        compute_voxel_keys(points, CELL_SIZE * np.median(ranges)), return_inverse=True
    )[1]
    cells = np.unique(voxels * 125 + sides, return_inverse=True)[1]
    is_observed = np.zeros((len(clouds), cells.max() + 1), bool)
    is_observed[indices, cells] = True
    selected = [0]
    while len(selected) < count:
        gains = is_observed @ REDUNDANCY ** is_observed[selected].sum(axis=0)
        gains[selected] = -1
        selected.append(int(gains.argmax()))
    return sorted(selected)


def select_views(points: Points, views: Sequence[View]) -> tuple[View, ...]:
    """Return up to `MAX_OBJECT_VIEW_COUNT` of the `views` of an object's (n, 3) `points`."""
    if len(views) <= MAX_OBJECT_VIEW_COUNT:
        return tuple(views)
    sample = points[:SAMPLE_COUNT]
    clouds = [
        sample[np.abs(view.sample_rays(sample).clearances) < compute_tolerances(view, sample)]
        for view in views
    ]
    indices = select_covering(clouds, [view.position for view in views], MAX_OBJECT_VIEW_COUNT)
    return tuple(views[index] for index in indices)
