"""Validation, segmentation and normalization of a scan, shared by every object prior."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from shapefill.completion.options import Options
from shapefill.errors import InputError, NoFit
from shapefill.geometry.arrays import Array, Points
from shapefill.geometry.planes import Plane
from shapefill.geometry.sampling import downsample_by_voxel, sample_surface
from shapefill.geometry.shape import Shape
from shapefill.geometry.transforms import compute_principal_frame, get_scale, transform_points
from shapefill.geometry.triangles import compute_area_normals
from shapefill.geometry.views import View, select_views
from shapefill.registration.search import RegistrationHints
from shapefill.segmentation.object import (
    SAMPLE_SIZE,
    Segmentation,
    describe_degeneracy,
    segment_object,
)
from shapefill.segmentation.outliers import mask_view_outliers
from shapefill.segmentation.support import find_view_support, mask_off_support

MIN_SCAN_POINTS = 16
MAX_CLOUD_SAMPLES, MESH_SAMPLES = 300_000, 60_000  # the object may be a small part of them
MAX_SCALE = 1e15
UNIFORM_VOXEL_SIZE = 0.05  # in RMS radii


@dataclass(frozen=True, eq=False)
class NormalizedCloud:
    """An object's points, centered, at an RMS radius of 1 and on their principal axes.

    The frame follows the scan, so moving, rotating or scaling a scan does the same to its result.
    """

    frame: Array  # (4, 4) from the scan's frame to this one
    points: Points  # (n, 3) in random order
    uniform_points: Points  # (m, 3) downsampled where `points` are dense
    hints: RegistrationHints
    views: tuple[View, ...] = ()  # in the scan's frame
    support_plane: Plane | None = None  # in this frame
    is_up_inferred: bool = False  # from a background plane alone, which may be a wall


@dataclass(frozen=True, eq=False)
class PreprocessedScan:
    """A validated scan, with the intermediate results that prior selection and completion share.

    Each is computed on first use, since a prior for anatomy needs none of them.
    """

    shape: Shape
    options: Options
    is_single_object: bool = False
    has_only_parts: bool = False  # every cluster of its points belongs to the object
    registrations: dict[object, Any] = field(default_factory=dict)  # by prior

    @cached_property
    def segmentation(self) -> Segmentation:
        shape, options, rng = self.shape, self.options, np.random.default_rng(self.options.seed)
        count = MAX_CLOUD_SAMPLES if shape.faces is None else MESH_SAMPLES
        points = sample_surface(shape, count, rng)[0].astype(float)
        if len(shape.views) > 1:
            points = points[:SAMPLE_SIZE]
            points = points[~mask_view_outliers(points, select_views(points, shape.views))]
        up, sensor = get_up(shape, options), get_sensor(shape, options)
        has_background = not (self.is_single_object or options.aligned or shape.support_plane)
        support = None
        if has_background and shape.views and len(points) >= MIN_SCAN_POINTS:
            support = find_view_support(points, shape.views, up, rng)
        if support is not None:
            points, has_background = points[mask_off_support(points, support)], False
        normal = None  # the area-weighted mean of a mesh's unit normals
        if shape.faces is not None:
            faces = shape.faces[:: 1 + len(shape.faces) // MESH_SAMPLES]
            normals = compute_area_normals(shape.points[faces].astype(float))
            normal = normals.sum(axis=0) / (np.linalg.norm(normals, axis=1).sum() or 1)
        found = segment_object(points, up, sensor, rng, has_background, normal, self.has_only_parts)
        validate_point_count(len(found.points))
        return replace(found, support_plane=support.plane if support else None)

    @property
    def support_plane(self) -> Plane | None:
        """The plane that the object stands on, in the scan's frame."""
        return self.shape.support_plane or self.segmentation.floor

    @cached_property
    def cloud(self) -> NormalizedCloud:
        """The object without its clutter. Raises unless the scan shows exactly one object."""
        cloud = self.normalize(self.options)
        if self.options.force:
            return cloud
        is_known_object = self.is_single_object or self.options.aligned
        if reason := describe_degeneracy(cloud.uniform_points, allows_plane=is_known_object):
            raise NoFit(f"the scan shows no object: {reason}; `force=True` overrides")
        if self.segmentation.object_count > 1 and not is_known_object:
            raise InputError(
                f"the scan shows {self.segmentation.object_count} separate objects: use "
                "complete-scene (from Python, complete_scene), or `force=True` if they are one"
            )
        return cloud

    @property
    def is_up_inferred(self) -> bool:
        return self.cloud.is_up_inferred

    @property
    def cloud_without_inferred_up(self) -> NormalizedCloud:
        if not self.is_up_inferred:
            return self.cloud
        return replace(self.cloud, hints=self.cloud.hints._replace(upright=False))

    def normalize(self, options: Options) -> NormalizedCloud:
        """Return the object's cloud with the hints of `options`."""
        shape = replace(self.shape, support_plane=self.support_plane)
        cloud = normalize_cloud(self.segmentation.points, shape, options)
        is_up_inferred = cloud.hints.upright and get_up(self.shape, options) is None
        return replace(cloud, is_up_inferred=is_up_inferred)

    def describe_clutter(self) -> list[str]:
        """Return a note for each plane that was removed."""
        planes = self.segmentation.planes
        return [f"a {'floor' if p.is_floor else 'wall'} was left out of the fit" for p in planes]


def preprocess_scan(
    shape: Shape, options: Options, is_single_object: bool = False
) -> PreprocessedScan:
    """Validate `shape`, or raise InputError.

    `is_single_object` states that it shows one object and no background, as a segment of a scene
    or a closed mesh does.
    """
    if shape.skipped and not len(shape.points):
        raise InputError(f"none of the scan's {shape.skipped:,} points is finite")
    if shape.faces is None:
        validate_point_count(len(shape.points))
    sample = shape.points[:: 1 + len(shape.points) // 1000].astype(float)
    size = np.median(np.abs(sample - np.median(sample, axis=0)).max(axis=1))
    if size and not 1 / MAX_SCALE < size < MAX_SCALE:  # the range of float32 results
        raise InputError(f"the scan's size is about {size:.0e}; rescale it to ordinary units")
    return PreprocessedScan(shape, options, is_single_object)


def validate_point_count(count: int) -> None:
    if count < MIN_SCAN_POINTS:
        raise InputError(
            f"the scan has too few distinct points: {count}; at least {MIN_SCAN_POINTS} are needed"
        )


def get_up(scan: Shape, options: Options) -> Array | None:
    if options.aligned:
        return np.eye(3)[2]
    return scan.support_plane.normal if scan.support_plane else options.up_vector


def get_sensor(scan: Shape, options: Options) -> Array | None:
    """Return the scan's one sensor position, or raise InputError if its views contradict it."""
    sensor = options.sensor_position
    if sensor is None:
        return scan.sensor
    if len(scan.views) > 1:
        raise InputError("each view has its own camera position; omit `sensor`")
    if scan.views and not np.allclose(sensor, position := scan.views[0].position, 1e-9, 1e-6):
        raise InputError(f"the camera of the depth image is at {position.tolist()}; omit `sensor`")
    return sensor


def normalize_cloud(points: Points, scan: Shape, options: Options) -> NormalizedCloud:
    """Normalize (n, 3) `points` of `scan`, and move the hints into their frame."""
    up, sensor = get_up(scan, options), get_sensor(scan, options)
    local = transform_points(compute_principal_frame(points, up), points)
    uniform = points[downsample_by_voxel(local, UNIFORM_VOXEL_SIZE)]
    frame = compute_principal_frame(uniform, up)
    initial_pose = np.eye(4) if options.aligned else options.initial_pose
    hints = RegistrationHints(
        upright=up is not None,
        sensor=None if sensor is None else transform_points(frame, sensor)[0],
        size=None if options.size is None else options.size * float(get_scale(frame)),
        initial_pose=None if initial_pose is None else frame @ initial_pose,
    )
    views = select_views(points, scan.views)
    points, uniform = transform_points(frame, points), transform_points(frame, uniform)
    plane = scan.support_plane and scan.support_plane.transform(frame)
    return NormalizedCloud(frame, points, uniform, hints, views, plane)
