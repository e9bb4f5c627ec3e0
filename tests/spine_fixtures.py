"""An analytic vertebra: an elliptic cylinder, a ring behind it, and a spinous process."""

import numpy as np
from scipy.spatial.transform import Rotation

from shapefill.geometry.surfaces import ScalarGrid

BODY_HEIGHT, BODY_WIDTH, CANAL_WIDTH, LEVEL_SPACING = 26, 42, 22, 32
SPINOUS_TIP = np.array([-52, 0, -6])


def compute_vertebra_sdf(points, has_arch=True):
    """+X is anterior and +Z superior. The body's center is the origin."""
    x, y, z = np.moveaxis(points, -1, 0)
    values = np.maximum(18 * (np.hypot(x / 16, 2 * y / BODY_WIDTH) - 1), abs(z) - BODY_HEIGHT / 2)
    if not has_arch:
        return values
    ring = np.maximum(abs(np.hypot(x + 23, y) - CANAL_WIDTH / 2 - 3) - 3, abs(z - 5) - 6)
    rod = np.linspace([-38, 0, 4], SPINOUS_TIP + np.array([4, 0, 0]), 6)
    process = np.linalg.norm(points[..., None, :] - rod, axis=-1).min(axis=-1) - 4
    return np.minimum.reduce([values, ring, process])


def build_vertebra_sdf(degrees=(0, 0, 0), has_arch=True, height=0):
    origin = np.array([-61.0, -35, -35])
    points = 2.0 * np.moveaxis(np.indices((48, 36, 36)), 0, 3) + origin
    rotation = Rotation.from_euler("xyz", degrees, degrees=True).as_matrix()
    values = compute_vertebra_sdf(points @ rotation, has_arch).astype(np.float32)
    return ScalarGrid(values, origin + np.array([0, 0, height]), 2.0)
