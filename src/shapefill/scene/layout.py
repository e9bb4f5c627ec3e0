"""From frames to one layout: each is segmented once, registered to the first and associated."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from shapefill.completion.options import Options
from shapefill.completion.preprocessing import get_sensor
from shapefill.errors import InputError
from shapefill.geometry.arrays import Array, Points
from shapefill.geometry.sampling import sample_indices
from shapefill.geometry.shape import Shape
from shapefill.geometry.transforms import transform_points
from shapefill.geometry.view_selection import SAMPLE_COUNT, select_covering
from shapefill.io.frames import Frame
from shapefill.pipelines.merging import add_view, concatenate_scans, transform_scan
from shapefill.registration.views import POINT_COUNT, ViewCloud, register_views, validate_proximity
from shapefill.scene.association import Segment, associate_segments
from shapefill.scene.foreground import BINARY_LABELS, split_foreground
from shapefill.scene.segmentation import SceneSegmentation, segment_scene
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
            indices = indices[
                sample_indices(len(indices), MAX_SCAN_POINTS // len(frame_indices), rng)
            ]
            labels = [segment.label or 0 for segment in members]
            mask = None if frame.label_image is None else np.isin(frame.label_image, labels)
            parts.append(
                replace(
                    frame.shape,
                    points=frame.shape.points[indices],
                    faces=None,
                    texture=None,
                    image=None,
                    skipped=0,
                    fields={name: values[indices] for name, values in frame.shape.fields.items()},
                    sensor=members[0].sensor,
                    views=tuple(replace(view, mask=mask) for view in frame.shape.views),
                )
            )
        scan, support = concatenate_scans(parts), self.support
        # An object of the mask may stand on a lower surface, and must not be clipped.
        if (
            support
            and np.median(support.plane.compute_heights(scan.points))
            > -CLEARANCE_NOISES * support.noise
        ):
            return replace(scan, support_plane=support.plane)
        return scan


def build_layout(frames: list[Frame], options: Options) -> Layout:
    """Return a layout that has at least one object, or raise InputError."""
    if len(frames) > 1 and options.sensor is not None:
        raise InputError("each frame has its own camera position; omit `sensor`")
    mask_labels = sorted({label for frame in frames for label in frame.mask_labels})
    measured_labels = {
        label
        for frame in frames
        if frame.labels is not None
        for label in np.unique(frame.labels).tolist()
    }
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
        segmentations.append(
            segment_scene(shape.points, frame.labels, sensor, options.up_vector, rng, view)
        )
    if not any(segmentation.objects for segmentation in segmentations):
        raise InputError(describe_empty_frame(frames[0], segmentations[0], options))

    corrections = [np.eye(4)]
    if len(frames) > 1:
        options.progress("registering", 0)
        frames = [replace(frame, shape=add_view(frame.shape)) for frame in frames]
        clouds = list(map(build_view_cloud, frames, segmentations, strict=True))
        corrections = register_views(clouds, [frame.title for frame in frames])
        frames = [
            replace(f, shape=transform_scan(f.shape, c))
            for f, c in zip(frames, corrections, strict=True)
        ]
    segments = list(map(list_segments, range(len(frames)), frames, segmentations, strict=True))
    objects = associate_segments(segments)
    for members in objects.values():
        validate_proximity(
            [one.sample for one in members], [frames[one.frame_index].title for one in members]
        )

    points = frames[0].shape.points
    excluded = [
        ExcludedCluster(label, reason, len(indices), compute_center(points[indices]))
        for label, indices, reason in segmentations[0].excluded
    ]
    listed = {segment.label for members in objects.values() for segment in members}
    listed |= {cluster.label for cluster in excluded}
    reasons = ("it has no valid depth", "no key frame shows it as an object")
    excluded += [
        ExcludedCluster(n, reasons[n in measured_labels], 0, None)
        for n in mask_labels
        if n not in listed
    ]
    support = merge_supports([one.support for one in segmentations], corrections)
    return Layout(
        frames, objects, support, segmentations[0].viewpoint, excluded, has_instance_masks
    )


def describe_empty_frame(frame: Frame, segmentation: SceneSegmentation, options: Options) -> str:
    if frame.labels is not None:
        return "the frame has no valid depth at any label of `mask`"
    if segmentation.support is None:
        hint = "set `mask`" if options.up is None else "check `up`, or set `mask`"
        return f"the frame shows no table or ground to find objects on; {hint}"
    return "the frame is empty: no object stands on its support plane"


def sample_rows(points: Points, indices: Array, count: int) -> Points:
    return points[indices[sample_indices(len(indices), count, np.random.default_rng(0))]].astype(
        float
    )


def select_key_frames(frames: list[Frame]) -> list[Frame]:
    """Return the first frame, and those that show the most of the objects from the most sides."""
    if len(frames) <= MAX_KEY_FRAME_COUNT:
        return frames
    clouds = [
        sample_rows(
            f.shape.points,
            np.arange(len(f.shape.points)) if f.labels is None else np.flatnonzero(f.labels),
            SAMPLE_COUNT,
        )
        for f in frames
    ]
    positions = [np.asarray(frame.shape.sensor) for frame in frames]
    return [frames[index] for index in select_covering(clouds, positions, MAX_KEY_FRAME_COUNT)]


def build_view_cloud(frame: Frame, segmentation: SceneSegmentation) -> ViewCloud:
    is_object = np.zeros(len(frame.shape.points), bool)
    for indices in segmentation.objects.values():
        is_object[indices] = True
    points, background = (
        sample_rows(frame.shape.points, np.flatnonzero(mask), 4 * POINT_COUNT)
        for mask in (is_object, ~is_object)
    )
    return ViewCloud(points, background, next(iter(frame.shape.views), None))


def list_segments(frame_index: int, frame: Frame, segmentation: SceneSegmentation) -> list[Segment]:
    sensor = frame.shape.sensor if frame.is_posed else segmentation.viewpoint.sensor
    return [
        Segment(
            frame_index,
            None if frame.labels is None else label,
            indices,
            sample_rows(frame.shape.points, indices, SAMPLE_COUNT),
            sensor,
        )
        for label, indices in segmentation.objects.items()
    ]


def merge_supports(
    supports: Sequence[Support | None], corrections: Sequence[Array]
) -> Support | None:
    """Return the plane that most frames found, fitted to the points of all those frames."""
    moved = [
        Support(
            support.plane.transform(matrix), transform_points(matrix, support.points), support.noise
        )
        for support, matrix in zip(supports, corrections, strict=True)
        if support
    ]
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
