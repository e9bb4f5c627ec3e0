"""The inference rules for ultrasound sweeps of a spine, whose parts are levels from the head down.

`points` are (n, 3), and `length` is that of the templates, in the same units.
"""

from itertools import compress

import numpy as np
from scipy.spatial import KDTree

from shapefill.geometry.arrays import Array, Points
from shapefill.geometry.quadrics import compute_roughness
from shapefill.geometry.shape import Shape
from shapefill.io.files import select_points
from shapefill.morphometry.vertebra import compute_part_volumes
from shapefill.priors.octree.config import OctreeMetadata
from shapefill.segmentation.planes import find_planes

VOLUME_COST_WEIGHT = 0.6
MAX_VOLUME_COST = 0.24  # below the cost margin for up, on which volumes give no evidence
ADULT_VOLUME_RANGE = (0.9, 2.6)  # relative to the 5th percentile of each level
MAX_SINGLE_LEVEL_FRACTION = 1 / 3  # of the templates' length
MIN_SCANNED_FRACTION = 0.12  # of the echoes on the level that has the most
# Of a whole level: to the scanned levels' median if it is scanned, and otherwise to its neighbor.
MIN_SCANNED_VOLUME_RATIO, MIN_UNSCANNED_VOLUME_RATIO = 0.5, 0.8
WIDENING_ONSET, WIDENING_EXPONENT = 0.6, 1.3  # from benchmarks/fitting/spine_intervals.py

# Lengths are fractions of the templates' length, which is about 170 mm.
# The standard deviations, along its principal axes, of a sweep of about three levels or more.
MIN_DEVIATIONS, MAX_DEVIATIONS = (0.03, 0.06, 0.155), (0.11, 0.16, 0.4)
# By neighborhood radius, for a scan whose registration error is at the prior's limit.
MIN_ROUGHNESS = {0.058: 0.0062, 0.081: 0.0113}
PLANE_TOLERANCE, PLANE_POINT_COUNT = 0.006, 200
MAX_PLANAR_FRACTION = 0.88  # on three planes


def compute_volume_cost(relative_volumes: Array) -> float:
    """Penalize unequal vertebrae: a pose with one level too many yields an undersized one."""
    return min(VOLUME_COST_WEIGHT * np.ptp(np.log(relative_volumes + 0.1)), MAX_VOLUME_COST)


def has_distinctive_extents(points: Points, length: float) -> bool:
    deviations = np.sqrt(np.abs(np.linalg.eigvalsh(np.cov(points.T)))) / length
    return bool(np.all((deviations > MIN_DEVIATIONS) & (deviations < MAX_DEVIATIONS)))


def is_too_smooth(points: Points, length: float, relative_error: float) -> bool:
    """Posterior elements are curved at every scale, unlike most manufactured surfaces.

    `relative_error` is the registration error, as a fraction of the prior's limit.
    """
    for radius, min_roughness in MIN_ROUGHNESS.items():
        roughness = compute_roughness(points, radius * length)
        if roughness is not None and roughness < min_roughness * length * relative_error:
            return True
    return False


def is_polyhedral(points: Points, length: float) -> bool:
    """The corner of a room registers well to one lamina and its spinous process."""
    if len(points) < PLANE_POINT_COUNT:
        return False
    points, tolerance = points[:PLANE_POINT_COUNT], PLANE_TOLERANCE * length
    is_on_plane = np.zeros(len(points), bool)
    for plane in find_planes(points, tolerance, np.random.default_rng(0)):
        is_on_plane |= np.abs(plane.compute_heights(points)) < tolerance
    return bool(is_on_plane.mean() > MAX_PLANAR_FRACTION)


def compute_up_margin_factor(points: Points, length: float) -> float:
    """A cost is a mean over the covered levels, so its variance is inverse to their count.

    A single level can fit much better upside down, so its costs never decide.
    """
    fraction = np.sqrt(12) * points[:, 2].std() / length
    return np.inf if fraction < MAX_SINGLE_LEVEL_FRACTION else float(min(fraction, 1) ** -0.5)


def compute_widening(relative_error: float) -> float:
    """Return the factor on the uncertainty, from the registration error over the prior's limit."""
    return max(relative_error / WIDENING_ONSET, 1) ** WIDENING_EXPONENT


def find_scanned_levels(mesh: Shape, points: Points) -> list[int]:
    """Return the labels of `mesh` that are nearest to more of the scan than false echoes are."""
    counts = np.bincount(mesh.fields["label"][KDTree(mesh.points).query(points[:2000])[1]])
    return np.flatnonzero(counts > MIN_SCANNED_FRACTION * counts.max()).tolist()


def select_whole_levels(mesh: Shape, points: Points, metadata: OctreeMetadata) -> Shape:
    """Return `mesh` without fragments, which a mean gives where a level's position is uncertain.

    An unscanned level must be common, unlike an L6, and resemble an adjacent whole one in volume.
    """
    volumes, scanned = compute_part_volumes(mesh), find_scanned_levels(mesh, points)
    min_volume = MIN_SCANNED_VOLUME_RATIO * np.median([volumes[label] for label in scanned])
    whole = {label for label in scanned if volumes[label] >= min_volume}
    common_labels = compress(metadata.names_by_label, metadata.common_part_mask)
    common = [label for label in common_labels if label in volumes]
    for label in common + common[::-1]:
        for neighbor in whole & {label - 1, label + 1}:
            smaller, larger = sorted([volumes[label], volumes[neighbor]])
            whole |= {label} if smaller > MIN_UNSCANNED_VOLUME_RATIO * larger else set()
    return select_points(mesh, np.isin(mesh.fields["label"], list(whole)))


def describe_absent_levels(mesh: Shape, metadata: OctreeMetadata) -> list[str]:
    common = compress(metadata.names_by_label.items(), metadata.common_part_mask)
    names = ", ".join(name for label, name in common if label not in mesh.fields["label"])
    return [f"{names} omitted: the sweep does not determine a whole vertebra there"] * bool(names)


def describe_size(relative_volumes: Array) -> list[str]:
    volume, (low, high) = relative_volumes.mean(), ADULT_VOLUME_RANGE
    if low < volume < high:
        return []
    return [
        f"the vertebrae are {'smaller' if volume <= low else 'larger'} in size than nearly all "
        "in training, so the result is unreliable; check the scan's scale, or set `size`"
    ]


def describe_covered_parts(
    metadata: OctreeMetadata, part_mask: Array, is_ambiguous: bool
) -> list[str]:
    """Return notes on the (parts,) `part_mask` that was inferred without the `parts` option."""
    first, last = np.flatnonzero(part_mask)[[0, -1]]
    levels = list(metadata.part_names.values())[first : last + 1]
    if not is_ambiguous and len(levels) >= metadata.common_part_mask.sum():
        return []
    return [
        f"the level names are a guess: the sweep seems to cover {', '.join(levels)}; "
        "set `parts` to the levels that it covers"
    ]
