"""Simple solids: a rounded rectangle that is swept along Z, and scaled as it goes."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import ndimage

from shapefill.geometry.arrays import Array, Points
from shapefill.geometry.transforms import build_similarity, get_rotation, get_scale

KNOT_COUNT, SECTION_COUNT = 9, 33
# The layout of a parameter vector. Sizes and scales are logarithms, and the rounding is a logit.
ROTATION, CENTER, HALF_SIZES, ROUNDING, THICKNESS = slice(3), slice(3, 6), slice(6, 9), 9, 10
X_PROFILE, Y_PROFILE = slice(11, 11 + KNOT_COUNT), slice(11 + KNOT_COUNT, 11 + 2 * KNOT_COUNT)
PARAMETER_COUNT = 11 + 2 * KNOT_COUNT
MAX_SLOPE = 1.4
OUTLINE = np.exp(2j * np.pi * np.arange(12) / 12)
SAMPLE_COUNT = (KNOT_COUNT + 2) * len(OUTLINE)
CORNERS = (2 * OUTLINE.real).clip(-1, 1) + 1j * (2 * OUTLINE.imag).clip(-1, 1)
GENERATORS = np.cross(np.eye(3), np.eye(3)[:, None]).reshape(3, 9)
HEIGHTS = np.linspace(-1, 1, SECTION_COUNT)
# From the knots to the sections, by linear interpolation with rounded corners.
SPLINE_MATRIX = ndimage.uniform_filter1d(
    [np.interp(HEIGHTS, HEIGHTS[::4], row) for row in np.eye(KNOT_COUNT)], 3, mode="nearest"
).astype(np.float32)
SLOPE_MATRIX = np.gradient(np.eye(SECTION_COUNT, dtype=np.float32), HEIGHTS[1] - HEIGHTS[0], axis=1)
SLOPE_MATRIX = ndimage.uniform_filter1d(SLOPE_MATRIX, 9, mode="nearest")


@dataclass(frozen=True, eq=False)
class Primitive:
    """A solid of one `type`: box, cylinder, prism, revolution, vessel or loft.

    A vessel is a hollow revolution that is open toward its +Z.
    """

    type: str
    axes: Array  # (3, 3) rows, which the rotation vector in `parameters` rotates further
    parameters: Array  # (`PARAMETER_COUNT`,)

    @property
    def is_round(self) -> bool:
        return self.type in ("cylinder", "revolution", "vessel")

    @property
    def has_profile(self) -> bool:
        return self.type in ("revolution", "vessel", "loft")

    def compute_rotations(self, parameters: Array) -> Array:
        """Return the (k, 3, 3) rotations to the solid's axes, for (k, p) `parameters`."""
        vectors = parameters[:, ROTATION]  # by Cayley's transform, which needs no trigonometry
        skew = (vectors @ GENERATORS).reshape(-1, 3, 3)
        rotated, squares = skew @ self.axes, (vectors * vectors).sum(axis=1)[:, None, None]
        return (self.axes + (rotated + skew @ rotated / 2) / (1 + squares / 4)).astype(np.float32)

    def compute_sections(self, parameters: Array) -> tuple[Array, Array, Array]:
        """Return the half widths along X and Y and the corner radii, each (k, sections)."""
        x, y = parameters[:, 6:7], parameters[:, 7:8]
        if self.has_profile:
            x = x + parameters[:, X_PROFILE] @ SPLINE_MATRIX
            y = y + parameters[:, Y_PROFILE] @ SPLINE_MATRIX
        x, y = np.exp(x), np.exp(y)
        if self.is_round:
            return x, x, x
        rounding = (self.type != "box") / (1 + np.exp(-parameters[:, ROUNDING, None]))
        return x, y, np.minimum(x, y) * rounding

    def compute_sdfs(self, parameters: Array, points: Points) -> tuple[Array, Array]:
        """Return (k, n) approximate signed distances to the solid, and to it without a cavity."""
        parameters = parameters.astype(np.float32)
        rotations = self.compute_rotations(parameters)
        local = rotations @ points.T.astype(np.float32) - rotations @ parameters[:, CENTER, None]
        x, y, z = local.swapaxes(0, 1)
        half_height, sections = np.exp(parameters[:, 8:9]), self.compute_sections(parameters)
        if self.has_profile:
            last = SECTION_COUNT - 1
            positions = ((z / half_height + 1) * (last / 2)).clip(0, last - 0.001)
            indices = positions.astype(np.intp)
            fractions = positions - indices.astype(np.float32)
            indices += SECTION_COUNT * np.arange(len(parameters))[:, None]
            tables = sections[:1] if self.is_round else sections
            ends = [(table.take(indices), table.take(indices + 1)) for table in tables]
            values = [low + fractions * (high - low) for low, high in ends]
            sections = (values[0], values[len(values) // 2], values[-1])
        half_x, half_y, radius = sections
        if self.is_round:
            side = np.sqrt(x * x + y * y) - radius
        else:
            x, y = np.abs(x) - half_x + radius, np.abs(y) - half_y + radius
            side = combine_distances(x, y) - radius
        if self.has_profile:
            # A slope over several sections, since a rippled profile would shorten all distances.
            slopes = [(table @ SLOPE_MATRIX).take(indices) for table in tables[:2]]
            slope = slopes[0] if self.is_round else np.where(x > y, *slopes)
            side /= np.sqrt(1 + np.minimum(np.square(slope / half_height), MAX_SLOPE**2))
        filled = combine_distances(side, np.abs(z) - half_height)
        if self.type != "vessel":
            return filled, filled
        cavity = np.maximum(side, -z - half_height) + np.exp(parameters[:, THICKNESS, None])
        return np.maximum(filled, -cavity), filled

    def compute_sdf(self, points: Points, is_filled: bool = False) -> Array:
        """Return the (n,) approximate signed distances of (n, 3) `points`, negative inside."""
        return self.compute_sdfs(self.parameters[None], points)[is_filled][0]

    def sample_surfaces(self, parameters: Array) -> Array:
        """Return (k, `SAMPLE_COUNT`, 3) points in rings on the side and on both ends."""
        half_x, half_y, radius = (one[:, ::4, None] for one in self.compute_sections(parameters))
        local = np.empty((len(parameters), KNOT_COUNT + 2, len(OUTLINE), 3), np.float32)
        side = local[:, :KNOT_COUNT]
        side[..., 0] = (half_x - radius) * CORNERS.real + radius * OUTLINE.real
        side[..., 1] = (half_y - radius) * CORNERS.imag + radius * OUTLINE.imag
        side[..., 2] = np.exp(parameters[:, 8, None, None]) * HEIGHTS[::4, None]
        local[:, KNOT_COUNT:] = side[:, [0, 0 if self.type == "vessel" else -1]] * [0.5, 0.5, 1]
        points = local.reshape(len(parameters), -1, 3)
        return points @ self.compute_rotations(parameters) + parameters[:, None, CENTER]

    def describe(self, transform: Array) -> dict[str, Any]:
        """Return the `type`, rigid `pose` and `dimensions` after the similarity `transform`."""
        parameters, scale = self.parameters[None], float(get_scale(transform))
        rotation = get_rotation(transform) @ self.compute_rotations(parameters)[0].T
        center = transform[:3, :3] @ self.parameters[CENTER] + transform[:3, 3]
        half_x, half_y, radius = (scale * one[0, ::4] for one in self.compute_sections(parameters))
        height = 2 * scale * np.exp(self.parameters[8])
        description = {
            "type": "revolution" if self.type == "vessel" else self.type,
            "pose": build_similarity(rotation, 1.0, center).tolist(),
            "dimensions": np.array([2 * half_x.max(), 2 * half_y.max(), height], float).tolist(),
        }
        if self.type == "vessel":
            description["wall_thickness"] = scale * float(np.exp(self.parameters[THICKNESS]))
        if self.type in ("prism", "loft", "revolution", "vessel"):
            description["sections"] = np.column_stack([2 * half_x, 2 * half_y, radius]).tolist()
        return description


def combine_distances(first: Array, second: Array) -> Array:
    """Return the signed distance to the intersection of two perpendicular half spaces or slabs."""
    outside = np.sqrt(np.square(np.maximum(first, 0)) + np.square(np.maximum(second, 0)))
    return outside + np.minimum(np.maximum(first, second), 0)
