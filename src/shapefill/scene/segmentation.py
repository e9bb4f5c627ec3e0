"""Segmentation of a whole frame into a support plane and objects, independent of any prior."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator
from scipy.spatial import KDTree

from shapefill.geometry.arrays import Array, Points
from shapefill.geometry.sampling import sample_indices
from shapefill.scene.clusters import (
    Tolerances,
    build_plane_view,
    compute_size,
    find_standing_clusters,
    group_indices,
)
from shapefill.scene.contacts import label_touching_objects
from shapefill.scene.fragments import MIN_OBJECT_SIZE, merge_fragments
from shapefill.scene.support import Support, find_support
from shapefill.scene.viewpoint import Viewpoint, estimate_viewpoint
from shapefill.segmentation.planes import fit_plane

SAMPLE_SIZE, OBJECT_SAMPLE_SIZE = 6000, 200
# Each tolerance is the greatest of a multiple of the noise, the point spacing and the range.
CLEARANCE_NOISES, CLEARANCE_RANGES = 4.0, 0.005
LINK_NOISES, LINK_SPACINGS, LINK_RANGES = 6.0, 4.0, 0.01
MIN_OBJECT_POINTS = 40
MIN_SURFACE_SIZE = 0.55  # of the range
SURFACE = "it is a large plane, such as a table or a wall"
UNDERSIZED = "it is too small to distinguish from noise"


@dataclass(frozen=True, eq=False)
class SceneSegmentation:
    """Objects and excluded clusters are arrays of indices into the frame's points."""

    viewpoint: Viewpoint
    support: Support | None
    objects: dict[int, Array]  # by label
    excluded: Sequence[
        tuple[int | None, Array, str]
    ]  # the mask's label, the indices and the reason


def segment_scene(
    points: Points, labels: Array | None, sensor: Array | None, up: Array | None, rng: Generator
) -> SceneSegmentation:
    """Find the support plane of a frame and, unless `labels` gives them, the objects on it.

    Parameters
    ----------
    points
        (n, 3) coordinates in any unit.
    labels
        (n,) the object of each point, with 0 for the background.
    sensor, up
        The (3,) position of the sensor and the (3,) unit up vector, where they are known.
    """
    points = points.astype(float, copy=False)
    sample = sample_points(points, SAMPLE_SIZE, rng)
    viewpoint = estimate_viewpoint(sample, sensor, up)
    if labels is not None:
        return segment_by_labels(points, labels, viewpoint, rng)
    support = find_support(sample, None, viewpoint, rng)
    if support is None:
        return SceneSegmentation(viewpoint, None, {}, [])
    return segment_by_clustering(points, support, viewpoint, rng)


def sample_points(points: Points, count: int, rng: Generator) -> Points:
    """Return at most `count` distinct random points."""
    sample = points[sample_indices(len(points), count, rng)]
    return sample[np.sort(np.unique(sample, axis=0, return_index=True)[1])]


def segment_by_labels(
    points: Points, labels: Array, viewpoint: Viewpoint, rng: Generator
) -> SceneSegmentation:
    objects = {int(label): np.flatnonzero(labels == label) for label in np.unique(labels) if label}
    samples = {n: sample_points(points[i], OBJECT_SAMPLE_SIZE, rng) for n, i in objects.items()}
    # A panoptic mask labels the table and the walls too.
    surfaces = [label for label, sample in samples.items() if is_large_plane(sample, viewpoint)]
    if len(surfaces) == len(samples):
        surfaces = []
    excluded = [(n, objects.pop(n), SURFACE) for n in surfaces]
    if not objects:
        return SceneSegmentation(viewpoint, None, {}, [])
    background = sample_points(points[np.isin(labels, [0, *surfaces])], SAMPLE_SIZE, rng)
    support = find_support(background, [samples[n] for n in objects], viewpoint, rng)
    if support is not None:
        objects = {n: i[mask_off_support(points[i], support)] for n, i in objects.items()}
    return SceneSegmentation(viewpoint, support, objects, excluded)


def is_large_plane(points: Points, viewpoint: Viewpoint) -> bool:
    """Return whether a label's `points` are a table or a wall, and not an object."""
    scale = float(np.median(viewpoint.compute_ranges(points)))
    if viewpoint.sensor is None or len(points) < OBJECT_SAMPLE_SIZE:
        return False
    is_flat = np.abs(fit_plane(points).compute_heights(points)) < 2 * CLEARANCE_RANGES * scale
    return bool(is_flat.mean() > 0.8) and compute_size(points[is_flat]) > MIN_SURFACE_SIZE * scale


def mask_off_support(points: Points, support: Support) -> Array:
    """Return the (n,) mask of an object's `points` without those of the table around its base.

    A mask's border rarely matches the depth edges, so it labels strips of the table too.
    """
    heights = support.plane.compute_heights(points)
    clearance = CLEARANCE_NOISES * support.noise
    is_kept = heights > clearance
    if is_kept.mean() < 0.5:  # the object is flat, or on a lower surface
        return np.ones(len(points), bool)
    base = KDTree(points[is_kept & (heights < 3 * clearance)])
    is_kept[~is_kept] = base.query(points[~is_kept])[0] < 1.5 * clearance
    return is_kept


def segment_by_clustering(
    points: Points, support: Support, viewpoint: Viewpoint, rng: Generator
) -> SceneSegmentation:
    scale = float(np.median(viewpoint.compute_ranges(support.points)))
    clearance = max(CLEARANCE_NOISES * support.noise, CLEARANCE_RANGES * scale)
    view = build_plane_view(support.plane, points, support.points, viewpoint.sensor)
    link = max(
        LINK_NOISES * support.noise,
        LINK_SPACINGS * estimate_dense_spacing(points, support.points),
        LINK_RANGES * scale,
    )
    tolerances = Tolerances(scale, clearance, link)
    clustering = find_standing_clusters(view, tolerances, rng)
    objects = clustering.objects
    if view.sensor is not None:  # it orients the normals
        objects = [
            members[part]
            for members in objects
            for part in group_indices(
                label_touching_objects(view.points[members], view.sensor, link)
            )
        ]
    clusters = clustering.excluded + [
        (members, "" if compute_size(points[members]) > MIN_OBJECT_SIZE * link else UNDERSIZED)
        for members in merge_fragments(view, objects, tolerances)
    ]
    clusters = [cluster for cluster in clusters if len(cluster[0]) >= MIN_OBJECT_POINTS]
    objects = [np.sort(members) for members, reason in clusters if not reason]
    excluded = [(None, members, reason) for members, reason in clusters if reason]
    return SceneSegmentation(viewpoint, support, dict(enumerate(objects, 1)), excluded)


def estimate_dense_spacing(points: Points, queries: Points) -> float:
    """Return the typical spacing of (n, 3) `points` around those of them that are `queries`."""
    tree = KDTree(points, leafsize=64, balanced_tree=False, compact_nodes=False)
    return float(np.median(tree.query(queries[:500], [9])[0]) * np.sqrt(np.pi / 8))
