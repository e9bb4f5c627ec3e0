"""Selection of a frame's support plane: the table or the ground that its objects stand on."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator
from scipy.spatial import KDTree

from shapefill.geometry.arrays import Array, Points
from shapefill.geometry.distances import compute_size
from shapefill.geometry.planes import Plane
from shapefill.geometry.sampling import sample_points
from shapefill.geometry.transforms import transform_points
from shapefill.geometry.views import View
from shapefill.segmentation.planes import find_planes, fit_plane, orient_plane
from shapefill.segmentation.viewpoint import Viewpoint, estimate_viewpoint

PLANE_TOLERANCE = 0.008  # of the frame's median range
CANDIDATE_COUNT = 6
NEIGHBOR_COUNT = 10
MAX_RELIEF = 0.45  # a neighborhood's RMS height over its RMS radius: 0 if level, 0.7 if vertical
MIN_SUPPORT_FRACTION, MIN_SUPPORT_POINTS = 0.015, 20
MIN_ORIENTATION_WEIGHT = 0.15
CLEARANCE_NOISES = 4.0  # the height above which a point is off the plane
SAMPLE_SIZE, OBJECT_SAMPLE_SIZE = 6000, 200
MAD_TO_SIGMA = 1.4826
MAX_BASE_HEIGHT = 0.25  # of an object's height above a plane that it stands on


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

    def count_standing(support: Support) -> float:
        """Return the number of `objects` that stand on `support`, less those that it cuts."""
        tree, score = KDTree(support.points), 0.0
        for points in objects:
            if np.mean(support.plane.compute_heights(points) < -2 * tolerance) > 0.2:
                score -= 0.5
            else:  # a neighbor may hide the base, so its distance reduces the score gradually
                distance = np.quantile(tree.query(points)[0], 0.1)
                score += float(np.exp(-2 * (distance / (compute_size(points) + tolerance))))
        return score

    supports = list_supports(sample, tolerance, viewpoint, rng)
    return select_support(supports, viewpoint.up, count_standing)


def select_support(
    supports: list[Support], up: Array, compute_score: Callable[[Support], float]
) -> Support | None:
    """Return the support with the best product of its score, its size and its level."""
    best_score, best = 0.0, None
    for support in supports:
        weight = MIN_ORIENTATION_WEIGHT + max(support.plane.normal @ up, 0) ** 2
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
            sides = [plane] if up is not None else [plane, Plane(-plane.normal, -plane.offset)]
            if up is None and (sensor := viewpoint.sensor) is not None:
                sides = [orient_plane(plane, plane.normal * plane.compute_heights(sensor))]
            supports += [refine_support(side, inliers) for side in sides]
    return supports


def refine_support(plane: Plane, points: Points) -> Support:
    """Refit `plane` to those of its (n, 3) `points` that are within 2.5 standard deviations."""
    for _ in range(3):
        heights = plane.compute_heights(points)
        deviations = np.abs(heights - np.median(heights))
        noise = MAD_TO_SIGMA * float(np.median(deviations))
        plane = orient_plane(fit_plane(points[deviations <= 2.5 * noise]), plane.normal)
    return Support(plane, points, noise)


def measure_support(plane: Plane, sample: Points, tolerance: float) -> Support:
    """Return a known `plane` with its points. If the sensor missed it, it is under all `sample`."""
    heights = plane.compute_heights(sample)
    if (is_near := np.abs(heights) < tolerance).mean() > 2 * MIN_SUPPORT_FRACTION:
        return Support(plane, sample[is_near], refine_support(plane, sample[is_near]).noise)
    return Support(plane, sample - np.outer(heights, plane.normal), 0.0)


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


def find_view_support(
    points: Points, views: Sequence[View], up: Array | None, rng: Generator
) -> Support | None:
    """Return the plane, outside the first mask of `views`, that the object's `points` stand on."""
    view = views[0]
    if view.mask is None:
        return None
    background = sample_points(view.back_project(~view.mask & (view.depths > 0)), SAMPLE_SIZE, rng)
    viewpoint = estimate_viewpoint(background, view.position, up, view)
    support = find_support(background, [points[:OBJECT_SAMPLE_SIZE]], viewpoint, rng)
    if support is None:
        return None
    # The plane may also be a wall behind the object, or a table under a gripper that holds it.
    low, high = np.quantile(support.plane.compute_heights(points), [0.02, 0.98])
    is_level = viewpoint.is_up_known or support.plane.normal @ viewpoint.up > 0
    return support if is_level and abs(low) < MAX_BASE_HEIGHT * high else None
