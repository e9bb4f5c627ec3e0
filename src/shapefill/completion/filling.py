"""Merging a scan and an estimated surface into one cloud of the requested density."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from scipy.spatial import KDTree

from shapefill.geometry.arrays import Array, Points
from shapefill.geometry.sampling import (
    downsample_by_voxel,
    downsample_evenly,
    downsample_jointly,
    sample_rows,
    upsample_points,
)

# Lengths are in the object's radii.
MIN_SCAN_DISTANCE = 0.02  # a generated point this near the scan would duplicate it
AREA_VOXEL_SIZE = 0.06  # areas are compared by counting occupied voxels
DUPLICATE_DISTANCE = 1e-5
MAX_GENERATED_POINTS = 100_000
MAX_UNIFORM_POINTS = 8000  # more are dense enough at random, and slow to distribute evenly
OVERSAMPLING = 1.07  # refinement moves some points together, and one of each pair is then dropped


class SurfaceEstimate(NamedTuple):
    """A complete surface. `adjust` refines generated points, given the observed ones."""

    points: Points
    adjust: Callable[[Points, Points], Points] = lambda observed, generated: generated


def fill_missing_surface(
    observed: Points, scan_size: int, estimate: SurfaceEstimate, count: int | None, rng: Generator
) -> tuple[Array | None, Points]:
    """Return the indices of `observed` to keep, and points where only `estimate` has a surface.

    `observed` is an (n, 3) random sample of the scan's `scan_size` inliers, in the object's radii.
    Together they are `count` distinct, evenly distributed points. Without `count`, the indices are
    None, which keeps the whole scan, and the generated points match its density.
    """
    surface, adjust = estimate
    tree = KDTree(observed[:20_000], balanced_tree=False)
    missing = surface[np.isinf(tree.query(surface, distance_upper_bound=MIN_SCAN_DISTANCE)[0])]
    if count is None:
        generated = match_density(missing, observed, scan_size, rng)
        return None, adjust(observed, generated)
    indices = downsample_by_voxel(observed, 0.7 / (count + len(missing)) ** 0.5)
    candidates = np.concatenate([observed[indices], missing])
    if len(candidates) < 2 * count:
        uniform = candidates[downsample_by_voxel(candidates, MIN_SCAN_DISTANCE)]
        missing = np.concatenate([missing, upsample_points(uniform, 2 * count, rng)])
    indices, generated = select_evenly(observed, indices, missing, round(OVERSAMPLING * count))
    adjusted = adjust(observed[indices], generated)
    # A point that refinement moved onto another keeps its original position.
    is_duplicate = np.ones(len(indices) + len(adjusted), bool)
    merged = np.concatenate([observed[indices], adjusted])
    is_duplicate[downsample_by_voxel(merged, DUPLICATE_DISTANCE)] = False
    adjusted = np.where(is_duplicate[len(indices) :, None], generated, adjusted)
    return select_evenly(observed, indices, adjusted, count)


def select_evenly(
    observed: Points, indices: Array, generated: Points, count: int
) -> tuple[Array, Points]:
    """Return `count` evenly distributed points, as a subset of `indices` and of `generated`."""
    merged = np.concatenate([observed[indices], generated])
    distinct = downsample_by_voxel(merged, DUPLICATE_DISTANCE) - len(indices)
    generated = generated[distinct[distinct >= 0]]
    observed_subset, generated_subset = downsample_jointly(observed[indices], generated, count)
    return indices[observed_subset], generated[generated_subset]


def match_density(missing: Points, observed: Points, scan_size: int, rng: Generator) -> Points:
    """Return points on the `missing` surface at the scan's density, up to a maximum count."""
    if len(missing) < 8:
        return missing
    missing_area, observed_area = (
        len(downsample_by_voxel(points, AREA_VOXEL_SIZE)) for points in (missing, observed)
    )
    count = min(round(scan_size * missing_area / observed_area), MAX_GENERATED_POINTS)
    is_uniform = count <= MAX_UNIFORM_POINTS
    if len(missing) < (1.5 if is_uniform else 1) * count:
        uniform = missing[downsample_by_voxel(missing, MIN_SCAN_DISTANCE)]
        missing = np.concatenate([missing, upsample_points(uniform, 3 * count // 2, rng)])
    if not is_uniform:
        return sample_rows(missing, count, rng)
    return missing[downsample_evenly(missing, count)]
