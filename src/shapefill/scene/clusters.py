"""The objects that stand on a frame's level surfaces, and the reasons for excluding the rest."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.random import Generator
from scipy.spatial import ConvexHull, KDTree

from shapefill.geometry.arrays import Array, Points
from shapefill.geometry.distances import compute_size
from shapefill.geometry.planes import Plane
from shapefill.geometry.sampling import sample_rows
from shapefill.geometry.transforms import build_basis, build_similarity, transform_points
from shapefill.scene.grouping import label_objects
from shapefill.segmentation.clusters import label_clusters
from shapefill.segmentation.planes import find_planes, fit_plane
from shapefill.segmentation.support import SAMPLE_SIZE, Support, list_supports
from shapefill.segmentation.viewpoint import Viewpoint

# These lengths are fractions of the range, so that they hold in any unit.
MAX_OBJECT_SIZE = 0.8
MIN_SURFACE_SIZE, MAX_SHELF_RANGE = 0.55, 1.5
MIN_WALL_LENGTH = 0.4
FOOTPRINT_MARGIN = 0.06
SURFACE_LINK = 0.1
MIN_CLUSTER_POINTS = 12
MAX_WALL_TILT = np.sin(np.radians(12))
MIN_OBJECT_WIDTH = 0.35  # a standard deviation, in link distances

WALL = "it is a wall"
SURFACE = "it is a large plane, such as a table or a wall"
FURNITURE = "it carries a table or a shelf"
OVERSIZED = "it is too large to be an object"
UNDERSIZED = "it is too small to distinguish from noise"
UNSUPPORTED = "it does not stand on the support plane"


@dataclass(frozen=True, eq=False)
class PlaneView:
    """A level surface in coordinates in which it is z = 0, with tolerances in the frame's units."""

    support: Support
    viewpoint: Viewpoint
    clearance: float  # the height above which a point is off the plane
    link: float  # the distance below which two points are in one cluster
    is_shelf: bool = False  # otherwise it extends to below the sensor, outside the field of view

    def transform(self, points: Points) -> Points:
        """Return (n, 3) `points` of the frame in these coordinates."""
        normal, offset = self.support.plane
        matrix = build_similarity(build_basis(normal), 1.0, np.array([0, 0, -offset]))
        return transform_points(matrix, points)

    @cached_property
    def sensor(self) -> Array | None:
        return None if (sensor := self.viewpoint.sensor) is None else self.transform(sensor)[0]

    @cached_property
    def range(self) -> float:
        return self.viewpoint.compute_range(self.support.points)

    @cached_property
    def surface(self) -> Points:
        """A sample of the connected part of the plane's own points."""
        points = self.transform(self.support.points)
        # Under this warp, the link distance grows with the range, as the gaps between points do.
        offsets = points - (points.mean(axis=0) if self.sensor is None else self.sensor)
        ranges = np.linalg.norm(offsets, axis=1, keepdims=True)
        warped = offsets / np.sqrt(ranges / np.median(ranges) + 1e-9)
        labels = label_clusters(warped, SURFACE_LINK * float(np.median(ranges)))
        sizes = np.bincount(labels)
        return points[sizes[labels] >= 0.1 * sizes.max()] if sizes.max() > 3 else points

    @cached_property
    def outline(self) -> Array:
        """The (k, 3) lines around `surface`, relative to its first point, with outward normals."""
        sensor = None if self.is_shelf else self.sensor
        corners = self.surface if sensor is None else np.vstack([self.surface, sensor])
        return ConvexHull((corners - corners[0])[:, :2], qhull_options="QJ").equations

    def mask_footprint(self, points: Points, margin: float = FOOTPRINT_MARGIN) -> Array:
        """Return the (n,) mask of the local `points` that are horizontally near the outline."""
        distances = (points - self.surface[0])[:, :2] @ self.outline[:, :2].T + self.outline[:, 2]
        return distances.max(axis=1) < margin * self.range


def group_indices(labels: Array) -> list[Array]:
    """Return the indices of each of the (n,) `labels`, which count from 0."""
    return np.split(np.argsort(labels, kind="stable"), np.bincount(labels).cumsum()[:-1])


def find_shelves(points: Points, view: PlaneView, rng: Generator) -> list[PlaneView]:
    """Return the large, nearby surfaces that are parallel to that of `view`."""
    normal, sample = view.support.plane.normal, sample_rows(points, SAMPLE_SIZE, rng)
    sample = sample[np.abs(view.support.plane.compute_heights(sample)) > 4 * view.clearance]
    viewpoint = Viewpoint(view.viewpoint.sensor, normal, is_up_known=True)
    shelves = []
    for support in list_supports(sample, view.clearance, viewpoint, rng):
        # The tops of several objects may lie in one plane too, but are not connected.
        is_connected = label_clusters(support.points, SURFACE_LINK * view.range / 2) == 0
        support = replace(support, points=support.points[is_connected])
        shelf = replace(view, support=support, is_shelf=True)
        is_large = compute_size(support.points) > MIN_SURFACE_SIZE * max(shelf.range, view.range)
        if is_large and shelf.range < MAX_SHELF_RANGE * view.range:
            shelves.append(shelf)
    return shelves


def find_objects(
    points: Points, view: PlaneView, shelves: list[PlaneView], rng: Generator
) -> list[tuple[Array, str | None]]:
    """Partition the `points` off the plane of `view` into indices, and why they are no object."""
    is_remaining = np.abs(view.support.plane.compute_heights(points)) > view.clearance
    parts: list[tuple[Array, str | None]] = []

    def extract_part(indices: Array, reason: str | None) -> None:
        parts.append((indices, reason))
        is_remaining[indices] = False

    ceiling = None
    for surface in sorted([view, *shelves], key=lambda s: -view.transform(s.support.points)[0, 2]):
        indices = np.flatnonzero(is_remaining)
        local = surface.transform(points[indices])
        is_level = np.abs(local[:, 2]) <= surface.clearance
        is_level[is_level] = surface.mask_footprint(local[is_level], FOOTPRINT_MARGIN / 3)
        extract_part(indices[is_level], SURFACE)
        is_above = local[:, 2] > surface.clearance
        indices, local = indices[is_above], local[is_above]
        is_wall = mask_walls(local, surface, rng)
        extract_part(indices[is_wall], WALL)
        indices, local = indices[~is_wall], local[~is_wall]
        clusters = label_clusters(local, surface.link)
        is_near = np.isin(clusters, clusters[::8][surface.mask_footprint(local[::8])])
        indices, local, clusters = indices[is_near], local[is_near], clusters[is_near]
        if surface.sensor is not None and len(local):
            clusters = label_objects(local, surface.sensor, surface.link)
        else:  # without oriented normals, a crease is like a ridge, so nothing is split
            clusters = attach_raised_clusters(local, clusters, surface)
        for members in group_indices(clusters):
            reason = classify_cluster(local[members], surface)
            if ceiling:  # a cluster that nearly reaches it carries it
                top = ceiling.transform(points[indices[members]])
                top = top[(top[:, 2] < 0) & (local[members, 2] > -5 * top[:, 2])]
                if ceiling.mask_footprint(top, FOOTPRINT_MARGIN / 3).any():
                    reason = FURNITURE
            if reason != UNSUPPORTED:
                extract_part(indices[members], reason)
        ceiling = surface
    indices = np.flatnonzero(is_remaining)
    clusters = label_clusters(points[indices], FOOTPRINT_MARGIN * view.range)
    return parts + [(indices[members], UNSUPPORTED) for members in group_indices(clusters)]


def attach_raised_clusters(points: Points, clusters: Array, view: PlaneView) -> Array:
    """Return the (n,) `clusters`, with each raised one joined to one that stands near it."""
    is_standing = np.isin(clusters, clusters[points[:, 2] < view.clearance + view.link])
    tree, labels = KDTree(points[is_standing]), clusters.copy()
    for cluster in np.unique(clusters[~is_standing]):
        distances, nearest = tree.query(points[clusters == cluster][::4], eps=0.5)
        if distances.min() < 4 * view.link:
            labels[clusters == cluster] = clusters[is_standing][nearest[distances.argmin()]]
    return labels


def classify_cluster(cluster: Points, view: PlaneView) -> str | None:
    """Return why the local `cluster` is not an object, or None if it is one."""
    if len(cluster) < MIN_CLUSTER_POINTS:
        return UNDERSIZED
    # Scattered noise has no large connected part.
    core = cluster[label_clusters(cluster, view.link) == 0]
    cluster, core = (part[:: 1 + len(part) // 1000] for part in (cluster, core))
    if not view.mask_footprint(np.median(cluster, axis=0)[None])[0]:
        return UNSUPPORTED
    is_relief = core[:, 2].max() < 2 * view.clearance
    if is_relief or len(core) < MIN_CLUSTER_POINTS or compute_size(core) < 3 * view.link:
        return UNDERSIZED
    if view.sensor is not None:  # pixels that mix two depths form a line in the image
        image_points = build_basis(core.mean(axis=0) - view.sensor)[:2] @ core.T
        if np.linalg.eigvalsh(np.cov(image_points))[0] < (MIN_OBJECT_WIDTH * view.link) ** 2:
            return UNDERSIZED
    size, plane = compute_size(cluster), fit_plane(cluster)
    is_flat = np.quantile(np.abs(plane.compute_heights(cluster)), 0.9) < view.clearance
    if is_flat and size > 4 * view.link and is_boundary(plane, view):
        return WALL
    return OVERSIZED if size > MAX_OBJECT_SIZE * view.range else None


def is_boundary(plane: Plane, view: PlaneView) -> bool:
    """Return whether `plane` is vertical, with the support surface on only one of its sides."""
    sides = plane.compute_heights(view.surface) / (3 * view.clearance)
    is_vertical = abs(plane.normal[2]) < MAX_WALL_TILT
    return bool(is_vertical and min(np.mean(sides > 1), np.mean(sides < -1)) < 0.01)


def mask_walls(points: Points, view: PlaneView, rng: Generator) -> Array:
    """Return the (n,) mask of the local `points` on long boundary planes, touched or not."""
    is_wall = np.zeros(len(points), bool)
    for plane in find_planes(points, view.clearance, rng) if len(points) else []:
        if is_boundary(plane, view):
            distances = np.abs(plane.compute_heights(points))
            offsets = points[distances < view.clearance] @ np.cross(plane.normal, [0, 0, 1])
            if len(np.unique(offsets // view.link)) * view.link > MIN_WALL_LENGTH * view.range:
                is_wall |= distances < 2 * view.clearance
    return is_wall
