"""Euclidean clustering, and the grouping of one scan's clusters into objects."""

import numpy as np
from scipy.spatial import KDTree

from shapefill.geometry.arrays import Array, Points
from shapefill.geometry.distances import estimate_radius
from shapefill.geometry.sampling import compute_voxel_keys, downsample_by_voxel, estimate_spacing
from shapefill.geometry.triangles import label_components

VOXELS_PER_DISTANCE = 3
# Lengths are in the object's RMS radii.
LINK_DISTANCE, LINK_SPACINGS = 0.15, 3.5
BASE_DISTANCE, DISTANCE_PER_AREA = 0.3, 10.0  # a cluster may be detached by more, the larger it is
BOUNDING_MARGIN = 1.25  # an occluded part, such as a far leg, is inside the bounding sphere
MAX_CLUSTERS = 64
MIN_OBJECT_POINTS = 16
MIN_SECOND_OBJECT_AREA = 0.3  # of the first object's
MIN_OBJECT_DISTANCE, MIN_DISTANCE_ON_FLOOR = 1.0, 0.4  # occlusion splits a scan less near a floor
MIN_OBJECT_ASPECT = 0.2  # a thinner cluster is a part, such as a leg
MIN_CENTER_DISTANCE = 1.75  # over the sum of two clusters' radii; for objects that nearly touch
MAX_STACKED_COSINE = 0.7  # a cluster above another is a part of it, such as a seat above a base


def label_clusters(points: Points, distance: float) -> Array:
    """Return the (n,) single-linkage cluster of each of (n, 3) `points`, numbered from 0.

    Clusters are numbered by descending area, as measured in occupied voxels. Points are linked
    through one representative in each voxel of a third of `distance`, so that the cost does not
    grow with their density.
    """
    if not len(points):
        return np.zeros(0, int)
    keys = compute_voxel_keys(points, distance / VOXELS_PER_DISTANCE)
    _, representatives, voxel_indices = np.unique(keys, return_index=True, return_inverse=True)
    pairs = KDTree(points[representatives]).query_pairs(distance, output_type="ndarray")
    labels = label_components(pairs[:, 0], pairs[:, 1], len(representatives))
    ranks = np.argsort(-np.bincount(labels), kind="stable").argsort()
    return ranks[labels][voxel_indices]


def select_objects(points: Points, up: Array | None, has_floor: bool) -> tuple[Array, int]:
    """Return the (n,) mask of `points` without minor detached clusters, and the object count."""
    link = max(LINK_DISTANCE * estimate_radius(points), LINK_SPACINGS * estimate_spacing(points))
    labels, indices = label_clusters(points, link), downsample_by_voxel(points, link / 3)
    cluster_count = min(labels.max() + 1, MAX_CLUSTERS)
    clusters = [points[indices[labels[indices] == label]] for label in range(cluster_count)]
    is_kept = np.isin(labels, find_attached_clusters(clusters) + find_large_clusters(clusters))
    min_distance = MIN_DISTANCE_ON_FLOOR if has_floor else MIN_OBJECT_DISTANCE
    return is_kept, count_objects(clusters, up, min_distance)


def find_attached_clusters(clusters: list[Points]) -> list[int]:
    """Return the indices of the `clusters` that belong to the same object as the first one."""
    attached, body = [0], clusters[0]
    while True:
        tree, radius = KDTree(body), np.sqrt(body.var(axis=0).sum())
        center = body.mean(axis=0)
        max_radius = BOUNDING_MARGIN * np.linalg.norm(body - center, axis=1).max()
        added = []
        for index, cluster in enumerate(clusters):
            if index in attached or not len(cluster):
                continue
            max_distance = radius * (BASE_DISTANCE + DISTANCE_PER_AREA * len(cluster) / len(body))
            is_within_bounds = np.linalg.norm(cluster - center, axis=1).max() < max_radius
            if is_within_bounds or tree.query(cluster)[0].min() < max_distance:
                added.append(index)
        if not added:
            return attached
        attached += added
        body = np.concatenate([clusters[index] for index in attached])


def find_large_clusters(clusters: list[Points]) -> list[int]:
    """Return the indices of the `clusters` whose area could be that of a whole object."""
    min_size = max(MIN_SECOND_OBJECT_AREA * len(clusters[0]), MIN_OBJECT_POINTS)
    return [index for index, cluster in enumerate(clusters) if len(cluster) >= min_size]


def count_objects(clusters: list[Points], up: Array | None, min_distance: float) -> int:
    """Return 1 plus the number of large `clusters` that lie well apart from the others."""
    centered = {i: clusters[i] - clusters[i].mean(axis=0) for i in find_large_clusters(clusters)}
    spreads = {index: np.linalg.svdvals(cluster) for index, cluster in centered.items()}
    large = [i for i, s in spreads.items() if not i or s[1] >= MIN_OBJECT_ASPECT * s[0]]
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
