"""Selection of a frame's support plane: the table or the ground that its objects stand on."""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator
from scipy.spatial import KDTree

from shapefill.geometry.arrays import Points
from shapefill.geometry.planes import Plane
from shapefill.geometry.sampling import estimate_spacing
from shapefill.scene.clusters import (
    Tolerances,
    build_plane_view,
    compute_size,
    find_standing_clusters,
)
from shapefill.scene.viewpoint import Viewpoint
from shapefill.segmentation.planes import find_planes, fit_plane, orient_plane

PLANE_TOLERANCE = 0.008  # of the frame's median range
CANDIDATE_COUNT = 6
NEIGHBOR_COUNT = 10
MAX_RELIEF = 0.45  # a neighborhood's RMS height over its RMS radius: 0 if level, 0.7 if vertical
MIN_SUPPORT_FRACTION, MIN_SUPPORT_POINTS = 0.015, 20
MIN_ORIENTATION_WEIGHT = 0.15
MAD_TO_SIGMA = 1.4826


@dataclass(frozen=True, eq=False)
class Support:
    plane: Plane
    points: Points  # a sample of its surface
    noise: float  # the standard deviation of their heights


def find_support(
    sample: Points, objects: list[Points] | None, viewpoint: Viewpoint, rng: Generator
) -> Support | None:
    """Return the plane that best explains where the frame's objects stand, or None.

    Parameters
    ----------
    sample
        (n, 3) distinct points of the frame, without those of `objects`.
    objects
        A sample of each object's points, or None if the objects are still unknown.
    """
    if len(sample) < MIN_SUPPORT_POINTS:
        return None
    ranges = viewpoint.compute_ranges(sample if objects is None else np.concatenate(objects))
    tolerance = PLANE_TOLERANCE * float(np.median(ranges))
    neighborhoods = sample[KDTree(sample).query(sample, NEIGHBOR_COUNT)[1]]
    neighborhoods -= neighborhoods.mean(axis=1, keepdims=True)
    radii = np.sqrt(np.square(neighborhoods).sum(axis=2).mean(axis=1))
    up = viewpoint.up if viewpoint.is_up_known else None
    best_score, best = 0.0, None
    for plane in find_planes(sample, tolerance, rng, up, CANDIDATE_COUNT):
        # Where a wall crosses the plane, its points are near the plane but not level with it.
        is_level = (neighborhoods @ plane.normal).std(axis=1) <= MAX_RELIEF * radii
        inliers = sample[is_level & (np.abs(plane.compute_heights(sample)) < tolerance)]
        if len(inliers) < max(MIN_SUPPORT_POINTS, MIN_SUPPORT_FRACTION * len(sample)):
            continue
        for oriented in list_orientations(plane, viewpoint):
            support = refine_support(oriented, inliers)
            if objects is None:
                score = score_clusters(support, sample, viewpoint, rng)
            else:
                score = score_objects(support, objects, tolerance)
            weight = MIN_ORIENTATION_WEIGHT + max(oriented.normal @ viewpoint.up, 0) ** 2
            if (score := score * weight * len(inliers)) > best_score:
                best_score, best = score, support
    return best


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


def score_clusters(support: Support, sample: Points, viewpoint: Viewpoint, rng: Generator) -> float:
    """Return a score that grows with the number and size of the clusters on `support`."""
    scale = float(np.median(viewpoint.compute_ranges(support.points)))
    clearance = max(PLANE_TOLERANCE * scale, 3 * support.noise)
    tolerances = Tolerances(scale, clearance, max(3 * estimate_spacing(sample), 2 * clearance))
    view = build_plane_view(support.plane, sample, support.points, viewpoint.sensor)
    return 1 + sum(
        len(members) ** 0.5
        for members in find_standing_clusters(view, tolerances, rng).objects
        if view.points[members, 2].min() < clearance + tolerances.link
    )


def score_objects(support: Support, objects: list[Points], tolerance: float) -> float:
    """Return the number of `objects` that stand on `support`, less those that it cuts."""
    tree, score = KDTree(support.points), 0.0
    for points in objects:
        heights = support.plane.compute_heights(points)
        if np.mean(heights < -2 * tolerance) > 0.2:
            score -= 0.5
        else:  # a neighbor may hide the base, so a gap reduces the score gradually
            gap = np.quantile(tree.query(points)[0], 0.1) / (compute_size(points) + tolerance)
            score += float(np.exp(-2 * gap))
    return score
