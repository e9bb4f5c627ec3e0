"""The mixture of all procedural shape families."""

from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.random import Generator
from trimesh.util import append_faces

from shapefill.geometry.shape import Shape
from shapefill.simulation.procedural import furniture, objects

UPRIGHT_FAMILIES: dict[Callable, float] = {
    partial(furniture.generate_furniture, ranges=furniture.CHAIR): 0.28,
    partial(furniture.generate_furniture, ranges=furniture.TABLE): 0.13,
    partial(furniture.generate_furniture, ranges=furniture.SOFA): 0.06,
    objects.generate_car: 0.04,
}
FAMILIES: dict[Callable, float] = UPRIGHT_FAMILIES | {
    partial(objects.generate_vessel, ranges=objects.CUP): 0.046,
    partial(objects.generate_vessel, ranges=objects.BOWL): 0.022,
    partial(objects.generate_vessel, ranges=objects.CAN): 0.034,
    partial(objects.generate_vessel, ranges=objects.BOTTLE): 0.042,
    partial(objects.generate_vessel, ranges=objects.VASE): 0.026,
    objects.generate_simple_solid: 0.11,
    objects.generate_assembly: 0.21,
}
"""The probability of each. Those that are not upright can also rest on a side."""


def generate_procedural_mesh(rng: Generator) -> tuple[Shape, bool]:
    """Return a random mesh with +Z up, whose parts overlap, and whether it may topple."""
    generate_parts = list(FAMILIES)[rng.choice(len(FAMILIES), p=list(FAMILIES.values()))]
    vertices, faces = append_faces(*zip(*generate_parts(rng), strict=True))
    return Shape(vertices.astype(np.float32), faces), generate_parts not in UPRIGHT_FAMILIES
