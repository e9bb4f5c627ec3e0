"""Segmentation of a whole frame into a support plane and objects, independent of any prior."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator
from scipy import ndimage
from scipy.spatial import KDTree

from shapefill.completion.options import parse_numbers
from shapefill.errors import InputError
from shapefill.geometry.arrays import Array, Points
from shapefill.geometry.distances import compute_size
from shapefill.geometry.planes import Plane
from shapefill.geometry.sampling import estimate_spacing, sample_points
from shapefill.geometry.views import View, sample_image
from shapefill.io.frames import Frame
from shapefill.scene.clusters import (
    MIN_SURFACE_SIZE,
    MIN_WALL_LENGTH,
    SURFACE,
    UNDERSIZED,
    PlaneView,
    classify_cluster,
    find_objects,
    find_shelves,
    group_indices,
    mask_walls,
)
from shapefill.segmentation.clusters import label_clusters
from shapefill.segmentation.planes import fit_plane
from shapefill.segmentation.support import (
    CLEARANCE_NOISES,
    MIN_SUPPORT_FRACTION,
    OBJECT_SAMPLE_SIZE,
    PLANE_TOLERANCE,
    SAMPLE_SIZE,
    Support,
    find_support,
    mask_off_support,
    refine_support,
    select_support,
)
from shapefill.segmentation.viewpoint import Viewpoint, estimate_viewpoint

# Each tolerance is the greatest of a multiple of the noise, the point spacing and the range.
CLEARANCE_RANGES = 0.005
LINK_NOISES, LINK_SPACINGS, LINK_RANGES = 6.0, 4.0, 0.01
MIN_OBJECT_POINTS = 40
BINARY_LABELS = ([1], [255], [65535])
MIN_REGION_DISTANCE = 0.04  # of the range, between objects that adjoin in a binary mask


@dataclass(frozen=True, eq=False)
class SceneSegmentation:
    """Objects and excluded clusters are arrays of indices into the frame's points."""

    viewpoint: Viewpoint
    support: Support | None
    objects: dict[int, Array]  # by label
    excluded: Sequence[tuple[int | None, Array, str]]  # the mask's label, indices and reason
    shelves: Sequence[PlaneView] = ()  # the other level surfaces that objects may stand on


class SceneHints(NamedTuple):
    """What the user knows of a scene, in the output's frame."""

    support_plane: Plane | None = None
    workspace: Array | None = None  # (2, 3) the corners of a box

    def is_in_workspace(self, points: Points) -> bool:
        center, box = np.median(points, axis=0), self.workspace
        return box is None or bool(((box[0] <= center) & (center <= box[1])).all())


def parse_hints(plane: Any, workspace: Any) -> SceneHints:
    """Return the arguments of `complete_scene` as hints, or raise InputError."""
    if plane is not None:
        expected = "`support_plane` must be A,B,C,D of Ax + By + Cz = D, with a nonzero normal"
        values = np.hstack(plane) if isinstance(plane, Plane) else plane
        values = parse_numbers(values, (4,), expected)
        if not (length := np.linalg.norm(values[:3])):
            raise InputError(expected)
        plane = Plane(values[:3] / length, float(values[3] / length))
    if workspace is not None:
        expected = "`workspace` must be XMIN,YMIN,ZMIN,XMAX,YMAX,ZMAX"
        workspace = parse_numbers(workspace, (6,), expected).reshape(2, 3)
        if (workspace[0] >= workspace[1]).any():
            raise InputError(f"{expected}, with each minimum below its maximum")
    return SceneHints(plane, workspace)


def segment_scene(
    points: Points,
    labels: Array | None,
    sensor: Array | None,
    up: Array | None,
    rng: Generator,
    view: View | None = None,
    hints: SceneHints | None = None,
) -> SceneSegmentation:
    """Find the support plane of a frame and, unless `labels` gives them, the objects on it.

    The (n, 3) `points` are in any unit, and the (n,) `labels` are 0 for the background. The (3,)
    `sensor` position, the unit vector `up` and the frame's depth `view` are None if unknown.
    """
    points, hints = points.astype(float, copy=False), hints or SceneHints()
    sample = sample_points(points, SAMPLE_SIZE, rng)
    viewpoint = estimate_viewpoint(sample, sensor, up, view)
    tolerance = PLANE_TOLERANCE * viewpoint.compute_range(sample)
    support = hints.support_plane and measure_support(hints.support_plane, sample, tolerance)
    if labels is not None:
        return segment_by_labels(points, labels, support, hints, viewpoint, rng)
    if support is None:
        score = partial(score_clusters, sample=sample, hints=hints, viewpoint=viewpoint, rng=rng)
        support = select_support(sample, tolerance, viewpoint, rng, score)
    if support is None:
        return SceneSegmentation(viewpoint, None, {}, [])
    return segment_by_clustering(points, support, viewpoint, rng)


def measure_support(plane: Plane, sample: Points, tolerance: float) -> Support:
    """Return a known `plane` with its points. If the sensor missed it, it is under all `sample`."""
    heights = plane.compute_heights(sample)
    if (is_near := np.abs(heights) < tolerance).mean() > 2 * MIN_SUPPORT_FRACTION:
        return Support(plane, sample[is_near], refine_support(plane, sample[is_near]).noise)
    return Support(plane, sample - np.outer(heights, plane.normal), 0.0)


def score_clusters(
    support: Support, sample: Points, hints: SceneHints, viewpoint: Viewpoint, rng: Generator
) -> float:
    """Return a score that grows with the number and size of the clusters on a near `support`."""
    clearance = max(PLANE_TOLERANCE * viewpoint.compute_range(support.points), 3 * support.noise)
    link = max(3 * estimate_spacing(support.points), 2 * clearance)
    view = PlaneView(support, viewpoint, clearance, link)
    local, score = view.transform(sample), 1.0
    indices = np.flatnonzero(local[:, 2] > clearance)
    indices = indices[~mask_walls(local[indices], view, rng)]
    for members in group_indices(label_clusters(local[indices], view.link)):
        cluster, points = local[indices[members]], sample[indices[members]]
        if classify_cluster(cluster, view) or cluster[:, 2].min() > clearance + view.link:
            continue
        # A table on a floor is itself the support of what stands on it.
        levels = (cluster[:, 2] / (2 * clearance)).astype(int)
        top = points[levels == np.bincount(levels).argmax()]
        is_large = compute_size(top) > MIN_WALL_LENGTH * viewpoint.compute_range(top)
        is_table = is_large and 4 * len(top) > len(points)
        score += len(points) ** 0.5 * (hints.is_in_workspace(points) and not is_table)
    return score / view.range**2


def segment_by_labels(
    points: Points,
    labels: Array,
    support: Support | None,
    hints: SceneHints,
    viewpoint: Viewpoint,
    rng: Generator,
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
    standing = [samples[n] for n in objects if hints.is_in_workspace(samples[n])]
    if support is None and standing:
        support = find_support(background, standing, viewpoint, rng)
    if support is None:
        return SceneSegmentation(viewpoint, None, objects, excluded)
    objects = {n: i[mask_off_support(points[i], support)] for n, i in objects.items()}
    shelves = find_shelves(background, build_plane_view(support, viewpoint, 0), rng)
    return SceneSegmentation(viewpoint, support, objects, excluded, shelves)


def is_large_plane(points: Points, viewpoint: Viewpoint) -> bool:
    """Return whether a label's `points` are a table or a wall, and not an object."""
    scale = viewpoint.compute_range(points)
    if viewpoint.sensor is None or len(points) < OBJECT_SAMPLE_SIZE:
        return False
    is_flat = np.abs(fit_plane(points).compute_heights(points)) < 2 * CLEARANCE_RANGES * scale
    return bool(is_flat.mean() > 0.8) and compute_size(points[is_flat]) > MIN_SURFACE_SIZE * scale


def build_plane_view(support: Support, viewpoint: Viewpoint, spacing: float) -> PlaneView:
    scale = viewpoint.compute_range(support.points)
    clearance = max(CLEARANCE_NOISES * support.noise, CLEARANCE_RANGES * scale)
    link = max(LINK_NOISES * support.noise, LINK_SPACINGS * spacing, LINK_RANGES * scale)
    return PlaneView(support, viewpoint, clearance, link)


def segment_by_clustering(
    points: Points, support: Support, viewpoint: Viewpoint, rng: Generator
) -> SceneSegmentation:
    tree = KDTree(points, leafsize=64, balanced_tree=False, compact_nodes=False)
    nearest = points[tree.query(support.points[:500])[1]]
    spacing = float(np.median(tree.query(nearest, [9])[0]) * np.sqrt(np.pi / 8))
    view = build_plane_view(support, viewpoint, spacing)
    objects, excluded, shelves = dict[int, Array](), [], find_shelves(points, view, rng)
    fragments = [np.zeros(0, int)]
    for indices, reason in find_objects(points, view, shelves, rng):
        if reason == UNDERSIZED or len(indices) < MIN_OBJECT_POINTS:
            fragments.append(indices)
        elif reason:
            excluded.append((None, indices, reason))
        else:
            objects[len(objects) + 1] = indices
    if len(indices := np.concatenate(fragments)):
        excluded.append((None, indices, UNDERSIZED))
    return SceneSegmentation(viewpoint, support, objects, excluded, shelves)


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
