"""The distribution of training clouds: samplers of each group of `CloudBatchParameters`."""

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

from shapefill.geometry.transforms import build_z_rotation
from shapefill.priors.volume.inference.frames import CUBE_ROTATIONS
from shapefill.priors.volume.model.denoiser import get_sigma_scale
from shapefill.priors.volume.training.parameters import (
    CUT_SAMPLE_COUNT,
    HOLE_COUNT,
    MAX_OUTLIER_COUNT,
    VIEW_COUNT,
    BackgroundParameters,
    CameraParameters,
    CloudBatchParameters,
    ConditionParameters,
    CropParameters,
    FrameParameters,
    NoiseParameters,
    ShapeParameters,
)
from shapefill.priors.volume.training.resolution import Resolution
from shapefill.priors.volume.training.store import ShapeStore

MODE_PROBABILITIES = (0.50, 0.17, 0.15, 0.07, 0.06, 0.05)  # in the order of `ScanModes`
QUARTER_ROTATIONS = build_z_rotation(np.arange(4) * np.pi / 2).round()
DENSE_SCAN_POINT_COUNT = 16_384


class TaskMix(NamedTuple):
    """The fractions of the examples on one grid that have each property."""

    fitted_frame: float
    known_up: float
    noisy_input: float


SINGLE_GRID_MIX = TaskMix(fitted_frame=0.7, known_up=0.6, noisy_input=0.15)
FRAMING_GRID_MIX = TaskMix(fitted_frame=0.5, known_up=0.35, noisy_input=0)
FULL_GRID_MIX = TaskMix(fitted_frame=1, known_up=0.75, noisy_input=0.18)


class ScanModes(NamedTuple):
    """(batch,) masks, of which exactly one is set for each example."""

    is_view: Tensor
    is_multi_view: Tensor
    is_cut: Tensor
    has_large_holes: Tensor
    is_lidar: Tensor
    is_empty: Tensor

    @property
    def has_one_camera(self) -> Tensor:
        return self.is_view | self.is_lidar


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

    def sample_rows(self, rows: ArrayLike, weights: Sequence[float] | None = None) -> Tensor:
        return to_tensor(self.rng.choice(np.asarray(rows), self.batch_size, p=weights))


def to_tensor(values: ArrayLike) -> Tensor:
    return torch.from_numpy(np.array(values, dtype=np.float32))


def select_matrices(mask: Tensor, if_set: Tensor, otherwise: Tensor) -> Tensor:
    return torch.where(mask[:, None, None], if_set, otherwise)


def sample_cloud_parameters(
    store: ShapeStore,
    resolution: Resolution,
    batch_size: int,
    rng: Generator,
    mix: TaskMix = SINGLE_GRID_MIX,
) -> CloudBatchParameters:
    """Return the parameters of `batch_size` examples of the shapes in `store`, on the CPU."""
    sampler = BatchSampler(rng, batch_size)
    one_hot = sampler.sample_rows(np.eye(len(MODE_PROBABILITIES)), MODE_PROBABILITIES)
    modes = ScanModes(*one_hot.bool().unbind(1))
    shape = sample_shape(sampler, store)
    camera = sample_camera(sampler, modes, resolution)
    is_above = camera.positions[..., 2].amin(1) >= 0
    background = sample_background(sampler, modes, shape, camera, is_above)
    has_floor_points = background.has_floor & ~background.has_mask_border
    has_support = is_above & ~has_floor_points & ~modes.is_empty & sampler.sample_mask(0.15)
    has_sensor = modes.has_one_camera & sampler.sample_mask(0.55)
    is_noisy = modes.is_empty | sampler.sample_mask(mix.noisy_input)
    return CloudBatchParameters(
        shape,
        sample_frame(sampler, mix, has_support),
        sample_condition(sampler, has_sensor, has_support, is_noisy, resolution),
        camera,
        background,
        sample_crop(sampler, modes),
        sample_scan_noise(sampler, modes),
    )


def sample_shape(sampler: BatchSampler, store: ShapeStore) -> ShapeParameters:
    indices = sampler.rng.choice(
        len(store.probabilities), sampler.batch_size, p=store.probabilities
    )
    half_extents = to_tensor(store.half_extents[indices])
    scales = sampler.sample_uniform(-0.2, 0.2, 3).exp()
    scales[:, 1] = torch.where(sampler.sample_mask(0.5), scales[:, 0], scales[:, 1])
    scales[sampler.sample_mask(0.3)] = 1
    scales[:, 0] *= sampler.sample_rows([-1, 1])
    is_toppled = torch.from_numpy(store.may_topple[indices]) & sampler.sample_mask(0.35)
    rotations = select_matrices(
        is_toppled, sampler.sample_rows(CUBE_ROTATIONS), sampler.sample_rows(QUARTER_ROTATIONS)
    )
    world_extents = ((rotations * scales[:, None]).abs() @ half_extents[..., None])[..., 0]
    longest = world_extents.amax(1, keepdim=True)
    scales = scales / longest
    return ShapeParameters(
        store_index=torch.from_numpy(indices),
        to_world=rotations * scales[:, None],
        to_shape=(rotations / scales[:, None]).mT.contiguous(),
        distance_scale=scales.abs().prod(1) ** (1 / 3),
        half_extents=world_extents / longest,
        half_height=half_extents[:, 2],
        height_warp=sampler.sample_uniform(-0.15, 0.15) * sampler.sample_mask(0.4),
    )


def sample_camera_positions(sampler: BatchSampler, is_lidar: Tensor) -> Tensor:
    """Return (batch, 3, 3): a first position, and one to each side of it at the same distance."""
    spacing = to_tensor([0, 1, -1]) * sampler.sample_uniform(0.5, 2.2, 1)
    azimuths = sampler.sample_uniform(0, 2 * math.pi, 1) + spacing
    elevations = torch.where(
        sampler.sample_mask(0.16, 1),
        sampler.sample_uniform(-1, 1.25, VIEW_COUNT).clamp(max=0.999).asin(),
        sampler.sample_uniform(0, math.radians(65), VIEW_COUNT),
    )
    elevations[is_lidar] = sampler.sample_uniform(0, math.radians(20), VIEW_COUNT)[is_lidar]
    x, y = azimuths.cos() * elevations.cos(), azimuths.sin() * elevations.cos()
    return torch.stack([x, y, elevations.sin()], 2) * sampler.sample_log_uniform(3, 16, 1, 1)


def sample_camera(
    sampler: BatchSampler, modes: ScanModes, resolution: Resolution
) -> CameraParameters:
    has_third_view = modes.is_multi_view & sampler.sample_mask(0.6)
    is_active = [modes.has_one_camera | modes.is_multi_view, modes.is_multi_view, has_third_view]
    has_occluder = modes.has_one_camera & sampler.sample_mask(0.25)
    radius = sampler.sample_uniform(0.25, 1.0) * has_occluder
    distance = radius + sampler.sample_uniform(-0.25, 0.5)
    angle = sampler.sample_uniform(0, 2 * math.pi)
    return CameraParameters(
        positions=sample_camera_positions(sampler, modes.is_lidar),
        is_active=torch.stack(is_active, 1),
        pixel_size=sampler.sample_uniform(0.02, 0.036) * resolution.voxel_scale,
        min_cosine=sampler.sample_uniform(0, 0.4) * sampler.sample_mask(0.6),
        occluder=torch.stack([distance * angle.cos(), distance * angle.sin(), radius], 1),
        leak_width=sampler.sample_log_uniform(0.02, 0.12) * sampler.sample_mask(0.4),
        leak_distance=sampler.sample_log_uniform(0.1, 1.2),
        min_coverage=sampler.sample_uniform(0.5, 0.95) * sampler.sample_mask(0.3) * modes.is_view,
        edge_smear=sampler.sample_log_uniform(0.08, 0.8) * sampler.sample_mask(0.3) * modes.is_view,
        is_lidar=modes.is_lidar,
        ring_spacing=sampler.sample_log_uniform(0.05, 0.2),
    )


def sample_background(
    sampler: BatchSampler,
    modes: ScanModes,
    shape: ShapeParameters,
    camera: CameraParameters,
    is_above: Tensor,
) -> BackgroundParameters:
    has_floor = camera.is_active[:, 0] & is_above & sampler.sample_mask(0.15)
    has_wall = modes.is_view & sampler.sample_mask(0.06)
    has_mask_border = modes.is_view & is_above & ~has_floor & ~has_wall & sampler.sample_mask(0.33)
    mask_shift = sampler.sample_normal(1, 3) * sampler.sample_log_uniform(0.02, 0.08, 1)
    heading, footprint = camera.positions[:, 0, :2], shape.half_extents[:, :2]
    wall_normal = heading.sign() * (heading.abs() == heading.abs().amax(1, keepdim=True))
    wall_clearance = sampler.sample_uniform(0, 0.3) * sampler.sample_mask(0.7)
    floor_margins = sampler.sample_uniform(0.05, 0.6, 1) + sampler.sample_uniform(0, 0.2, 2)
    return BackgroundParameters(
        has_floor=has_floor | has_mask_border,
        floor_half_extents=footprint + floor_margins,
        floor_center=sampler.sample_uniform(-0.15, 0.15, 2),
        floor_yaw=sampler.sample_uniform(0, math.pi) * sampler.sample_mask(0.5),
        is_floor_round=sampler.sample_mask(0.5),
        has_wall=has_wall | (has_mask_border & sampler.sample_mask(0.3)),
        wall_normal=wall_normal,
        wall_distance=(wall_normal.abs() * footprint).sum(1) + wall_clearance,
        has_mask_border=has_mask_border,
        mask_shift=mask_shift * has_mask_border[:, None],
    )


def sample_crop(sampler: BatchSampler, modes: ScanModes) -> CropParameters:
    normal_jitter = sampler.sample_normal(1, 3) * sampler.sample_rows([[0.0], [0.1], [0.7]])
    large_radii = sampler.sample_uniform(0.1, 0.75, HOLE_COUNT) * sampler.sample_mask(
        0.6, HOLE_COUNT
    )
    is_small_hole = sampler.sample_mask(0.3, 1) & sampler.sample_mask(0.7, HOLE_COUNT)
    small_radii = sampler.sample_uniform(0.03, 0.3, HOLE_COUNT) * is_small_hole
    point_count = torch.where(
        sampler.sample_mask(0.5), DENSE_SCAN_POINT_COUNT, sampler.sample_log_uniform(250, 6000)
    )
    return CropParameters(
        is_cut=modes.is_cut,
        cut_normal=sampler.sample_rows(CUBE_ROTATIONS[:, 0]) + normal_jitter,
        cut_rank=(sampler.sample_uniform(0.42, 0.88) * CUT_SAMPLE_COUNT).long(),
        hole_radii=torch.where(modes.has_large_holes[:, None], large_radii, small_radii),
        point_count=point_count * ~modes.is_empty,
    )


def sample_scan_noise(sampler: BatchSampler, modes: ScanModes) -> NoiseParameters:
    has_outliers = sampler.sample_mask(0.3) & ~modes.is_empty
    is_clustered = sampler.sample_mask(0.4, 1)
    # A consumer depth camera's error of 1 to 3 mm is up to 0.06 of a half extent of 5 cm.
    max_deviation = sampler.sample_rows([0, 0.014, 0.03], [0.25, 0.6, 0.15])
    ripple_scale = sampler.sample_log_uniform(2, 14, 1, 1)
    return NoiseParameters(
        deviation=sampler.sample_uniform(0, 1) * max_deviation,
        drift_amplitude=sampler.sample_uniform(0, 0.015) * sampler.sample_mask(0.4),
        drift_frequencies=sampler.sample_normal(3, 3, 3),
        drift_phases=sampler.sample_uniform(0, 2 * math.pi, 3),
        ripple_amplitude=sampler.sample_log_uniform(0.008, 0.1) * sampler.sample_mask(0.45),
        ripple_frequencies=sampler.sample_normal(1, 3, 3) * ripple_scale,
        outlier_count=sampler.sample_log_uniform(1, MAX_OUTLIER_COUNT) * has_outliers,
        outlier_center=sampler.sample_uniform(-1.3, 1.3, 3) * is_clustered,
        outlier_spread=torch.where(is_clustered, sampler.sample_uniform(0.02, 0.12, 3), 1.0),
    )


def sample_frame(sampler: BatchSampler, mix: TaskMix, has_support: Tensor) -> FrameParameters:
    is_fitted = sampler.sample_mask(mix.fitted_frame)
    has_up = has_support | sampler.sample_mask(mix.known_up)
    headings = to_tensor(build_z_rotation(sampler.sample_uniform(0, 2 * math.pi).numpy()))
    uniform = to_tensor(Rotation.random(sampler.batch_size, rng=sampler.rng).as_matrix())
    rotation = select_matrices(
        is_fitted & sampler.sample_mask(0.87),
        select_matrices(has_up, torch.eye(3), sampler.sample_rows(CUBE_ROTATIONS)),
        select_matrices(has_up, headings, uniform),
    )
    jitter_angle = sampler.sample_rows(np.radians([[0.5], [2], [5]]), [0.45, 0.4, 0.15])
    jitter = Rotation.from_rotvec((sampler.sample_normal(1, 3) * jitter_angle).numpy())
    fitted_margin, scan_margin = (
        sampler.sample_uniform(1.08, 1.35),
        sampler.sample_uniform(1.15, 1.6),
    )
    face_deviation = sampler.sample_rows([0.012, 0.04, 0.14], [0.4, 0.4, 0.2])[:, None, None]
    return FrameParameters(
        rotation=to_tensor(jitter.as_matrix()) @ rotation,
        is_fitted=is_fitted,
        has_up=has_up,
        margin=torch.where(is_fitted, fitted_margin, scan_margin),
        face_errors=sampler.sample_normal(1, 2, 3) * face_deviation,
        gap_errors=sampler.sample_normal(0.35, 2, 3),
    )


def sample_condition(
    sampler: BatchSampler,
    has_sensor: Tensor,
    has_support: Tensor,
    is_noisy: Tensor,
    resolution: Resolution,
) -> ConditionParameters:
    sigma = sampler.sample_log_uniform(2, 120) * get_sigma_scale(resolution.grid_size)
    support_error = sampler.sample_normal(1) * sampler.sample_uniform(0, 0.025)
    return ConditionParameters(has_sensor, has_support, support_error, sigma * is_noisy)
