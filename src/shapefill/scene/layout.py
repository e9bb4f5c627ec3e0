"""From frames to one layout: each is segmented once, registered to the first and associated."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from shapefill.completion.options import Options
from shapefill.completion.preprocessing import get_sensor
from shapefill.errors import InputError
from shapefill.geometry.arrays import Array, Points
from shapefill.geometry.sampling import sample_rows
from shapefill.geometry.shape import Shape, build_cloud
from shapefill.geometry.views import SAMPLE_COUNT, select_covering
from shapefill.io.frames import Frame
from shapefill.pipelines.merging import concatenate_scans, register_scans
from shapefill.registration.views import validate_proximity
from shapefill.scene.association import Segment, associate_segments
from shapefill.scene.clusters import PlaneView, select_plane
from shapefill.scene.segmentation import (
    BINARY_LABELS,
    SceneHints,
    SceneSegmentation,
    segment_scene,
    split_foreground,
)
from shapefill.segmentation.support import CLEARANCE_NOISES, Support, refine_support
from shapefill.segmentation.viewpoint import Viewpoint

MAX_KEY_FRAME_COUNT = 12
MAX_SCAN_POINTS = 20_000  # of each object
MIN_PLANE_COSINE = 0.98  # between two frames' normals of one plane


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
        plane = select_plane(scan.points, self.support, self.shelves) if self.support else None
        return replace(scan, support_plane=plane)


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
        raise InputError(describe_empty_frame(frames[0], segmentations[0], options))

    corrections = [np.eye(4)]
    if len(frames) > 1:
        options.progress("registering", 0)
        shapes, titles = [frame.shape for frame in frames], [frame.title for frame in frames]
        masks = map(mask_objects, shapes, segmentations, strict=True)
        shapes, corrections = register_scans(shapes, masks, titles)
        frames = [replace(frame, shape=shape) for frame, shape in zip(frames, shapes, strict=True)]
    segments = list(map(list_segments, range(len(frames)), frames, segmentations, strict=True))
    objects = associate_segments(segments)
    for members in objects.values():
        titles = [frames[segment.frame_index].title for segment in members]
        validate_proximity([segment.sample for segment in members], titles)

    excluded = [
        ExcludedCluster(label, reason, len(indices), compute_center(frame.shape.points[indices]))
        for frame, segmentation in zip(frames, segmentations, strict=True)
        for label, indices, reason in segmentation.excluded
        if label is None or frame is frames[0]
    ]
    for key, members in list(objects.items()):
        if not hints.is_in_workspace(np.vstack([segment.sample for segment in members])):
            excluded.append(exclude_segments(objects.pop(key), "it is outside the workspace"))
    if not objects:
        raise InputError("no object's center is inside `workspace`")
    listed = {segment.label for members in objects.values() for segment in members}
    listed |= {cluster.label for cluster in excluded}
    reasons = ("it has no valid depth", "no key frame shows it as an object")
    for label in sorted(set(mask_labels) - listed):
        excluded.append(ExcludedCluster(label, reasons[label in measured_labels], 0, None))
    support = merge_supports([segmentation.support for segmentation in segmentations], corrections)
    if support and (plane := hints.support_plane):
        support = replace(support, plane=plane)
        if all(np.median(plane.compute_heights(s[0].sample)) < 0 for s in objects.values()):
            raise InputError("every object is below `support_plane`; its normal must point up")
    shelves, viewpoint = segmentations[0].shelves, segmentations[0].viewpoint
    return Layout(frames, objects, support, shelves, viewpoint, excluded, has_instance_masks)


def exclude_segments(segments: Sequence[Segment], reason: str) -> ExcludedCluster:
    point_count, center = sum(len(s.indices) for s in segments), compute_center(segments[0].sample)
    return ExcludedCluster(segments[0].label, reason, point_count, center)


def describe_empty_frame(frame: Frame, segmentation: SceneSegmentation, options: Options) -> str:
    if frame.labels is not None:
        return "the frame has no valid depth at any label of `mask`"
    if segmentation.support is None:
        hint = "set `mask`" if options.up is None else "check `up`, or set `mask`"
        return f"the frame shows no table or ground to find objects on; {hint}"
    return "the frame is empty: no object stands on its support plane"


def select_key_frames(frames: list[Frame]) -> list[Frame]:
    """Return the first frame, and those that show the most of the objects from the most sides."""
    if len(frames) <= MAX_KEY_FRAME_COUNT:
        return frames
    parts = (f.shape.points if f.labels is None else f.shape.points[f.labels != 0] for f in frames)
    clouds = [sample_rows(points, SAMPLE_COUNT).astype(float) for points in parts]
    positions = [np.asarray(frame.shape.sensor) for frame in frames]
    return [frames[index] for index in select_covering(clouds, positions, MAX_KEY_FRAME_COUNT)]


def mask_objects(shape: Shape, segmentation: SceneSegmentation) -> Array:
    is_object = np.zeros(len(shape.points), bool)
    for indices in segmentation.objects.values():
        is_object[indices] = True
    return is_object


def list_segments(frame_index: int, frame: Frame, segmentation: SceneSegmentation) -> list[Segment]:
    sensor = frame.shape.sensor if frame.is_posed else segmentation.viewpoint.sensor
    segments = []
    for label, indices in segmentation.objects.items():
        sample = frame.shape.points[sample_rows(indices, SAMPLE_COUNT)].astype(float)
        mask_label = None if frame.labels is None else label
        segments.append(Segment(frame_index, mask_label, indices, sample, sensor))
    return segments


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


def compute_center(points: Points) -> list[float]:
    return np.median(points, axis=0).tolist()
