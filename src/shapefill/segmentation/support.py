"""Selection of a frame's support plane: the table or the ground that its objects stand on."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.random import Generator
from scipy.spatial import KDTree

from shapefill.geometry.arrays import Array, Points
from shapefill.geometry.distances import compute_size
from shapefill.geometry.planes import Plane
from shapefill.geometry.transforms import transform_points
from shapefill.segmentation.planes import find_planes, fit_plane, orient_plane
from shapefill.segmentation.viewpoint import Viewpoint

PLANE_TOLERANCE = 0.008  # of the frame's median range
CANDIDATE_COUNT = 6
NEIGHBOR_COUNT = 10
MAX_RELIEF = 0.45  # a neighborhood's RMS height over its RMS radius: 0 if level, 0.7 if vertical
MIN_SUPPORT_FRACTION, MIN_SUPPORT_POINTS = 0.015, 20
MIN_ORIENTATION_WEIGHT = 0.15
CLEARANCE_NOISES = 4.0  # the height above which a point is off the plane
SAMPLE_SIZE, OBJECT_SAMPLE_SIZE = 6000, 200
MAD_TO_SIGMA = 1.4826


@dataclass(frozen=True, eq=False)
class Support:
    plane: Plane
    points: Points  # a sample of its surface
    noise: float  # the standard deviation of their heights

    def transform(self, matrix: Array) -> Support:
        """Return the support after the (4, 4) rigid `matrix`."""
        points = transform_points(matrix, self.points)
        return Support(self.plane.transform(matrix), points, self.noise)


def find_support(
    sample: Points, objects: list[Points], viewpoint: Viewpoint, rng: Generator
) -> Support | None:
    """Return the plane that best explains where `objects` stand, or None.

    `sample` is (n, 3) distinct points of the background, and `objects` has a sample of each object.
    """
    tolerance = PLANE_TOLERANCE * viewpoint.compute_range(np.concatenate(objects))
    compute_score = partial(score_objects, objects=objects, tolerance=tolerance)
    return select_support(sample, tolerance, viewpoint, rng, compute_score)


def select_support(
    sample: Points,
    tolerance: float,
    viewpoint: Viewpoint,
    rng: Generator,
    compute_score: Callable[[Support], float],
) -> Support | None:
    """Return the plane of `sample` with the best product of its score, its size and its level."""
    best_score, best = 0.0, None
    for support in list_supports(sample, tolerance, viewpoint, rng):
        weight = MIN_ORIENTATION_WEIGHT + max(support.plane.normal @ viewpoint.up, 0) ** 2
        if (score := compute_score(support) * weight * len(support.points)) > best_score:
            best_score, best = score, support
    return best


def list_supports(
    sample: Points, tolerance: float, viewpoint: Viewpoint, rng: Generator
) -> list[Support]:
    """Return the large planes of `sample`, in each orientation that `viewpoint` allows."""
    if len(sample) < MIN_SUPPORT_POINTS:
        return []
    neighborhoods = sample[KDTree(sample).query(sample, NEIGHBOR_COUNT)[1]]
    neighborhoods -= neighborhoods.mean(axis=1, keepdims=True)
    radii = np.sqrt(np.square(neighborhoods).sum(axis=2).mean(axis=1))
    up, supports = viewpoint.up if viewpoint.is_up_known else None, []
    for plane in find_planes(sample, tolerance, rng, up, CANDIDATE_COUNT):
        # Where a wall crosses the plane, its points are near the plane but not level with it.
        is_level = (neighborhoods @ plane.normal).std(axis=1) <= MAX_RELIEF * radii
        inliers = sample[is_level & (np.abs(plane.compute_heights(sample)) < tolerance)]
        if len(inliers) >= max(MIN_SUPPORT_POINTS, MIN_SUPPORT_FRACTION * len(sample)):
            supports += [refine_support(p, inliers) for p in list_orientations(plane, viewpoint)]
    return supports


def list_orientations(plane: Plane, viewpoint: Viewpoint) -> list[Plane]:
    if viewpoint.is_up_known:
        return [plane]
    if viewpoint.sensor is None:
        return [plane, Plane(-plane.normal, -plane.offset)]
    return [orient_plane(plane, plane.normal * plane.compute_heights(viewpoint.sensor))]


def refine_support(plane: Plane, points: Points) -> Support:
    """Refit `plane` to those of its (n, 3) `points` that are within 2.5 standard deviations."""
    for _ in range(3):
        heights = plane.compute_heights(points)
        deviations = np.abs(heights - np.median(heights))
        noise = MAD_TO_SIGMA * float(np.median(deviations))
        plane = orient_plane(fit_plane(points[deviations <= 2.5 * noise]), plane.normal)
    return Support(plane, points, noise)


def score_objects(support: Support, objects: list[Points], tolerance: float) -> float:
    """Return the number of `objects` that stand on `support`, less those that it cuts."""
    tree, score = KDTree(support.points), 0.0
    for points in objects:
        heights = support.plane.compute_heights(points)
        if np.mean(heights < -2 * tolerance) > 0.2:
            score -= 0.5
        else:  # a neighbor may hide the base, so its distance reduces the score gradually
            distance = np.quantile(tree.query(points)[0], 0.1) / (compute_size(points) + tolerance)
            score += float(np.exp(-2 * distance))
    return score


def mask_off_support(points: Points, support: Support) -> Array:
    """Return the (n,) mask of an object's `points` without those of the table around its base.

    A mask's border rarely matches the depth edges, so it labels strips of the table too.
    """
    heights = support.plane.compute_heights(points)
    clearance = CLEARANCE_NOISES * support.noise
    is_kept = heights > clearance
    if is_kept.mean() < 0.5:  # the object is flat, or on a lower surface
        return np.ones(len(points), bool)
    base = KDTree(points[is_kept & (heights < 3 * clearance)])
    is_kept[~is_kept] = base.query(points[~is_kept])[0] < 1.5 * clearance
    return is_kept
