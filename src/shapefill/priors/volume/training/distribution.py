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


class ShapeParameters(NamedTuple):
    """The choice of a stored shape, and its augmentation."""

    store_index: Tensor
    to_world: Tensor  # (3, 3) linear map from the shape frame
    to_shape: Tensor  # (3, 3) its inverse
    distance_scale: Tensor  # the geometric mean of the scales of `to_world`
    half_height: Tensor  # in the shape frame
    height_warp: Tensor  # see `warp_height`


class CloudParameters(NamedTuple):
    """The points that are removed from a scan or added to it, and noise that no camera explains."""

    is_whole: Tensor  # the scan starts from the whole surface, and not from the views
    is_cut: Tensor
    cut_normal: Tensor  # (3,)
    cut_rank: Tensor  # the cutting plane's position, as a rank along `cut_normal`
    hole_radii: Tensor  # (4,) of balls centered on the surface
    point_count: Tensor  # the expected maximum; 0 for an empty scan
    deviation: Tensor
    drift_amplitude: Tensor
    drift_frequencies: Tensor  # (3, 3)
    drift_phases: Tensor  # (3,)
    outlier_count: Tensor
    outlier_center: Tensor  # (3,)
    outlier_spread: Tensor  # (3,) 1 fills the scene; less makes a cluster


class FrameParameters(NamedTuple):
    """The grid frame."""

    rotation: Tensor  # (3, 3) from the world frame
    is_fitted: Tensor  # to the complete shape, and not only to the scan
    has_up: Tensor  # the grid's +Z is up
    margin: Tensor  # the grid's half side over that of its contents
    # The errors of the six faces of a fitted box; see `perturb_box`.
    face_errors: Tensor  # (2, 3)
    gap_errors: Tensor  # (2, 3)


class LayoutParameters(NamedTuple):
    """The surroundings of an object in depth views: two neighbors, a table and a wall."""

    is_present: Tensor  # (2,)
    directions: Tensor  # (2, 3) from the object to each neighbor, horizontal or nearly vertical
    distances: Tensor  # (2,) between them
    scales: Tensor  # (2,)
    rotations: Tensor  # (2, 3, 3) about +Z
    table_radius: Tensor  # 0 for no table
    wall_distance: Tensor  # behind the origin
    clearance: Tensor  # the height below which segmentation assigns points to the table
    floor_radius: Tensor  # within which the table remains in the scan


class ViewParameters(NamedTuple):
    """Depth cameras that face the origin. Every example of a batch has the same number."""

    positions: Tensor  # (views, 3)
    pose_errors: Tensor  # (views, 3)
    border: Tensor  # (views, 3) the normal and the offset of the line at which the image ends
    sensor_severity: Tensor  # 0 for exact depths, and about 0.7 for a consumer camera's
    mask_severity: Tensor
    max_error: Tensor  # of the points that outlier removal keeps
    ring_spacing: Tensor  # the rows of pixels from one LiDAR ring to the next; 1 for a camera


class ConditionParameters(NamedTuple):
    """What the network is given besides the scan's points."""

    has_sensor: Tensor
    has_depth: Tensor  # the depth images
    has_mask: Tensor
    has_support: Tensor  # the plane under the object
    support_error: Tensor  # of its height
    sigma: Tensor  # the noise level of the occupancy input; 0 for no such input


class BatchParameters(NamedTuple):
    shape: ShapeParameters
    frame: FrameParameters
    condition: ConditionParameters
    layout: LayoutParameters
    views: ViewParameters
    cloud: CloudParameters


class TaskMix(NamedTuple):
    """The fractions of the examples on one grid that have each property."""

    fitted_frame: float
    known_up: float
    noisy_input: float


SINGLE_GRID_MIX = TaskMix(fitted_frame=0.7, known_up=0.6, noisy_input=0.15)
FRAMING_GRID_MIX = TaskMix(fitted_frame=0.5, known_up=0.35, noisy_input=0)
FULL_GRID_MIX = TaskMix(fitted_frame=1, known_up=0.75, noisy_input=0.18)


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
        return to_tensor(build_z_rotation(self.sample_uniform(0, 2 * math.pi, *size).numpy()))

    def sample_rows(self, rows: ArrayLike, weights: Sequence[float] | None = None) -> Tensor:
        return to_tensor(self.rng.choice(np.asarray(rows), self.batch_size, p=weights))


def to_tensor(values: ArrayLike) -> Tensor:
    return torch.from_numpy(np.array(values, dtype=np.float32))


def select_matrices(mask: Tensor, if_set: Tensor, otherwise: Tensor) -> Tensor:
    return torch.where(mask[:, None, None], if_set, otherwise)


def sample_parameters(
    sampler: BatchSampler, store: ShapeStore, grid_size: int, view_count: int, mix: TaskMix
) -> BatchParameters:
    """Return the parameters of a batch of examples with `view_count` views each, on the CPU."""
    has_depth, has_table = sampler.sample_mask(0.62), sampler.sample_mask(0.9)
    is_whole = ~has_depth & sampler.sample_mask(0.33)
    is_empty, is_single = is_whole & sampler.sample_mask(0.12), view_count == 1
    is_lidar = ~has_depth & sampler.sample_mask(0.1 * is_single)
    has_floor = ~has_depth & sampler.sample_mask(0.12)
    has_support = has_table & ~has_floor & ~is_empty & (has_depth | sampler.sample_mask(0.2))
    has_support &= sampler.sample_mask(0.88)
    sigma = sampler.sample_log_uniform(2, 120) * get_sigma_scale(grid_size)
    condition = ConditionParameters(
        has_sensor=(has_depth | sampler.sample_mask(0.55)) & ~is_whole & is_single,
        has_depth=has_depth,
        has_mask=has_depth & sampler.sample_mask(0.8),
        has_support=has_support,
        support_error=sampler.sample_normal(1) * sampler.sample_uniform(0, 0.025),
        sigma=sigma * (is_empty | sampler.sample_mask(mix.noisy_input)),
    )
    views = sample_cameras(sampler, view_count, has_table, has_depth, is_lidar)
    shape, frame = sample_shape(sampler, store, has_depth), sample_frame(sampler, mix, has_support)
    layout = sample_layout(sampler, views.positions[:, 0], has_table, has_depth, has_floor)
    cloud = sample_cloud(sampler, ~has_depth, is_whole, is_empty)
    return BatchParameters(shape, frame, condition, layout, views, cloud)


def sample_shape(sampler: BatchSampler, store: ShapeStore, has_depth: Tensor) -> ShapeParameters:
    """Return stretched shapes. Depth views show more of those that topple, and some that lean."""
    weights, count = store.probabilities, sampler.batch_size
    general = sampler.rng.choice(len(weights), count, p=weights / weights.sum())
    weights = weights * 3.0**store.may_topple
    portable = sampler.rng.choice(len(weights), count, p=weights / weights.sum())
    indices = np.where(has_depth, portable, general)
    half_extents = to_tensor(store.half_extents[indices])
    scales = sampler.sample_uniform(-0.2, 0.2, 3).exp()
    scales[:, 1] = torch.where(sampler.sample_mask(0.5), scales[:, 0], scales[:, 1])
    scales[sampler.sample_mask(0.3)] = 1
    scales[:, 0] *= sampler.sample_rows([-1, 1])
    may_topple = torch.from_numpy(store.may_topple[indices])
    is_toppled = may_topple & sampler.sample_mask(0.35)
    toppled = sampler.sample_rows(CUBE_ROTATIONS)
    rotations = select_matrices(is_toppled, toppled, sampler.sample_rows(QUARTER_ROTATIONS))
    world_extents = ((rotations * scales[:, None]).abs() @ half_extents[..., None])[..., 0]
    scales = scales / world_extents.amax(1, keepdim=True)
    tilts = sampler.sample_normal(0.35, 3) * to_tensor([1, 1, 0])
    tilts *= (may_topple & has_depth & sampler.sample_mask(0.14))[:, None]
    rotations = to_tensor(Rotation.from_rotvec(tilts.numpy()).as_matrix()) @ rotations
    return ShapeParameters(
        store_index=torch.from_numpy(indices),
        to_world=rotations * scales[:, None],
        to_shape=(rotations / scales[:, None]).mT.contiguous(),
        distance_scale=scales.abs().prod(1) ** (1 / 3),
        half_height=half_extents[:, 2],
        height_warp=sampler.sample_uniform(-0.15, 0.15) * sampler.sample_mask(0.4),
    )


def sample_cameras(
    sampler: BatchSampler, count: int, has_table: Tensor, has_depth: Tensor, is_lidar: Tensor
) -> ViewParameters:
    """Return cameras that span anything from a short arc to a full circle, some straight above."""
    arc = sampler.sample_log_uniform(0.5, 12, 1)
    azimuths = sampler.sample_uniform(0, 2 * math.pi, 1) + arc * sampler.sample_uniform(0, 1, count)
    degrees = sampler.sample_uniform(8, 58, 1) + sampler.sample_normal(10, count)
    is_above = sampler.sample_mask(0.15, count)
    degrees = torch.where(is_above, sampler.sample_uniform(60, 95, count), degrees).clamp(3, 89.5)
    degrees[is_lidar] = sampler.sample_uniform(1, 20, count)[is_lidar]
    any_elevations = sampler.sample_uniform(-0.9, 0.99, count).asin()
    elevations = torch.where(has_table[:, None], degrees.deg2rad(), any_elevations)
    x, y = azimuths.cos() * elevations.cos(), azimuths.sin() * elevations.cos()
    ranges = sampler.sample_log_uniform(4.5, 18, 1) * sampler.sample_uniform(0.85, 1.2, count)
    errors = sampler.sample_normal(1, count, 3) * sampler.sample_uniform(-0.01, 0.04, 1, 1).relu()
    angles = sampler.sample_uniform(0, 2 * math.pi, count)
    offsets = torch.where(sampler.sample_mask(0.2, count), sampler.sample_uniform(0, 1.2, count), 9)
    severity = torch.where(has_depth, 1, sampler.sample_uniform(-1, 1).relu())
    return ViewParameters(
        positions=torch.stack([x, y, elevations.sin()], 2) * ranges[..., None],
        pose_errors=errors - errors.mean(1, keepdim=True),
        border=torch.stack([angles.cos(), angles.sin(), offsets], 2),
        sensor_severity=sampler.sample_uniform(-0.15, 1.3).relu() * severity,
        mask_severity=sampler.sample_uniform(-1.3, 1.3).relu() * severity,
        max_error=sampler.sample_log_uniform(0.1, 2),
        ring_spacing=torch.where(is_lidar, sampler.sample_uniform(2, 6).long(), 1),
    )


def sample_layout(
    sampler: BatchSampler, sensor: Tensor, has_table: Tensor, has_depth: Tensor, has_floor: Tensor
) -> LayoutParameters:
    """Return a first neighbor that is often an occluder, and a second that is sometimes stacked."""
    heading = torch.atan2(sensor[:, 1:2], sensor[:, :1])
    angles = heading + sampler.sample_normal(1, 2) * to_tensor([0.8, 3])
    vertical = sampler.sample_rows([[0, 0], [0, -8], [0, 8]], [0.65, 0.25, 0.1])
    directions = functional.normalize(torch.stack([angles.cos(), angles.sin(), vertical], 2), dim=2)
    return LayoutParameters(
        is_present=sampler.sample_mask(0.6, 2) & (has_depth | sampler.sample_mask(0.4))[:, None],
        directions=directions,
        distances=sampler.sample_uniform(-0.3, 1.2, 2).relu() * (vertical == 0),
        scales=sampler.sample_log_uniform(0.45, 1.3, 2),
        rotations=sampler.sample_headings(2),
        table_radius=sampler.sample_log_uniform(1.8, 30) * has_table,
        wall_distance=sampler.sample_log_uniform(2, 15),
        clearance=torch.where(sampler.sample_mask(0.6), sampler.sample_uniform(-0.05, 0.15), -9),
        floor_radius=sampler.sample_uniform(1, 2) * has_floor,
    )


def sample_cloud(
    sampler: BatchSampler, is_cloud: Tensor, is_whole: Tensor, is_empty: Tensor
) -> CloudParameters:
    is_cut = is_whole & sampler.sample_mask(0.7)
    normal_jitter = sampler.sample_normal(1, 3) * sampler.sample_rows([[0.0], [0.1], [0.7]])
    has_holes = (is_whole & ~is_cut)[:, None]
    radii = sampler.sample_uniform(0.1, 0.75, HOLE_COUNT) * torch.where(has_holes, 1, 0.4)
    has_holes = has_holes | (is_cloud[:, None] & sampler.sample_mask(0.3, 1))
    is_sparse = sampler.sample_mask(0.25) | (is_cloud & sampler.sample_mask(0.35))
    point_count = torch.where(is_sparse, sampler.sample_log_uniform(250, 6000), MAX_POINT_COUNT)
    max_deviation = sampler.sample_rows([0, 0.008, 0.02], [0.3, 0.55, 0.15]) * is_cloud
    is_clustered = sampler.sample_mask(0.4, 1)
    return CloudParameters(
        is_whole=is_whole,
        is_cut=is_cut,
        cut_normal=sampler.sample_rows(CUBE_ROTATIONS[:, 0]) + normal_jitter,
        cut_rank=(sampler.sample_uniform(0.42, 0.88) * CUT_SAMPLE_COUNT).long(),
        hole_radii=radii * has_holes * sampler.sample_mask(0.65, HOLE_COUNT),
        point_count=point_count * ~is_empty,
        deviation=sampler.sample_uniform(0, 1) * max_deviation,
        drift_amplitude=sampler.sample_uniform(-0.02, 0.015).relu() * is_cloud,
        drift_frequencies=sampler.sample_normal(3, 3, 3),
        drift_phases=sampler.sample_uniform(0, 2 * math.pi, 3),
        outlier_count=sampler.sample_log_uniform(1, MAX_OUTLIER_COUNT) * sampler.sample_mask(0.25),
        outlier_center=sampler.sample_uniform(-1.3, 1.3, 3) * is_clustered,
        outlier_spread=torch.where(is_clustered, sampler.sample_uniform(0.02, 0.12, 3), 1.0),
    )


def sample_frame(sampler: BatchSampler, mix: TaskMix, has_support: Tensor) -> FrameParameters:
    is_fitted = sampler.sample_mask(mix.fitted_frame)
    has_up = has_support | sampler.sample_mask(mix.known_up)
    uniform = to_tensor(Rotation.random(sampler.batch_size, rng=sampler.rng).as_matrix())
    is_aligned = is_fitted & sampler.sample_mask(0.87)
    aligned = select_matrices(has_up, torch.eye(3), sampler.sample_rows(CUBE_ROTATIONS))
    unaligned = select_matrices(has_up, sampler.sample_headings(), uniform)
    rotation = select_matrices(is_aligned, aligned, unaligned)
    jitter_angle = sampler.sample_rows(np.radians([[0.5], [2], [5]]), [0.45, 0.4, 0.15])
    jitter = Rotation.from_rotvec((sampler.sample_normal(1, 3) * jitter_angle).numpy())
    fitted_margin = sampler.sample_uniform(1.08, 1.35)
    face_deviation = sampler.sample_rows([0.012, 0.04, 0.14], [0.4, 0.4, 0.2])[:, None, None]
    return FrameParameters(
        rotation=to_tensor(jitter.as_matrix()) @ rotation,
        is_fitted=is_fitted,
        has_up=has_up,
        margin=torch.where(is_fitted, fitted_margin, sampler.sample_uniform(1.15, 1.6)),
        face_errors=sampler.sample_normal(1, 2, 3) * face_deviation,
        gap_errors=sampler.sample_normal(0.35, 2, 3),
    )
