"""Detection of scans that show no object: a line, a plane or noise."""

import numpy as np
from scipy.spatial import KDTree

from shapefill.geometry.arrays import Points
from shapefill.geometry.planes import fit_patches

MIN_DEVIATION = 0.02  # the RMS distance from a line or a plane, in the scan's RMS radii
MAX_THICKNESS, PATCH_POINT_COUNT, PATCH_COUNT = 0.39, 64, 300


def describe_degeneracy(points: Points, allows_plane: bool = False) -> str | None:
    """Return why centered (n, 3) `points`, of RMS radius 1, show no object, or None if they do.

    `allows_plane` accepts a single flat face, such as that of a box on a known table.
    """
    deviations = np.linalg.svd(points, compute_uv=False) / len(points) ** 0.5
    if deviations[1] < MIN_DEVIATION / 2:
        return "it is only a line"
    if deviations[2] < MIN_DEVIATION and not allows_plane:
        return "it is only a plane"
    # A patch's least variance over its greatest is 0 on a plane, and near 1 in a volume.
    neighbors = KDTree(points).query(points[:PATCH_COUNT], min(PATCH_POINT_COUNT, len(points)))[1]
    variances = fit_patches(points[neighbors])[1]
    # The patches of a sparse scan span several surfaces, and so are thicker.
    if np.median(variances[:, 0] / variances[:, 2]) > MAX_THICKNESS + 6 / len(points):
        return "its points fill a volume, like noise, and do not lie on a surface"
    return None
