"""Training batches: the network's inputs and targets, in the grid frame."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from shapefill.priors.volume.model.encoding import (
    NO_HIT,
    build_voxel_centers,
    encode_scan,
    get_ray_map_layout,
    project_points,
    render_depth,
)
from shapefill.priors.volume.training.carving import SDF_HALF_EXTENT, ShapeTensors
from shapefill.priors.volume.training.parameters import (
    MAX_OUTLIER_COUNT,
    BatchParameters,
    FrameParameters,
    ShapeParameters,
)
from shapefill.priors.volume.training.resolution import Resolution
from shapefill.priors.volume.training.scanner import Scan, mask_occluded, simulate_scan
from shapefill.priors.volume.training.scene import Scene, apply_matrices, build_scene, warp_height

MIN_HALF_SIZE = 0.6
SDF_SAMPLE_LIMIT = 1.1  # inside the stored SDF; beyond it, distances are extrapolated
SUPPORT_CLEARANCE = 0.03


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


def build_batch(shapes: ShapeTensors, parameters: BatchParameters, resolution: Resolution) -> Batch:
    """Return the examples that `parameters` describe. `shapes` has one row for each."""
    shape, camera, frame = parameters.shape, parameters.camera, parameters.frame
    condition, grid_size = parameters.condition, resolution.grid_size
    scene = build_scene(
        shapes.points,
        shapes.normals,
        shape,
        parameters.background,
        resolution.background_point_count,
    )
    scan = simulate_scan(scene, parameters, resolution)
    transform = fit_grid_transform(scene.points[:, : resolution.point_count], scan, parameters)

    centers = build_voxel_centers(grid_size, scan.points.device).view(1, -1, 3)
    distances = sample_sdfs(shapes.sdfs, transform.map_to_world(centers), shape)
    voxel_size = transform.half_size[:, 0] * 2 / grid_size
    sensor = transform.map_to_grid(camera.positions[:, :1])[:, 0]
    is_free = mask_free_voxels(scene, centers, sensor, transform, parameters, grid_size)
    grid_points = transform.map_to_grid(scan.points)
    flags = [frame.is_fitted, frame.has_up, condition.has_sensor, condition.has_free_space]
    has_one_camera = camera.is_active.sum(1, keepdim=True) == 1
    return Batch(
        encode_scan(grid_points, scan.is_valid, sensor, condition.has_sensor, is_free, grid_size),
        flags=torch.stack(flags, 1).float(),
        sigma=condition.sigma,
        sdf=(distances / voxel_size).view(-1, grid_size, grid_size, grid_size),
        up=frame.rotation[:, :, 2],
        sensor_direction=functional.normalize(sensor, dim=1) * has_one_camera,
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
    shape_points: Tensor, scan: Scan, parameters: BatchParameters
) -> GridTransform:
    """Return a grid around the box of the complete `shape_points`, or around `scan`.

    The first points of `scan` are the noisy copies of `shape_points`.
    """
    frame, count = parameters.frame, shape_points.shape[1]
    rotated = apply_matrices(frame.rotation, shape_points)
    shape_box = torch.stack([rotated.amin(1), rotated.amax(1)], 1)
    is_scanned = scan.is_valid[:, :count]
    is_empty = ~is_scanned.any(1)
    scanned_box = compute_boxes(rotated, is_scanned | is_empty[:, None])
    lower, upper = perturb_box(shape_box, scanned_box, frame).unbind(1)

    points = apply_matrices(frame.rotation, scan.points[:, :-MAX_OUTLIER_COUNT])
    is_valid = scan.is_valid[:, :-MAX_OUTLIER_COUNT]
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


def mask_free_voxels(
    scene: Scene,
    centers: Tensor,
    sensor: Tensor,
    transform: GridTransform,
    parameters: BatchParameters,
    grid_size: int,
) -> Tensor:
    """Return the (batch, n³) mask of the voxels on rays that miss the scene.

    The voxel `centers` and `sensor` are in the grid frame.
    """
    camera, condition = parameters.camera, parameters.condition
    pixel_size, map_size = get_ray_map_layout(grid_size)
    # Outside a mask, the floor is ordinary background.
    is_opaque = scene.is_object | ~parameters.background.has_mask_border[:, None]
    projection = project_points(transform.map_to_grid(scene.points), sensor, pixel_size, map_size)
    depth_map = render_depth(projection, scene.is_present & is_opaque, map_size)
    voxel_pixels = project_points(centers, sensor, pixel_size, map_size).pixel
    is_missed = depth_map.gather(1, voxel_pixels) == NO_HIT

    world_centers = transform.map_to_world(centers)
    world_projection = project_points(world_centers, camera.positions[:, 0], pixel_size, map_size)
    is_occluded = mask_occluded(world_projection, camera.occluder)
    support_height = SUPPORT_CLEARANCE - parameters.shape.half_extents[:, 2:]
    is_under_support = (world_centers[..., 2] <= support_height) & condition.has_support[:, None]
    return is_missed & ~is_occluded & ~is_under_support & condition.has_free_space[:, None]
