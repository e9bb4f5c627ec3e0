"""Separation of one object from the floor, walls and outliers in its scan, without templates."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.random import Generator
from scipy import ndimage
from scipy.spatial import KDTree

from shapefill.geometry.arrays import Array, Points
from shapefill.geometry.planes import Plane
from shapefill.geometry.sampling import downsample_by_voxel, estimate_spacing
from shapefill.geometry.transforms import compute_principal_frame, get_scale, transform_points
from shapefill.segmentation.background import (
    MIN_OBJECT_POINTS,
    BackgroundPlane,
    find_background_planes,
    mask_foreground,
)
from shapefill.segmentation.mask_border import mask_border_points
from shapefill.segmentation.outliers import (
    estimate_radius,
    find_attached_clusters,
    mask_isolated,
    select_core,
    split_clusters,
)

SAMPLE_SIZE = 20_000
# Lengths are in RMS radii.
PLANE_VOXEL_SIZE = 0.04
MAX_RANGE = 12
MIN_SECOND_OBJECT_AREA = 0.3  # of the first object's
MIN_OBJECT_GAP, MIN_GAP_ON_FLOOR = 1.0, 0.4  # occlusion also splits a scan, except near a floor
MIN_OBJECT_ASPECT = 0.2  # a thinner cluster is a part, such as a leg
MIN_CENTER_DISTANCE = 1.75  # over the sum of two clusters' radii; for objects that nearly touch
MAX_STACKED_COSINE = 0.7  # a cluster above another is a part of it, such as a seat above a base
MASK_GRID_SIZE = 96
MIN_NORMAL, FAR_DISTANCE = 0.1, 1000  # a shorter mean normal is that of a nearly closed mesh


@dataclass(frozen=True, eq=False)
class Segmentation:
    """Which points of a scan belong to its object. Everything is in the scan's frame.

    Attributes
    ----------
    points
        (n, 3) a sample of the object's points, in random order.
    outliers
        (m, 3) the rejected points of that sample, other than those on `planes`.
    planes
        The floor and the walls.
    object_count
        The number of separate objects; `points` holds all of them.
    support_plane
        The plane under the object, if a view shows it outside the scan.
    """

    points: Points
    outliers: Points
    planes: list[BackgroundPlane]
    object_count: int = 1
    support_plane: Plane | None = None

    @property
    def floor(self) -> Plane | None:
        return next((plane for plane, _, is_floor in self.planes if is_floor), self.support_plane)

    @cached_property
    def neighborhood(self) -> tuple[Array, Array, Array]:
        """The (4, 4) transform to a grid, and its masks near `points` and near `outliers`."""
        to_grid = compute_principal_frame(self.points)
        local = transform_points(to_grid, self.points)
        voxel_size = max(np.ptp(local, axis=0).max() / MASK_GRID_SIZE, 2 * estimate_spacing(local))
        to_grid[:3, 3] += 3 * voxel_size - local.min(axis=0)
        to_grid[:3] /= voxel_size
        shape = (np.ptp(local, axis=0) / voxel_size).astype(int) + 7
        masks = np.zeros((2, *shape), bool)
        for mask, points in zip(masks, (self.points, self.outliers), strict=True):
            mask.flat[find_voxels(points, to_grid, mask)] = True
        return to_grid, ndimage.maximum_filter(masks[0], 3), masks[1] & ~masks[0]

    def mask_inliers(self, points: Points) -> Array:
        """Return the (n,) mask of the (n, 3) scan `points` that belong to the object."""
        to_grid, is_near_object, has_only_outliers = self.neighborhood
        is_object = is_near_object & ~has_only_outliers
        chunks = np.array_split(points, 1 + len(points) // 200_000)
        return np.concatenate(
            [
                is_object.flat[find_voxels(chunk, to_grid, is_object)]
                & mask_foreground(chunk, self.planes)
                for chunk in chunks
            ]
        )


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
    """Separate the object from its clutter.

    Parameters
    ----------
    points
        (n, 3) float64 scan points in random order.
    up, sensor
        The (3,) direction and position, where known.
    has_background
        Whether the scan may include a floor or a wall.
    mean_normal
        The (3,) mean of a mesh's outward normals. Like a sensor, it tells a floor, which faces
        the object, from a table top, which faces away from the legs.
    has_only_parts
        Whether every cluster is known to belong to the object.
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
    is_object[is_object] = np.isin(labels, find_attached_clusters(clusters) + find_large(clusters))
    if has_floor := any(plane.is_floor for plane in planes):
        up = next(plane.normal for plane, _, is_floor in planes if is_floor)
    local_up = None if up is None else to_local[:3, :3] @ up / get_scale(to_local)
    object_count = count_objects(
        clusters, local_up, MIN_GAP_ON_FLOOR if has_floor else MIN_OBJECT_GAP
    )
    return Segmentation(sample[is_object], sample[~is_object], planes, object_count)


def select_sample(points: Points) -> Points:
    """Return up to `SAMPLE_SIZE` distinct `points`, without those far outside the scan."""
    sample = points[:SAMPLE_SIZE]
    sample = sample[np.sort(np.unique(sample, axis=0, return_index=True)[1])]
    if len(sample) < MIN_OBJECT_POINTS:
        return sample
    distances = np.linalg.norm(sample - np.median(sample, axis=0), axis=1)
    return sample[distances <= MAX_RANGE * estimate_radius(sample)]


def normalize_for_planes(points: Points) -> tuple[Array, Points]:
    """Return the (4, 4) transform to an RMS radius of 1, and an even sample of `points` in it."""
    points = select_core(points, 3)
    to_local = compute_principal_frame(points)
    local = transform_points(to_local, points)
    return to_local, local[downsample_by_voxel(local, PLANE_VOXEL_SIZE)]


def find_planes_in_scan_frame(
    points: Points,
    up: Array | None,
    sensor: Array | None,
    rng: Generator,
) -> list[BackgroundPlane]:
    to_local, even = normalize_for_planes(points)
    to_scan, scale = np.linalg.inv(to_local), float(get_scale(to_local))
    planes = find_background_planes(
        even,
        None if up is None else to_local[:3, :3] @ up / scale,
        None if sensor is None else transform_points(to_local, sensor[None])[0],
        rng,
    )
    return [
        BackgroundPlane(plane.transform(to_scan), thickness / scale, is_floor)
        for plane, thickness, is_floor in planes
    ]


def find_large(clusters: list[Points]) -> list[int]:
    """Return the indices of the `clusters` whose area could be that of a whole object."""
    min_size = max(MIN_SECOND_OBJECT_AREA * len(clusters[0]), MIN_OBJECT_POINTS)
    return [index for index, cluster in enumerate(clusters) if len(cluster) >= min_size]


def is_thin(cluster: Points) -> bool:
    deviations = np.linalg.svd(cluster - cluster.mean(axis=0), compute_uv=False)
    return bool(deviations[1] < MIN_OBJECT_ASPECT * deviations[0])


def count_objects(clusters: list[Points], up: Array | None, min_gap: float) -> int:
    """Return 1 plus the number of large `clusters` that lie well apart from the others."""
    large = [index for index in find_large(clusters) if not index or not is_thin(clusters[index])]
    if len(large) < 2:
        return 1
    radii = {index: np.sqrt(clusters[index].var(axis=0).sum()) for index in large}
    max_gap = min_gap * max(radii.values())
    remaining = {index: cluster for index, cluster in enumerate(clusters) if index and len(cluster)}
    body, merged, count = clusters[0], [0], 1
    while len(merged) < len(large):
        tree = KDTree(body)
        gaps = {index: tree.query(cluster)[0].min() for index, cluster in remaining.items()}
        # A small cluster is merged only if it is near, and can then bridge two large ones.
        index = min((i for i in gaps if i in large or gaps[i] < max_gap), key=gaps.__getitem__)
        if index in large:
            offsets = [clusters[index].mean(axis=0) - clusters[i].mean(axis=0) for i in merged]
            ratios = np.linalg.norm(offsets, axis=1) / [radii[index] + radii[i] for i in merged]
            offset = offsets[ratios.argmin()]
            cosine = 0 if up is None else abs(offset @ up) / np.linalg.norm(offset)
            is_apart = gaps[index] > max_gap or ratios.min() > MIN_CENTER_DISTANCE
            count += is_apart and cosine < MAX_STACKED_COSINE
            merged.append(index)
        body = np.concatenate([body, remaining.pop(index)])
    return int(count)
