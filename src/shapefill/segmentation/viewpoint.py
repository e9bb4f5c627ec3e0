"""What a frame shows of its sensor: the viewpoint, the likely up direction and a length scale."""

from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from shapefill.geometry.arrays import Array, Points
from shapefill.geometry.distances import compute_radii
from shapefill.geometry.views import View
from shapefill.segmentation.planes import find_planes

CAMERA_PITCH = np.radians(40)  # the middle of the range from level to straight down
ORIGIN_STEP = 0.3  # of the median range
RANGES_PER_RADIUS = 2.5  # the typical ratio of a frame's range to its points' median radius


class Viewpoint(NamedTuple):
    sensor: Array | None  # (3,) position, if known
    up: Array  # (3,) unit vector
    is_up_known: bool  # otherwise `up` is a convention, which only weights the candidate planes

    def compute_range(self, points: Points) -> float:
        """Return the median distance of `points` from the sensor, or an equivalent without one."""
        if self.sensor is None:
            return RANGES_PER_RADIUS * float(np.median(compute_radii(points)))
        return float(np.median(np.linalg.norm(points - self.sensor, axis=1)))


def estimate_viewpoint(
    sample: Points, sensor: Array | None, up: Array | None, view: View | None
) -> Viewpoint:
    """Return the viewpoint of a frame, from a random (n, 3) `sample` of it and the known hints."""
    if sensor is None and is_sampled_from_origin(sample):
        sensor = np.zeros(3)
    if up is not None:
        return Viewpoint(sensor, up, is_up_known=True)
    up, camera_up = np.eye(3)[2], -np.array([0, np.cos(CAMERA_PITCH), np.sin(CAMERA_PITCH)])
    if view is not None:
        up = view.pose[:3, :3] @ camera_up
    elif sensor is not None and not sensor.any():
        forward = np.sign(sample[:, 2].mean())
        # A camera looks along +Z with +Y down (OpenCV), or along -Z with +Y up (OpenGL).
        cosines = forward * sample[:, 2] / (np.linalg.norm(sample, axis=1) + 1e-12)
        if np.quantile(cosines, 0.05) > 0.4:
            up = forward * camera_up
    return Viewpoint(sensor, up, is_up_known=False)


def is_sampled_from_origin(points: Points) -> bool:
    """Return whether (n, 3) `points` are in their sensor's frame.

    A sensor's rays are evenly spaced, so they look less even from any nearby position.
    """
    step = ORIGIN_STEP * np.median(np.linalg.norm(points, axis=1))
    if len(points) < 500 or np.linalg.norm(points.std(axis=0)) < 0.2 * step:  # map coordinates
        return False
    planes = find_planes(points, 0.03 * step, np.random.default_rng(0), max_count=1)
    if planes and abs(planes[0].offset) < 0.1 * step:  # a sensor does not see a plane edge-on
        return False
    dispersion = compute_ray_dispersion(points)
    offsets = step * np.vstack([np.eye(3), -np.eye(3)])
    return all(dispersion < 1.03 * compute_ray_dispersion(points - offset) for offset in offsets)


def compute_ray_dispersion(points: Points) -> float:
    """Return the standard deviation of the log angular spacing of `points` about the origin."""
    rays = points / (np.linalg.norm(points, axis=1, keepdims=True) + 1e-30)
    return float(np.log(KDTree(rays).query(rays[:1000], [24])[0] + 1e-12).std())
