"""Detection of isolated or contradicted points, and of the background on a mask's border."""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from shapefill.geometry.arrays import Array, Points
from shapefill.geometry.distances import estimate_radius, select_core
from shapefill.geometry.sampling import estimate_spacing
from shapefill.geometry.transforms import build_basis, compute_principal_frame, transform_points
from shapefill.geometry.views import View, compute_tolerances, find_sensors
from shapefill.segmentation.clusters import LINK_SPACINGS

# Lengths are in the object's RMS radii.
NEIGHBOR_COUNT = 3
MAX_OUTLIER_FACTOR = 3.0  # a point's neighbor distance over that of its neighbors
MIN_ISOLATION, MAX_ISOLATION = 0.06, 0.3
MIN_PIXEL_SIZE, MAX_PIXEL_SIZE = 0.025, 0.06  # a sparser scan has no measurable silhouette
BORDER_WIDTH = 0.06
MIN_DEPTH_JUMP = 0.35
MIN_SENSOR_DISTANCE = 2.0
MAX_HIDDEN_FRACTION = 0.15  # a scan with more has several viewpoints
MAX_MAP_SIZE = 512
MIN_VIEW_POINTS = 50


def mask_isolated(points: Points) -> Array:
    """Return the (n,) mask of the distinct `points` that lie on no surface.

    A point is compared with its own neighbors, as in the local outlier factor (Breunig et al.
    2000), so a sparsely sampled part such as a thin leg is kept.
    """
    radius, tree = estimate_radius(points), KDTree(points, balanced_tree=False)
    distances, neighbors = tree.query(points, min(NEIGHBOR_COUNT + 1, len(points)))
    k_distances = distances[:, -1]
    median_distance = float(np.median(k_distances))
    expected = np.maximum(np.median(k_distances[neighbors[:, 1:]], axis=1), median_distance)
    is_sparser = k_distances > MAX_OUTLIER_FACTOR * expected
    limit = max(MAX_ISOLATION * radius, LINK_SPACINGS * median_distance)
    return (is_sparser & (k_distances > MIN_ISOLATION * radius)) | (k_distances > limit)


def mask_border_points(points: Points, sensor: Array, to_local: Array) -> Array:
    """Return the (n,) mask of the points that are on the silhouette and well behind the object.

    Those are background pixels, and mixed pixels between the object and its background. `points`
    are (n, 3), seen from the (3,) `sensor`. `to_local` centers the object at an RMS radius of 1.
    """
    points, sensor = transform_points(to_local, points), transform_points(to_local, sensor)[0]
    distance = np.linalg.norm(sensor)
    if distance < MIN_SENSOR_DISTANCE:
        return np.zeros(len(points), bool)
    x, y, z = build_basis(sensor) @ points.T
    depths = np.maximum(distance - z, 0.1)
    image_points = np.column_stack([x, y, 0 * z]) * (distance / depths)[:, None]
    pixel_size = max(1.3 * estimate_spacing(image_points), MIN_PIXEL_SIZE)
    if pixel_size > MAX_PIXEL_SIZE:
        return np.zeros(len(points), bool)
    width = round(BORDER_WIDTH / pixel_size)
    pixels = (image_points[:, :2] / pixel_size).clip(-MAX_MAP_SIZE / 2, MAX_MAP_SIZE / 2)
    indices = tuple((pixels - pixels.min(axis=0) + width + 2).astype(int).T)
    depth_map = np.full(np.max(indices, axis=1) + width + 3, np.inf)
    np.minimum.at(depth_map, indices, depths)
    if np.mean(depths > depth_map[indices] + MIN_DEPTH_JUMP) > MAX_HIDDEN_FRACTION:
        return np.zeros(len(points), bool)
    silhouette = ndimage.binary_closing(np.isfinite(depth_map), np.ones((3, 3)))
    is_interior = ndimage.minimum_filter(silhouette, 2 * width + 1)[indices]
    nearest_depths = ndimage.minimum_filter(depth_map, 2 * width + 1)[indices]
    is_behind = depths > nearest_depths + MIN_DEPTH_JUMP
    return is_behind & ~is_interior


def mask_view_outliers(points: Points, views: Sequence[View]) -> Array:
    """Return the (n,) mask of the `points` of `views` that are not on their object.

    Those are the points that as many views contradict as confirm, and the background that each
    mask's border lets in.
    """
    votes = np.zeros(len(points), int)
    for view in views:
        tolerances = compute_tolerances(view, points)
        pixels, is_inside, clearances = view.sample_rays(points)
        is_in_mask = view.mask is None or view.sample_coverage(pixels, 2 * view.edge_width) > 0.001
        # A point is off the object if it is in free space, or visible outside the mask.
        limits = np.where(is_in_mask, tolerances, -tolerances)
        is_off = is_inside & (view.eroded.sample_rays(points).clearances > limits)
        votes += np.where(is_off, -1, (np.abs(clearances) < tolerances) & is_in_mask)
    is_outlier, sensors = votes <= 0, find_sensors(views, points)
    for view in views:
        indices = np.flatnonzero((sensors == view.position).all(axis=1))
        if len(indices) > MIN_VIEW_POINTS:
            to_local = compute_principal_frame(select_core(points[indices]))
            is_outlier[indices] |= mask_border_points(points[indices], view.position, to_local)
    return is_outlier
