"""Registration of a scan to templates with parts: its pose, and the parts that it covers.

Every `scan` is (n, 3), in random order and in the templates' units. A pose is a (4, 4) similarity
from the templates' frame to the scan's.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import repeat
from typing import NamedTuple

import numpy as np

from shapefill.geometry import transforms
from shapefill.geometry.arrays import Array, Points
from shapefill.parallel import map_in_threads
from shapefill.registration.icp import Correspondences, NearestGrid, run_icp

GRID_RESOLUTION = 85  # cells of a nearest-neighbor grid along the templates' longest side
COARSE_TEMPLATE_COUNT = 3  # coarse registration uses only the first templates
MAX_TANGENTIAL_FRACTION = 0.75  # of a residual's tangential component that is not penalized

AXES = np.concatenate([np.eye(3), -np.eye(3)])
MOMENTUM = 0.85  # without it, a scan slides along a template too slowly to converge
MAX_HYPOTHESES = 8
AVERAGED_TEMPLATE_COUNT = 5  # a refined pose is the mean of this many best fits
SIMILAR_ROTATION_DEGREES = 40
SIDE_FRACTION = 0.62  # of the templates' points that a one-sided scan is assumed to cover


class PartTemplates:
    """Generated shapes in the prior's frame, sampled with the density of typical scans."""

    def __init__(self, stored: Array) -> None:
        """`stored` holds (templates, m, 7) positions, normals and part indices."""
        self.points = stored[..., :3].astype(np.float32)
        self.normals = stored[..., 3:6].astype(np.float32)
        self.part_indices = stored[..., 6].astype(int)
        self.length = float(np.ptp(self.points, axis=1).max(axis=1).mean())  # the longest side
        self.radius = float(np.sqrt(self.points.var(axis=1).sum(axis=1).mean()))  # RMS

    @cached_property
    def coarse_grid(self) -> NearestGrid:
        cell_size = 1.4 * self.length / GRID_RESOLUTION
        return NearestGrid(self.points[:COARSE_TEMPLATE_COUNT], cell_size, self.length / 12)

    @cached_property
    def fine_grid(self) -> NearestGrid:
        return NearestGrid(self.points, self.length / GRID_RESOLUTION * 1.15, self.length / 20)

    def find_part_indices(
        self, grid: NearestGrid, indices: Array, poses: Array, scan: Points
    ) -> Array:
        """Return the (h, n) nearest part of each point of `scan`, for h templates and `poses`."""
        local = transforms.transform_points(np.linalg.inv(poses), scan)
        return self.part_indices[indices[:, None], grid.find_nearest(indices, local)]


@dataclass(frozen=True, eq=False)
class PartSearch:
    """A scan, the templates to register it to, and any constraints on its pose."""

    scan: Points
    templates: PartTemplates
    rotation: Array | None = None  # approximate, from the templates' axes to the scan's
    up: Array | None = None
    sensor: Array | None = None  # position, for templates that are scanned along +X
    part_indices: tuple[int, ...] = ()
    scale_range: tuple[float, float] = (0.82, 1.22)
    huber_delta: float = 0.012  # as a fraction of the templates' length

    def fit_poses(
        self, poses: Array, grid: NearestGrid, indices: Array, point_count: int, step_count: int
    ) -> tuple[Array, Array]:
        """Run point-to-surface ICP from (h, 4, 4) `poses`, to the templates with (h,) `indices`."""
        templates, scan = self.templates, self.scan[:point_count].astype(np.float32)
        points, normals = templates.points.reshape(-1, 3), templates.normals.reshape(-1, 3)
        offsets = indices[:, None] * templates.points.shape[1]

        def match_points(poses: Array) -> Correspondences:
            local = transforms.transform_points(np.linalg.inv(poses).astype(np.float32), scan)
            rows = offsets + grid.find_nearest(indices, local)
            nearest, normal = points.take(rows, axis=0), normals.take(rows, axis=0)
            residual = local - nearest
            tangential = residual - normal * np.einsum("hni,hni->hn", residual, normal)[..., None]
            # A point represents a patch of about one cell, not an infinite plane.
            distance = np.sqrt(np.einsum("hni,hni->hn", tangential, tangential))
            fraction = np.minimum(MAX_TANGENTIAL_FRACTION, grid.cell_size / (distance + 1e-9))
            targets = nearest + tangential * fraction[..., None]
            return Correspondences(targets, scan, np.ones_like(fraction))

        delta = self.huber_delta * templates.length
        return run_icp(poses, match_points, step_count, delta, False, self.scale_range, MOMENTUM)


class CoarsePoses(NamedTuple):
    """Distinct approximate poses, in order of increasing error."""

    poses: Array  # (h, 4, 4)
    errors: Array  # (h,) robust RMS distances, as fractions of the templates' length


class PartPoseHypothesis(NamedTuple):
    """A refined pose."""

    pose: Array
    error: float  # robust RMS distance, as a fraction of the templates' length
    part_indices: Array  # the nearest part of each of the scan's first points


def build_initial_poses(search: PartSearch) -> Array:
    """Return (h, 4, 4) poses that put the scan on the templates, or on their left or right side."""
    scan, templates = search.scan, search.templates
    frame = transforms.compute_principal_frame(scan, search.up)
    model = templates.points[:COARSE_TEMPLATE_COUNT].reshape(-1, 3)
    part_indices = templates.part_indices[:COARSE_TEMPLATE_COUNT].ravel()
    # The principal axes of a small scan may differ from those of the complete shape.
    is_small = 1 / transforms.get_scale(frame) < 0.7 * templates.radius
    to_scan = transforms.get_rotation(frame).T
    if search.rotation is not None:
        rotations = side_rotations = np.tile(search.rotation, (COARSE_TEMPLATE_COUNT, 1, 1))
    elif search.up is None:
        rotations = to_scan @ transforms.build_rotation_grid(AXES, 8 if is_small else 4)
        side_rotations = to_scan @ transforms.build_rotation_grid(AXES[::3], 8)
    else:
        rotations = side_rotations = to_scan @ transforms.build_rotation_grid(AXES[2:3], 8)
    if (is_hinted := np.isin(part_indices, search.part_indices)).any():
        model = model[is_hinted]
    deviation = transforms.transform_points(frame, scan).std(axis=0).max()
    scan_length = float(np.sqrt(12) * deviation / transforms.get_scale(frame))
    left, right = np.quantile(model[:, 1], [1 - SIDE_FRACTION, SIDE_FRACTION])
    regions = [
        (model, rotations),
        (model[model[:, 1] >= left], side_rotations),
        (model[model[:, 1] <= right], side_rotations),
    ]
    poses = []
    for region, region_rotations in regions:
        # The centroids of windows that slide along the region's long axis. A scan of full length
        # may still lack one part of a large subject.
        axial = region[:, np.ptp(region, axis=0).argmax()]
        max_offset = max(np.ptp(axial) - scan_length, 0.16 * np.ptp(axial))
        step_count = int(np.ceil(max_offset / (0.085 * templates.length)))
        offsets = np.linspace(0, max_offset, 1 + step_count)[:, None]
        windows = (axial >= axial.min() + offsets) & (axial <= axial.max() - max_offset + offsets)
        centers = windows @ region / np.maximum(windows.sum(axis=1, keepdims=True), 1)
        translations = scan.mean(axis=0) - (centers @ region_rotations.mT).reshape(-1, 3)
        repeated = np.repeat(region_rotations, len(centers), axis=0)
        poses.append(transforms.build_similarity(repeated, 1.0, translations))
    return np.concatenate(poses)


def mask_similar_rotations(rotations: Array, reference: Array) -> Array:
    """Return which (..., 3, 3) `rotations` are within SIMILAR_ROTATION_DEGREES of `reference`."""
    traces = (rotations * reference).sum(axis=(-2, -1))
    return traces > 1 + 2 * np.cos(np.radians(SIMILAR_ROTATION_DEGREES))


def mask_consistent_poses(poses: Array, part_indices: Array, search: PartSearch) -> Array:
    """Return which (h, 4, 4) `poses`, with their (h, n) `part_indices`, satisfy `search`."""
    rotations, mask = transforms.get_rotation(poses), np.ones(len(poses), bool)
    if search.rotation is not None:
        mask &= mask_similar_rotations(rotations, search.rotation)
    if search.up is not None:
        mask &= search.up @ rotations[..., 2].T > 0.6
    if search.sensor is not None:
        mask &= np.einsum("hi,hi->h", search.sensor - poses[:, :3, 3], rotations[..., 0]) < 0
    if search.part_indices:
        offsets = np.abs(part_indices.mean(axis=1) - np.mean(search.part_indices))
        mask &= offsets < max(0.55, offsets[mask].min(initial=np.inf) + 0.2)
    return mask


def suppress_duplicate_poses(
    poses: Array, errors: Array, scan: Points, min_distance: float, max_count: int
) -> Array:
    """Return the indices of the best poses, by non-maximum suppression on the scan's position."""
    local = transforms.transform_points(np.linalg.inv(poses), scan[:24])
    selected: list[int] = []
    remaining = np.argsort(errors)
    while len(remaining) and len(selected) < max_count:
        selected.append(remaining[0])
        distances = np.linalg.norm(local[remaining] - local[remaining[0]], axis=2).mean(axis=1)
        remaining = remaining[distances > min_distance]
    return np.array(selected, int)


def search_coarse_poses(search: PartSearch) -> CoarsePoses:
    """Run ICP from every initial pose against the first templates."""
    scan, templates = search.scan, search.templates
    poses, grid = build_initial_poses(search), templates.coarse_grid
    template_count = len(grid.clouds)
    nearly_rigid = replace(search, scale_range=(0.97, 1.03), huber_delta=2 * search.huber_delta)
    indices = np.arange(len(poses)) % template_count
    poses, errors = nearly_rigid.fit_poses(poses, grid, indices, 80, 9)
    poses = poses[suppress_duplicate_poses(poses, errors, scan, 0.03 * templates.length, 36)]
    indices = np.tile(np.arange(template_count), len(poses))
    poses, errors = search.fit_poses(poses.repeat(template_count, 0), grid, indices, 128, 10)
    part_indices = templates.find_part_indices(grid, indices, poses, scan[:128])
    mask = mask_consistent_poses(poses, part_indices, search)
    poses, errors = poses[mask], np.sqrt(errors[mask]) / templates.length
    best = suppress_duplicate_poses(poses, errors, scan, 0.09 * templates.length, MAX_HYPOTHESES)
    return CoarsePoses(poses[best], errors[best])


def refine_pose(initial_pose: Array, search: PartSearch) -> PartPoseHypothesis | None:
    """Fit every template and average the best poses. Return None if that violates `search`."""
    scan, templates = search.scan, search.templates
    grid, indices = templates.fine_grid, np.arange(len(templates.points))
    poses = np.tile(initial_pose, (len(indices), 1, 1))
    poses, errors = search.fit_poses(poses, grid, indices, 160, 9)
    indices = np.argsort(errors)[:AVERAGED_TEMPLATE_COUNT]
    poses, errors = search.fit_poses(poses[indices], grid, indices, 600, 8)
    pose, best = transforms.average_poses(poses, errors**-2), np.argsort(errors)[:1]
    part_indices = templates.find_part_indices(grid, indices[best], poses[best], scan[:600])
    if not mask_consistent_poses(pose[None], part_indices, search)[0]:
        return None
    error = float(np.sqrt(np.sort(errors)[:3].mean()) / templates.length)
    return PartPoseHypothesis(pose, error, part_indices[0])


def refine_coarse_poses(coarse: CoarsePoses, search: PartSearch) -> list[PartPoseHypothesis]:
    """Return the distinct refinements of the best coarse poses, in order of increasing error."""
    initial_poses = coarse.poses[coarse.errors <= 1.5 * coarse.errors.min(initial=np.inf)]
    _ = search.templates.fine_grid  # built once, not by each thread
    hypotheses = list(filter(None, map_in_threads(refine_pose, initial_poses, repeat(search))))
    poses = np.array([hypothesis.pose for hypothesis in hypotheses]).reshape(-1, 4, 4)
    errors = np.array([hypothesis.error for hypothesis in hypotheses])
    min_distance = 0.07 * search.templates.length
    best = suppress_duplicate_poses(poses, errors, search.scan, min_distance, len(poses))
    return [hypotheses[index] for index in best]
