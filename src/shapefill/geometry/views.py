"""Posed depth images: the free space that they show, and the few that cover the most."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from shapefill.geometry.arrays import Array, Points
from shapefill.geometry.cameras import Camera
from shapefill.geometry.sampling import compute_voxel_keys
from shapefill.geometry.transforms import build_basis, build_similarity

MAX_RENDERED_SIZE = 500  # pixels from the center of a rendered view to its border
EDGE_ANGLE = 0.006  # radians by which a depth camera or a mask may misplace an edge
DEPTH_TOLERANCE = 0.012  # of the range: the sum of the errors of a depth and of a pose
MAX_OBJECT_VIEW_COUNT = 8
SAMPLE_COUNT = 1000
CELL_SIZE = 0.04  # of the range
REDUNDANCY = 0.25  # the value of observing a cell again from one side


class ViewSamples(NamedTuple):
    """What a view shows along the rays through n points."""

    pixels: Array  # (n, 2) fractional (column, row); 0 outside the image
    is_inside: Array  # (n,) of the image
    clearances: Array  # (n,) along Z, in front of the measured surface; NaN with no measurement


@dataclass(frozen=True, eq=False)
class View:
    """A depth image with its camera, its pose and, if it is known, one object's mask."""

    camera: Camera
    depths: Array  # (height, width) along the camera's Z; 0 where nothing was measured
    pose: Array = field(default_factory=lambda: np.eye(4))  # rigid, from the camera to the scan
    mask: Array | None = None  # (height, width) True on the object, also where depth is missing
    is_posed: bool = False  # whether the user gave `pose`, so that the scan is in the world frame

    @property
    def position(self) -> Array:
        """The (3,) position of the camera in the scan's frame."""
        return self.pose[:3, 3]

    @property
    def edge_width(self) -> int:
        """The side, in pixels, of a window that holds the true position of an edge."""
        return 2 * max(round(EDGE_ANGLE * self.camera.focal_length), 1) + 1

    @cached_property
    def eroded(self) -> View:
        """The view with the least depth around each pixel, whose free space holds at edges too."""
        return replace(self, depths=ndimage.minimum_filter(self.depths, self.edge_width))

    def transform(self, matrix: Array) -> View:
        """Return the view after the (4, 4) rigid `matrix`."""
        return replace(self, pose=matrix @ self.pose)

    def back_project(self, is_selected: Array) -> Points:
        """Return the (n, 3) points of a (height, width) mask of measured pixels, in row order."""
        # On (3, n) arrays, which is several times faster for a whole image.
        rays = self.camera.compute_rays(np.array(np.nonzero(is_selected)[::-1], np.int32).T).T
        rays *= self.depths[is_selected]
        return np.add(self.pose[:3, :3] @ rays, self.pose[:3, 3:], out=rays).T

    def sample_rays(self, points: Points) -> ViewSamples:
        """Look up (n, 3) `points` of the scan's frame in the image."""
        local = (points - self.position) @ self.pose[:3, :3]
        pixels = self.camera.project_points(local)
        (height, width), (u, v) = self.depths.shape, pixels.T
        is_inside = (u > -0.5) & (u < width - 0.5) & (v > -0.5) & (v < height - 0.5)
        pixels[~is_inside] = 0
        depths = sample_image(self.depths, pixels)
        clearances = np.where(is_inside & (depths > 0), depths - local[:, 2], np.nan)
        return ViewSamples(pixels, is_inside, clearances)

    def sample_coverage(self, pixels: Array, width: float) -> Array:
        """Return the (n,) fraction of the mask in windows of `width` around (n, 2) `pixels`."""
        windows = [] if self.mask is None else ndimage.find_objects(self.mask.view(np.uint8))
        if self.mask is None or not windows:
            return np.zeros(len(pixels), np.float32)
        size = min(2 * int(width / 2) + 1, max(self.mask.shape))
        rows, columns = (slice(max(span.start - size, 0), span.stop + size) for span in windows[0])
        blurred = ndimage.uniform_filter(self.mask[rows, columns].astype(np.float32), size)
        coordinates = pixels.T[::-1] - [[rows.start], [columns.start]]
        return ndimage.map_coordinates(blurred, coordinates, order=1, mode="nearest")


def sample_image(image: Array, pixels: Array) -> Array:
    """Return the (n,) values of `image` nearest to (n, 2) `pixels` that are inside it."""
    columns, rows = (pixels + 0.5).astype(int).T
    return image[rows, columns]


def compute_clearance(views: Sequence[View], points: Points) -> Array:
    """Return the (n,) greatest distance of `points` in front of the surface that a view measured.

    The value is positive in observed free space, and NaN where no view measured anything.
    """
    clearances = (view.sample_rays(points).clearances for view in views)
    return reduce(np.fmax, clearances, np.full(len(points), np.nan))


def compute_tolerances(view: View, points: Points) -> Array:
    """Return the (n,) distances within which two views of `points` agree."""
    return DEPTH_TOLERANCE * np.linalg.norm(points - view.position, axis=1)


def find_sensors(views: Sequence[View], points: Points) -> Points:
    """Return for each of (n, 3) measured `points` the position of the camera that measured it."""
    clearances = [view.sample_rays(points).clearances for view in views]
    errors = np.nan_to_num(np.abs(clearances), nan=np.inf)
    return np.array([view.position for view in views])[np.argmin(errors, axis=0)]


def render_view(points: Points, position: Array, spacing: float) -> View:
    """Return the depth image of a cloud with the point `spacing`, from its sensor's `position`."""
    offset = np.median(points, axis=0) - position
    focal_length = np.clip(np.linalg.norm(offset) / (2 * spacing), 1, MAX_RENDERED_SIZE)
    pose = build_similarity(build_basis(offset).T, 1.0, position)
    local = (points - position) @ pose[:3, :3]
    local = local[np.abs(local[:, :2]).max(axis=1) < local[:, 2]]
    pixels = np.rint(focal_length * local[:, :2] / local[:, 2:]).astype(int)
    radius = np.abs(pixels).max(initial=0)
    depths = np.full((2 * radius + 1,) * 2, np.inf)
    np.minimum.at(depths, tuple(pixels.T[::-1] + radius), local[:, 2])
    matrix = np.array([[focal_length, 0, radius], [0, focal_length, radius], [0, 0, 1]])
    return View(Camera(matrix), np.where(depths < np.inf, depths, 0), pose)


def select_covering(clouds: Sequence[Points], positions: Sequence[Array], count: int) -> list[int]:
    """Return the sorted indices of the first of `clouds` and of the best others, `count` in all.

    There are more than `count` clouds, each measured from its entry in `positions`. A greedy search
    maximizes the number of observed cells, where a cell counts once for each side that is observed.
    """
    points = np.concatenate(clouds)
    indices = np.repeat(np.arange(len(clouds)), [len(cloud) for cloud in clouds])
    if not len(points):
        return list(range(count))
    rays = np.array(positions)[indices] - points
    ranges = np.linalg.norm(rays, axis=1, keepdims=True)
    sides = np.rint(2 * rays / ranges).astype(int) @ [25, 5, 1]
    keys = compute_voxel_keys(points, CELL_SIZE * np.median(ranges))
    voxels = np.unique(keys, return_inverse=True)[1]
    cells = np.unique(voxels * 125 + sides, return_inverse=True)[1]
    is_observed = np.zeros((len(clouds), cells.max() + 1), bool)
    is_observed[indices, cells] = True
    selected = [0]
    while len(selected) < count:
        gains = is_observed @ REDUNDANCY ** is_observed[selected].sum(axis=0)
        gains[selected] = -1
        selected.append(int(gains.argmax()))
    return sorted(selected)


def select_views(points: Points, views: Sequence[View]) -> tuple[View, ...]:
    """Return up to `MAX_OBJECT_VIEW_COUNT` of the `views` of an object's (n, 3) `points`."""
    if len(views) <= MAX_OBJECT_VIEW_COUNT:
        return tuple(views)
    sample = points[:SAMPLE_COUNT]
    clouds = [
        sample[np.abs(view.sample_rays(sample).clearances) < compute_tolerances(view, sample)]
        for view in views
    ]
    indices = select_covering(clouds, [view.position for view in views], MAX_OBJECT_VIEW_COUNT)
    return tuple(views[index] for index in indices)
