"""Visibility masks of simulated sensors, for dense (n, 3) clouds of radius 1 with +Z up."""

import numpy as np
from numpy.random import Generator
from scipy.ndimage import grey_opening
from scipy.spatial import KDTree

from shapefill.geometry.arrays import Array, Points
from shapefill.geometry.sampling import estimate_spacing
from shapefill.geometry.transforms import build_basis


def build_direction(heading: float, elevation: float) -> Array:
    """Return the (3,) unit vector at `heading` and `elevation`, in degrees."""
    yaw, pitch = np.radians([heading, elevation])
    return np.array([np.cos(pitch) * np.cos(yaw), np.cos(pitch) * np.sin(yaw), np.sin(pitch)])


def sample_direction(rng: Generator, min_elevation: float, max_elevation: float) -> Array:
    """Return a random (3,) unit vector at any heading. Elevations are in degrees."""
    return build_direction(rng.uniform(0, 360), rng.uniform(min_elevation, max_elevation))


def sample_axis(rng: Generator) -> Array:
    """Return one of the six signed coordinate axes at random."""
    return np.eye(3)[rng.integers(3)] * rng.choice([-1, 1])


def mask_visible(
    points: Points, sensor: Array, pixel_size: float, tolerance: float, max_hole_width: int = 2
) -> Array:
    """Return the (n,) mask of `points` within `tolerance` of a depth buffer aimed at the origin.

    `pixel_size` is a pixel's width at the origin. A cloud leaves holes in the buffer, through which
    its far side would be visible, so holes of up to `max_hole_width` pixels are closed.
    """
    distance = np.linalg.norm(sensor)
    x, y, z = build_basis(sensor) @ points.T
    depth = distance - z
    column, row = (np.floor(axis * distance / depth / pixel_size).astype(int) for axis in (x, y))
    buffer = np.full((np.ptp(column) + 1, np.ptp(row) + 1), np.inf)
    indices = (column - column.min()) * buffer.shape[1] + row - row.min()
    np.minimum.at(buffer.ravel(), indices, depth)
    return depth <= grey_opening(buffer, max_hole_width + 1).take(indices) + tolerance


def mask_lidar_rings(points: Points, sensor: Array, spacing: float, width: float) -> Array:
    """Return the (n,) mask of a spinning LiDAR's rings. Both lengths are measured at the origin."""
    rays = points - sensor
    height = rays[:, 2] / np.linalg.norm(rays, axis=1) * np.linalg.norm(sensor)
    return height % spacing < width


def mask_below_plane(points: Points, normal: Array, fraction: float) -> Array:
    """Return the (n,) mask that removes the `fraction` of `points` farthest along `normal`."""
    heights = points @ normal
    return heights <= np.quantile(heights, 1 - fraction)


def mask_outside_ball(points: Points, center: Array, fraction: float) -> Array:
    """Return the (n,) mask that removes the `fraction` of `points` nearest to `center`."""
    distances = np.linalg.norm(points - center, axis=1)
    return distances >= np.quantile(distances, fraction)


def mask_ray_free_space(points: Points, scan: Points, sensor: Array, margin: float) -> Array:
    """Return the (n,) mask of `points` at least `margin` in front of `scan`, seen from `sensor`.

    Space along a ray with no return is unknown, since dark or specular surfaces also give none.
    """
    ranges, scan_ranges = (
        np.linalg.norm(cloud - sensor, axis=1) + 1e-12 for cloud in (points, scan)
    )
    rays = (scan - sensor) / scan_ranges[:, None]
    ray_indices = KDTree(rays).query(
        (points - sensor) / ranges[:, None], 6, distance_upper_bound=1.5 * estimate_spacing(rays)
    )[1]
    min_ranges = np.append(scan_ranges, np.inf)[ray_indices].min(axis=1)
    return ((ray_indices < len(scan)).sum(axis=1) >= 4) & (ranges < min_ranges - margin)
