"""The distribution of training examples with depth views: samplers of `ViewBatchParameters`."""

import math

import torch
from numpy.random import Generator
from scipy.spatial.transform import Rotation
from torch import Tensor
from torch.nn import functional

from shapefill.priors.volume.training.distribution import (
    SINGLE_GRID_MIX,
    BatchSampler,
    TaskMix,
    sample_condition,
    sample_frame,
    sample_shape,
    to_tensor,
)
from shapefill.priors.volume.training.parameters import (
    LayoutParameters,
    ShapeParameters,
    ViewBatchParameters,
    ViewParameters,
)
from shapefill.priors.volume.training.resolution import Resolution
from shapefill.priors.volume.training.store import ShapeStore

PORTABLE_SHAPE_WEIGHT = 3  # of a shape that may topple: depth cameras mostly see such objects


def sample_view_parameters(
    store: ShapeStore,
    resolution: Resolution,
    batch_size: int,
    view_count: int,
    rng: Generator,
    mix: TaskMix = SINGLE_GRID_MIX,
) -> ViewBatchParameters:
    """Return the parameters of `batch_size` examples with `view_count` views each, on the CPU."""
    sampler = BatchSampler(rng, batch_size)
    weights = store.probabilities * PORTABLE_SHAPE_WEIGHT**store.may_topple
    shape = sample_shape(sampler, store._replace(probabilities=weights / weights.sum()))
    has_table = sampler.sample_mask(0.93)
    has_support, is_noisy = has_table & sampler.sample_mask(0.85), sampler.sample_mask(0.5)
    is_noisy &= sampler.sample_mask(mix.noisy_input)
    has_sensor = torch.full((batch_size,), view_count == 1)
    views = sample_cameras(sampler, view_count, has_table)
    return ViewBatchParameters(
        tilt_shape(sampler, shape, torch.from_numpy(store.may_topple)[shape.store_index]),
        sample_frame(sampler, mix, has_support),
        sample_condition(sampler, has_sensor, has_support, is_noisy, resolution),
        sample_layout(sampler, views, has_table),
        views,
    )


def tilt_shape(sampler: BatchSampler, shape: ShapeParameters, may_tilt: Tensor) -> ShapeParameters:
    """Return `shape`, sometimes rotated as if it leaned on a neighbor."""
    is_tilted = may_tilt & sampler.sample_mask(0.14)
    axes = sampler.sample_rows([[1, 0, 0], [0, 1, 0], [0.7, 0.7, 0]])
    vectors = axes * (sampler.sample_normal(0.45) * is_tilted)[:, None]
    tilt = to_tensor(Rotation.from_rotvec(vectors.numpy()).as_matrix())
    return shape._replace(to_world=tilt @ shape.to_world, to_shape=shape.to_shape @ tilt.mT)


def sample_cameras(sampler: BatchSampler, count: int, has_table: Tensor) -> ViewParameters:
    """Return cameras that span anything from a short arc to a full circle, some straight above."""
    arc = sampler.sample_log_uniform(0.5, 12, 1)
    azimuths = sampler.sample_uniform(0, 2 * math.pi, 1) + arc * sampler.sample_uniform(0, 1, count)
    degrees = sampler.sample_uniform(8, 58, 1) + sampler.sample_normal(10, count)
    is_above = sampler.sample_mask(0.15, count)
    degrees = torch.where(is_above, sampler.sample_uniform(60, 95, count), degrees).clamp(3, 89.5)
    any_elevations = sampler.sample_uniform(-0.9, 0.99, count).asin()
    elevations = torch.where(has_table[:, None], degrees.deg2rad(), any_elevations)
    x, y = azimuths.cos() * elevations.cos(), azimuths.sin() * elevations.cos()
    ranges = sampler.sample_log_uniform(4.5, 18, 1) * sampler.sample_uniform(0.85, 1.2, count)
    errors = sampler.sample_normal(1, count, 3) * sampler.sample_uniform(-0.01, 0.04, 1, 1).relu()
    angles = sampler.sample_uniform(0, 2 * math.pi, count)
    offsets = torch.where(sampler.sample_mask(0.2, count), sampler.sample_uniform(0, 1.2, count), 9)
    return ViewParameters(
        positions=torch.stack([x, y, elevations.sin()], 2) * ranges[..., None],
        pose_errors=errors - errors.mean(1, keepdim=True),
        border=torch.stack([angles.cos(), angles.sin(), offsets], 2),
        sensor_severity=sampler.sample_uniform(-0.15, 1.3).relu(),
        mask_severity=sampler.sample_uniform(-1.3, 1.3).relu(),
        has_mask=sampler.sample_mask(0.8),
        max_error=sampler.sample_log_uniform(0.1, 2),
        density=sampler.sample_log_uniform(0.1, 100),
    )


def sample_layout(
    sampler: BatchSampler, views: ViewParameters, has_table: Tensor
) -> LayoutParameters:
    """Return a first neighbor that is often an occluder, and a second that is sometimes stacked."""
    heading = torch.atan2(views.positions[:, 0, 1:2], views.positions[:, 0, :1])
    angles = heading + sampler.sample_normal(1, 2) * to_tensor([0.8, 3])
    vertical = sampler.sample_rows([[0, 0], [0, -8], [0, 8]], [0.65, 0.25, 0.1])
    directions = functional.normalize(torch.stack([angles.cos(), angles.sin(), vertical], 2), dim=2)
    return LayoutParameters(
        is_present=sampler.sample_mask(0.6, 2),
        directions=directions,
        distances=sampler.sample_uniform(-0.3, 1.2, 2).relu() * (vertical == 0),
        scales=sampler.sample_log_uniform(0.45, 1.3, 2),
        yaws=sampler.sample_uniform(0, 2 * math.pi, 2),
        table_radius=sampler.sample_log_uniform(1.8, 30) * has_table,
        wall_distance=sampler.sample_log_uniform(2, 15),
        clearance=torch.where(sampler.sample_mask(0.6), sampler.sample_uniform(-0.05, 0.15), -9),
    )
