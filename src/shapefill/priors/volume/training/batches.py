"""Training batches: the network's inputs and targets, in the grid frame."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from shapefill.priors.volume.model.encoding import (
    NO_HIT,
    build_voxel_centers,
    encode_scan,
    encode_support,
    encode_views,
    mask_free_voxels,
)
from shapefill.priors.volume.training.carving import SDF_HALF_EXTENT, ShapeTensors
from shapefill.priors.volume.training.parameters import (
    MAX_OUTLIER_COUNT,
    CloudBatchParameters,
    FrameParameters,
    ShapeParameters,
    ViewBatchParameters,
)
from shapefill.priors.volume.training.resolution import Resolution
from shapefill.priors.volume.training.scanner import Scan, simulate_scan
from shapefill.priors.volume.training.scene import (
    add_background,
    apply_matrices,
    build_object,
    warp_height,
)
from shapefill.priors.volume.training.tabletop import sample_views, simulate_views

MIN_HALF_SIZE = 0.6
SDF_SAMPLE_LIMIT = 1.1  # inside the stored SDF; beyond it, distances are extrapolated


class Batch(NamedTuple):
    """`features`, `flags` and `sigma` are as `VolumeDenoiser.forward` takes them."""

    features: Tensor
    flags: Tensor
    sigma: Tensor
    sdf: Tensor  # (batch, n, n, n) in voxels
    up: Tensor  # (batch, 3) unit vectors
    sensor_direction: Tensor  # (batch, 3) unit vectors; 0 without a single viewpoint


class GridTransform(NamedTuple):
    """The similarity between the world frame and the grid frame."""

    rotation: Tensor  # (batch, 3, 3)
    center: Tensor  # (batch, 1, 3) in the rotated world frame
    half_size: Tensor  # (batch, 1, 1)

    def map_to_grid(self, points: Tensor) -> Tensor:
        return (apply_matrices(self.rotation, points) - self.center) / self.half_size

    def map_to_world(self, points: Tensor) -> Tensor:
        return apply_matrices(self.rotation.mT, points * self.half_size + self.center)


type Parameters = CloudBatchParameters | ViewBatchParameters


def build_cloud_batch(
    shapes: ShapeTensors, parameters: CloudBatchParameters, resolution: Resolution
) -> Batch:
    """Return the clouds that `parameters` describe. `shapes` has one row for each."""
    target, camera = (
        build_object(shapes.points, shapes.normals, parameters.shape),
        parameters.camera,
    )
    scene = add_background(target, parameters.background, resolution.background_point_count)
    scan, floor_height = simulate_scan(scene, parameters, resolution), target.points[..., 2].amin(1)
    inliers = Scan(*(tensor[:, :-MAX_OUTLIER_COUNT] for tensor in scan))
    scanned = Scan(target.points, scan.is_valid[:, : target.points.shape[1]])
    transform = fit_grid_transform(target.points, scanned, inliers, floor_height, parameters)
    sensor = camera.positions[:, 0] * (camera.is_active.sum(1, keepdim=True) == 1)
    no_views = floor_height.new_zeros(len(sensor), resolution.grid_size**3, 3)
    flags = floor_height.new_zeros(len(sensor), 3)
    return assemble_batch(
        shapes, scan, sensor, floor_height, no_views, flags, transform, parameters
    )


def build_view_batch(
    shapes: ShapeTensors, parameters: ViewBatchParameters, resolution: Resolution
) -> Batch:
    """Return the depth views that `parameters` describe. `shapes` has one row for each."""
    target, cameras = (
        build_object(shapes.points, shapes.normals, parameters.shape),
        parameters.views,
    )
    views = simulate_views(target, parameters.layout, cameras, resolution.grid_size)
    scan, inliers = Scan(views.points, views.is_hit), Scan(views.points, views.is_accurate)
    transform = fit_grid_transform(target.points, inliers, inliers, views.floor_height, parameters)
    centers = build_voxel_centers(resolution.grid_size, views.points.device).view(1, -1, 3)
    clearances, coverage, is_inside = sample_views(views, cameras, transform.map_to_world(centers))
    clearances = clearances / (transform.half_size * 2 / resolution.grid_size)
    features = encode_views(clearances, coverage, is_inside & cameras.has_mask[:, None, None])
    has_views, has_several = torch.ones_like(cameras.has_mask), cameras.positions.shape[1] > 1
    flags = torch.stack([has_views, cameras.has_mask, has_views & has_several], 1)
    sensor = cameras.positions[:, 0] * (not has_several)
    return assemble_batch(
        shapes, scan, sensor, views.floor_height, features, flags, transform, parameters
    )


def assemble_batch(
    shapes: ShapeTensors,
    scan: Scan,
    sensor: Tensor,
    floor_height: Tensor,
    view_features: Tensor,
    view_flags: Tensor,
    transform: GridTransform,
    parameters: Parameters,
) -> Batch:
    """Return the inputs and targets. A (batch, 3) `sensor` of 0 is that of no single viewpoint."""
    frame, condition = parameters.frame, parameters.condition
    size = round(view_features.shape[1] ** (1 / 3))
    centers = transform.map_to_world(build_voxel_centers(size, sensor.device).view(1, -1, 3))
    voxel_size = transform.half_size[:, 0] * 2 / size
    grid_sensor = transform.map_to_grid(sensor[:, None])[:, 0]
    points, is_free = transform.map_to_grid(scan.points), mask_free_voxels(view_features)
    features = encode_scan(points, scan.is_valid, grid_sensor, condition.has_sensor, is_free, size)
    plane = torch.where(condition.has_support, floor_height + condition.support_error, -torch.inf)
    support = encode_support((centers[..., 2] - plane[:, None]) / voxel_size)
    flags = torch.stack([frame.is_fitted, frame.has_up, condition.has_sensor], 1)
    sdf = sample_sdfs(shapes.sdfs, centers, parameters.shape) / voxel_size
    return Batch(
        torch.cat([features, torch.cat([view_features, support], 2).unflatten(1, (size,) * 3)], 4),
        flags=torch.cat([flags, view_flags], 1).float(),
        sigma=condition.sigma,
        sdf=sdf.view(-1, size, size, size),
        up=frame.rotation[:, :, 2],
        sensor_direction=functional.normalize(grid_sensor, dim=1) * sensor.any(1, keepdim=True),
    )


def compute_boxes(points: Tensor, is_valid: Tensor) -> Tensor:
    """Return the (batch, 2, 3) lower and upper corners of the (batch, n) valid `points`."""
    lower = torch.where(is_valid[..., None], points, NO_HIT).amin(1)
    return torch.stack([lower, torch.where(is_valid[..., None], points, -NO_HIT).amax(1)], 1)


def perturb_box(shape_box: Tensor, scanned_box: Tensor, frame: FrameParameters) -> Tensor:
    """Return the (batch, 2, 3) `shape_box` as an earlier pass would predict it.

    The error of a face grows with its gap to `scanned_box`. An exact box would reveal the extent
    of the unscanned side, which the network would then not learn to infer.
    """
    gaps = (shape_box - scanned_box).abs()
    lower, upper = (shape_box + frame.face_errors + frame.gap_errors * gaps).unbind(1)
    return torch.stack([lower.minimum(scanned_box[:, 0]), upper.maximum(scanned_box[:, 1])], 1)


def fit_grid_transform(
    shape_points: Tensor, scanned: Scan, inliers: Scan, floor_height: Tensor, parameters: Parameters
) -> GridTransform:
    """Return a grid around the box of the complete `shape_points`, or around a scan's `inliers`.

    `scanned` is the part of the shape that the scan shows. A grid around a scan also holds its
    projection onto a known support plane.
    """
    frame, has_support = parameters.frame, parameters.condition.has_support
    rotated = apply_matrices(frame.rotation, shape_points)
    shape_box = torch.stack([rotated.amin(1), rotated.amax(1)], 1)
    is_empty = ~scanned.is_valid.any(1)
    scanned_box = compute_boxes(apply_matrices(frame.rotation, scanned.points), scanned.is_valid)
    scanned_box = scanned_box.clamp(shape_box[:, :1], shape_box[:, 1:])
    scanned_box = torch.where(is_empty[:, None, None], shape_box, scanned_box)
    lower, upper = perturb_box(shape_box, scanned_box, frame).unbind(1)

    footprint = inliers.points.clone()
    footprint[..., 2] = floor_height[:, None]
    points = apply_matrices(frame.rotation, torch.cat([inliers.points, footprint], 1))
    is_valid = torch.cat([inliers.is_valid, inliers.is_valid & has_support[:, None]], 1)
    scan_center = compute_boxes(points, is_valid).mean(1)
    radii = (points - scan_center[:, None]).norm(dim=2) * is_valid

    is_fitted = frame.is_fitted | is_empty
    center = torch.where(is_fitted[:, None], (lower + upper) / 2, scan_center)
    half_size = torch.where(is_fitted, (upper - lower).amax(1) / 2, radii.amax(1))
    half_size = half_size.clamp(min=MIN_HALF_SIZE) * frame.margin
    return GridTransform(frame.rotation, center[:, None], half_size[:, None, None])


def sample_sdfs(sdfs: Tensor, points: Tensor, shape: ShapeParameters) -> Tensor:
    """Return the (batch, m) signed distances of (batch, m, 3) `points`, in the world frame."""
    local = warp_height(
        apply_matrices(shape.to_shape, points), shape.half_height, -shape.height_warp
    )
    clamped = local.clamp(-SDF_SAMPLE_LIMIT, SDF_SAMPLE_LIMIT)
    coordinates = (clamped / SDF_HALF_EXTENT).flip(2)[:, None, None]  # in the order z, y, x
    values = functional.grid_sample(
        sdfs[:, None].float(), coordinates, align_corners=False, padding_mode="border"
    )
    return (values.flatten(1) + (local - clamped).norm(dim=2)) * shape.distance_scale[:, None]
