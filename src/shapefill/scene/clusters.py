"""The clusters of a frame that stand on a plane, and the reasons for excluding the others."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.random import Generator
from scipy.spatial import ConvexHull

from shapefill.geometry.arrays import Array, Points
from shapefill.geometry.distances import compute_size
from shapefill.geometry.planes import Plane
from shapefill.geometry.transforms import build_basis, build_similarity, transform_points
from shapefill.segmentation.clusters import label_clusters
from shapefill.segmentation.planes import find_planes, fit_plane
from shapefill.segmentation.support import Support
from shapefill.segmentation.viewpoint import Viewpoint

# These lengths are fractions of the range, so that they hold in any unit.
MAX_OBJECT_SIZE = 0.8
MIN_WALL_LENGTH = 0.4
FOOTPRINT_MARGIN = 0.06
SURFACE_LINK = 0.1
MIN_CLUSTER_POINTS = 12
MAX_WALL_TILT = np.sin(np.radians(12))

WALL = "it is a wall"
OVERSIZED = "it is too large to be an object"
UNSUPPORTED = "it does not stand on the support plane"


@dataclass(frozen=True, eq=False)
class PlaneView:
    """A frame in coordinates in which a plane is z = 0, with tolerances in the frame's units."""

    points: Points
    surface: Points  # a sample of the plane's own points
    sensor: Array | None
    range: float  # the median distance of the plane's points from the sensor
    clearance: float  # the height above which a point is off the plane
    link: float  # the distance below which two points are in one cluster

    @cached_property
    def outline(self) -> Array:
        """The (k, 3) lines around the connected part of `surface`, with outward normals."""
        # Under this warp, the link distance grows with the range, as the gaps between points do.
        offsets = self.surface - (self.surface.mean(axis=0) if self.sensor is None else self.sensor)
        ranges = np.linalg.norm(offsets, axis=1, keepdims=True)
        warped = offsets / np.sqrt(ranges / np.median(ranges) + 1e-9)
        labels = label_clusters(warped, SURFACE_LINK * float(np.median(ranges)))
        sizes = np.bincount(labels)
        connected = self.surface[sizes[labels] >= 0.1 * sizes.max(), :2]
        corners = connected if len(connected) > 3 else self.surface[:, :2]
        return ConvexHull(corners - self.surface[0, :2], qhull_options="QJ").equations

    def compute_overhang(self, point: Array) -> float:
        """Return how far `point` is outside the outline, horizontally."""
        if self.sensor is not None:  # the plane below the sensor is outside its field of view
            distances = np.linalg.norm((self.surface - self.sensor)[:, :2], axis=1)
            if np.linalg.norm((point - self.sensor)[:2]) < np.median(distances):
                return 0.0
        return float((self.outline @ [*(point - self.surface[0])[:2], 1]).max())


def build_plane_view(
    support: Support, points: Points, viewpoint: Viewpoint, clearance: float, link: float
) -> PlaneView:
    plane, scale = support.plane, viewpoint.compute_range(support.points)
    frame = build_similarity(build_basis(plane.normal), 1.0, np.array([0, 0, -plane.offset]))
    points, surface = transform_points(frame, points), transform_points(frame, support.points)
    sensor = None if viewpoint.sensor is None else transform_points(frame, viewpoint.sensor)[0]
    return PlaneView(points, surface, sensor, scale, clearance, link)


def group_indices(labels: Array) -> list[Array]:
    """Return the indices of each of the (n,) `labels`, which count from 0."""
    return np.split(np.argsort(labels, kind="stable"), np.bincount(labels).cumsum()[:-1])


def find_standing_clusters(
    view: PlaneView, rng: Generator
) -> tuple[list[Array], list[tuple[Array, str]]]:
    """Return the indices of each object above the plane, and of other clusters with a reason."""
    points = view.points
    indices = np.flatnonzero(points[:, 2] > view.clearance)
    objects, excluded = [], []
    for wall in find_walls(points[indices], view, rng):
        is_on_wall = np.abs(wall.compute_heights(points[indices])) < 2 * view.clearance
        excluded.append((indices[is_on_wall], WALL))
        indices = indices[~is_on_wall]
    for members in group_indices(label_clusters(points[indices], view.link)):
        cluster = points[indices[members]]
        # A low cluster is relief of the plane.
        if len(cluster) < MIN_CLUSTER_POINTS or cluster[:, 2].max() < 2 * view.clearance:
            continue
        if reason := classify_cluster(cluster[:: 1 + len(cluster) // 1000], view):
            excluded.append((indices[members], reason))
        else:
            objects.append(indices[members])
    return objects, excluded


def classify_cluster(cluster: Points, view: PlaneView) -> str | None:
    """Return why `cluster` is not an object, or None if it is one."""
    plane = fit_plane(cluster)
    is_flat = np.quantile(np.abs(plane.compute_heights(cluster)), 0.9) < view.clearance
    size = compute_size(cluster)
    if is_flat and size > 4 * view.link and is_boundary(plane, view):
        return WALL
    if size > MAX_OBJECT_SIZE * view.range:
        return OVERSIZED
    if view.compute_overhang(np.median(cluster, axis=0)) > FOOTPRINT_MARGIN * view.range:
        return UNSUPPORTED
    return None


def is_boundary(plane: Plane, view: PlaneView) -> bool:
    """Return whether `plane` is vertical, with the support surface on only one of its sides."""
    sides = plane.compute_heights(view.surface) / (3 * view.clearance)
    is_vertical = abs(plane.normal[2]) < MAX_WALL_TILT
    return bool(is_vertical and min(np.mean(sides > 1), np.mean(sides < -1)) < 0.01)


def find_walls(points: Points, view: PlaneView, rng: Generator) -> list[Plane]:
    """Return the long boundary planes among `points`. An object may touch them."""
    if len(points) < MIN_CLUSTER_POINTS:
        return []
    walls = []
    for plane in find_planes(points, view.clearance, rng, max_count=3):
        if is_boundary(plane, view):
            inliers = points[np.abs(plane.compute_heights(points)) < view.clearance]
            cells = np.floor(inliers @ np.cross(plane.normal, [0, 0, 1]) / view.link)
            if len(np.unique(cells)) * view.link > MIN_WALL_LENGTH * view.range:
                walls.append(plane)
    return walls
