"""Simulated scans of an object with a floor or a wall, and the shapes to simulate them from."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from shapefill.geometry.arrays import Array, Points
from shapefill.geometry.sampling import sample_surface, upsample_points
from shapefill.geometry.shape import Shape
from shapefill.geometry.transforms import build_basis, normalize_points
from shapefill.io.files import list_shape_files, read_shapes
from shapefill.simulation.objects import downsample_by_ray
from shapefill.simulation.visibility import mask_visible, sample_direction
from shapefill.training.mesh_packs import is_mesh_pack, read_mesh_pack

DENSE_POINT_COUNT = 30_000
PLANE_POINT_COUNT = 30_000


class ClutteredScan(NamedTuple):
    """Lengths are in the object's radii, and +Z is up."""

    points: Points
    is_background: Array
    sensor: Array


def load_shapes(directory: Path) -> list[Shape]:
    """Return the shapes in the files and mesh packs of `directory`."""
    shapes = []
    for path in list_shape_files([directory]):
        shapes += (
            [m.shape for m in read_mesh_pack(path)] if is_mesh_pack(path) else read_shapes(path)
        )
    return shapes


def sample_dense_points(shape: Shape, rng: Generator) -> Points:
    """Return `DENSE_POINT_COUNT` points on `shape`, centered and scaled to radius 1."""
    points = sample_surface(shape, DENSE_POINT_COUNT, rng)[0].astype(float)
    if len(points) < DENSE_POINT_COUNT:
        points = upsample_points(points, DENSE_POINT_COUNT, rng)
    return normalize_points(points)


def sample_plane(dense: Points, normal: Array, gap: float, rng: Generator) -> Points:
    """Return a rectangle or an ellipse behind `dense` that extends beyond it by a random margin."""
    basis = build_basis(normal)
    low, high = np.quantile(dense @ basis.T, [0, 1], axis=0)
    margins = np.exp(rng.uniform(np.log(0.1), np.log(1.2))) * rng.uniform(0.5, 1.5, (2, 2))
    square = rng.uniform(-1, 1, (PLANE_POINT_COUNT, 2))
    if rng.random() < 0.3:
        square = 1.2 * square[np.square(square).sum(axis=1) < 1]
    start, end = low[:2] - margins[0], high[:2] + margins[1]
    coordinates = start + (square + 1) / 2 * (end - start)
    return np.column_stack([coordinates, np.full(len(square), low[2] - gap)]) @ basis


def simulate_cluttered_scan(dense: Points, clutter: str, rng: Generator) -> ClutteredScan:
    """Return a noisy view of `dense` with the `clutter` "none", "floor", "wall" or "corner"."""
    sensor = sample_direction(rng, 10, 50) * rng.uniform(3, 8)
    noise, spacing, casts_shadow = (
        rng.uniform(0, 0.008),
        rng.uniform(0.01, 0.03),
        rng.random() < 0.7,
    )
    planes = [np.empty((0, 3))]
    if clutter in ("floor", "corner"):
        planes.append(sample_plane(dense, np.eye(3)[2], 0, rng))
    if clutter in ("wall", "corner"):
        axis = np.abs(sensor[:2]).argmax()
        wall = sample_plane(
            dense, np.eye(3)[axis] * np.sign(sensor[axis]), rng.uniform(0, 0.2), rng
        )
        is_above_floor = wall[:, 2] > dense[:, 2].min()
        planes.append(wall[is_above_floor] if clutter == "corner" or casts_shadow else wall)
    points = np.concatenate([dense, *planes])
    points = points[points @ sensor < 0.7 * sensor @ sensor]  # in front of the sensor
    is_background = np.arange(len(points)) >= len(dense)
    is_visible = mask_visible(points, sensor, 0.035, 0.04) | (is_background & (not casts_shadow))
    parts = [
        downsample_by_ray(points[is_visible & mask], sensor, spacing, rng)
        for mask in (~is_background, is_background)
    ]
    scan = np.concatenate(parts)
    scan += rng.normal(0, noise, scan.shape)
    return ClutteredScan(scan, np.arange(len(scan)) >= len(parts[0]), sensor)
