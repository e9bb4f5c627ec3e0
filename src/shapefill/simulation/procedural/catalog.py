"""Procedural vessels, simple solids, assemblies and cars, and the mixture of all families."""

from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.random import Generator
from scipy.spatial.transform import Rotation
from trimesh.util import append_faces

from shapefill.geometry.shape import Shape
from shapefill.simulation.procedural import furniture, primitives
from shapefill.simulation.procedural.primitives import Part, build_block, build_lathe, mirror_parts

ORIGIN = (0, 0, 0)
BOX, CYLINDER, ROUNDED_BOX, ELLIPSOID = (0, 0), (1, 0), (0.4, 0.4), (1, 1)  # block exponents
# The least and the greatest height, base radius, exponent of the taper, neck radius and waviness;
# then the probabilities of a cavity, a handle and a round cross-section.
CUP = [1.6, 0.6, 1, 1, 0], [3.6, 1.4, 1, 1, 0], [1, 0.5, 0.8]
BOWL = [0.25, 0.3, 0.4, 1, 0], [1.1, 0.6, 1, 1, 0], [1, 0, 0.8]
CAN = [0.5, 1, 1, 1, 0], [4, 1, 1, 1, 0], [0, 0, 0.8]
BOTTLE = [3, 1, 1, 0.25, 0], [8, 1, 1, 0.65, 0.1], [0, 0, 0.55]
VASE = [1.5, 0.5, 0.4, 0.6, 0.1], [5, 1.2, 1, 1, 0.4], [0.5, 0.5, 0.8]


def generate_vessel(rng: Generator, ranges: tuple) -> list[Part]:
    """Return a body that widens to a radius of about 1 at its shoulder, and may have a neck."""
    height, base_radius, power, neck_radius, waviness = rng.uniform(*ranges[:2])
    is_hollow, has_handle, is_round = rng.random(3) < ranges[2]
    z, shoulder = np.linspace(0, 1, 16), rng.uniform(0.5, 0.8)
    profile = min(base_radius, 1) + max(1 - base_radius, 0) * z**power
    profile *= np.interp(z, [shoulder, shoulder + rng.uniform(0.05, 0.2)], [1, neck_radius])
    profile *= 1 + waviness * np.sin(rng.uniform(3, 10) * z + rng.uniform(0, 2 * np.pi))
    radii, heights = profile, z * height
    if is_hollow:
        wall_thickness = rng.uniform(0.03, 0.1)
        radii = np.r_[radii, radii[::-1] - wall_thickness]
        heights = np.r_[heights, np.maximum(heights[::-1], wall_thickness)]
    exponent, y_scale = (1, 1) if is_round else (rng.uniform(0.2, 1), rng.uniform(0.45, 1))
    parts = [build_lathe(radii, heights, exponent, (1, y_scale), side_count=32)]
    if has_handle:
        angles, handle_width = np.linspace(-np.pi / 2, np.pi / 2, 9), rng.uniform(0.45, 0.85)
        handle_z = 0.55 + rng.uniform(0.2, 0.35) * np.sin(angles)
        x = np.interp(handle_z, z, profile) + handle_width * np.cos(angles) ** 0.6
        path = np.c_[x, 0 * x, handle_z * height]
        parts.append(primitives.build_tube(path, rng.uniform(0.07, 0.14)))
    return parts


def generate_simple_solid(rng: Generator) -> list[Part]:
    """Return a box, a superellipsoid, or a bumpy and bent ellipsoid."""
    half_extents = np.exp(rng.uniform(-1.5, 0, 3))
    style = rng.choice(["box", "superellipsoid", "blob"], p=[0.4, 0.25, 0.35])
    if style == "box":
        exponent = rng.choice([0, 0.1])
        return [build_block(ORIGIN, half_extents, exponent, exponent)]
    if style == "superellipsoid":
        return [build_block(ORIGIN, half_extents, *rng.uniform(0.15, 1, 2))]
    angles = np.linspace(-1.55, 1.55, 20)
    vertices, faces = build_lathe(np.cos(angles), np.sin(angles))
    waves = np.sin(vertices @ rng.normal(0, 2, (3, 6)) + rng.uniform(0, 6.3, 6))
    radii = 1 + waves.mean(axis=1, keepdims=True) * rng.uniform(0, 0.5)
    vertices = vertices * radii * half_extents ** rng.uniform(0, 1)
    curvature = rng.choice([0, rng.uniform(0, 0.8)])
    return [(vertices + np.outer(vertices[:, 0] ** 2, [0, curvature, 0]), faces)]


def generate_component(rng: Generator, scale: float, is_organic: bool) -> Part:
    """Return a block or a pipe at the origin, whose half extents are at most `scale`."""
    half_extents = np.exp(rng.uniform(-2, 0, 3)) * scale
    exponents = ELLIPSOID if is_organic else [BOX, CYLINDER, CYLINDER, ROUNDED_BOX][rng.integers(4)]
    if exponents == CYLINDER:
        half_extents[1] = half_extents[0]
        if rng.random() < 0.3:
            bore = rng.uniform(0.4, 0.85)
            radii = np.array([bore, 1, 1, bore, bore]) * half_extents[0]
            heights = np.array([-1, -1, 1, 1, -1]) * half_extents[2]
            return build_lathe(radii, heights, has_caps=False)
    return build_block(ORIGIN, half_extents, *exponents)


def generate_assembly(rng: Generator) -> list[Part]:
    """Return attached primitives that resemble a tool or a toy, mostly mirror-symmetric in y."""
    is_organic, is_symmetric = rng.random() < 0.3, rng.random() < 0.8
    parts: list[Part] = []
    for index in range(rng.integers(2, 7)):
        vertices, faces = generate_component(rng, 0.7 if index else 1, is_organic)
        vertices = np.roll(vertices, rng.integers(3), axis=1)
        if index and rng.random() < (0.8 if is_organic else 0.25):
            vertices = Rotation.from_euler("y", rng.uniform(-1, 1)).apply(vertices)
        is_paired = is_symmetric and rng.random() < 0.35
        if index:
            parent = parts[rng.integers(len(parts))][0]
            center = parent.mean(axis=0)
            radial = parent[rng.integers(len(parent))] - center
            anchor = center + radial * rng.uniform(0.5, 0.95, 3)
            offset = anchor - vertices[rng.integers(len(vertices))] * rng.uniform(0, 0.8, 3)
            vertices = vertices + offset * [1, is_paired or not is_symmetric, 1]
        component = [(vertices, faces)]
        parts += mirror_parts(component) if is_paired and index else component
    return parts


def generate_car(rng: Generator) -> list[Part]:
    """Return a car that faces +X, in meters."""
    half_length, half_width = rng.uniform(1.9, 2.5), rng.uniform(0.82, 0.98)
    roof_z, belt_z, wheel_radius = rng.uniform([1.3, 0.82, 0.29], [1.85, 1.05, 0.38])
    cabin_rear = rng.choice([rng.uniform(-0.97, -0.85), rng.uniform(-0.75, -0.6)])
    cabin_front = rng.uniform(0.35, 0.6)
    silhouette = [
        (-1, belt_z * 0.85),
        (cabin_rear, belt_z),
        (cabin_rear + rng.uniform(0.1, 0.3), roof_z * 0.96),
        (-0.15, roof_z),
        (cabin_front - rng.uniform(0.25, 0.35), roof_z * 0.97),
        (cabin_front, belt_z),
        (0.93, belt_z * 0.8),
        (1, belt_z * 0.6),
    ]
    x = np.r_[-1, np.linspace(-0.97, 0.97, 26), 1][:, None]
    outline = primitives.build_outline(0.3, 32)
    z = 0.22 + (np.interp(x, *np.transpose(silhouette)) - 0.22) * (outline[:, 1] + 1) / 2
    end_taper = 1 - rng.uniform(0.1, 0.3) * x**6
    cabin_taper = 1 - rng.uniform(0.2, 0.45) * np.maximum(z - belt_z, 0)
    y = half_width * outline[:, 0] * end_taper * cabin_taper
    parts = [primitives.build_loft(np.stack(np.broadcast_arrays(x * half_length, y, z), axis=2))]
    for axle_x in rng.uniform([-0.65, 0.55], [-0.55, 0.65]) * half_length:
        path = [[axle_x, half_width - 0.25, wheel_radius], [axle_x, half_width, wheel_radius]]
        parts += mirror_parts([primitives.build_tube(path, wheel_radius)])
    return parts


UPRIGHT_FAMILIES: dict[Callable, float] = {
    partial(furniture.generate_furniture, ranges=furniture.CHAIR): 0.28,
    partial(furniture.generate_furniture, ranges=furniture.TABLE): 0.13,
    partial(furniture.generate_furniture, ranges=furniture.SOFA): 0.06,
    generate_car: 0.04,
}
FAMILIES: dict[Callable, float] = UPRIGHT_FAMILIES | {
    partial(generate_vessel, ranges=CUP): 0.046,
    partial(generate_vessel, ranges=BOWL): 0.022,
    partial(generate_vessel, ranges=CAN): 0.034,
    partial(generate_vessel, ranges=BOTTLE): 0.042,
    partial(generate_vessel, ranges=VASE): 0.026,
    generate_simple_solid: 0.11,
    generate_assembly: 0.21,
}
"""The probability of each. Those that are not upright can also rest on a side."""


def generate_procedural_mesh(rng: Generator) -> tuple[Shape, bool]:
    """Return a random mesh with +Z up, whose parts overlap, and whether it may topple."""
    generate_parts = list(FAMILIES)[rng.choice(len(FAMILIES), p=list(FAMILIES.values()))]
    vertices, faces = append_faces(*zip(*generate_parts(rng), strict=True))
    return Shape(vertices.astype(np.float32), faces), generate_parts not in UPRIGHT_FAMILIES
