"""Agglomeration of a frame's points into objects, by a classifier of pairs of regions.

The regions start as small smooth patches. As in Nunez-Iglesias et al. (2013), each round describes
the regions so far, and merges the pairs that the classifier finds the most likely to be one object.
Lengths are in voxels, and the support plane is z = 0.
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import dijkstra
from scipy.spatial import ConvexHull, KDTree

from shapefill.geometry.arrays import Array, Points
from shapefill.geometry.planes import fit_patches
from shapefill.geometry.sampling import compute_voxel_keys, downsample_by_voxel
from shapefill.geometry.triangles import label_components, normalize_vectors

CLASSIFIER_PATH = Path(__file__).with_name("pair-classifier.npz")  # benchmarks/fitting/grouping.py
VOXELS_PER_LINK, PATCH_SIZE, NEIGHBOR_COUNT, SAMPLE_COUNT = 2.5, 5, 14, 8
NEUTRAL_SIZE, SIZE_RANGE = 380, (10, 900)
MIN_LOG_ODDS = np.linspace(4, -1, 14).clip(0)  # of a merge, in each round


class SurfaceGraph(NamedTuple):
    points: Points  # (n, 3) the centroid in each voxel
    normals: Points  # (n, 3) toward the sensor
    rays: Points  # (n, 3) unit vectors to the sensor
    edges: list[Array]  # each (2, m): between neighbors in space, and in the image
    regions: Array  # (n,) the initial region of each point, counted from 0


def build_surface_graph(points: Points, sensor: Array) -> tuple[SurfaceGraph, Array]:
    """Return the graph of the voxels of (n, 3) `points`, and the (n,) voxel of each point."""
    keys = compute_voxel_keys(points, 1)
    _, voxels, counts = np.unique(keys, return_inverse=True, return_counts=True)
    points = np.column_stack([np.bincount(voxels, values) / counts for values in points.T])
    indices, ranks = np.arange(len(points)), range(1, min(NEIGHBOR_COUNT, len(points)) + 1)
    lengths, neighbors = KDTree(points).query(points, ranks)
    normals, rays = fit_patches(points[neighbors])[2], normalize_vectors(sensor - points)
    normals *= np.sign(np.vecdot(normals, rays))[:, None]
    edges = np.stack([indices.repeat(neighbors.shape[1]), neighbors.ravel()])
    # A patch grows from its seed along the surface, and slowly across a crease or a depth jump.
    bends = np.square(normals[:, None] - normals[neighbors]).sum(axis=2)
    costs = csr_array(((lengths**2 + 30 * bends).ravel(), edges), (len(points),) * 2)
    seeds = downsample_by_voxel(points, PATCH_SIZE)
    sources = dijkstra(costs, False, seeds, return_predecessors=True, min_only=True)[2]
    patches = label_components(indices, np.where(sources < 0, indices, sources), len(points))
    # The hull of the rays is their Delaunay triangulation, which spans pixels without a depth.
    corners = ConvexHull(np.vstack([rays, np.eye(3), -np.eye(3)]), qhull_options="QJ").simplices
    sides = corners[(corners < len(points)).all(axis=1)][:, [0, 1, 1, 2, 2, 0]].reshape(-1, 2).T
    starts, ends = points[sides]
    sides = sides[:, np.linalg.norm(starts - ends, axis=1) < 6 * PATCH_SIZE]
    return SurfaceGraph(points, normals, rays, [edges, sides], patches), voxels


def describe_regions(moments: Array, bottoms: Array, tops: Array) -> Array:
    """Return (n, k) features from the (n, 7, 7) sums of products of (1, position, normal)."""
    counts, means = moments[:, 0, 0], moments[:, 0, 1:] / moments[:, :1, 0]
    covariances = moments[:, 1:, 1:] / moments[:, :1, :1] - means[:, None] * means[..., None]
    positions, mixed = covariances[:, :3, :3] + np.eye(3) / 20, covariances[:, :3, 3:]
    normals, radii = covariances[:, 3:, 3:], np.sqrt(np.linalg.trace(positions))
    # On a plane, a cylinder or a sphere, the normal is a linear function of the position.
    residuals = np.linalg.trace(normals - mixed.mT @ np.linalg.solve(positions, mixed))
    sizes = [counts, *np.linalg.eigvalsh(positions).T, positions[:, 2, 2], residuals + 0.01]
    convexities = np.array([np.linalg.trace(mixed), mixed[:, 2, 2]]) / radii
    directions = [np.linalg.eigvalsh(normals), normals[:, 2, 2], means[:, 5]]
    heights = np.arcsinh([bottoms, tops, means[:, 2]])
    return np.column_stack([*np.log(sizes), *convexities, *directions, *heights])


def describe_offsets(graph: SurfaceGraph, first: Array, second: Array) -> Array:
    """Return (k, ...) features of the pairs of points with the indices `first` and `second`."""
    points, normals, rays = (np.array(array.T, np.float32, order="C") for array in graph[:3])
    offsets = points.take(second, axis=1) - points.take(first, axis=1)
    normals, other_normals = normals.take(first, axis=1), normals.take(second, axis=1)
    dot = partial(np.einsum, "i...,i...->...")
    lengths, depths = np.sqrt(dot(offsets, offsets)), dot(offsets, rays.take(first, axis=1))
    heights = dot(offsets, normals), -dot(offsets, other_normals)
    features = [lengths, *heights, np.abs(heights[0] - heights[1]), depths, offsets[2]]
    features += [np.sqrt(np.abs(lengths**2 - depths**2)), dot(normals, other_normals)]
    return np.stack([*features, (heights[0] + heights[1]) / lengths])


def describe_contacts(graph: SurfaceGraph, edges: Array, groups: Array, count: int) -> Array:
    """Return (count, k) statistics of the (2, m) `edges` in each of the (m,) `groups`."""
    offsets, incidences = describe_offsets(graph, *edges), np.vecdot(graph.normals, graph.rays)
    values, weights = [1, *offsets, *incidences[edges], *graph.normals[edges, 2]], offsets[0] ** -2
    totals, *sums = (np.bincount(groups, weights * value, count) for value in values)
    return np.column_stack([np.log(totals + 1e-3), *np.arcsinh(sums / (totals + 1e-9))])


def describe_pairs(graph: SurfaceGraph, regions: Array) -> tuple[Array, Array]:
    """Return (2, p) adjacent or nearby `regions`, which ascend by size, and (p, k) features."""
    sizes = np.bincount(regions)
    count, order, starts = len(sizes), np.argsort(regions, kind="stable"), sizes.cumsum() - sizes
    vectors = np.vstack([np.ones(len(order)), graph.points.T, graph.normals.T]).take(order, axis=1)
    moments = np.add.reduceat(vectors[:, None] * vectors, starts, axis=2).T
    bottoms, tops = (limit.reduceat(vectors[3], starts) for limit in (np.minimum, np.maximum))

    borders = [edges.compress(np.not_equal(*regions[edges]), axis=1) for edges in graph.edges]
    borders = [np.where(np.less(*regions[edges]), edges, edges[::-1]) for edges in borders]
    centers = moments[:, 0, 1:4] / sizes[:, None]
    nearest = KDTree(centers).query(centers, range(2, min(count, 5) + 1))[1]
    nearby = np.sort([np.arange(count).repeat(nearest.shape[1]), nearest.ravel()], axis=0)
    border_keys = [[count, 1] @ regions[edges] for edges in borders]
    keys = np.unique(np.concatenate([*border_keys, [count, 1] @ nearby]))
    small, large = pairs = np.array(np.divmod(keys, count))

    singles = describe_regions(moments, bottoms, tops)
    unions = describe_regions(moments[pairs].sum(0), bottoms[pairs].min(0), tops[pairs].max(0))
    features = [*singles[pairs], unions]
    for edges, edge_keys in zip(borders, border_keys, strict=True):
        contacts = describe_contacts(graph, edges, np.searchsorted(keys, edge_keys), len(keys))
        lengths = np.exp(contacts[:, 0])
        features += [contacts, *(lengths / np.bincount(pairs.ravel(), np.tile(lengths, 2))[pairs])]
    fractions = (np.arange(SAMPLE_COUNT) + 0.5) / SAMPLE_COUNT
    samples = order[starts + np.outer(fractions, sizes).astype(int)]
    offsets = describe_offsets(graph, samples[:, None, small], samples[None, :, large])
    arrangement = [reduce(offsets, axis=(1, 2)).T for reduce in (np.min, np.mean, np.max)]
    arrangement += [a[small] - b[large] for a in (bottoms, tops) for b in (bottoms, tops)]
    return pairs, np.column_stack([*features, np.arcsinh(np.column_stack(arrangement))])


def classify_pairs(features: Array, layers: list[Array]) -> Array:
    """Return the (p,) log odds that pairs are one object. The last row of a layer is its bias."""
    for layer in layers[:-1]:
        features = np.maximum(features @ layer[:-1] + layer[-1], 0)
    return features @ layers[-1][:-1, 0] + layers[-1][-1]


def merge_regions(graph: SurfaceGraph, score_pairs: Callable[..., Array]) -> Array:
    """Return each point's object, from 0. `score_pairs(regions, pairs, features)` is log odds."""
    regions = graph.regions
    for min_log_odds in MIN_LOG_ODDS:
        if not regions.any():
            break
        regions = np.argsort(np.bincount(regions), kind="stable").argsort()[regions]
        pairs, features = describe_pairs(graph, regions)
        log_odds = score_pairs(regions, pairs, features)
        # A region joins at most one larger region, so an ambiguous one cannot bridge two objects.
        order = np.argsort(-log_odds)[: np.sum(log_odds > min_log_odds)]
        best = order[np.unique(pairs[0, order], return_index=True)[1]]
        regions = label_components(pairs[0, best], pairs[1, best], int(regions.max()) + 1)[regions]
    return regions


def label_objects(points: Points, sensor: Array, link: float) -> Array:
    """Return the (n,) object of each of (n, 3) `points`, counted from 0 by descending area."""
    scale, center = VOXELS_PER_LINK / link, points.mean(axis=0) * [1, 1, 0]
    graph, voxels = build_surface_graph(scale * (points - center), scale * (sensor - center))
    with np.load(CLASSIFIER_PATH) as archive:
        layers = list(archive.values())

    def score_pairs(regions: Array, pairs: Array, features: Array) -> Array:
        # A wrong merge costs in proportion to the smaller region, but a missed one adds an object.
        sizes = np.bincount(regions)[pairs[0]].clip(*SIZE_RANGE)
        return classify_pairs(features, layers) + 1.1 * np.log(NEUTRAL_SIZE / sizes)

    regions = merge_regions(graph, score_pairs)
    return np.argsort(-np.bincount(regions), kind="stable").argsort()[regions][voxels]
