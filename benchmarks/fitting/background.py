"""Fit `segmentation.background.WEIGHTS`, which tell a floor or a wall from a face of an object.

python benchmarks fitting.background DATA
"""

from pathlib import Path

import cyclopts
import numpy as np
from common.clutter_scans import load_shapes, sample_dense_points, simulate_cluttered_scan
from numpy.random import Generator
from scipy.optimize import minimize
from scipy.spatial import KDTree

from shapefill.geometry.arrays import Array
from shapefill.geometry.shape import Shape
from shapefill.geometry.transforms import get_rotation, transform_points
from shapefill.segmentation.background import describe_candidates, normalize_for_planes

SHAPE_COUNTS = {"general": 300, "table": 80, "chair": 140, "airplane": 40, "car": 10}
CLUTTER = ("none", "none", "none", "floor", "wall", "corner")
FALSE_POSITIVE_COST = 5.0  # removing a table top is worse than keeping a floor
RIDGE_PENALTY = 0.05


def collect_examples(shape: Shape, rng: Generator) -> list[tuple[dict[str, float], bool]]:
    """Return the features of each candidate plane in scans of `shape`, and if it is background."""
    dense, examples = sample_dense_points(shape, rng), []
    for clutter in CLUTTER:
        scan = simulate_cluttered_scan(dense, clutter, rng)
        to_local, even = normalize_for_planes(rng.permutation(scan.points))
        up = get_rotation(to_local)[:, 2] if rng.random() < 0.4 else None
        sensor = transform_points(to_local, scan.sensor)[0] if rng.random() < 0.3 else None
        nearest = KDTree(transform_points(to_local, scan.points)).query(even)[1]
        for (plane, thickness, _), features in describe_candidates(even, up, sensor, rng):
            is_on_plane = np.abs(plane.compute_heights(even)) < thickness
            examples.append((features, scan.is_background[nearest[is_on_plane]].mean() > 0.5))
    return examples


def fit_logistic_regression(features: Array, labels: Array) -> Array:
    signs, costs = np.where(labels, 1, -1), np.where(labels, 1, FALSE_POSITIVE_COST)

    def compute_loss(weights: Array) -> float:
        losses = np.logaddexp(0, -signs * (features @ weights))
        return costs @ losses + RIDGE_PENALTY * weights @ weights

    return minimize(compute_loss, np.zeros(features.shape[1])).x


def main(data: Path) -> None:
    """Print the weights, and their errors on the quarter of the shapes that they were not fit to.

    Parameters
    ----------
    data
        A directory with train/CATEGORY.
    """
    rng, examples = np.random.default_rng(0), []
    for category, count in SHAPE_COUNTS.items():
        shapes = load_shapes(data / "train" / category)
        for index in rng.choice(len(shapes), count, replace=False):
            is_validation = rng.random() < 0.25
            examples += [(*row, is_validation) for row in collect_examples(shapes[index], rng)]
    rows, labels, is_validation = map(np.array, zip(*examples, strict=True))
    features = np.array([list(row.values()) for row in rows])
    weights = fit_logistic_regression(features[~is_validation], labels[~is_validation])
    print(dict(zip(rows[0], weights.round(2).tolist(), strict=True)))
    predicted, labels = features[is_validation] @ weights > 0, labels[is_validation]
    print(f"backgrounds found: {predicted[labels].sum()} of {labels.sum()}")
    print(f"object faces taken for background: {predicted[~labels].sum()} of {(~labels).sum()}")


if __name__ == "__main__":
    cyclopts.run(main)
