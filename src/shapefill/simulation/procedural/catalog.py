"""The mixture of all procedural shape families."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from shapefill.geometry.shape import Shape
from shapefill.simulation.procedural import furniture, objects
from shapefill.simulation.procedural.primitives import Part


class ShapeFamily(NamedTuple):
    generate_parts: Callable[[Generator], list[Part]]
    probability: float
    may_topple: bool  # whether its shapes can also rest on a side


FAMILIES = (
    ShapeFamily(furniture.generate_chair, 0.28, may_topple=False),
    ShapeFamily(furniture.generate_table, 0.13, may_topple=False),
    ShapeFamily(furniture.generate_sofa, 0.06, may_topple=False),
    ShapeFamily(objects.generate_car, 0.04, may_topple=False),
    ShapeFamily(objects.generate_vessel, 0.17, may_topple=True),
    ShapeFamily(objects.generate_simple_solid, 0.11, may_topple=True),
    ShapeFamily(objects.generate_assembly, 0.21, may_topple=True),
)


def generate_procedural_mesh(rng: Generator) -> tuple[Shape, bool]:
    """Return a random mesh with +Z up, whose parts overlap, and whether it may topple."""
    family = FAMILIES[rng.choice(len(FAMILIES), p=[family.probability for family in FAMILIES])]
    parts = family.generate_parts(rng)
    offsets = np.cumsum([0, *(len(part.vertices) for part in parts[:-1])])
    vertices = np.concatenate([part.vertices for part in parts]).astype(np.float32)
    faces = np.concatenate([part.faces + offsets[index] for index, part in enumerate(parts)])
    return Shape(vertices, faces), family.may_topple
