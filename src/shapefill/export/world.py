"""The upright, metric description of a scene that every exporter reads."""

from itertools import combinations, product
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from manifold3d import Manifold

from shapefill.completion.occupancy import inflate_mesh
from shapefill.completion.result import Result
from shapefill.export.convex_parts import Geom, decompose_solid, separate_parts
from shapefill.geometry.arrays import Array
from shapefill.geometry.distances import find_approximate_nearest
from shapefill.geometry.planes import Plane
from shapefill.geometry.shape import Shape
from shapefill.geometry.transforms import build_basis, build_similarity, transform_points
from shapefill.geometry.triangles import convert_from_manifold, convert_to_manifold
from shapefill.geometry.views import View
from shapefill.io.colors import extract_colors
from shapefill.progress import Progress

if TYPE_CHECKING:
    from trimesh import Trimesh

DENSITY = 1000.0  # kg/m³, the default of MuJoCo
DEFAULT_COLOR = (0.7, 0.7, 0.7)
MAX_VISUAL_FACES, MAX_COLLISION_FACES = 5000, 1200
MIN_GEOM_IOU = 0.88


class Body(NamedTuple):
    """A rigid object. Its frame has the world's axes, and its origin at the center of mass."""

    name: str
    mesh: Trimesh  # for display
    position: Array  # (3,) of its origin in the world
    colors: Array | None  # (n, 3) sRGB in [0, 1] for each vertex
    mass: float
    inertia: Array  # (3, 3) about the center of mass, in kg m²
    parts: list[Trimesh | Geom]  # convex, for collisions

    @property
    def geometry(self) -> dict[str, Trimesh | Geom]:
        """The visual mesh under the body's name, and then the convex parts."""
        parts = {f"{self.name}-part-{n}": part for n, part in enumerate(self.parts, 1)}
        return {self.name: self.mesh} | parts

    @property
    def rgba(self) -> tuple[float, ...]:
        return (*(DEFAULT_COLOR if self.colors is None else self.colors.mean(axis=0)), 1.0)


class World(NamedTuple):
    """Bodies on the floor z = 0, with +Z up and the origin below their center."""

    name: str
    bodies: list[Body]
    obstacles: list[Geom]
    from_frame: Array  # (4, 4) similarity from the input frame's coordinates and units
    view: View | None  # the first depth image, in the input frame

    @property
    def radius(self) -> float:
        """The half side of a floor that extends well beyond every body."""
        distances = (np.linalg.norm(body.position) + body.mesh.scale for body in self.bodies)
        return 1.5 * float(max(distances, default=1.0))


def compute_world_frame(meshes: list[Shape], floor: Plane, meters_per_unit: float) -> Array:
    """Return `World.from_frame` for `meshes` that stand on `floor`."""
    centers = [mesh.points.mean(axis=0, dtype=float) for mesh in meshes]
    center = np.mean(centers, axis=0) if centers else np.zeros(3)
    origin = center - floor.compute_heights(center) * floor.normal
    rotation, y_axis = build_basis(floor.normal), np.cross(floor.normal, [1, 0, 0])
    if (length := np.linalg.norm(y_axis)) >= 0.1:  # X follows the frame's X if it can
        y_axis = y_axis / length
        rotation = np.stack([np.cross(y_axis, floor.normal), y_axis, floor.normal])
    return build_similarity(rotation, meters_per_unit, -meters_per_unit * rotation @ origin)


def simplify_solid(solid: Manifold, max_faces: int) -> Manifold:
    """Return `solid` with at most `max_faces`, if it can. `simplify_mesh` is ten times slower."""
    size = np.ptp(np.reshape(solid.bounding_box(), (2, 3)), axis=0).max()
    for tolerance in np.geomspace(0.002, 0.02, 6):
        solid = solid.simplify(tolerance * size) if solid.num_tri() > max_faces else solid
    return solid


def build_body(name: str, shape: Shape, from_frame: Array, density: float) -> Body:
    """Return the body of a closed mesh in the input frame, without its collision geometry."""
    from trimesh import Trimesh

    mesh = Trimesh(transform_points(from_frame, shape.points), shape.faces, process=False)
    position, colors = np.array(mesh.center_mass), extract_colors(shape)
    solid = simplify_solid(convert_to_manifold(mesh.vertices, mesh.faces), MAX_VISUAL_FACES)
    points, faces = convert_from_manifold(solid)
    if colors is not None:
        colors = colors[find_approximate_nearest(points, mesh.vertices)[1], :3] / 255
    visual, inertia = Trimesh(points - position, faces, process=False), mesh.moment_inertia
    return Body(name, visual, position, colors, density * mesh.volume, density * inertia, [])


def build_parts(
    body: Body, result: Result, from_frame: Array, confidence: float | None
) -> tuple[list[Manifold], Geom | None]:
    """Return the convex parts of `body` in the world, and the geom that they are, if any."""
    points, faces = np.add(body.mesh.vertices, body.position), np.array(body.mesh.faces)
    if confidence is not None:
        inflated = inflate_mesh(result.mesh_shape, confidence)
        points, faces = transform_points(from_frame, inflated.points), np.asarray(inflated.faces)
    solid = simplify_solid(convert_to_manifold(points, faces), MAX_COLLISION_FACES)
    primitive = result.primitive
    if confidence is None and primitive and primitive["type"] in ("box", "cylinder"):
        pose, half_sizes = np.array(primitive["pose"]), np.divide(primitive["dimensions"], 2)
        geom = Geom(primitive["type"], pose[:3, :3], pose[:3, 3], half_sizes).transform(from_frame)
        part = geom.build_solid().trim_by_plane((0, 0, 1), 0)
        if (part ^ solid).volume() > MIN_GEOM_IOU * (part + solid).volume():
            return [part], geom
    return decompose_solid(solid.trim_by_plane((0, 0, 1), 0)), None


def add_parts(
    world: World, results: list[Result], confidence: float | None, progress: Progress
) -> None:
    """Give each body its convex parts, trimmed where they penetrate another's or an obstacle."""
    from trimesh import Trimesh

    parts: list[tuple[list[Manifold], Geom | None]] = []
    for body, result in zip(world.bodies, results, strict=True):
        progress("decomposing into convex parts", len(parts) / len(results))
        parts.append(build_parts(body, result, world.from_frame, confidence))
    for (first, _), (second, _) in combinations(parts, 2):
        for i, j in product(range(len(first)), range(len(second))):
            first[i], second[j] = separate_parts(first[i], second[j], 0.5)
    for obstacle, (solids, _) in product(map(Geom.build_solid, world.obstacles), parts):
        solids[:] = [separate_parts(solid, obstacle, 1)[0] for solid in solids]
    for body, (solids, geom) in zip(world.bodies, parts, strict=True):
        min_volume = 1e-5 * body.mesh.volume
        for solid in (s.translate(-body.position) for s in solids if s.volume() > min_volume):
            mesh = Trimesh(*convert_from_manifold(solid), process=False)
            body.parts.append(geom.inscribe(solid) if geom else mesh)
