"""Training batches: the network's inputs and targets, in the grid frame."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from shapefill.priors.volume.model.encoding import build_voxel_centers, encode_scan, encode_views
from shapefill.priors.volume.training import augmentation
from shapefill.priors.volume.training.carving import ShapeTensors
from shapefill.priors.volume.training.distribution import BatchParameters, FrameParameters
from shapefill.priors.volume.training.tabletop import sample_views, simulate_views

MIN_HALF_SIZE = 0.6


class Batch(NamedTuple):
    """`features`, `flags` and `sigma` are as `VolumeDenoiser` takes them."""

    features: Tensor
    flags: Tensor
    sigma: Tensor
    sdf: Tensor  # (batch, n, n, n) in voxels
    up: Tensor  # (batch, 3) unit vectors
    sensor_direction: Tensor  # (batch, 3) unit vectors; 0 without a single viewpoint


def build_batch(stored: ShapeTensors, parameters: BatchParameters) -> Batch:
    """Return the examples that `parameters` describe, on the device of the `stored` shapes."""
    shape, frame, task = parameters.shape, parameters.frame, parameters.task
    cameras, cloud, grid_size = parameters.views, parameters.cloud, parameters.grid_size
    shapes = ShapeTensors(*(tensor[shape.store_index] for tensor in stored))
    target = augmentation.build_object(shapes.points, shapes.normals, shape)
    views = simulate_views(target, parameters.layout, cameras, grid_size)
    points, is_whole = torch.cat([target.points, views.points], 1), task.is_whole[:, None]
    is_valid = torch.cat([target.is_present & is_whole, views.is_hit & ~is_whole], 1)
    is_valid = augmentation.crop_scan(points, is_valid, cloud)
    is_accurate = is_valid & torch.cat([target.is_present, views.is_accurate], 1)
    floor_height, rotation = views.floor_height, frame.rotation
    center, half_size = fit_grid_cube(target.points, points, is_accurate, floor_height, parameters)
    points, is_valid = augmentation.corrupt_scan(points, is_valid, cloud)
    points, sensors = ((p @ rotation.mT - center) / half_size for p in (points, cameras.positions))

    centers = build_voxel_centers(grid_size, points.device).view(1, -1, 3)
    centers, voxel_size = (centers * half_size + center) @ rotation, half_size * 2 / grid_size
    clearances, coverage, is_inside = sample_views(views, cameras, centers)
    clearances = torch.where(task.has_depth[:, None, None], clearances / voxel_size, torch.nan)
    plane = torch.where(task.has_support, floor_height + task.support_error, -torch.inf)
    sensor, has_several = sensors[:, 0], len(coverage[0]) > 1
    context = encode_views(clearances, coverage, is_inside & task.has_mask[:, None, None])
    heights = (centers[..., 2] - plane[:, None]) / voxel_size[:, 0]
    features = encode_scan(points, is_valid, sensor, task.has_sensor, context, heights)
    flags = [frame.is_fitted, frame.has_up, task.has_sensor, task.has_depth]
    flags += [task.has_mask, task.has_depth & has_several]
    sdf = augmentation.sample_sdfs(shapes.sdfs, centers, shape).view(features.shape[:4])
    direction = functional.normalize(sensor, dim=1) * (~is_whole & (not has_several))
    sdf, up = sdf / voxel_size[..., None], rotation[:, :, 2]
    return Batch(features, torch.stack(flags, 1).float(), task.sigma, sdf, up, direction)


def compute_boxes(points: Tensor, is_valid: Tensor) -> Tensor:
    """Return the (batch, 2, 3) lower and upper corners of the (batch, n) valid `points`."""
    lower = torch.where(is_valid[..., None], points, torch.inf).amin(1)
    return torch.stack([lower, torch.where(is_valid[..., None], points, -torch.inf).amax(1)], 1)


def perturb_box(shape_box: Tensor, scanned_box: Tensor, frame: FrameParameters) -> Tensor:
    """Return the (batch, 2, 3) `shape_box` as an earlier pass would predict it.

    The error of a face grows with its gap to `scanned_box`. An exact box would reveal the extent
    of the unscanned side, which the network would then not learn to infer.
    """
    gaps = (shape_box - scanned_box).abs()
    lower, upper = (shape_box + frame.face_errors + frame.gap_errors * gaps).unbind(1)
    return torch.stack([lower.minimum(scanned_box[:, 0]), upper.maximum(scanned_box[:, 1])], 1)


def fit_grid_cube(
    shape_points: Tensor,
    points: Tensor,
    is_valid: Tensor,
    floor_height: Tensor,
    parameters: BatchParameters,
) -> tuple[Tensor, Tensor]:
    """Return the grid's (batch, 1, 3) center in the rotated frame, and its (batch, 1, 1) half size.

    It holds the complete `shape_points`, or the valid `points` and their projection onto a known
    support plane.
    """
    frame, has_support = parameters.frame, parameters.task.has_support
    shape_box = torch.stack((shape_points @ frame.rotation.mT).aminmax(dim=1), 1)
    is_empty = ~is_valid.any(1)
    scanned_box = compute_boxes(points @ frame.rotation.mT, is_valid)
    scanned_box = scanned_box.clamp(shape_box[:, :1], shape_box[:, 1:])
    scanned_box = torch.where(is_empty[:, None, None], shape_box, scanned_box)
    lower, upper = perturb_box(shape_box, scanned_box, frame).unbind(1)

    footprint = points.clone()
    footprint[..., 2] = floor_height[:, None]
    points = torch.cat([points, footprint], 1) @ frame.rotation.mT
    is_valid = torch.cat([is_valid, is_valid & has_support[:, None]], 1)
    scan_center = compute_boxes(points, is_valid).mean(1)
    radii = (points - scan_center[:, None]).norm(dim=2) * is_valid

    is_fitted = frame.is_fitted | is_empty
    center = torch.where(is_fitted[:, None], (lower + upper) / 2, scan_center)
    half_size = torch.where(is_fitted, (upper - lower).amax(1) / 2, radii.amax(1))
    half_size = half_size.clamp(min=MIN_HALF_SIZE) * frame.margin
    return center[:, None], half_size[:, None, None]
