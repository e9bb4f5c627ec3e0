"""Segmentation of a whole frame into a support plane and objects, independent of any prior."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator
from scipy.spatial import KDTree

from shapefill.completion.options import parse_numbers
from shapefill.errors import InputError
from shapefill.geometry.arrays import Array, Points
from shapefill.geometry.distances import compute_size
from shapefill.geometry.planes import Plane
from shapefill.geometry.sampling import estimate_spacing, sample_points
from shapefill.geometry.views import View
from shapefill.scene import clusters
from shapefill.segmentation.clusters import label_clusters
from shapefill.segmentation.planes import fit_plane
from shapefill.segmentation.support import (
    CLEARANCE_NOISES,
    OBJECT_SAMPLE_SIZE,
    PLANE_TOLERANCE,
    SAMPLE_SIZE,
    Support,
    find_support,
    list_supports,
    mask_off_support,
    measure_support,
    select_support,
)
from shapefill.segmentation.viewpoint import Viewpoint, estimate_viewpoint

# Each tolerance is the greatest of a multiple of the noise, the point spacing and the range.
CLEARANCE_RANGES = 0.005
LINK_NOISES, LINK_SPACINGS, LINK_RANGES = 6.0, 4.0, 0.01
MIN_OBJECT_POINTS = 40


class SceneSegmentation(NamedTuple):
    """Objects and excluded clusters are arrays of indices into the frame's points."""

    viewpoint: Viewpoint
    support: Support | None
    objects: dict[int, Array]  # by label
    excluded: Sequence[tuple[int | None, Array, str]]  # the mask's label, indices and reason
    shelves: Sequence[clusters.PlaneView] = ()  # the other level surfaces that objects may stand on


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
    if labels is None:
        score = partial(score_clusters, sample=sample, hints=hints, viewpoint=viewpoint, rng=rng)
        candidates = [] if support else list_supports(sample, tolerance, viewpoint, rng)
        support = support or select_support(candidates, viewpoint.up, score)
        if support is None:
            return SceneSegmentation(viewpoint, None, {}, [])
        return segment_by_clustering(points, support, viewpoint, rng)

    objects = {int(label): np.flatnonzero(labels == label) for label in np.unique(labels) if label}
    samples = {n: sample_points(points[i], OBJECT_SAMPLE_SIZE, rng) for n, i in objects.items()}
    # A panoptic mask labels the table and the walls too.
    surfaces = [label for label in samples if is_large_plane(samples[label], viewpoint)]
    surfaces = surfaces if len(surfaces) < len(samples) else []
    excluded = [(n, objects.pop(n), clusters.SURFACE) for n in surfaces]
    if not objects:
        return SceneSegmentation(viewpoint, None, {}, [])
    background = sample_points(points[np.isin(labels, [0, *surfaces])], SAMPLE_SIZE, rng)
    standing = [samples[n] for n in objects if hints.is_in_workspace(samples[n])]
    if support is None and standing:
        support = find_support(background, standing, viewpoint, rng)
    if support is None:
        return SceneSegmentation(viewpoint, None, objects, excluded)
    objects = {n: i[mask_off_support(points[i], support)] for n, i in objects.items()}
    shelves = clusters.find_shelves(background, build_plane_view(support, viewpoint, 0), rng)
    return SceneSegmentation(viewpoint, support, objects, excluded, shelves)


def score_clusters(
    support: Support, sample: Points, hints: SceneHints, viewpoint: Viewpoint, rng: Generator
) -> float:
    """Return a score that grows with the number and size of the clusters on a near `support`."""
    clearance = max(PLANE_TOLERANCE * viewpoint.compute_range(support.points), 3 * support.noise)
    link = max(3 * estimate_spacing(support.points), 2 * clearance)
    view = clusters.PlaneView(support, viewpoint, clearance, link)
    local, score = view.transform(sample), 1.0
    indices = np.flatnonzero(local[:, 2] > clearance)
    indices = indices[~clusters.mask_walls(local[indices], view, rng)]
    for members in clusters.group_indices(label_clusters(local[indices], view.link)):
        cluster, points = local[indices[members]], sample[indices[members]]
        if clusters.classify_cluster(cluster, view) or cluster[:, 2].min() > clearance + link:
            continue
        # A table on a floor is itself the support of what stands on it.
        levels = (cluster[:, 2] / (2 * clearance)).astype(int)
        top = points[levels == np.bincount(levels).argmax()]
        is_large = compute_size(top) > clusters.MIN_WALL_LENGTH * viewpoint.compute_range(top)
        is_table = is_large and 4 * len(top) > len(points)
        score += len(points) ** 0.5 * (hints.is_in_workspace(points) and not is_table)
    return score / view.range**2


def is_large_plane(points: Points, viewpoint: Viewpoint) -> bool:
    """Return whether a label's `points` are a table or a wall, and not an object."""
    if viewpoint.sensor is None or len(points) < OBJECT_SAMPLE_SIZE:
        return False
    scale = viewpoint.compute_range(points)
    flat = points[np.abs(fit_plane(points).compute_heights(points)) < 2 * CLEARANCE_RANGES * scale]
    return len(flat) / len(points) > 0.8 and compute_size(flat) > clusters.MIN_SURFACE_SIZE * scale


def build_plane_view(support: Support, viewpoint: Viewpoint, spacing: float) -> clusters.PlaneView:
    scale = viewpoint.compute_range(support.points)
    clearance = max(CLEARANCE_NOISES * support.noise, CLEARANCE_RANGES * scale)
    link = max(LINK_NOISES * support.noise, LINK_SPACINGS * spacing, LINK_RANGES * scale)
    return clusters.PlaneView(support, viewpoint, clearance, link)


def segment_by_clustering(
    points: Points, support: Support, viewpoint: Viewpoint, rng: Generator
) -> SceneSegmentation:
    tree = KDTree(points, leafsize=64, balanced_tree=False, compact_nodes=False)
    nearest = points[tree.query(support.points[:500])[1]]
    spacing = float(np.median(tree.query(nearest, [9])[0]) * np.sqrt(np.pi / 8))
    view = build_plane_view(support, viewpoint, spacing)
    shelves = clusters.find_shelves(points, view, rng)
    objects, excluded, fragments = dict[int, Array](), [], [np.zeros(0, int)]
    for indices, reason in clusters.find_objects(points, view, shelves, rng):
        if reason == clusters.UNDERSIZED or len(indices) < MIN_OBJECT_POINTS:
            fragments.append(indices)
        elif reason:
            excluded.append((None, indices, reason))
        else:
            objects[len(objects) + 1] = indices
    if len(indices := np.concatenate(fragments)):
        excluded.append((None, indices, clusters.UNDERSIZED))
    return SceneSegmentation(viewpoint, support, objects, excluded, shelves)
