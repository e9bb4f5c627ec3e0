"""Landmarks of a spine. Each is a weighted mean of surface points, which a small bump cannot move.

Lengths are in units of `Vertebra.size`.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree
from scipy.special import softmax

from shapefill.geometry.arrays import Array, Points
from shapefill.morphometry.vertebra import Vertebra

SOFTMAX_TEMPERATURE = 0.04
ARCH_DEPTH = 0.2  # the arch begins this far behind the body's posterior wall
MIDLINE_HALF_WIDTH = 0.2


class Landmark(NamedTuple):
    kind: str
    position: Array
    uncertainty: float | None = None  # the 90% quantile of the distance to the true position


def average_maximum(points: Points, scores: Array) -> Array:
    """Return the mean of the (n, 3) `points` whose score is near the maximum; NaN if n is 0."""
    return softmax(scores / SOFTMAX_TEMPERATURE) @ points if len(points) else np.full(3, np.nan)


def select_arch(vertebra: Vertebra, side: int) -> Array:
    """Return the mask of the arch's surface on the left (1), the midline (0) or the right (-1)."""
    anterior, left, _ = vertebra.local_surface.T
    is_arch = anterior < -vertebra.wall_distance / vertebra.size - ARCH_DEPTH
    return is_arch & (np.sign(left) * (np.abs(left) > MIDLINE_HALF_WIDTH) == side)


def find_lamina_edge(vertebra: Vertebra, direction: int) -> Array:
    """Return the upper (1) or lower (-1) edge of the lamina, near the midline."""
    anterior, left, superior = vertebra.local_surface[mask := select_arch(vertebra, 0)].T
    scores = anterior + direction * superior - 2 * abs(left)
    # A sharp maximum would slide along the sloping lamina, onto an articular process.
    return average_maximum(vertebra.surface[mask], scores / 5)


def find_landmarks(vertebrae: dict[str, Vertebra]) -> dict[str, Landmark]:
    """Return the defined landmarks by label, for `vertebrae` by name, from the head down."""
    positions = {}
    for name, vertebra in vertebrae.items():
        positions[name, "body center"] = vertebra.center
        scores = -vertebra.local_surface[mask := select_arch(vertebra, 0), 0]
        positions[name, "spinous tip"] = average_maximum(vertebra.surface[mask], scores)
    for (upper_name, upper), (lower_name, lower) in pairwise(vertebrae.items()):
        if np.linalg.norm(upper.center - lower.center) > 1.4 * max(upper.size, lower.size):
            continue  # a level between them is absent
        name = f"{upper_name}-{lower_name}"
        for side_name, side in ("left", 1), ("right", -1):  # midway where the arches are closest
            points = upper.surface[select_arch(upper, side)]
            distances, nearest = KDTree(lower.surface).query(points)
            joint = average_maximum((points + lower.surface[nearest]) / 2, -distances / upper.size)
            positions[f"{name} {side_name}", "facet joint"] = joint
        edges = find_lamina_edge(upper, -1), find_lamina_edge(lower, 1)
        positions[name, "interlaminar window"] = np.mean(edges, axis=0)
    return {
        f"{name} {kind}": Landmark(kind, position)
        for (name, kind), position in positions.items()
        if np.isfinite(position).all()
    }
