"""Separation of one object from the clutter in its scan, and detection of scans with no object."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.random import Generator
from scipy import ndimage
from scipy.spatial import KDTree

from shapefill.geometry.arrays import Array, Points
from shapefill.geometry.distances import compute_radii, estimate_radius, select_core
from shapefill.geometry.planes import Plane, fit_patches
from shapefill.geometry.sampling import estimate_spacing, remove_duplicates
from shapefill.geometry.transforms import compute_principal_frame, get_rotation, transform_points
from shapefill.segmentation import background
from shapefill.segmentation.clusters import MIN_OBJECT_POINTS, select_objects
from shapefill.segmentation.outliers import mask_border_points, mask_isolated

SAMPLE_SIZE = 20_000
# Lengths are in RMS radii.
MAX_RANGE = 12
MASK_GRID_SIZE = 96
MIN_NORMAL, FAR_DISTANCE = 0.1, 1000  # a shorter mean normal is that of a nearly closed mesh
MIN_DEVIATION = 0.02  # the RMS distance from a line or a plane, in the scan's RMS radii
MAX_THICKNESS, PATCH_POINT_COUNT, PATCH_COUNT = 0.39, 64, 300


@dataclass(frozen=True, eq=False)
class Segmentation:
    """Which points of a scan belong to its object. Everything is in the scan's frame."""

    points: Points  # (n, 3) a sample of the object's points, in random order
    outliers: Points  # (m, 3) the rejected points of that sample, other than those on `planes`
    planes: list[background.BackgroundPlane]  # the floor and the walls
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
            masks.append(is_near & background.mask_foreground(chunk, self.planes))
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
        planes = background.find_background_planes(sample, up, viewpoint, rng)
    if planes:
        sample = select_sample(points[background.mask_foreground(points, planes)])
    if len(sample) < MIN_OBJECT_POINTS:
        return Segmentation(sample, sample[:0], planes)
    is_object = ~mask_isolated(sample)
    # Voxels and pixels are laid out in a frame that moves with the scan.
    to_local = compute_principal_frame(select_core(sample[is_object]))
    if sensor is not None:
        is_object &= ~mask_border_points(sample, sensor, to_local)
    object_count = 1
    if not has_only_parts:
        floor = next((plane for plane, _, is_floor in planes if is_floor), None)
        up = floor.normal if floor else up
        local_up = None if up is None else get_rotation(to_local) @ up
        local = transform_points(to_local, sample[is_object])
        is_object[is_object], object_count = select_objects(local, local_up, floor is not None)
    return Segmentation(sample[is_object], sample[~is_object], planes, object_count)


def select_sample(points: Points) -> Points:
    """Return up to `SAMPLE_SIZE` distinct `points`, without those far outside the scan."""
    sample = remove_duplicates(points[:SAMPLE_SIZE])
    if len(sample) < MIN_OBJECT_POINTS:
        return sample
    return sample[compute_radii(sample) <= MAX_RANGE * estimate_radius(sample)]


def describe_degeneracy(points: Points, allows_plane: bool = False) -> str | None:
    """Return why centered (n, 3) `points`, of RMS radius 1, show no object, or None if they do.

    `allows_plane` accepts a single flat face, such as that of a box on a known table.
    """
    _, deviations, axes = np.linalg.svd(points / len(points) ** 0.5, full_matrices=False)
    if deviations[1] < MIN_DEVIATION / 2:
        return "it is only a line"
    # The two sides of a plate are equally far from its middle, and the noise of a plane is not.
    heights = np.abs(points @ axes[2])
    is_plate = heights.mean() > max(0.92 * deviations[2], MIN_DEVIATION / 20)
    if deviations[2] < MIN_DEVIATION and not (allows_plane or is_plate):
        return "it is only a plane"
    # A patch's least variance over its greatest is 0 on a plane, and near 1 in a volume.
    neighbors = KDTree(points).query(points[:PATCH_COUNT], min(PATCH_POINT_COUNT, len(points)))[1]
    wide, narrow = (fit_patches(points[neighbors[:, :count]])[1] for count in (None, 8))
    # The wide patches of a sparse scan span several surfaces, and those of a slab both its sides.
    is_thick = np.median(wide[:, 0] / wide[:, 2]) > MAX_THICKNESS + 6 / len(points)
    if is_thick and np.median(narrow[:, 0] / narrow[:, 2]) > MAX_THICKNESS / 4:
        return "its points fill a volume, like noise, and do not lie on a surface"
    return None
