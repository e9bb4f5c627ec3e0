"""From a signed distance field to one closed surface. Points and lengths are in voxels."""

import numpy as np
from scipy import ndimage

from shapefill.errors import NoFit
from shapefill.geometry.arrays import Array, Points
from shapefill.geometry.surfaces import ScalarGrid, extract_closed_surface
from shapefill.meshing.fields import round_to_voxels
from shapefill.meshing.topology import build_averaging_matrix, compute_vertex_normals

MIN_VOLUME_FRACTION = 0.04  # of the largest component
MIN_SCAN_FRACTION = 0.005
MIN_SCAN_POINT_COUNT = 6
SMOOTHING_STEPS = 8
MAX_SHRINKAGE = 0.25  # smoothing would otherwise collapse thin rods


def remove_small_components(field: Array, scan_points: Points) -> Array:
    """Return `field` without the components that have little volume and few `scan_points`."""
    labels, count = ndimage.label(field < 0)
    if count < 2:
        return field
    volumes = np.bincount(labels.ravel())[1:]
    voxels = round_to_voxels(scan_points, field.shape)
    neighbors = round_to_voxels(voxels[:, None] + np.argwhere(np.ones((3, 3, 3))) - 1, field.shape)
    point_counts = np.bincount(labels[tuple(neighbors.T)].max(axis=0), minlength=count + 1)
    is_supported = point_counts[1:] >= max(MIN_SCAN_POINT_COUNT, MIN_SCAN_FRACTION * len(voxels))
    is_kept = is_supported | (volumes >= MIN_VOLUME_FRACTION * volumes.max())
    return np.where(np.r_[True, is_kept][labels], field, -field)


def extract_surface(field: Array, scan_points: Points) -> tuple[Points, Array]:
    """Return the (n, 3) vertices and (m, 3) outward faces of the zero level, as one component."""
    grid = ScalarGrid(remove_small_components(field, scan_points), np.zeros(3), 1.0)
    mesh = extract_closed_surface(grid)
    if mesh is None or mesh.faces is None:
        raise NoFit("the predicted solid is empty, so it has no surface")
    return mesh.points, mesh.faces.astype(np.int64)


def smooth_surface(points: Points, faces: Array, is_free: Array) -> Points:
    """Return the vertices of a closed mesh after Taubin smoothing of those that are `is_free`."""
    averaging = build_averaging_matrix(faces, len(points))
    smoothed = points.copy()
    for factor in (0.6, -0.62) * SMOOTHING_STEPS:
        smoothed += factor * is_free[:, None] * (averaging @ smoothed - smoothed)
    shifts = smoothed - points
    heights = np.einsum("ij,ij->i", shifts, compute_vertex_normals(points, faces))
    return points + shifts * (MAX_SHRINKAGE / np.maximum(-heights, MAX_SHRINKAGE))[:, None]
