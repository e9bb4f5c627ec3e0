"""Iterative closest point (ICP) registration of a batch of pose hypotheses.

A pose maps a model into the scan's frame, and errors are measured there: in the model's units,
shrinking the scan would always lower the error.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.ndimage import distance_transform_edt

from shapefill.geometry.arrays import Array, Points
from shapefill.geometry.transforms import build_similarity, build_z_rotation, transform_points

type ScaleRange = tuple[Array | float, Array | float]
"""The minimum and maximum scale of a pose, each a number or one value per hypothesis."""

UNBOUNDED_SCALE = (1e-9, np.inf)


class Correspondences(NamedTuple):
    """Pairs of points that coincide under the correct pose, for h hypotheses."""

    model: Points  # (h, n, 3) in the model's frame
    scan: Points  # (h, n, 3) or (n, 3)
    weights: Array  # (h, n)


type Matcher = Callable[[Array], Correspondences]
"""Maps (h, 4, 4) poses to their nearest-neighbor correspondences."""


def fit_similarity(
    pairs: Correspondences, upright: bool = False, scales: ScaleRange = UNBOUNDED_SCALE
) -> Array:
    """Return the (h, 4, 4) least-squares poses (Umeyama 1991), with a scale within `scales`.

    If `upright`, the rotation is about Z only.
    """
    weights = (pairs.weights / pairs.weights.sum(-1, keepdims=True))[..., None, :]
    model_mean, scan_mean = weights @ pairs.model, weights @ pairs.scan
    model = pairs.model - model_mean
    weighted = model * weights.mT
    covariance = ((pairs.scan - scan_mean).mT @ weighted).astype(float)
    if upright:
        sine = covariance[..., 1, 0] - covariance[..., 0, 1]
        rotation = build_z_rotation(np.arctan2(sine, covariance[..., 0, 0] + covariance[..., 1, 1]))
    else:
        left, _, right = np.linalg.svd(covariance)
        left[..., 2] *= np.linalg.det(left @ right)[..., None]
        rotation = left @ right
    variance = np.einsum("...ni,...ni->...", weighted, model)
    scale = np.clip((rotation * covariance).sum((-2, -1)) / np.maximum(variance, 1e-30), *scales)
    translation = scan_mean - scale[..., None, None] * model_mean @ rotation.mT
    return build_similarity(rotation, scale, translation[..., 0, :])


def run_icp(
    poses: Array,
    matcher: Matcher,
    step_count: int,
    huber_delta: float = np.inf,
    upright: bool = False,
    scales: ScaleRange = UNBOUNDED_SCALE,
    momentum: float = 0.0,
) -> tuple[Array, Array]:
    """Return the refined (h, 4, 4) `poses` and their (h,) mean squared errors, in scan units.

    The loss is pseudo-Huber, so distances well above `huber_delta` have little influence.
    `upright` and `scales` are those of `fit_similarity`. `momentum` is Nesterov's.
    """
    previous = poses
    for step in range(step_count + 1):
        # The first step is too large to extrapolate, and the last ones measure the error.
        pairs = matcher(poses + momentum * (1 < step < step_count - 1) * (poses - previous))
        previous = poses
        residuals = transform_points(poses.astype(pairs.model.dtype), pairs.model) - pairs.scan
        squared = np.einsum("...i,...i->...", residuals, residuals)
        robust_weights = 1 / np.sqrt(1 + squared / huber_delta**2)
        if step < step_count:
            reweighted = pairs._replace(weights=pairs.weights * robust_weights)
            poses = fit_similarity(reweighted, upright, scales)
    losses = 2 * squared * robust_weights / (1 + robust_weights)
    return poses, (pairs.weights * losses).sum(-1) / pairs.weights.sum(-1)


def build_bidirectional_matcher(
    models: Points, scan: Points, coverage_weight: float, query_count: int | None = None
) -> Matcher:
    """Return an exact matcher between small (h, m, 3) `models` and an (n, 3) `scan` near 0.

    The model-to-scan pairs weigh `coverage_weight` in total, and the scan-to-model pairs 1. Only
    the first `query_count` points of each cloud are queries; any point can be a neighbor.
    """
    models, scan = models.astype(np.float32), scan.astype(np.float32)
    model_queries = models[:, :query_count]
    scan_queries = np.tile(scan[:query_count], (len(models), 1, 1))
    sizes = [scan_queries.shape[1], model_queries.shape[1]]
    weights = np.tile((np.array([1, coverage_weight]) / sizes).repeat(sizes), (len(models), 1))
    model_indices = np.arange(len(models))[:, None]

    def find_correspondences(poses: Array) -> Correspondences:
        posed = transform_points(poses.astype(np.float32), models)
        model_neighbors = models[model_indices, find_nearest_indices(scan[:query_count], posed)]
        scan_neighbors = scan[find_nearest_indices(posed[:, :query_count], scan)]
        return Correspondences(
            np.concatenate([model_neighbors, model_queries], axis=1),
            np.concatenate([scan_queries, scan_neighbors], axis=1),
            weights.astype(np.float32),
        )

    return find_correspondences


def find_nearest_indices(queries: Points, points: Points) -> Array:
    """Return each query's nearest index. On small clouds a matrix product is faster than a tree."""
    lifted = np.concatenate([points, -0.5 * np.square(points).sum(-1, keepdims=True)], axis=-1)
    padded = np.concatenate([queries, np.ones_like(queries[..., :1])], axis=-1)
    return (padded @ np.ascontiguousarray(lifted.mT)).argmax(-1)


class NearestGrid:
    """Approximate nearest-neighbor lookup tables for (t, m, 3) `clouds`, over one shared grid.

    Lookups are accurate to about `cell_size`, within `margin` of the clouds' bounding box.
    """

    def __init__(self, clouds: Points, cell_size: float, margin: float) -> None:
        self.clouds, self.cell_size = clouds.astype(np.float32), cell_size
        self.origin = self.clouds.min((0, 1)) - margin
        extents = self.clouds.max((0, 1)) + margin - self.origin
        self.shape = np.ceil(extents / cell_size).astype(int) + 1
        self.tables = np.empty((len(clouds), self.shape.prod()), dtype=np.int32)
        for table, cloud in zip(self.tables, self.clouds, strict=True):
            point_indices = np.full(self.shape, -1, dtype=np.int32)
            point_indices.flat[self.compute_cell_indices(cloud)] = np.arange(len(cloud))
            nearest_cells = distance_transform_edt(
                point_indices < 0, return_distances=False, return_indices=True
            )
            table[:] = point_indices[tuple(nearest_cells)].ravel()

    def compute_cell_indices(self, points: Points) -> Array:
        cells = ((points[..., axis] - self.origin[axis]) / self.cell_size for axis in range(3))
        pairs = zip(cells, self.shape.tolist(), strict=True)
        x, y, z = (np.clip(values, 0, size - 1).astype(np.intp) for values, size in pairs)
        return (x * self.shape[1] + y) * self.shape[2] + z

    def find_nearest(self, cloud_indices: Array, points: Points) -> Array:
        """Return (h, n) indices, for (h, n, 3) `points`, into the (h,) `cloud_indices` clouds."""
        return self.tables[cloud_indices[:, None], self.compute_cell_indices(points)]
