"""Segmentation of a whole frame into a support plane and objects, independent of any prior."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from numpy.random import Generator
from scipy import ndimage
from scipy.spatial import KDTree

from shapefill.geometry.arrays import Array, Points
from shapefill.geometry.distances import compute_size
from shapefill.geometry.sampling import estimate_spacing, sample_points
from shapefill.geometry.views import View, sample_image
from shapefill.io.frames import Frame
from shapefill.scene.clusters import build_plane_view, find_standing_clusters, group_indices
from shapefill.scene.regrouping import MIN_OBJECT_SIZE, label_touching_objects, merge_fragments
from shapefill.segmentation.clusters import label_clusters
from shapefill.segmentation.planes import fit_plane
from shapefill.segmentation.support import (
    CLEARANCE_NOISES,
    OBJECT_SAMPLE_SIZE,
    PLANE_TOLERANCE,
    SAMPLE_SIZE,
    Support,
    find_support,
    mask_off_support,
    select_support,
)
from shapefill.segmentation.viewpoint import Viewpoint, estimate_viewpoint

# Each tolerance is the greatest of a multiple of the noise, the point spacing and the range.
CLEARANCE_RANGES = 0.005
LINK_NOISES, LINK_SPACINGS, LINK_RANGES = 6.0, 4.0, 0.01
MIN_OBJECT_POINTS = 40
MIN_SURFACE_SIZE = 0.55  # of the range
SURFACE = "it is a large plane, such as a table or a wall"
UNDERSIZED = "it is too small to distinguish from noise"
BINARY_LABELS = ([1], [255], [65535])
MIN_REGION_DISTANCE = 0.04  # of the range, between objects that adjoin in a binary mask


@dataclass(frozen=True, eq=False)
class SceneSegmentation:
    """Objects and excluded clusters are arrays of indices into the frame's points."""

    viewpoint: Viewpoint
    support: Support | None
    objects: dict[int, Array]  # by label
    excluded: Sequence[tuple[int | None, Array, str]]  # the mask's label, indices and reason


def segment_scene(
    points: Points,
    labels: Array | None,
    sensor: Array | None,
    up: Array | None,
    rng: Generator,
    view: View | None = None,
) -> SceneSegmentation:
    """Find the support plane of a frame and, unless `labels` gives them, the objects on it.

    The (n, 3) `points` are in any unit, and the (n,) `labels` are 0 for the background. The (3,)
    `sensor` position, the unit vector `up` and the frame's depth `view` are None if unknown.
    """
    points = points.astype(float, copy=False)
    sample = sample_points(points, SAMPLE_SIZE, rng)
    viewpoint = estimate_viewpoint(sample, sensor, up, view)
    if labels is not None:
        return segment_by_labels(points, labels, viewpoint, rng)
    compute_score = partial(score_clusters, sample=sample, viewpoint=viewpoint, rng=rng)
    tolerance = PLANE_TOLERANCE * viewpoint.compute_range(sample)
    support = select_support(sample, tolerance, viewpoint, rng, compute_score)
    if support is None:
        return SceneSegmentation(viewpoint, None, {}, [])
    return segment_by_clustering(points, support, viewpoint, rng)


def score_clusters(support: Support, sample: Points, viewpoint: Viewpoint, rng: Generator) -> float:
    """Return a score that grows with the number and size of the clusters on `support`."""
    clearance = max(PLANE_TOLERANCE * viewpoint.compute_range(support.points), 3 * support.noise)
    link = max(3 * estimate_spacing(sample), 2 * clearance)
    view = build_plane_view(support, sample, viewpoint, clearance, link)
    objects, heights = find_standing_clusters(view, rng)[0], view.points[:, 2]
    return 1 + sum(len(rows) ** 0.5 for rows in objects if heights[rows].min() < clearance + link)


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
    scale = viewpoint.compute_range(points)
    if viewpoint.sensor is None or len(points) < OBJECT_SAMPLE_SIZE:
        return False
    is_flat = np.abs(fit_plane(points).compute_heights(points)) < 2 * CLEARANCE_RANGES * scale
    return bool(is_flat.mean() > 0.8) and compute_size(points[is_flat]) > MIN_SURFACE_SIZE * scale


def segment_by_clustering(
    points: Points, support: Support, viewpoint: Viewpoint, rng: Generator
) -> SceneSegmentation:
    scale = viewpoint.compute_range(support.points)
    clearance = max(CLEARANCE_NOISES * support.noise, CLEARANCE_RANGES * scale)
    tree = KDTree(points, leafsize=64, balanced_tree=False, compact_nodes=False)
    spacing = float(np.median(tree.query(support.points[:500], [9])[0]) * np.sqrt(np.pi / 8))
    link = max(LINK_NOISES * support.noise, LINK_SPACINGS * spacing, LINK_RANGES * scale)
    view = build_plane_view(support, points, viewpoint, clearance, link)
    objects, clusters = find_standing_clusters(view, rng)
    if view.sensor is not None:  # it orients the normals
        labels = [label_touching_objects(view.points[rows], view.sensor, link) for rows in objects]
        pairs = zip(objects, map(group_indices, labels), strict=True)
        objects = [rows[part] for rows, parts in pairs for part in parts]
    clusters += [
        (members, "" if compute_size(points[members]) > MIN_OBJECT_SIZE * link else UNDERSIZED)
        for members in merge_fragments(view, objects)
    ]
    clusters = [cluster for cluster in clusters if len(cluster[0]) >= MIN_OBJECT_POINTS]
    objects = [np.sort(members) for members, reason in clusters if not reason]
    excluded = [(None, members, reason) for members, reason in clusters if reason]
    return SceneSegmentation(viewpoint, support, dict(enumerate(objects, 1)), excluded)


def split_foreground(frame: Frame) -> Frame:
    """Return `frame` with a label for each region of its mask that is apart in the image or in 3D.

    A thin strip, such as the background that a mask's border lets in, joins the nearest region.
    """
    has_objects = frame.labels is not None and frame.labels.any()
    if frame.label_image is None or not (frame.shape.views and has_objects):
        return frame
    view, is_foreground = frame.shape.views[0], frame.label_image > 0
    labels = np.array(frame.labels, int)
    points = frame.shape.points[labels > 0].astype(float)
    pixels = view.sample_rays(points).pixels
    components = sample_image(ndimage.label(ndimage.maximum_filter(is_foreground, 3))[0], pixels)
    scale = float(np.median(np.linalg.norm(points - view.position, axis=1)))
    keys = label_clusters(points, MIN_REGION_DISTANCE * scale) * (components.max() + 1) + components
    image = np.zeros(is_foreground.shape, int)
    image[tuple(np.rint(pixels.T[::-1]).astype(int))] = keys + 1

    def fill_mask(seeds: Array) -> Array:
        nearest = ndimage.distance_transform_edt(seeds == 0, None, False, True)
        return seeds[tuple(nearest)] * is_foreground

    image, width = fill_mask(image), view.edge_width + 2
    cores = image * (ndimage.minimum_filter(image, width) == ndimage.maximum_filter(image, width))
    regions = np.unique(cores[cores > 0])
    if len(regions) < 2:
        return frame
    image = np.searchsorted(regions, fill_mask(image * np.isin(image, regions)), side="right")
    labels[labels > 0] = sample_image(image, pixels)
    return replace(frame, labels=labels, label_image=image)
