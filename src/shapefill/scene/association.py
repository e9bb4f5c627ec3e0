"""Association of the segments of several frames with the objects that they show."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import count, product

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial import KDTree

from shapefill.geometry.arrays import Array, Points
from shapefill.geometry.distances import compute_radii
from shapefill.geometry.sampling import estimate_spacing
from shapefill.geometry.views import DEPTH_TOLERANCE, EDGE_ANGLE

QUERY_COUNT = 100
MAX_THICKNESS = 4.0  # of an object behind a segment, in the segment's radii
MIN_AFFINITY, CERTAIN_AFFINITY = 0.15, 0.5
LABEL_BONUS = 0.3


@dataclass(frozen=True, eq=False)
class Segment:
    """The part of one frame that shows one object."""

    frame_index: int
    label: int | None  # in the frame's mask, if it has one
    indices: Array  # into the frame's points
    sample: Points  # of those points, in random order
    sensor: Array | None

    @cached_property
    def radius(self) -> float:
        return float(np.quantile(compute_radii(self.sample), 0.8))

    @cached_property
    def rays(self) -> tuple[KDTree, Array, float]:
        """The unit rays to `sample`, their lengths, and the angle that each one covers."""
        ranges = np.linalg.norm(self.sample - self.sensor, axis=1)
        rays = (self.sample - self.sensor) / ranges[:, None]
        return KDTree(rays), ranges, EDGE_ANGLE + (estimate_spacing(rays) if len(rays) > 1 else 0)

    def compute_containment(self, points: Points) -> float:
        """Return the fraction of (n, 3) `points` on the segment or closely behind it."""
        tree, ranges, angle = self.rays
        lengths = np.linalg.norm(points - self.sensor, axis=1)
        rays = (points - self.sensor) / lengths[:, None]
        angles, nearest = tree.query(rays, distance_upper_bound=angle)
        depths, tolerances = lengths - ranges[nearest % tree.n], DEPTH_TOLERANCE * lengths
        weights = 1 - depths.clip(0) / (MAX_THICKNESS * self.radius + tolerances)
        return float(np.mean(np.isfinite(angles) * (depths > -2 * tolerances) * weights.clip(0)))


def compute_affinity(first: Segment, second: Segment) -> float:
    """Return from 0 to 1 how much of each segment lies within the other's silhouette and depth.

    This also holds for opposite views of an object, which share no surface.
    """
    forward = first.compute_containment(second.sample[:QUERY_COUNT])
    return forward and (forward * second.compute_containment(first.sample[:QUERY_COUNT])) ** 0.5


def match_segments(
    frames: Sequence[list[Segment]], bonus: float
) -> tuple[list[list[Segment]], Array]:
    """Return the segments of each object, and each match's affinity and whether its labels differ.

    Each frame's segments are assigned to distinct objects of the earlier frames. Equal labels add
    `bonus` to an affinity.
    """
    objects: list[list[Segment]] = []
    matches = []
    for segments in frames:
        affinities, is_equal = np.zeros((2, len(segments), len(objects)))
        for (row, new), (column, known) in product(enumerate(segments), enumerate(objects)):
            affinities[row, column] = max(compute_affinity(new, old) for old in known)
            is_equal[row, column] = new.label is not None and new.label == known[0].label
        scores = affinities + bonus * is_equal
        pairs = np.transpose(linear_sum_assignment(scores * (scores > MIN_AFFINITY), maximize=True))
        assignment = {row: column for row, column in pairs if scores[row, column] > MIN_AFFINITY}
        for row, column in assignment.items():
            if None not in (segments[row].label, objects[column][0].label):
                matches.append((affinities[row, column], not is_equal[row, column]))
            objects[column].append(segments[row])
        objects += [[segment] for row, segment in enumerate(segments) if row not in assignment]
    return objects, np.reshape(matches, (-1, 2))


def associate_segments(frames: Sequence[list[Segment]]) -> dict[int, list[Segment]]:
    """Return the segments of each object, by its label.

    Equal labels are one object, unless the geometry shows that the masks are numbered
    independently. An object has the label of its first mask if that is unused.
    """
    frames = sorted(frames, key=lambda segments: any(item.label is None for item in segments))
    objects, matches = match_segments(frames, LABEL_BONUS)
    affinities, is_different = matches.T
    has_certain_conflict = (affinities * is_different > CERTAIN_AFFINITY).any()
    if has_certain_conflict or 2 * is_different.sum() > len(matches):
        objects = match_segments(frames, 0)[0]
    else:
        groups: dict[int, list[Segment]] = {}
        for index, segments in enumerate(objects):
            for segment in segments:
                key = segment.label or segments[0].label or -1 - index
                groups.setdefault(key, []).append(segment)
        objects = list(groups.values())
    used = {segments[0].label for segments in objects}
    unused = (label for label in count(1) if label not in used)
    labeled: dict[int, list[Segment]] = {}
    for segments in objects:
        label = segments[0].label
        labeled[next(unused) if label is None or label in labeled else label] = segments
    return dict(sorted(labeled.items()))
