"""Simulated depth frames of clutter, in meters, for the classifier of `scene/grouping.py`."""

import numpy as np
import trimesh
from numpy.random import Generator
from scipy import ndimage
from scipy.spatial.transform import Rotation
from trimesh import Trimesh, creation

from shapefill.geometry.arrays import Array
from shapefill.geometry.triangles import normalize_vectors
from shapefill.scene.grouping import SurfaceGraph, build_surface_graph
from shapefill.training.mesh_packs import PackedMesh

CELL_SIZE, CELL_COUNT = 0.006, 400  # of the height map
IMAGE_SHAPE = (180, 240)


def sample_log_uniform(rng: Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def create_tool(rng: Generator) -> Trimesh:
    """Return a chain of rounded parts that bends in one plane, as a drill or a clamp does."""
    parts, joint, angle = [], np.zeros(3), rng.choice([0, np.pi / 2])
    for _ in range(rng.integers(2, 5)):
        part = creation.icosphere(2)
        extents = rng.uniform([0.03, 0.008, 0.008], [0.08, 0.028, 0.028])
        part.vertices = np.sign(part.vertices) * np.abs(part.vertices) ** rng.uniform(0.2, 0.7)
        rotation = Rotation.from_rotvec([0, -angle, 0])
        axis = rotation.apply([extents[0], 0, 0])
        center = joint + rng.choice([0, 0.5, 0.9]) * axis
        parts.append(
            Trimesh(rotation.apply(part.vertices * extents) + center, part.faces, process=False)
        )
        joint, angle = center + 0.9 * axis, angle + rng.choice([-1, 1]) * rng.uniform(0.7, 1.7)
    return trimesh.util.concatenate(parts)


def create_object(meshes: list[PackedMesh], heading: float, rng: Generator) -> Trimesh:
    """Return a box, a can, a bottle, a vessel, a tool or one of `meshes`, turned by `heading`."""
    kind = rng.choice(
        ["box", "can", "bottle", "vessel", "tool", "mesh"], p=[0.27, 0.13, 0.08, 0.13, 0.09, 0.3]
    )
    radius, height = rng.uniform(0.025, 0.06), sample_log_uniform(rng, 0.03, 0.17)
    may_topple = kind != "vessel"
    if kind == "box":
        mesh = creation.box(rng.uniform([0.4, 0.2, 1], [1, 0.6, 1]) * rng.uniform(0.06, 0.24))
    elif kind == "can":
        mesh = creation.cylinder(radius, height, sections=24)
    elif kind == "bottle":
        neck, shoulder = rng.uniform(0.25, 0.7), rng.uniform(0.55, 0.8)
        radii = [0, rng.uniform(0.8, 1), rng.uniform(0.8, 1), 1, neck, neck, 0]
        heights = [0, 0, shoulder / 2, shoulder, shoulder + rng.uniform(0.02, 0.18), 1, 1]
        mesh = creation.revolve(np.c_[radii, heights], sections=24)
        mesh.apply_scale([radius, radius * min(rng.uniform(0.5, 1.4), 1), rng.uniform(0.1, 0.26)])
    elif kind == "vessel":
        is_bowl = rng.random() < 0.45
        radius, height = (
            (radius + 0.04, 0.035 + height / 4) if is_bowl else (radius + 0.015, height + 0.07)
        )
        base = rng.uniform(0.4, 0.7) if is_bowl else rng.uniform(0.75, 1)
        outer = np.array([(base, 0), (0.4 * base + 0.6, 0.4), (1, 1)]) * [radius, height]
        inner = (outer - [0.004, 0]).clip(0.005)[::-1]
        mesh = creation.revolve([(0, 0), *outer, *inner, (0, 0.005)], sections=24)
        if not is_bowl and rng.random() < 0.7:
            handle = creation.torus(0.3 * height, rng.uniform(0.005, 0.013), 16, 6)
            handle.vertices = handle.vertices[:, [0, 2, 1]]
            handle.vertices[:, 0] = handle.vertices[:, 0].clip(0) * rng.uniform(0.5, 1)
            mesh += handle.apply_translation([0.9 * radius, 0, 0.55 * height])
    elif kind == "tool":
        mesh = create_tool(rng)
    else:
        weights = np.array([packed.weight * (0.3 + packed.may_topple) for packed in meshes])
        shape, _, may_topple = meshes[rng.choice(len(meshes), p=weights / weights.sum())]
        mesh = Trimesh(shape.points, shape.faces, process=False)
        mesh.apply_scale(rng.uniform(0.09, 0.26) / mesh.extents.max())
    angles = [0, 0, heading]
    if may_topple and rng.random() < (0.55 if kind in ("box", "tool") else 0.3):
        angles[rng.integers(2)] = 90
    rotation = Rotation.from_euler("xyz", angles, degrees=True)
    if rng.random() < 0.15:  # it leans
        rotation = Rotation.from_rotvec(rng.normal(0, 0.35, 3)) * rotation
    vertices = rotation.apply(np.array(mesh.vertices))
    return Trimesh(
        vertices - [*vertices[:, :2].mean(0), vertices[:, 2].min()], mesh.faces, process=False
    )


def arrange_objects(objects: list[Trimesh], spread: float, rng: Generator) -> None:
    """Drop each of `objects` onto an earlier one, or move it outward until it reaches z = 0."""
    height_map, centers = np.zeros((CELL_COUNT, CELL_COUNT)), [np.zeros(2)]
    for mesh in sorted(objects, key=lambda mesh: -np.prod(mesh.extents[:2]) * rng.uniform(0.3, 1)):
        points = trimesh.sample.sample_surface(mesh, 2500, seed=rng)[0]
        position = centers[rng.integers(len(centers))] + rng.normal(0, rng.uniform(0, 0.025), 2)
        direction, is_stacked = (
            normalize_vectors(rng.normal(size=2)),
            rng.random() < 0.4 - 2 * spread,
        )
        position += direction * rng.exponential(spread) * (not is_stacked)
        for _ in range(100):
            cells = ((points[:, :2] + position) / CELL_SIZE + CELL_COUNT / 2).astype(int)
            cells = tuple(cells.clip(0, CELL_COUNT - 1).T)
            lifts = height_map[cells] - points[:, 2]
            height = max(lifts.max(), 0)
            contacts = points[lifts > height - 0.015, :2]
            is_balanced = (contacts.min(axis=0) * contacts.max(axis=0) < 0).all()
            if height < (0.17 if is_stacked and is_balanced else 0.002):
                break
            position += 0.008 * direction
        np.maximum.at(height_map, cells, points[:, 2] + height)
        mesh.apply_translation([*position, height])
        centers.append(position)


def create_container(objects: list[Trimesh], rng: Generator) -> Trimesh:
    """Return the four walls of a bin around `objects`, or one or two tall walls beside them."""
    points = np.vstack([mesh.vertices for mesh in objects])
    low, high = points.min(axis=0) - rng.exponential(0.015, 3), points.max(axis=0)
    is_bin, thickness = rng.random() < 0.6, rng.uniform(0.003, 0.015)
    low[2], high[2] = 0, rng.uniform(0.04, 0.15) if is_bin else rng.uniform(0.2, 0.5)
    walls = []
    for axis, side in [(0, 0), (1, 1), (0, 1), (1, 0)][: 4 if is_bin else rng.integers(1, 3)]:
        bounds = np.array([low, high])
        bounds[1 - side, axis] = bounds[side, axis]
        bounds[side, axis] += thickness * (2 * side - 1)
        walls.append(creation.box(bounds=bounds))
    return trimesh.util.concatenate(walls)


def distort_depths(
    depths: Array, cosines: Array, darkness: Array, severity: float, rng: Generator
) -> Array:
    """Return `depths` with ragged and blurred edges, ripples and missing pixels, which are 0."""

    def sample_field(width: float) -> Array:
        field = ndimage.gaussian_filter(rng.standard_normal(depths.shape, np.float32), width)
        return field / field.std()

    pixels = np.indices(depths.shape) + 0.6 * severity * np.array([sample_field(2) for _ in "yx"])
    depths, cosines = (
        ndimage.map_coordinates(a, pixels, order=0, mode="nearest") for a in (depths, cosines)
    )
    jumps = ndimage.morphological_gradient(depths, 3) > rng.uniform(0.012, 0.05)
    changes = ndimage.gaussian_filter(depths, rng.uniform(0.6, 1.8) * severity) - depths
    depths = depths + changes * (np.abs(changes) < sample_log_uniform(rng, 0.004, 0.04))
    for width in (0.7, 2, 6):
        depths += severity * rng.uniform(0.0002, 0.0011) * sample_field(width)
    losses = ndimage.gaussian_filter(jumps * 1.0, 1.2) + 0.1 * sample_field(1.5)
    is_lost = losses > rng.uniform(0.35, 1.1)
    is_lost |= cosines + 0.05 * severity * sample_field(3) < rng.uniform(0.05, 0.3)
    is_lost |= severity * sample_field(5) > rng.uniform(1.2, 4)
    is_lost |= sample_field(rng.uniform(1.5, 4)) > 4 - 3.7 * darkness
    step = rng.uniform(0.0005, 0.0025) * max(severity, 0.2)
    return np.rint(depths / step) * step * ~is_lost


def simulate_graph(meshes: list[PackedMesh], rng: Generator) -> tuple[SurfaceGraph, Array]:
    """Return the graph of what one random frame shows above its table, and each voxel's object."""
    is_lidar = rng.random() < 0.08
    headings = rng.uniform(0, 360) + rng.normal(0, rng.choice([5, 180, 180]), rng.integers(4, 10))
    objects = [create_object(meshes, heading, rng) for heading in headings]
    arrange_objects(objects, 0.25 if is_lidar else sample_log_uniform(rng, 0.003, 0.15), rng)
    center = np.mean([mesh.bounds.mean(axis=0) for mesh in objects], axis=0)
    azimuth, elevation = rng.uniform(-2, 0), np.radians(rng.triangular(8, 28, 90))
    if is_lidar:
        elevation = rng.uniform(0.05, 0.3)
    elif rng.random() < 0.2:
        objects.append(create_container(objects, rng))
    forward = -np.array(
        [*np.cos(elevation) * np.array([np.cos(azimuth), np.sin(azimuth)]), np.sin(elevation)]
    )
    right = normalize_vectors(np.cross(forward, [0, 0, 1]))
    distance, pixel_size = rng.uniform(0.5, 1.2), sample_log_uniform(rng, 0.0019, 0.004)
    sensor = center - distance * forward
    v, u = (
        (np.indices(IMAGE_SHAPE).T - np.divide(IMAGE_SHAPE, 2)).T.reshape(2, -1, 1)
        * pixel_size
        / distance
    )
    rays = normalize_vectors(forward + u * right + v * np.cross(forward, right))

    objects.insert(0, creation.box(bounds=[(-9, -9, -1), (9, 9, 0)]))
    scene = trimesh.util.concatenate(objects)
    faces = scene.ray.intersects_first(np.broadcast_to(sensor, rays.shape), rays)
    labels = np.repeat(np.arange(len(objects)), [len(mesh.faces) for mesh in objects])[faces]
    dilated = ndimage.maximum_filter(labels.reshape(IMAGE_SHAPE), 5).ravel()
    labels = np.where(labels, labels, dilated)  # a blurred edge belongs to its object
    normals = scene.face_normals[faces]
    cosines = np.vecdot(normals, rays)
    depths = np.vecdot(normals, scene.vertices[scene.faces[faces, 0]] - sensor) / (cosines + 1e-12)
    depths = np.where(faces < 0, 3, depths.clip(0, 3)).reshape(IMAGE_SHAPE)
    severity = rng.uniform(0.1, 0.5) if is_lidar or rng.random() < 0.2 else rng.uniform(0.6, 1.5)
    darkness = rng.random(len(objects))[labels].reshape(IMAGE_SHAPE) ** 1.5 * min(severity, 1)
    depths = distort_depths(depths, np.abs(cosines).reshape(IMAGE_SHAPE), darkness, severity, rng)
    voxel_size = max(1.3 * pixel_size, 0.003) * rng.uniform(1, 1.5)
    if is_lidar:
        ring_step = rng.integers(2, 6)
        depths[np.arange(len(depths)) % ring_step > 0] = 0
        voxel_size *= np.sqrt(ring_step) * rng.uniform(1, 1.5)
    points = sensor + rays * depths.reshape(-1, 1)
    is_kept = (depths.ravel() > 0) & (depths.ravel() < distance + 0.7)
    is_kept &= points[:, 2] > rng.uniform(0.003, 0.007) + 0.003 * severity
    points, labels = points[is_kept], labels[is_kept]
    graph, voxels = build_surface_graph(points / voxel_size, sensor / voxel_size)
    voxel_labels = np.zeros(len(graph.points), np.uint8)
    voxel_labels[voxels] = labels
    return graph, voxel_labels
