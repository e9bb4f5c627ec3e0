"""From frames to one layout: each is segmented once, registered to the first and associated."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from shapefill.completion.options import Options
from shapefill.completion.preprocessing import get_sensor
from shapefill.errors import InputError
from shapefill.geometry.arrays import Array
from shapefill.geometry.sampling import sample_rows
from shapefill.geometry.shape import Shape, build_cloud
from shapefill.geometry.views import SAMPLE_COUNT, sample_image, select_covering
from shapefill.io.frames import Frame
from shapefill.pipelines.merging import concatenate_scans, register_scans
from shapefill.registration.views import validate_proximity
from shapefill.scene.association import Segment, associate_segments
from shapefill.scene.clusters import PlaneView
from shapefill.scene.segmentation import SceneHints, SceneSegmentation, segment_scene
from shapefill.segmentation.clusters import label_clusters
from shapefill.segmentation.support import CLEARANCE_NOISES, Support, refine_support
from shapefill.segmentation.viewpoint import Viewpoint

MAX_KEY_FRAME_COUNT = 12
MAX_SCAN_POINTS = 20_000  # of each object
MIN_PLANE_COSINE = 0.98  # between two frames' normals of one plane
BINARY_LABELS = ([1], [255], [65535])
MIN_REGION_DISTANCE = 0.04  # of the range, between objects that adjoin in a binary mask


class ExcludedCluster(NamedTuple):
    """A cluster, or a label of the mask, that is not among the scene's objects."""

    label: int | None  # the mask's, if there is one
    reason: str
    point_count: int
    center: list[float] | None


@dataclass(frozen=True, eq=False)
class Layout:
    frames: list[Frame]  # the key frames, with refined poses
    objects: dict[int, list[Segment]]  # by label
    support: Support | None
    shelves: Sequence[PlaneView]  # the first frame's other level surfaces
    viewpoint: Viewpoint  # of the first frame
    excluded: list[ExcludedCluster]
    has_instance_masks: bool  # otherwise one object may be several of `objects`

    def exclude_segments(self, segments: Sequence[Segment], reason: str | Exception) -> None:
        cause = str(reason).partition("; ")[0]  # without advice on options that a scene lacks
        count, center = sum(len(s.indices) for s in segments), np.median(segments[0].sample, 0)
        self.excluded.append(ExcludedCluster(segments[0].label, cause, count, center.tolist()))

    def extract_scan(self, segments: Sequence[Segment]) -> Shape:
        """Return a sample of one object's `segments`, with their views and the support plane."""
        parts, rng = [], np.random.default_rng(0)
        frame_indices = sorted({segment.frame_index for segment in segments})
        for frame_index in frame_indices:
            frame = self.frames[frame_index]
            members = [segment for segment in segments if segment.frame_index == frame_index]
            indices = np.concatenate([segment.indices for segment in members])
            indices = sample_rows(indices, MAX_SCAN_POINTS // len(frame_indices), rng)
            labels = [segment.label or 0 for segment in members]
            mask = None if frame.label_image is None else np.isin(frame.label_image, labels)
            views = tuple(replace(view, mask=mask) for view in frame.shape.views)
            part = build_cloud(frame.shape, frame.shape.points[indices], indices)
            parts.append(replace(part, sensor=members[0].sensor, views=views))
        scan = replace(concatenate_scans(parts), image=None, skipped=0)
        # The object stands on the nearest plane below its center, if there is one.
        center, supports = np.median(scan.points, axis=0), [self.support] if self.support else []
        supports += [s.support for s in self.shelves if s.mask_footprint(s.transform(center))[0]]
        gaps = {s: s.plane.compute_heights(center) + CLEARANCE_NOISES * s.noise for s in supports}
        nearest = min((s for s in supports if gaps[s] > 0), key=gaps.__getitem__, default=None)
        return replace(scan, support_plane=nearest.plane if nearest else None)


def build_layout(frames: list[Frame], options: Options, hints: SceneHints) -> Layout:
    """Return a layout that has at least one object, or raise InputError."""
    if len(frames) > 1 and options.sensor is not None:
        raise InputError("each frame has its own camera position; omit `sensor`")
    mask_labels = sorted({label for frame in frames for label in frame.mask_labels})
    measured_labels = set().union(*(np.unique(f.labels) for f in frames if f.labels is not None))
    frames, segmentations = select_key_frames(frames), list[SceneSegmentation]()
    has_instance_masks = bool(mask_labels)
    if mask_labels in BINARY_LABELS:
        split = [split_foreground(frame) for frame in frames]
        if any(new is not old for new, old in zip(split, frames, strict=True)):
            frames, mask_labels, has_instance_masks = split, [], False
    for frame in frames:
        options.progress("segmenting", len(segmentations) / len(frames))
        shape, rng = frame.shape, np.random.default_rng(options.seed)
        sensor, view = get_sensor(shape, options), next(iter(shape.views), None)
        up = hints.support_plane.normal if hints.support_plane else options.up_vector
        segmented = segment_scene(shape.points, frame.labels, sensor, up, rng, view, hints)
        segmentations.append(segmented)
    if not any(segmentation.objects for segmentation in segmentations):
        if frames[0].labels is not None:
            raise InputError("the frame has no valid depth at any label of `mask`")
        if segmentations[0].support is None:
            hint = "set `mask`" if options.up is None else "check `up`, or set `mask`"
            raise InputError(f"the frame shows no table or ground to find objects on; {hint}")
        raise InputError("the frame is empty: no object stands on its support plane")

    corrections = [np.eye(4)]
    if len(frames) > 1:
        options.progress("registering", 0)
        shapes, titles = [frame.shape for frame in frames], [frame.title for frame in frames]
        masks = [np.zeros(len(shape.points), bool) for shape in shapes]
        for mask, segmentation in zip(masks, segmentations, strict=True):
            for indices in segmentation.objects.values():
                mask[indices] = True
        shapes, corrections = register_scans(shapes, masks, titles)
        frames = [replace(frame, shape=shape) for frame, shape in zip(frames, shapes, strict=True)]
    segments, excluded = [list[Segment]() for _ in frames], []
    for index, (frame, segmentation) in enumerate(zip(frames, segmentations, strict=True)):
        position = frame.shape.sensor if frame.is_posed else segmentation.viewpoint.sensor
        for key, indices in segmentation.objects.items():
            sample = frame.shape.points[sample_rows(indices, SAMPLE_COUNT)].astype(float)
            label = None if frame.labels is None else key
            segments[index].append(Segment(index, label, indices, sample, position))
        for label, indices, reason in segmentation.excluded:
            if label is None or frame is frames[0]:
                center = np.median(frame.shape.points[indices], axis=0).tolist()
                excluded.append(ExcludedCluster(label, reason, len(indices), center))
    objects = associate_segments(segments)
    for members in objects.values():
        titles = [frames[segment.frame_index].title for segment in members]
        validate_proximity([segment.sample for segment in members], titles)

    support = merge_supports([segmentation.support for segmentation in segmentations], corrections)
    shelves, viewpoint = segmentations[0].shelves, segmentations[0].viewpoint
    layout = Layout(frames, objects, support, shelves, viewpoint, excluded, has_instance_masks)
    for key, members in list(objects.items()):
        if not hints.is_in_workspace(np.vstack([segment.sample for segment in members])):
            layout.exclude_segments(objects.pop(key), "it is outside the workspace")
    if not objects:
        raise InputError("no object's center is inside `workspace`")
    listed = {segment.label for members in objects.values() for segment in members}
    listed |= {cluster.label for cluster in excluded}
    reasons = ("it has no valid depth", "no key frame shows it as an object")
    for label in sorted(set(mask_labels) - listed):
        excluded.append(ExcludedCluster(label, reasons[label in measured_labels], 0, None))
    if support and (plane := hints.support_plane):
        layout = replace(layout, support=replace(support, plane=plane))
        if all(np.median(plane.compute_heights(s[0].sample)) < 0 for s in objects.values()):
            raise InputError("every object is below `support_plane`; its normal must point up")
    return layout


def select_key_frames(frames: list[Frame]) -> list[Frame]:
    """Return the first frame, and those that show the most of the objects from the most sides."""
    if len(frames) <= MAX_KEY_FRAME_COUNT:
        return frames
    parts = (f.shape.points if f.labels is None else f.shape.points[f.labels != 0] for f in frames)
    clouds = [sample_rows(points, SAMPLE_COUNT).astype(float) for points in parts]
    positions = [np.asarray(frame.shape.sensor) for frame in frames]
    return [frames[index] for index in select_covering(clouds, positions, MAX_KEY_FRAME_COUNT)]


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


def merge_supports(
    supports: Sequence[Support | None], corrections: Sequence[Array]
) -> Support | None:
    """Return the plane that most frames found, fitted to the points of all those frames."""
    pairs = zip(supports, corrections, strict=True)
    moved = [support.transform(matrix) for support, matrix in pairs if support]
    if len(moved) < 2:
        return next(iter(moved), None)

    def is_same_plane(first: Support, second: Support) -> bool:
        distance = abs(np.median(first.plane.compute_heights(second.points)))
        is_parallel = first.plane.normal @ second.plane.normal > MIN_PLANE_COSINE
        return bool(is_parallel and distance <= 2 * CLEARANCE_NOISES * (first.noise + second.noise))

    group = max(([b for b in moved if a is b or is_same_plane(a, b)] for a in moved), key=len)
    return refine_support(group[0].plane, np.concatenate([support.points for support in group]))
