"""Procedural chairs, tables and sofas, facing +X. Lengths are in meters; the floor is z = 0."""

import numpy as np
from numpy.random import Generator

from shapefill.geometry.arrays import Array
from shapefill.simulation.procedural.primitives import (
    Part,
    build_block,
    build_lathe,
    build_tube,
    compute_signed_power,
    mirror_parts,
)

type Rod = tuple[float, bool]  # the radius of a post, and whether it is square


def generate_chair(rng: Generator) -> list[Part]:
    """Return a seat on legs. The posts of its back and its arms share one cross-section."""
    seat = rng.uniform([0.19, 0.19, 0.33, 0.008], [0.28, 0.3, 0.5, 0.055])
    (half_x, half_y, height, half_z), is_padded = seat, rng.random() < 0.5
    parts = generate_legs(rng, half_x, half_y, height, 0.3)
    exponents = rng.choice([0.05, 0.3, 0.5, 1], p=[0.4, 0.3, 0.2, 0.1]), 0.5 * is_padded
    parts.append(build_block((0, 0, height + half_z * 0.7), (half_x, half_y, half_z), *exponents))
    back_height = rng.uniform(0.3, 0.7)
    rod = radius, _ = rng.uniform(0.009, 0.024), rng.random() < 0.6
    half_width = half_y * rng.uniform(0.8, 1) - radius
    if not (back := generate_back(rng, half_width, back_height, half_z, rod)):
        return parts
    tilt, curvature = rng.uniform(0, 0.3), rng.choice([0, rng.uniform(0, 1.2)])
    for part in back:
        _, y, z = part.vertices.T
        x_offsets = radius - half_x - tilt * z + curvature * (y**2 - half_width**2)
        parts.append(part.translate_vertices(np.outer(x_offsets, [1, 0, 0]) + np.r_[0, 0, height]))
    return parts + mirror_parts(generate_arm(rng, seat, tilt, rod) if rng.random() < 0.45 else [])


def generate_back(
    rng: Generator, half_width: float, height: float, half_thickness: float, rod: Rod
) -> list[Part]:
    """Return a panel, slats, rails or nothing, in the plane x = 0, from z = 0 to `height`."""
    style = rng.choice(["panel", "slats", "rails", "none"], p=[0.55, 0.2, 0.19, 0.06])
    if style == "none":
        return []
    parts, (radius, is_square) = [], rod
    if style == "panel":
        bottom = rng.choice([0, rng.uniform(0.1, 0.55)]) * height
        half_depth = half_thickness * rng.uniform(0.5, 1) + 0.004
        angles, exponent = np.linspace(-1.5, 1.5, 12), rng.choice([0.02, 0.25, 0.5])
        fractions = 0.5 + 0.5 * compute_signed_power(np.sin(angles), max(exponent, 0.3))
        widths = np.cos(angles) ** exponent * np.linspace(1, rng.uniform(0.75, 1.15), 12)
        heights, height = bottom + (height - bottom) * fractions, height * 0.7  # of the posts
        parts.append(build_lathe(widths, heights, 0.4, (half_depth, half_width + radius)))
        if rng.random() < 0.4:
            return [*parts, build_tube([[-0.02, 0, -0.03], [-0.02, 0, height]], 0.022, True)]
    else:
        slat_count = rng.integers(1, 7) if style == "slats" else 0
        for y in np.linspace(-half_width, half_width, slat_count + 2)[1:-1]:
            parts.append(build_tube([[0, y, 0], [0, y, height]], radius * 0.6, is_square))
        rail_radius = rng.uniform(0.015, 0.05)
        for z in np.linspace(height, height * 0.3, 1 if slat_count else rng.integers(1, 5)):
            parts.append(build_block((0, 0, z - rail_radius), (0.01, half_width, rail_radius), 0.2))
    return parts + mirror_parts([build_tube([[0, half_width, 0], [0, half_width, height]], *rod)])


def generate_arm(rng: Generator, seat: Array, back_tilt: float, rod: Rod) -> list[Part]:
    """Return the armrest on the side of +Y: a pad on posts, or a solid panel."""
    half_x, half_y, height, half_z = seat
    rise, front = rng.uniform(0.16, 0.26), half_x * rng.uniform(0.4, 0.95)
    y, top = half_y + rng.uniform(-0.02, 0.04), height + rise
    rear = rng.choice([-half_x - back_tilt * rise, -half_x * 0.5])
    half_extents = ((front - rear) / 2, rng.uniform(0.012, 0.04), rng.uniform(0.008, 0.02))
    parts = [build_block(((front + rear) / 2, y, top), half_extents, 0.3)]
    for x in [[front - 0.02], [0.0], [front - 0.02, rear + 0.02]][rng.integers(3)]:
        parts.append(build_tube([[x, half_y - 0.02, height], [x, y, top]], *rod))
    if rng.random() < 0.2:
        panel_extents = (half_x, rng.uniform(0.015, 0.05), rise / 2 + half_z)
        return [build_block((0, y, height + rise / 2), panel_extents, 0.2, 0.3)]
    return parts


def generate_table(rng: Generator) -> list[Part]:
    half_x = rng.uniform(0.22, 0.5)
    height = rng.choice([rng.uniform(0.35, 0.55), rng.uniform(0.68, 0.8)])
    half_thickness, is_round = rng.uniform(0.006, 0.03), rng.random() < 0.3
    is_elongated = rng.random() >= (0.8 if is_round else 0.3)
    half_y = half_x * (rng.uniform(1.1, 2.3) if is_elongated else 1)
    exponent, scale = (1, 0.72) if is_round else (rng.choice([0, 0, 0.15]), 1)
    center = (0, 0, height + half_thickness)
    parts = [build_block(center, (half_x, half_y, half_thickness), exponent)]
    pedestal_probability = 0.08 if is_elongated else 0.55
    parts += generate_legs(rng, half_x * scale, half_y * scale, height, pedestal_probability)
    if not is_round and rng.random() < 0.15:
        shelf_center = (0, 0, height * rng.uniform(0.2, 0.6))
        parts.append(build_block(shelf_center, (half_x * 0.95, half_y * 0.95, 0.01)))
    elif not is_round and rng.random() < 0.12:
        half_height = height * rng.uniform(0.1, 0.5)
        half_extents = (half_x * 0.95, half_y * 0.3, half_height)
        drawers = [build_block((0, half_y * 0.68, height - half_height), half_extents)]
        parts += mirror_parts(drawers) if rng.random() < 0.4 else drawers
    return parts


def generate_sofa(rng: Generator) -> list[Part]:
    seat_count, half_x = rng.integers(1, 4), rng.uniform(0.35, 0.5)
    clearance, exponent = rng.choice([0.02, rng.uniform(0.04, 0.2)]), rng.uniform(0.1, 0.5)
    seat_half_y, seat_height = rng.uniform(0.25, 0.36), rng.uniform(0.36, 0.48)
    arm_half_y, arm_height = rng.uniform(0.04, 0.14), rng.uniform(0.52, 0.72)
    back_height, back_half_x, tilt = rng.uniform([0.7, 0.07, 0], [1.05, 0.15, 0.25])
    half_y = seat_count * seat_half_y
    outer_y = half_y + arm_half_y

    def build_frame_block(xy: tuple, half_xy: tuple, top: float, *exponents: float) -> Part:
        center, half_extents = (*xy, (top + clearance) / 2), (*half_xy, (top - clearance) / 2)
        return build_block(center, half_extents, *exponents)

    soft = (exponent * 0.6, exponent)
    parts = [build_frame_block((0, 0), (half_x, outer_y), seat_height - 0.08, 0.1, 0.1)]
    for y in (np.arange(seat_count) * 2 + 1 - seat_count) * seat_half_y:
        parts.append(build_block((0.03, y, seat_height - 0.07), (half_x, seat_half_y, 0.08), *soft))
        center = (back_half_x * 1.5 - half_x, y, (seat_height + back_height) / 2)
        half_extents = (back_half_x, seat_half_y, (back_height - seat_height) / 2 + 0.04)
        cushion = build_block(center, half_extents, exponent, exponent)
        x_offsets = tilt * (seat_height - cushion.vertices[:, 2])
        parts.append(cushion.translate_vertices(np.outer(x_offsets, [1, 0, 0])))
    frame_height = back_height * rng.uniform(0.8, 1)
    parts.append(build_frame_block((0.05 - half_x, 0), (0.06, outer_y), frame_height, 0.15, 0.15))
    if rng.random() < 0.85:
        arm = build_frame_block((0, outer_y), (half_x, arm_half_y), arm_height, *soft)
        parts += mirror_parts([arm])
    foot = build_tube([[half_x - 0.06, half_y, z] for z in (0, clearance + 0.03)], 0.025)
    return parts + mirror_parts([foot], "xy")


def generate_legs(
    rng: Generator, half_x: float, half_y: float, height: float, pedestal_probability: float
) -> list[Part]:
    """Return the legs under a top at `height`, whose half extents are `half_x` and `half_y`."""
    radius, is_square = rng.uniform(0.009, 0.032), rng.random() < 0.55
    if rng.random() < pedestal_probability:
        return generate_pedestal(rng, min(half_x, half_y), height, is_square)
    inset = rng.choice([0, rng.uniform(0, 0.2)])
    x, y = half_x * (1 - inset) - radius, half_y * (1 - inset) - radius
    style = rng.choice(["posts", "sled", "panel", "cross"], p=[0.72, 0.12, 0.09, 0.07])
    if style == "panel":
        return mirror_parts([build_block((0, y, height / 2), (x, radius, height / 2))])
    if style == "cross":
        diagonal = build_tube([[x, y, 0], [-x, y, height]], radius * 0.7, is_square)
        return mirror_parts([diagonal], "xy")

    splay_x, splay_y = rng.choice([0, 1]) * rng.uniform(0, 0.08, 2)
    top, bottom = np.array([x, y, height]), np.array([x + splay_x, y + splay_y, 0])
    bottom_radius = radius * rng.choice([1, rng.uniform(0.5, 1)])
    parts = [build_tube([bottom, top], [bottom_radius, radius], is_square)]
    for axis, stretcher_probability in ((0, 0.35), (1, 0.25)):
        is_runner = style == "sled" and axis == 0
        if is_runner or rng.random() < stretcher_probability:
            joint = bottom + (0.03 if is_runner else rng.uniform(0.2, 0.6)) * (top - bottom)
            path = [joint, joint * (1 - np.eye(3)[axis])]
            parts.append(build_tube(path, radius * rng.uniform(0.5, 0.9), is_square))
    parts = mirror_parts(parts, "xy")
    if rng.random() < 0.4:
        apron = rng.uniform(0.015, 0.05)
        parts += mirror_parts([build_block((0, y, height - apron), (x, 0.01, apron))])
        parts += mirror_parts([build_block((x, 0, height - apron), (0.01, y, apron))], "x")
    return parts


def generate_pedestal(
    rng: Generator, top_radius: float, height: float, is_square: bool
) -> list[Part]:
    """Return a column on a disk, or on spokes with casters."""
    radius, spoke_count = top_radius * rng.uniform(0.7, 1.35), rng.choice([0, 0, 3, 4, 5, 5, 5])
    hub_height, caster_height = rng.uniform(0.05, 0.16), rng.uniform(0.02, 0.07)
    path = [[0, 0, hub_height if spoke_count else 0], [0, 0, height]]
    parts = [build_tube(path, rng.uniform(0.02, 0.05))]
    if not spoke_count:
        radii, heights = [radius * 0.8, radius * 0.8, 0.03], [0, 0.015, rng.uniform(0.02, 0.12)]
        return [*parts, build_lathe(radii, heights, rng.choice([0.05, 1, 1]))]
    first_angle = rng.uniform(0, 6.3) * (spoke_count == 5)
    for angle in first_angle + np.arange(spoke_count) * 2 * np.pi / spoke_count:
        x, y = radius * np.cos(angle), radius * np.sin(angle)
        parts += [
            build_tube([[0, 0, hub_height], [x, y, caster_height]], 0.018, is_square),
            build_block((x, y, caster_height / 2), (0.025, 0.025, caster_height / 2), 1, 1),
        ]
    return parts
