"""Estimation of the sensor's position from a scan taken from one viewpoint."""

import numpy as np

from shapefill.geometry.arrays import Array, Points
from shapefill.geometry.transforms import build_basis, sample_sphere_directions

# Lengths are in the scan's RMS radii.
SENSOR_DISTANCE = 7.0
PIXEL_SIZE, MAP_SIZE, DEPTH_TOLERANCE = 0.08, 96, 0.2
MAX_POINT_COUNT = 2500
MAX_OCCLUDED_FRACTION = 0.05
MIN_DIRECTION_LENGTH = 0.15  # of the network's direction, which is shorter when uncertain
PRIOR_WEIGHT = 0.1  # of the network's direction, in units of the occluded fraction
DIRECTIONS = sample_sphere_directions(300)
BASES = build_basis(DIRECTIONS).astype(np.float32)


def estimate_sensor(points: Points, predicted_direction: Array) -> Array | None:
    """Return the (3,) position that sees all of `points`, or None if there is no such viewpoint.

    Occlusion fixes the axis of the view but hardly its side, which the network's (3,)
    `predicted_direction` decides.
    """
    length = np.linalg.norm(predicted_direction)
    if not length > MIN_DIRECTION_LENGTH:
        return None
    cosines = DIRECTIONS @ predicted_direction / length
    indices = np.flatnonzero(cosines > 0)
    # Render a depth map from each direction, to find the fraction of the points that others hide.
    x, y, z = np.moveaxis(BASES[indices] @ points[:MAX_POINT_COUNT].T.astype(np.float32), 1, 0)
    depths = np.maximum(SENSOR_DISTANCE - z, 1)
    coordinates = np.stack([x, y]) * (SENSOR_DISTANCE / PIXEL_SIZE) / depths + MAP_SIZE / 2
    columns, rows = coordinates.clip(0, MAP_SIZE - 1).astype(int)
    pixels = (np.arange(len(indices))[:, None] * MAP_SIZE + rows) * MAP_SIZE + columns
    nearest = np.full(len(indices) * MAP_SIZE**2, np.inf, np.float32)
    np.minimum.at(nearest, pixels.ravel(), depths.ravel())
    occluded = (depths > nearest[pixels] + DEPTH_TOLERANCE).mean(axis=1)
    best = (occluded - PRIOR_WEIGHT * cosines[indices]).argmin()
    if occluded[best] > MAX_OCCLUDED_FRACTION:
        return None
    return SENSOR_DISTANCE * DIRECTIONS[indices[best]]
