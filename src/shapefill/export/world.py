"""The upright, metric description of a scene that every exporter reads."""

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import numpy as np

from shapefill.export.convex_parts import decompose_meshes
from shapefill.geometry.arrays import Array
from shapefill.geometry.planes import Plane
from shapefill.geometry.shape import Shape
from shapefill.geometry.transforms import build_basis, build_similarity, transform_points
from shapefill.io.colors import extract_colors
from shapefill.progress import Progress

if TYPE_CHECKING:
    from trimesh import Trimesh

DENSITY = 1000.0  # kg/m³, the default of MuJoCo
DEFAULT_COLOR = (0.7, 0.7, 0.7)


@dataclass(frozen=True, eq=False)
class Body:
    """A rigid object. Its frame has the world's axes, and its origin at the center of mass."""

    name: str
    mesh: Trimesh
    position: Array  # (3,) of its origin in the world
    colors: Array | None  # (n, 3) sRGB in [0, 1] for each vertex
    convex_parts: list[Trimesh] = field(default_factory=list)

    @property
    def meshes(self) -> dict[str, Trimesh]:
        """The visual mesh under the body's name, and then the convex parts."""
        parts = {f"{self.name}-part-{n}": part for n, part in enumerate(self.convex_parts, 1)}
        return {self.name: self.mesh} | parts

    @property
    def mass(self) -> float:
        return DENSITY * float(self.mesh.volume)

    @property
    def inertia(self) -> Array:
        """(3, 3) about the center of mass, in kg m²."""
        return DENSITY * np.asarray(self.mesh.moment_inertia)

    @property
    def rgba(self) -> tuple[float, ...]:
        return (*(DEFAULT_COLOR if self.colors is None else self.colors.mean(axis=0)), 1.0)


@dataclass(frozen=True, eq=False)
class World:
    """Bodies on the floor z = 0, with +Z up and the origin below their center."""

    name: str
    bodies: list[Body]
    from_frame: Array  # (4, 4) similarity from the input frame's coordinates and units

    @property
    def radius(self) -> float:
        """The half side of a floor that extends well beyond every body."""
        distances = (np.linalg.norm(body.position) + body.mesh.scale for body in self.bodies)
        return 1.5 * float(max(distances, default=1.0))


def build_world(name: str, meshes: dict[str, Shape], floor: Plane, meters_per_unit: float) -> World:
    """Return the world of closed `meshes`, by name, that stand on `floor` in the input frame."""
    from trimesh import Trimesh

    centers = [mesh.points.mean(axis=0, dtype=float) for mesh in meshes.values()]
    center = np.mean(centers, axis=0) if centers else np.zeros(3)
    origin = center - floor.compute_heights(center) * floor.normal
    rotation = build_world_axes(floor.normal)
    from_frame = build_similarity(rotation, meters_per_unit, -meters_per_unit * rotation @ origin)
    bodies = []
    for body_name, shape in meshes.items():
        mesh = Trimesh(transform_points(from_frame, shape.points), shape.faces, process=False)
        position, colors = np.array(mesh.center_mass), extract_colors(shape)
        colors = None if colors is None else colors[:, :3] / 255
        bodies.append(Body(body_name, mesh.apply_translation(-position), position, colors))
    return World(name, bodies, from_frame)


def add_convex_parts(world: World, progress: Progress) -> World:
    """Return `world` with collision parts that do not penetrate those of other bodies."""
    meshes = [body.mesh.copy().apply_translation(body.position) for body in world.bodies]
    bodies = [
        replace(body, convex_parts=[part.apply_translation(-body.position) for part in parts])
        for body, parts in zip(world.bodies, decompose_meshes(meshes, progress), strict=True)
    ]
    return replace(world, bodies=bodies)


def build_world_axes(up: Array) -> Array:
    """Return the rotation whose rows are the world's axes. X follows the frame's X if it can."""
    y_axis = np.cross(up, [1, 0, 0])
    if (length := np.linalg.norm(y_axis)) < 0.1:
        return build_basis(up)
    return np.stack([np.cross(y_axis / length, up), y_axis / length, up])
