"""Separation of one object from the floor, walls and outliers in its scan, without templates."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.random import Generator
from scipy import ndimage
from scipy.spatial import KDTree

from shapefill.geometry.arrays import Array, Points
from shapefill.geometry.distances import compute_radii
from shapefill.geometry.planes import Plane
from shapefill.geometry.sampling import downsample_by_voxel, estimate_spacing, remove_duplicates
from shapefill.geometry.transforms import (
    compute_principal_frame,
    get_rotation,
    get_scale,
    transform_points,
    transform_position,
)
from shapefill.segmentation.background import (
    MIN_OBJECT_POINTS,
    BackgroundPlane,
    find_background_planes,
    mask_foreground,
)
from shapefill.segmentation.outliers import (
    estimate_radius,
    find_attached_clusters,
    mask_border_points,
    mask_isolated,
    select_core,
    split_clusters,
)

SAMPLE_SIZE = 20_000
# Lengths are in RMS radii.
PLANE_VOXEL_SIZE = 0.04
MAX_RANGE = 12
MIN_SECOND_OBJECT_AREA = 0.3  # of the first object's
MIN_OBJECT_DISTANCE, MIN_DISTANCE_ON_FLOOR = 1.0, 0.4  # occlusion splits a scan less near a floor
MIN_OBJECT_ASPECT = 0.2  # a thinner cluster is a part, such as a leg
MIN_CENTER_DISTANCE = 1.75  # over the sum of two clusters' radii; for objects that nearly touch
MAX_STACKED_COSINE = 0.7  # a cluster above another is a part of it, such as a seat above a base
MASK_GRID_SIZE = 96
MIN_NORMAL, FAR_DISTANCE = 0.1, 1000  # a shorter mean normal is that of a nearly closed mesh


@dataclass(frozen=True, eq=False)
class Segmentation:
    """Which points of a scan belong to its object. Everything is in the scan's frame."""

    points: Points  # (n, 3) a sample of the object's points, in random order
    outliers: Points  # (m, 3) the rejected points of that sample, other than those on `planes`
    planes: list[BackgroundPlane]  # the floor and the walls
    object_count: int = 1  # the number of separate objects; `points` holds all of them
    support_plane: Plane | None = None  # under the object, if a view shows it outside the scan

    @property
    def floor(self) -> Plane | None:
        return next((plane for plane, _, is_floor in self.planes if is_floor), self.support_plane)

    @cached_property
    def neighborhood(self) -> tuple[Array, Array]:
        """The (4, 4) transform to a grid, and its voxels near `points` without only `outliers`."""
        to_grid = compute_principal_frame(self.points)
        local = transform_points(to_grid, self.points)
        voxel_size = max(np.ptp(local, axis=0).max() / MASK_GRID_SIZE, 2 * estimate_spacing(local))
        to_grid[:3, 3] += 3 * voxel_size - local.min(axis=0)
        to_grid[:3] /= voxel_size
        shape = (np.ptp(local, axis=0) / voxel_size).astype(int) + 7
        masks = np.zeros((2, *shape), bool)
        for mask, points in zip(masks, (self.points, self.outliers), strict=True):
            mask.flat[find_voxels(points, to_grid, mask)] = True
        return to_grid, ndimage.maximum_filter(masks[0], 3) & (masks[0] | ~masks[1])

    def mask_inliers(self, points: Points) -> Array:
        """Return the (n,) mask of the (n, 3) scan `points` that belong to the object."""
        to_grid, is_object = self.neighborhood
        masks = []
        for chunk in np.array_split(points, 1 + len(points) // 200_000):
            is_near = is_object.flat[find_voxels(chunk, to_grid, is_object)]
            masks.append(is_near & mask_foreground(chunk, self.planes))
        return np.concatenate(masks)


def find_voxels(points: Points, to_grid: Array, grid: Array) -> Array:
    """Return the flat index in `grid` of each point; those outside get a voxel on its border."""
    voxels = np.clip(transform_points(to_grid, points), 0, np.array(grid.shape) - 1)
    return np.ravel_multi_index(tuple(voxels.astype(int).T), grid.shape)


def segment_object(
    points: Points,
    up: Array | None,
    sensor: Array | None,
    rng: Generator,
    has_background: bool,
    mean_normal: Array | None = None,
    has_only_parts: bool = False,
) -> Segmentation:
    """Separate the object from its clutter, in (n, 3) float64 `points` in random order.

    `up` and `sensor` are (3,), where known. `has_background` allows a floor or a wall, and
    `has_only_parts` states that every cluster belongs to the object. Like a sensor, the (3,)
    `mean_normal` of a mesh tells a floor, which faces the object, from a table top, which faces
    away from the legs.
    """
    sample = select_sample(points)
    planes = []
    if has_background and len(sample) >= 2 * MIN_OBJECT_POINTS:
        viewpoint = sensor
        if sensor is None and mean_normal is not None and np.linalg.norm(mean_normal) > MIN_NORMAL:
            viewpoint = sample.mean(axis=0) + FAR_DISTANCE * estimate_radius(sample) * mean_normal
        planes = find_planes_in_scan_frame(sample, up, viewpoint, rng)
    if planes:
        sample = select_sample(points[mask_foreground(points, planes)])
    if len(sample) < MIN_OBJECT_POINTS:
        return Segmentation(sample, sample[:0], planes)
    is_object = ~mask_isolated(sample)
    # Voxels and pixels are laid out in a frame that moves with the scan.
    to_local = compute_principal_frame(select_core(sample[is_object]))
    if sensor is not None:
        local_sensor = transform_points(to_local, sensor)[0]
        is_object &= ~mask_border_points(transform_points(to_local, sample), local_sensor)
    if has_only_parts:
        return Segmentation(sample[is_object], sample[~is_object], planes)
    labels, clusters = split_clusters(transform_points(to_local, sample[is_object]))
    kept = find_attached_clusters(clusters) + find_large_clusters(clusters)
    is_object[is_object] = np.isin(labels, kept)
    floor = next((plane for plane, _, is_floor in planes if is_floor), None)
    up, distance = (floor.normal, MIN_DISTANCE_ON_FLOOR) if floor else (up, MIN_OBJECT_DISTANCE)
    local_up = None if up is None else get_rotation(to_local) @ up
    object_count = count_objects(clusters, local_up, distance)
    return Segmentation(sample[is_object], sample[~is_object], planes, object_count)


def select_sample(points: Points) -> Points:
    """Return up to `SAMPLE_SIZE` distinct `points`, without those far outside the scan."""
    sample = remove_duplicates(points[:SAMPLE_SIZE])
    if len(sample) < MIN_OBJECT_POINTS:
        return sample
    return sample[compute_radii(sample) <= MAX_RANGE * estimate_radius(sample)]


def normalize_for_planes(points: Points) -> tuple[Array, Points]:
    """Return the (4, 4) transform to an RMS radius of 1, and an even sample of `points` in it."""
    points = select_core(points, 3)
    to_local = compute_principal_frame(points)
    local = transform_points(to_local, points)
    return to_local, local[downsample_by_voxel(local, PLANE_VOXEL_SIZE)]


def find_planes_in_scan_frame(
    points: Points, up: Array | None, sensor: Array | None, rng: Generator
) -> list[BackgroundPlane]:
    to_local, local = normalize_for_planes(points)
    to_scan, scale = np.linalg.inv(to_local), float(get_scale(to_local))
    local_up = None if up is None else to_local[:3, :3] @ up / scale
    planes = find_background_planes(local, local_up, transform_position(to_local, sensor), rng)
    return [
        BackgroundPlane(plane.transform(to_scan), thickness / scale, is_floor)
        for plane, thickness, is_floor in planes
    ]


def find_large_clusters(clusters: list[Points]) -> list[int]:
    """Return the indices of the `clusters` whose area could be that of a whole object."""
    min_size = max(MIN_SECOND_OBJECT_AREA * len(clusters[0]), MIN_OBJECT_POINTS)
    return [index for index, cluster in enumerate(clusters) if len(cluster) >= min_size]


def is_thin(cluster: Points) -> bool:
    deviations = np.linalg.svd(cluster - cluster.mean(axis=0), compute_uv=False)
    return bool(deviations[1] < MIN_OBJECT_ASPECT * deviations[0])


def count_objects(clusters: list[Points], up: Array | None, min_distance: float) -> int:
    """Return 1 plus the number of large `clusters` that lie well apart from the others."""
    large = [i for i in find_large_clusters(clusters) if not i or not is_thin(clusters[i])]
    if len(large) < 2:
        return 1
    radii = {index: np.sqrt(clusters[index].var(axis=0).sum()) for index in large}
    limit = min_distance * max(radii.values())
    remaining = {index: cluster for index, cluster in enumerate(clusters) if index and len(cluster)}
    body, merged, count = clusters[0], [0], 1
    while len(merged) < len(large):
        tree = KDTree(body)
        distances = {index: tree.query(cluster)[0].min() for index, cluster in remaining.items()}
        # A small cluster is merged only if it is near, and can then bridge two large ones.
        candidates = (i for i in distances if i in large or distances[i] < limit)
        index = min(candidates, key=distances.__getitem__)
        if index in large:
            offsets = [clusters[index].mean(axis=0) - clusters[i].mean(axis=0) for i in merged]
            ratios = np.linalg.norm(offsets, axis=1) / [radii[index] + radii[i] for i in merged]
            offset = offsets[ratios.argmin()]
            cosine = 0 if up is None else abs(offset @ up) / np.linalg.norm(offset)
            is_apart = distances[index] > limit or ratios.min() > MIN_CENTER_DISTANCE
            count += is_apart and cosine < MAX_STACKED_COSINE
            merged.append(index)
        body = np.concatenate([body, remaining.pop(index)])
    return int(count)
