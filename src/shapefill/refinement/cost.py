"""The one cost of every hypothesis: robust residuals of the points, rays and prediction."""

from typing import Any, NamedTuple

import numpy as np

from shapefill.geometry.arrays import Array, Points
from shapefill.refinement.evidence import Evidence

POINT_WEIGHT, FREE_WEIGHT, RAY_WEIGHT, PRIOR_WEIGHT = 1.25, 1.0, 0.65, 0.25
SURFACE_WEIGHT = 1.0
TYPES = ("box", "cylinder", "prism", "revolution", "vessel", "loft")
COMPLEXITIES = dict(zip(TYPES, (0.1, 0.1, 0.3, 0.27, -0.15, 0.55), strict=True))


class Probes(NamedTuple):
    """The points at which a signed distance is compared with the evidence."""

    points: Points
    targets: Array  # the expected signed distances
    deviations: Array
    weights: Array
    lower_bounds: Array  # of a residual: 0 if being inside is allowed
    upper_bounds: Array  # 0 if being outside is allowed
    is_ray: Array

    def compute_residuals(self, distances: Array, filled_distances: Array) -> Array:
        """Return (..., n) residuals. A silhouette is that of the solid without its cavity."""
        residuals = (
            np.where(self.is_ray, filled_distances, distances) - self.targets
        ) / self.deviations
        return np.minimum(np.maximum(residuals, self.lower_bounds), self.upper_bounds)

    def extend_weights(self, count: int) -> Array:
        """Return `weights`, followed by those of `count` points on the hypothesis's own surface."""
        return np.append(self.weights, np.full(count, SURFACE_WEIGHT / count))


def compute_cost(residuals: Array, weights: Array) -> Array:
    """Return the (...) negative log-likelihood of (..., n) Cauchy-distributed `residuals`."""
    return np.log1p(np.square(residuals)) @ weights


def build_probes(evidence: Evidence, tangents: Points) -> Probes:
    """Return the probes of `evidence`, with the `tangents` of its rays to one hypothesis.

    A measured point is probed in front of its surface, so that it cannot match the other side.
    """
    noise, offset, inf = evidence.noise, 0.7 * evidence.voxel_size, np.inf
    fronts = evidence.points[: len(evidence.normals)] + offset * evidence.normals
    groups: list[tuple[Any, ...]] = [
        (fronts, offset, noise, POINT_WEIGHT, -inf, inf, 0),
        (evidence.free_points, 0, noise, FREE_WEIGHT, -inf, 0, 0),
        (tangents, 0, noise, RAY_WEIGHT, np.where(evidence.rays.is_silhouette, -inf, 0), inf, 1),
        (evidence.prior_points, 0, evidence.prior_deviations, PRIOR_WEIGHT, -inf, inf, 0),
    ]
    counts = [len(group[0]) for group in groups]
    columns = np.empty((6, sum(counts)), np.float32)
    blocks = np.split(columns, np.cumsum(counts[:-1]), axis=1)
    for block, (_, *values) in zip(blocks, groups, strict=True):
        for row, value in zip(block, values, strict=True):
            row[:] = value
        block[2] /= max(block.shape[1], 1)
    return Probes._make([np.vstack([group[0] for group in groups]), *columns[:5], columns[5] > 0])
