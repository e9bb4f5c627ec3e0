"""Procedural chairs, tables and sofas, facing +X. Lengths are in meters; the floor is z = 0."""

import numpy as np
from numpy.random import Generator

from shapefill.geometry.triangles import normalize_vectors
from shapefill.simulation.procedural.primitives import Part, build_block, build_tube, mirror_parts

# The least and the greatest half depth, width over depth, leg length, half thickness of the top
# and height of the back; then the probabilities of a pedestal, a back, an open back and arms.
CHAIR = [0.19, 0.85, 0.3, 0.008, 0.3], [0.28, 1.25, 0.5, 0.055, 0.7], [0.3, 0.94, 0.4, 0.45]
TABLE = [0.22, 0.6, 0.35, 0.006, 0], [0.5, 2.3, 0.8, 0.03, 0], [0.2, 0, 0, 0]
SOFA = [0.35, 0.8, 0.02, 0.1, 0.4], [0.5, 2.8, 0.2, 0.18, 0.7], [0, 1, 0, 0.85]


def generate_furniture(rng: Generator, ranges: tuple) -> list[Part]:
    """Return a top on a pedestal or on frames, with more frames for any back and arms."""
    half_x, aspect, height, half_z, back_height = rng.uniform(*ranges[:2])
    has_pedestal, has_back, is_open, has_arms = rng.random(4) < ranges[2]
    half_y = half_x * (1 if has_pedestal else aspect)
    radius, is_square, exponent = rng.uniform(0.009, 0.03), rng.random() < 0.55, rng.random() ** 3
    exponents = max(exponent, has_pedestal * rng.integers(2)), rng.choice([0, 0.4])
    parts = [build_block((0, 0, height + half_z), (half_x, half_y, half_z), *exponents)]

    def generate_frame(base: list, span: list, rise: list, rails: list[float]) -> list[Part]:
        """Return posts at `base` ± `span`, and rails at fractions of `rise` or else a panel."""
        axes = np.array([span, half_z * normalize_vectors(np.cross(span, rise)), rise])
        slats = np.linspace(-1, 1, rng.integers(3, 8) if rails == [1] and is_open else 2)
        paths = [[[u, 0, 0], [u, 0, 1]] for u in slats] + [[[-1, 0, v], [1, 0, v]] for v in rails]
        frame = [build_tube(base + path @ axes, radius, is_square) for path in paths]
        if rails:
            return frame
        half_rise = rng.choice([0.5, rng.uniform(0.22, 0.5)])
        vertices, faces = build_block((0, 0, 1 - half_rise), (1, 1, half_rise), 0.3, exponents[1])
        return [*frame, (base + vertices @ axes, faces)]

    if has_pedestal:
        parts += generate_pedestal(rng, half_x * rng.uniform(0.7, 1.35), height, is_square)
    else:
        x, y = np.array([half_x, half_y]) * (1 - 0.25 * exponent) - radius
        rise = [0, -height * rng.choice([0, rng.uniform(0, 0.16)]), height]
        styles: list[list[float]] = [[], [0.03], [rng.uniform(0.2, 0.6), 0.97], [0.97]]
        rails = styles[rng.choice(len(styles), p=[0.12, 0.13, 0.25, 0.5])]
        parts += mirror_parts(generate_frame([0, y - rise[1], 0], [x, 0, 0], rise, rails))
        if rng.random() < 0.25:  # stretchers, or a shelf
            z, depth = height * rng.uniform(0.2, 0.6), rng.choice([radius, x])
            parts += mirror_parts([build_block((x - depth, 0, z), (depth, y, 0.01))], axis=0)
    if has_back:
        rise = [-back_height * rng.uniform(0, 0.3), 0, back_height]
        rails = [1, *np.linspace(0.3, 0.7, rng.choice([0, 0, 1, 2]))] if is_open else []
        parts += generate_frame([half_z - half_x, 0, height], [0, half_y - radius, 0], rise, rails)
    if has_back and has_arms:
        rails = [0.99] if half_z < 0.1 and rng.random() < 0.8 else []
        span, rise = [half_x * rng.uniform(0.7, 1), 0, 0], [0, 0, half_z + rng.uniform(0.16, 0.28)]
        parts += mirror_parts(generate_frame([0, half_y, height], span, rise, rails))
    return parts


def generate_pedestal(rng: Generator, radius: float, height: float, is_square: bool) -> list[Part]:
    """Return a column on a disk, or on spokes with casters."""
    spoke_count, hub_height = rng.choice([0, 0, 3, 4, 5, 5, 5]), rng.uniform(0.05, 0.16)
    hub = np.array([0, 0, hub_height * (spoke_count > 0)])
    parts = [build_tube(np.array([hub, [0, 0, height]]), rng.uniform(0.02, 0.05))]
    for angle in np.linspace(0, 2 * np.pi, spoke_count, endpoint=False):
        foot = np.array([radius * np.cos(angle), radius * np.sin(angle), 0.025])
        parts += [build_tube([hub, foot], 0.018, is_square), build_block(foot, [0.025] * 3, 1, 1)]
    disk = build_block((0, 0, 0.01), (0.8 * radius, 0.8 * radius, 0.01), rng.choice([0.05, 1, 1]))
    return parts if spoke_count else [*parts, disk]
