"""From a signed distance field to one closed surface. Points and lengths are in voxels."""

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from shapefill.errors import NoFit
from shapefill.geometry.arrays import Array, Points
from shapefill.geometry.planes import Plane
from shapefill.geometry.surfaces import ScalarGrid, extract_closed_surface
from shapefill.geometry.transforms import build_basis
from shapefill.meshing.fields import round_to_voxels
from shapefill.meshing.topology import build_averaging_matrix, compute_vertex_normals

MIN_VOLUME_FRACTION = 0.04  # of the largest component
MIN_SCAN_FRACTION = 0.005
MIN_SCAN_POINT_COUNT = 6
SMOOTHING_STEPS = 8
MAX_SHRINKAGE = 0.25  # smoothing would otherwise collapse thin rods
PLANE_TOLERANCE = 0.05  # lower vertices are on the support plane
MIN_DISTANCE = 0.001  # between two vertices of the base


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


def extract_surface(field: Array, scan_points: Points, plane: Plane | None) -> tuple[Points, Array]:
    """Return the zero level as one outward mesh, with Taubin smoothing except on `plane`."""
    grid = ScalarGrid(remove_small_components(field, scan_points), np.zeros(3), 1.0)
    mesh = extract_closed_surface(grid)
    if mesh is None or mesh.faces is None:
        raise NoFit("the predicted solid is empty, so it has no surface")
    points, faces = mesh.points, mesh.faces.astype(np.int64)
    is_free = (plane.compute_heights(points) > PLANE_TOLERANCE)[:, None] if plane else np.True_
    smoothed, averaging = points.copy(), build_averaging_matrix(faces, len(points))
    for factor in (0.6, -0.62) * SMOOTHING_STEPS:
        smoothed += factor * is_free * (averaging @ smoothed - smoothed)
    shifts = smoothed - points
    heights = np.einsum("ij,ij->i", shifts, compute_vertex_normals(points, faces))
    return points + shifts * (MAX_SHRINKAGE / np.maximum(-heights, MAX_SHRINKAGE))[:, None], faces


def flatten_base(points: Points, plane: Plane | None) -> Points:
    """Return `points`, with those that are below `plane` or very near it moved onto it."""
    if plane is None:
        return points
    heights = plane.compute_heights(points)
    base = np.flatnonzero(heights <= PLANE_TOLERANCE)
    points = points.copy()
    points[base] -= heights[base, None] * plane.normal
    # Vertices that were above each other now coincide, and a reader of STL would merge them.
    merged = base[np.unique(KDTree(points[base]).query_pairs(MIN_DISTANCE, output_type="ndarray"))]
    tangents = np.random.default_rng(0).normal(0, 10 * MIN_DISTANCE, (len(merged), 2))
    points[merged] += tangents @ build_basis(plane.normal)[:2]
    return points
