"""Separation of objects that touch, along the concave creases between them."""

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components, dijkstra
from scipy.spatial import KDTree

from shapefill.geometry.arrays import Array, Points
from shapefill.geometry.sampling import downsample_by_voxel

VOXELS_PER_LINK = 2.5
NORMAL_NEIGHBOR_COUNT, GRAPH_NEIGHBOR_COUNT = 24, 8
MIN_CREASE_ANGLE = 0.55  # radians between the normals of a point and of a neighbor
MIN_CORE_FRACTION, MIN_CORE_VOXELS = 0.08, 80
MAX_BASE_HEIGHT = 1.3  # in link distances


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
    patches = points[neighbors]
    centers = patches.mean(axis=1)
    patches = patches - centers[:, None]
    normals = np.linalg.eigh(patches.mT @ patches)[1][..., 0]
    normals *= np.sign(np.einsum("ij,ij->i", normals, sensor - points))[:, None]
    directions = points[neighbors] - points[:, None]
    directions /= np.linalg.norm(directions, axis=2, keepdims=True) + 1e-30
    angles = np.einsum("nki,nki->nk", normals[:, None] - normals[neighbors], directions)
    return angles.max(axis=1)
