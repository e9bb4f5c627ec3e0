"""Correction of clusters: objects that touch are split, and an object's fragments are merged."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components, dijkstra
from scipy.spatial import KDTree

from shapefill.geometry.arrays import Array, Points
from shapefill.geometry.distances import compute_size
from shapefill.geometry.planes import fit_patches
from shapefill.geometry.sampling import downsample_by_voxel
from shapefill.geometry.transforms import build_basis
from shapefill.scene.clusters import PlaneView

VOXELS_PER_LINK = 2.5
NORMAL_NEIGHBOR_COUNT, GRAPH_NEIGHBOR_COUNT = 24, 8
MIN_CREASE_ANGLE = 0.55  # radians between the normals of a point and of a neighbor
MIN_CORE_FRACTION, MIN_CORE_VOXELS = 0.08, 80
MAX_BASE_HEIGHT = 1.3  # in link distances
MAX_FRAGMENT_FRACTION = 0.3  # of the points of the object that it joins
MAX_FRAGMENT_DISTANCE = 0.3  # of that object's size
MAX_RIM_DISTANCE, MAX_RIM_OFFSET = 0.5, 0.15  # of a container's size
MAX_CURVATURE = -0.35  # of a concave cluster, times its RMS radius
# In link distances:
MIN_OBJECT_SIZE = 3.0
MAX_RIM_STEP = 1.5


def label_touching_objects(points: Points, sensor: Array, link: float) -> Array:
    """Return the (n,) object of each of a cluster's (n, 3) `points` above z = 0, counted from 0.

    Removing the creases leaves smooth or convex regions. Each large region that reaches the plane
    is the core of one object, and every other point joins the core that is nearest on the surface.
    """
    voxels = points[downsample_by_voxel(points, link / VOXELS_PER_LINK)]
    count = len(voxels)
    if count < 2 * MIN_CORE_VOXELS:
        return np.zeros(len(points), int)
    tree = KDTree(voxels)
    distances, neighbors = tree.query(voxels, NORMAL_NEIGHBOR_COUNT)
    is_smooth = compute_concavity(voxels, neighbors, sensor) < MIN_CREASE_ANGLE
    starts = np.repeat(np.arange(count), GRAPH_NEIGHBOR_COUNT)
    ends, lengths = (a[:, 1 : GRAPH_NEIGHBOR_COUNT + 1].ravel() for a in (neighbors, distances))
    graph = csr_array((lengths, (starts, ends)), shape=(count, count))
    regions = np.full(count, -1)
    regions[is_smooth] = connected_components(graph[is_smooth][:, is_smooth], directed=False)[1]
    sizes = np.bincount(regions[is_smooth])
    large = np.flatnonzero(sizes >= max(MIN_CORE_VOXELS, MIN_CORE_FRACTION * count))
    cores = [n for n in large if voxels[regions == n, 2].min() < MAX_BASE_HEIGHT * link]
    if len(cores) < 2:
        return np.zeros(len(points), int)
    seeds = np.flatnonzero(np.isin(regions, cores))
    sources = dijkstra(graph, False, seeds, return_predecessors=True, min_only=True)[2]
    is_reached = sources >= 0
    labels = np.searchsorted(cores, regions[sources[is_reached]])
    return labels[KDTree(voxels[is_reached]).query(points)[1]]


def compute_concavity(points: Points, neighbors: Array, sensor: Array) -> Array:
    """Return the (n,) greatest angle by which the normals of (n, k) `neighbors` converge."""
    normals = fit_patches(points[neighbors])[2]
    normals *= np.sign(np.einsum("ij,ij->i", normals, sensor - points))[:, None]
    directions = points[neighbors] - points[:, None]
    directions /= np.linalg.norm(directions, axis=2, keepdims=True) + 1e-30
    angles = np.einsum("nki,nki->nk", normals[:, None] - normals[neighbors], directions)
    return angles.max(axis=1)


@dataclass(eq=False)
class Cluster:
    indices: Array
    tree: KDTree  # of a sample of its points
    size: float
    is_concave: bool
    ray: Array  # (2,) horizontally from the sensor to its center


def merge_fragments(view: PlaneView, clusters: list[Array]) -> list[Array]:
    """Return `clusters`, largest first, with each fragment joined to the nearest object."""
    objects: list[Cluster] = []
    for indices in sorted(clusters, key=len, reverse=True):
        points = view.points[indices[:: 1 + len(indices) // 1500]]
        is_concave = view.sensor is not None and fit_curvature(points, view.sensor) < MAX_CURVATURE
        ray = (points.mean(axis=0) - (0 if view.sensor is None else view.sensor))[:2]
        cluster = Cluster(indices, KDTree(points), compute_size(points), is_concave, ray)
        distances = {}
        for parent in objects:
            if limit := compute_merge_distance(cluster, parent, view):
                distances[parent] = parent.tree.query(points, distance_upper_bound=limit)[0].min()
        if np.isfinite(list(distances.values())).any():
            parent = min(distances, key=distances.__getitem__)
            parent.indices = np.concatenate([parent.indices, indices])
        else:
            objects.append(cluster)
    return [cluster.indices for cluster in objects]


def compute_merge_distance(cluster: Cluster, parent: Cluster, view: PlaneView) -> float:
    """Return the distance within which `cluster` is a part of the larger `parent`, or 0."""
    link = view.link
    # A part such as a car's roof is minor, and is either tiny or does not reach the plane.
    is_minor = len(cluster.indices) < MAX_FRAGMENT_FRACTION * len(parent.indices)
    is_raised = cluster.tree.mins[2] > view.clearance + link
    if is_minor and (is_raised or cluster.size < MIN_OBJECT_SIZE * link):
        return MAX_FRAGMENT_DISTANCE * parent.size
    # A container's far inner wall is concave, and ends at the same rim as its near outer wall.
    has_same_top = abs(cluster.tree.maxes[2] - parent.tree.maxes[2]) < MAX_RIM_STEP * link
    near, far = sorted((cluster, parent), key=lambda item: item.ray @ item.ray)
    if near.is_concave or not (far.is_concave and has_same_top):
        return 0.0
    lateral_offset = abs(np.linalg.det([near.ray, far.ray])) / np.linalg.norm(far.ray)
    return MAX_RIM_DISTANCE * far.size if lateral_offset < MAX_RIM_OFFSET * far.size else 0.0


def fit_curvature(points: Points, sensor: Array) -> float:
    """Return the mean curvature of a quadric through `points`; negative if it is concave."""
    center = points.mean(axis=0)
    u, v, depth = build_basis(center - sensor) @ (points - center).T
    radius = np.sqrt(np.mean(u**2 + v**2)) + 1e-30
    u, v = u / radius, v / radius
    design = np.stack([u**2, v**2, u * v, u, v, np.ones_like(u)], axis=1)
    return float(np.linalg.lstsq(design, depth / radius)[0][:2].sum())
