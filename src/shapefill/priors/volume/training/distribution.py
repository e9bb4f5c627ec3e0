"""Every random choice of a batch, except the noise of single points, and its distribution.

Each tensor has the batch as its first dimension; comments give the others. Lengths are in the
world frame, and angles in radians.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import ArrayLike
from scipy.spatial.transform import Rotation
from torch import Tensor
from torch.nn import functional

from shapefill.geometry.transforms import build_z_rotation
from shapefill.priors.volume.inference.frames import CUBE_ROTATIONS
from shapefill.priors.volume.model.denoiser import get_sigma_scale
from shapefill.priors.volume.training.store import ShapeStore

HOLE_COUNT = 4
CUT_SAMPLE_COUNT = 1024  # the points among which `CloudParameters.cut_rank` counts
MAX_OUTLIER_COUNT = 256
QUARTER_ROTATIONS = build_z_rotation(np.arange(4) * np.pi / 2).round()
MAX_POINT_COUNT = 20_000


class TaskMix(NamedTuple):
    """The fractions of the examples on one grid that have each property."""

    fitted_frame: float
    known_up: float
    noisy_input: float


@dataclass(frozen=True)
class BatchSampler:
    """Samples CPU tensors of size (`batch_size`, *size)."""

    rng: Generator
    batch_size: int

    def sample_mask(self, probability: float, *size: int) -> Tensor:
        return torch.from_numpy(self.rng.random((self.batch_size, *size)) < probability)

    def sample_uniform(self, low: float, high: float, *size: int) -> Tensor:
        return to_tensor(self.rng.uniform(low, high, (self.batch_size, *size)))

    def sample_log_uniform(self, low: float, high: float, *size: int) -> Tensor:
        return self.sample_uniform(math.log(low), math.log(high), *size).exp()

    def sample_normal(self, deviation: float, *size: int) -> Tensor:
        return to_tensor(self.rng.normal(0, deviation, (self.batch_size, *size)))

    def sample_headings(self, *size: int) -> Tensor:
        """Return (..., 3, 3) uniform rotations about +Z."""
        return to_tensor(build_z_rotation(self.sample_uniform(0, math.tau, *size).numpy()))

    def sample_rows(self, rows: ArrayLike, weights: Sequence[float] | None = None) -> Tensor:
        return to_tensor(self.rng.choice(np.asarray(rows), self.batch_size, p=weights))


def to_tensor(values: ArrayLike) -> Tensor:
    return torch.from_numpy(np.array(values, dtype=np.float32))


class BatchParameters:
    """The parameters of examples of `view_count` views and grid `size`, on the store's device."""

    def __init__(
        self, sampler: BatchSampler, store: ShapeStore, size: int, view_count: int, mix: TaskMix
    ) -> None:
        self.grid_size, self.task = size, TaskParameters(sampler, mix, size, view_count)
        self.views = ViewParameters(sampler, self.task, view_count)
        self.shape = ShapeParameters(sampler, self.task, store)
        self.frame = FrameParameters(sampler, self.task, mix)
        self.layout = LayoutParameters(sampler, self.task, self.views.positions[:, 0])
        self.cloud, device = CloudParameters(sampler, self.task), store.tensors.sdfs.device
        for group in (self.task, self.views, self.shape, self.frame, self.layout, self.cloud):
            vars(group).update({name: tensor.to(device) for name, tensor in vars(group).items()})


class TaskParameters:
    """The type of each scan, and what the network is given besides its points."""

    def __init__(self, sampler: BatchSampler, mix: TaskMix, size: int, view_count: int) -> None:
        self.has_depth = has_depth = sampler.sample_mask(0.62)  # it gets the depth images
        self.has_table, is_single = sampler.sample_mask(0.9), view_count == 1
        self.is_whole = ~has_depth & sampler.sample_mask(0.33)  # from the surface, not the views
        self.is_empty = self.is_whole & sampler.sample_mask(0.12)
        self.is_lidar = ~has_depth & sampler.sample_mask(0.1 * is_single)
        self.has_floor = ~has_depth & sampler.sample_mask(0.12)
        has_plane = self.has_table & ~self.has_floor & ~self.is_empty
        has_plane &= has_depth | sampler.sample_mask(0.2)
        self.has_support = has_plane & sampler.sample_mask(0.88)  # it gets the plane's height
        sigma = sampler.sample_log_uniform(2, 120) * get_sigma_scale(size)
        self.has_sensor = (has_depth | sampler.sample_mask(0.55)) & ~self.is_whole & is_single
        self.has_mask = has_depth & sampler.sample_mask(0.8)
        self.support_error = sampler.sample_normal(1) * sampler.sample_uniform(0, 0.025)
        # The noise level of the occupancy input; 0 for no such input.
        self.sigma = sigma * (self.is_empty | sampler.sample_mask(mix.noisy_input))


class ViewParameters:
    """Cameras that face the origin, from a short arc to a full circle, and some straight above."""

    def __init__(self, sampler: BatchSampler, task: TaskParameters, count: int) -> None:
        arc = sampler.sample_log_uniform(0.5, 12, 1)
        start = sampler.sample_uniform(0, math.tau, 1)
        azimuths = start + arc * sampler.sample_uniform(0, 1, count)
        degrees = sampler.sample_uniform(8, 58, 1) + sampler.sample_normal(10, count)
        is_above = sampler.sample_mask(0.15, count)
        degrees = sampler.sample_uniform(60, 95, count).where(is_above, degrees).clamp(3, 89.5)
        degrees[task.is_lidar] = sampler.sample_uniform(1, 20, count)[task.is_lidar]
        any_elevations = sampler.sample_uniform(-0.9, 0.99, count).asin()
        elevations = torch.where(task.has_table[:, None], degrees.deg2rad(), any_elevations)
        x, y = azimuths.cos() * elevations.cos(), azimuths.sin() * elevations.cos()
        ranges = sampler.sample_log_uniform(4.5, 18, 1) * sampler.sample_uniform(0.85, 1.2, count)
        self.positions = torch.stack([x, y, elevations.sin()], 2) * ranges[..., None]  # (views, 3)
        errors = sampler.sample_normal(1, count, 3)
        errors *= sampler.sample_uniform(-0.01, 0.04, 1, 1).relu()
        self.pose_errors = errors - errors.mean(1, keepdim=True)
        # The normal and the offset of the line at which each image ends.
        angles = sampler.sample_uniform(0, math.tau, count)
        is_cropped = sampler.sample_mask(0.2, count)
        offsets = torch.where(is_cropped, sampler.sample_uniform(0, 1.2, count), 9)
        self.border = torch.stack([angles.cos(), angles.sin(), offsets], 2)
        # A severity is 0 for exact images, and about 0.7 for a consumer camera's.
        severity = torch.where(task.has_depth, 1, sampler.sample_uniform(-1, 1).relu())
        self.sensor_severity = sampler.sample_uniform(-0.15, 1.3).relu() * severity
        self.mask_severity = sampler.sample_uniform(-1.3, 1.3).relu() * severity
        self.max_error = sampler.sample_log_uniform(0.1, 2)  # of a point that is no outlier
        self.ring_spacing = sampler.sample_uniform(2, 6).long().where(task.is_lidar, 1)  # in rows


class ShapeParameters:
    """A stretched shape. Depth views show more of those that topple, and some that lean."""

    def __init__(self, sampler: BatchSampler, task: TaskParameters, store: ShapeStore) -> None:
        general, portable = (
            sampler.rng.choice(len(weights), sampler.batch_size, p=weights / weights.sum())
            for weights in (store.probabilities, store.probabilities * 3.0**store.may_topple)
        )
        indices = np.where(task.has_depth, portable, general)
        half_extents = to_tensor(store.half_extents[indices])
        self.store_index, self.half_height = torch.from_numpy(indices), half_extents[:, 2]
        scales = sampler.sample_uniform(-0.2, 0.2, 3).exp()
        scales[:, 1] = torch.where(sampler.sample_mask(0.5), scales[:, 0], scales[:, 1])
        scales[sampler.sample_mask(0.3)] = 1
        scales[:, 0] *= sampler.sample_rows([-1, 1])
        may_topple = torch.from_numpy(store.may_topple[indices])
        is_toppled = may_topple[:, None, None] & sampler.sample_mask(0.35, 1, 1)
        toppled = sampler.sample_rows(CUBE_ROTATIONS)
        rotations = torch.where(is_toppled, toppled, sampler.sample_rows(QUARTER_ROTATIONS))
        world_extents = ((rotations * scales[:, None]).abs() @ half_extents[..., None])[..., 0]
        scales = scales / world_extents.amax(1, keepdim=True)
        tilts = sampler.sample_normal(0.35, 3) * to_tensor([1, 1, 0])
        tilts *= (may_topple & task.has_depth & sampler.sample_mask(0.14))[:, None]
        rotations = to_tensor(Rotation.from_rotvec(tilts.numpy()).as_matrix()) @ rotations
        self.to_world = rotations * scales[:, None]  # (3, 3) linear map from the shape frame
        self.to_shape = (rotations / scales[:, None]).mT.contiguous()
        self.distance_scale = scales.abs().prod(1) ** (1 / 3)
        self.height_warp = sampler.sample_uniform(-0.15, 0.15) * sampler.sample_mask(0.4)


class FrameParameters:
    """The grid frame. `margin` is the grid's half side over that of its contents."""

    def __init__(self, sampler: BatchSampler, task: TaskParameters, mix: TaskMix) -> None:
        self.is_fitted = sampler.sample_mask(mix.fitted_frame)  # to the shape, not only the scan
        self.has_up = task.has_support | sampler.sample_mask(mix.known_up)  # along its +Z
        uniform = to_tensor(Rotation.random(sampler.batch_size, rng=sampler.rng).as_matrix())
        is_aligned = self.is_fitted[:, None, None] & sampler.sample_mask(0.87, 1, 1)
        aligned = sampler.sample_rows(CUBE_ROTATIONS)
        aligned[self.has_up] = torch.eye(3)
        unaligned = sampler.sample_headings().where(self.has_up[:, None, None], uniform)
        jitter_angle = sampler.sample_rows(np.radians([[0.5], [2], [5]]), [0.45, 0.4, 0.15])
        jitter = Rotation.from_rotvec((sampler.sample_normal(1, 3) * jitter_angle).numpy())
        self.rotation = to_tensor(jitter.as_matrix()) @ torch.where(is_aligned, aligned, unaligned)
        fitted_margin = sampler.sample_uniform(1.08, 1.35)
        face_deviation = sampler.sample_rows([0.012, 0.04, 0.14], [0.4, 0.4, 0.2])[:, None, None]
        self.margin = torch.where(self.is_fitted, fitted_margin, sampler.sample_uniform(1.15, 1.6))
        self.face_errors = sampler.sample_normal(1, 2, 3) * face_deviation  # see `perturb_box`
        self.gap_errors = sampler.sample_normal(0.35, 2, 3)


class LayoutParameters:
    """A table, a wall and two neighbors: often an occluder, and sometimes one that is stacked."""

    def __init__(self, sampler: BatchSampler, task: TaskParameters, sensor: Tensor) -> None:
        heading = torch.atan2(sensor[:, 1:2], sensor[:, :1])
        angles = heading + sampler.sample_normal(1, 2) * to_tensor([0.8, 3])
        vertical = sampler.sample_rows([[0, 0], [0, -8], [0, 8]], [0.65, 0.25, 0.1])
        directions = torch.stack([angles.cos(), angles.sin(), vertical], 2)
        self.directions = functional.normalize(directions, dim=2)  # (2, 3) to each neighbor
        self.is_present = sampler.sample_mask(0.6, 2)
        self.is_present &= task.has_depth[:, None] | sampler.sample_mask(0.4, 1)
        self.distances = sampler.sample_uniform(-0.3, 1.2, 2).relu() * (vertical == 0)
        self.scales = sampler.sample_log_uniform(0.45, 1.3, 2)
        self.rotations = sampler.sample_headings(2)
        self.table_radius = sampler.sample_log_uniform(1.8, 30) * task.has_table
        self.wall_distance = sampler.sample_log_uniform(2, 15)  # behind the origin
        # Segmentation removes what is below `clearance`, but not the table within `floor_radius`.
        has_clearance = sampler.sample_mask(0.6)
        self.clearance = torch.where(has_clearance, sampler.sample_uniform(-0.05, 0.15), -9)
        self.floor_radius = sampler.sample_uniform(1, 2) * task.has_floor


class CloudParameters:
    """The points that are removed from a scan or added to it, and noise that no camera explains."""

    def __init__(self, sampler: BatchSampler, task: TaskParameters) -> None:
        is_cloud, self.is_cut = ~task.has_depth, task.is_whole & sampler.sample_mask(0.7)
        normal_jitter = sampler.sample_normal(1, 3) * sampler.sample_rows([[0.0], [0.1], [0.7]])
        has_holes = (task.is_whole & ~self.is_cut)[:, None]
        radii = sampler.sample_uniform(0.1, 0.75, HOLE_COUNT) * torch.where(has_holes, 1, 0.4)
        has_holes = has_holes | (is_cloud[:, None] & sampler.sample_mask(0.3, 1))
        is_sparse = sampler.sample_mask(0.25) | (is_cloud & sampler.sample_mask(0.35))
        point_count = torch.where(is_sparse, sampler.sample_log_uniform(250, 6000), MAX_POINT_COUNT)
        self.point_count = point_count * ~task.is_empty  # the expected maximum
        max_deviation = sampler.sample_rows([0, 0.008, 0.02], [0.3, 0.55, 0.15]) * is_cloud
        is_clustered = sampler.sample_mask(0.4, 1)
        self.cut_normal = sampler.sample_rows(CUBE_ROTATIONS[:, 0]) + normal_jitter
        self.cut_rank = (sampler.sample_uniform(0.42, 0.88) * CUT_SAMPLE_COUNT).long()
        self.hole_radii = radii * has_holes * sampler.sample_mask(0.65, HOLE_COUNT)
        self.deviation = sampler.sample_uniform(0, 1) * max_deviation
        self.drift_amplitude = sampler.sample_uniform(-0.02, 0.015).relu() * is_cloud
        self.drift_frequencies = sampler.sample_normal(3, 3, 3)
        self.drift_phases = sampler.sample_uniform(0, math.tau, 3)
        outlier_count = sampler.sample_log_uniform(1, MAX_OUTLIER_COUNT)
        self.outlier_count = outlier_count * sampler.sample_mask(0.25)
        self.outlier_center = sampler.sample_uniform(-1.3, 1.3, 3) * is_clustered
        self.outlier_spread = torch.where(is_clustered, sampler.sample_uniform(0.02, 0.12, 3), 1.0)
