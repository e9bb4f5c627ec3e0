"""Scan-to-model matching for the ICP baselines."""

import numpy as np

from shapefill.geometry.arrays import Array, Points
from shapefill.geometry.transforms import transform_points
from shapefill.registration.icp import Correspondences, Matcher, NearestGrid


def build_grid_matcher(grid: NearestGrid, cloud_indices: Array, scan: Points) -> Matcher:
    """Return a matcher from an (n, 3) `scan` near the origin to the (h,) indexed clouds."""
    scan = scan.astype(np.float32)

    def find_correspondences(poses: Array) -> Correspondences:
        local = transform_points(np.linalg.inv(poses).astype(np.float32), scan)
        indices = grid.find_nearest(cloud_indices, local)
        weights = np.ones(indices.shape, dtype=np.float32)
        return Correspondences(grid.clouds[cloud_indices[:, None], indices], scan, weights)

    return find_correspondences
