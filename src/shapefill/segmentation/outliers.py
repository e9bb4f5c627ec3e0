"""Detection of isolated points, detached clusters and the background at a mask's border."""

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from shapefill.geometry.arrays import Array, Points
from shapefill.geometry.distances import compute_radii
from shapefill.geometry.sampling import downsample_by_voxel, estimate_spacing
from shapefill.geometry.transforms import build_basis
from shapefill.segmentation.clusters import label_clusters

# Lengths are in the object's RMS radii.
NEIGHBOR_COUNT = 3
MAX_OUTLIER_FACTOR = 3.0  # a point's neighbor distance over that of its neighbors
MIN_ISOLATION, MAX_ISOLATION = 0.06, 0.3
LINK_DISTANCE, LINK_SPACINGS = 0.15, 3.5
BASE_DISTANCE, DISTANCE_PER_AREA = 0.3, 10.0  # a cluster may be detached by more, the larger it is
BOUNDING_MARGIN = 1.25  # an occluded part, such as a far leg, is inside the bounding sphere
MAX_CLUSTERS = 64
MIN_PIXEL_SIZE, MAX_PIXEL_SIZE = 0.025, 0.06  # a sparser scan has no measurable silhouette
BORDER_WIDTH = 0.06
MIN_DEPTH_JUMP = 0.35
MIN_SENSOR_DISTANCE = 2.0
MAX_HIDDEN_FRACTION = 0.15  # a scan with more has several viewpoints
MAX_MAP_SIZE = 512


def select_core(points: Points, radius_factor: float = 2.0) -> Points:
    """Return the `points` within `radius_factor` times the radius that holds 80% of them."""
    distances = compute_radii(points)
    return points[distances <= radius_factor * np.quantile(distances, 0.8)]


def estimate_radius(points: Points) -> float:
    """Return the RMS radius of (n, 3) `points`, without those that are far from the rest."""
    return float(np.sqrt(select_core(points).var(axis=0).sum()))


def mask_isolated(points: Points) -> Array:
    """Return the (n,) mask of the distinct `points` that lie on no surface.

    A point is compared with its own neighbors, as in the local outlier factor (Breunig et al.
    2000), so a sparsely sampled part such as a thin leg is kept.
    """
    radius = estimate_radius(points)
    distances, neighbors = KDTree(points).query(points, min(NEIGHBOR_COUNT + 1, len(points)))
    k_distances = distances[:, -1]
    median_distance = float(np.median(k_distances))
    expected = np.maximum(np.median(k_distances[neighbors[:, 1:]], axis=1), median_distance)
    is_sparser = k_distances > MAX_OUTLIER_FACTOR * expected
    limit = max(MAX_ISOLATION * radius, LINK_SPACINGS * median_distance)
    return (is_sparser & (k_distances > MIN_ISOLATION * radius)) | (k_distances > limit)


def split_clusters(points: Points) -> tuple[Array, list[Points]]:
    """Return the (n,) cluster of each point, and the largest clusters, evenly downsampled."""
    link = max(LINK_DISTANCE * estimate_radius(points), LINK_SPACINGS * estimate_spacing(points))
    labels = label_clusters(points, link)
    indices = downsample_by_voxel(points, link / 3)
    cluster_count = min(labels.max() + 1, MAX_CLUSTERS)
    return labels, [points[indices[labels[indices] == label]] for label in range(cluster_count)]


def find_attached_clusters(clusters: list[Points]) -> list[int]:
    """Return the indices of the `clusters` that belong to the same object as the first one."""
    attached, body = [0], clusters[0]
    while True:
        tree, radius = KDTree(body), np.sqrt(body.var(axis=0).sum())
        center = body.mean(axis=0)
        max_distance = BOUNDING_MARGIN * np.linalg.norm(body - center, axis=1).max()
        added = []
        for index, cluster in enumerate(clusters):
            if index in attached or not len(cluster):
                continue
            max_distance = radius * (BASE_DISTANCE + DISTANCE_PER_AREA * len(cluster) / len(body))
            is_within_bounds = np.linalg.norm(cluster - center, axis=1).max() < max_distance
            if is_within_bounds or tree.query(cluster)[0].min() < max_distance:
                added.append(index)
        if not added:
            return attached
        attached += added
        body = np.concatenate([clusters[index] for index in attached])


def mask_border_points(points: Points, sensor: Array) -> Array:
    """Return the (n,) mask of the points that are on the silhouette and well behind the object.

    Those are background pixels, and mixed pixels between the object and its background. `points`
    are (n, 3), centered on the object at an RMS radius of 1, and seen from the (3,) `sensor`.
    """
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
