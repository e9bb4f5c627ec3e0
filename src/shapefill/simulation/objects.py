"""Simulated scans of a complete object with +Z up, in its own frame and units."""

import numpy as np
from numpy.random import Generator

from shapefill.geometry.arrays import Array, Points
from shapefill.geometry.sampling import sample_indices, sample_surface, upsample_points
from shapefill.geometry.shape import Shape
from shapefill.geometry.transforms import build_basis, compute_unit_frame, transform_points
from shapefill.simulation import visibility

MAX_POINTS_BY_MODE = {"view": 2048, "sparse": 600, "cut": 2048, "lidar": 2048}
MESH_SAMPLE_COUNT, MIN_DENSE_POINTS = 400_000, 30_000
LIDAR_RAY_ANGLE = np.radians(0.4)  # between the rays of a ring; between rings it is twice that


def simulate_object_scan(shape: Shape, mode: str, rng: Generator, noise: float = 0.0) -> Shape:
    """Return a partial scan of the mesh or cloud `shape`, with the sensor's position if it has one.

    `mode` is a key of `MAX_POINTS_BY_MODE`. `noise` is a standard deviation, in object radii.
    """
    dense = sample_surface(shape, MESH_SAMPLE_COUNT, rng)[0].astype(float)
    if len(dense) < MIN_DENSE_POINTS:
        dense = upsample_points(dense, MIN_DENSE_POINTS, rng)
    frame = compute_unit_frame(dense)
    dense, sensor, max_count = transform_points(frame, dense), None, MAX_POINTS_BY_MODE[mode]
    if mode == "cut":
        fraction = rng.choice([0.25, 0.5])
        scan = dense[visibility.mask_below_plane(dense, visibility.sample_axis(rng), fraction)]
        max_count = round(max_count * (1 - fraction))
    else:
        is_lidar = mode == "lidar"
        elevations, distances = ((2, 10), (3.5, 10)) if is_lidar else ((-10, 50), (2.5, 3.5))
        sensor = visibility.sample_direction(rng, *elevations) * rng.uniform(*distances)
        pixel_size = 0.012 if shape.faces is not None else 0.035  # a cloud's surface has holes
        scan = dense[visibility.mask_visible(dense, sensor, pixel_size, 0.016 + 0.7 * pixel_size)]
        spacing = 0.012
        if is_lidar:
            spacing = LIDAR_RAY_ANGLE * float(np.linalg.norm(sensor))
            scan = scan[visibility.mask_lidar_rings(scan, sensor, 2 * spacing, spacing / 3)]
        scan = downsample_by_ray(scan, sensor, spacing, rng)
    scan = scan[sample_indices(len(scan), max_count, rng)]
    to_shape = np.linalg.inv(frame)
    points = transform_points(to_shape, rng.normal(scan, noise)).astype(shape.points.dtype)
    position = None if sensor is None else transform_points(to_shape, sensor[None])[0]
    return Shape(points, sensor=position, space=shape.space, crs=shape.crs)


def downsample_by_ray(points: Points, sensor: Array, spacing: float, rng: Generator) -> Points:
    """Return one point per ray, so that oblique surfaces are sparser, as with a real sensor."""
    points = points[rng.permutation(len(points))]
    pixels = np.floor(points @ build_basis(sensor)[:2].T / spacing).astype(int)
    return points[np.unique(pixels @ [1 << 20, 1], return_index=True)[1]]
