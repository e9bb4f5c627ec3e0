"""The stretching of shapes, and the crops, noise and outliers of scans, in the world frame."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from shapefill.priors.volume.training.carving import SDF_HALF_EXTENT
from shapefill.priors.volume.training.distribution import (
    CUT_SAMPLE_COUNT,
    MAX_OUTLIER_COUNT,
    CloudParameters,
    ShapeParameters,
)

MAX_OUTLIER_FRACTION = 0.04
SDF_SAMPLE_LIMIT = 1.1  # inside the stored SDF; beyond it, distances are extrapolated


class Surface(NamedTuple):
    points: Tensor  # (batch, n, 3)
    normals: Tensor  # (batch, n, 3) unit vectors
    is_present: Tensor  # (batch, n)
    is_two_sided: Tensor  # (batch, n)


def warp_height(points: Tensor, half_height: Tensor, amount: Tensor) -> Tensor:
    """Move the middle of each shape along Z, keeping its ends. `-amount` gives the inverse."""
    z = points[..., 2] / half_height[:, None]
    inner = z.clamp(-1, 1)
    warped = (inner + amount[:, None]) / (1 + amount[:, None] * inner) + z - inner
    return torch.stack([points[..., 0], points[..., 1], warped * half_height[:, None]], 2)


def build_object(points: Tensor, normals: Tensor, shape: ShapeParameters) -> Surface:
    """Return the augmented shapes of the (batch, m, 3) `points` and `normals` of `ShapeTensors`."""
    points, normals = points.float(), normals.float()
    is_two_sided = normals.square().sum(2) < 0.5
    points = warp_height(points, shape.half_height, shape.height_warp) @ shape.to_world.mT
    normals = functional.normalize(normals @ shape.to_shape, dim=2)
    return Surface(points, normals, torch.ones_like(is_two_sided), is_two_sided)


def crop_scan(points: Tensor, is_valid: Tensor, crop: CloudParameters) -> Tensor:
    """Return `is_valid` without the cut and the holes, and subsampled to the point count."""
    heights = (points * crop.cut_normal[:, None]).sum(2)
    cut_height = heights[:, :CUT_SAMPLE_COUNT].sort(1).values.gather(1, crop.cut_rank[:, None])
    is_valid = is_valid & ((heights < cut_height) | ~crop.is_cut[:, None])
    for hole, radius in enumerate(crop.hole_radii.unbind(1)):
        squared_distances = (points - points[:, hole, None]).square().sum(2)
        is_valid = is_valid & (squared_distances >= radius[:, None].square())
    ranks = torch.rand_like(heights) * is_valid.sum(1, keepdim=True)
    return is_valid & (ranks < crop.point_count[:, None])


def corrupt_scan(points: Tensor, is_valid: Tensor, cloud: CloudParameters) -> tuple[Tensor, Tensor]:
    """Return `points` with drift and noise, followed by outliers, and the mask of those in use."""
    phases = points @ cloud.drift_frequencies + cloud.drift_phases[:, None]
    points = points + phases.sin() * cloud.drift_amplitude[:, None, None]
    points = points + torch.randn_like(points) * cloud.deviation[:, None, None]
    offsets = 1.5 * (2 * torch.rand_like(points[:, :MAX_OUTLIER_COUNT]) - 1)
    outliers = offsets * cloud.outlier_spread[:, None] + cloud.outlier_center[:, None]
    counts = torch.minimum(cloud.outlier_count, MAX_OUTLIER_FRACTION * is_valid.sum(1))
    is_outlier = torch.arange(MAX_OUTLIER_COUNT, device=points.device) < counts[:, None]
    return torch.cat([points, outliers], 1), torch.cat([is_valid, is_outlier], 1)


def sample_sdfs(sdfs: Tensor, points: Tensor, shape: ShapeParameters) -> Tensor:
    """Return the (batch, m) signed distances of (batch, m, 3) `points`, in the world frame."""
    local = warp_height(points @ shape.to_shape.mT, shape.half_height, -shape.height_warp)
    clamped = local.clamp(-SDF_SAMPLE_LIMIT, SDF_SAMPLE_LIMIT)
    coordinates = (clamped / SDF_HALF_EXTENT).flip(2)[:, None, None]  # in the order z, y, x
    values = functional.grid_sample(sdfs[:, None].float(), coordinates, "bilinear", "border", False)
    return (values.flatten(1) + (local - clamped).norm(dim=2)) * shape.distance_scale[:, None]
