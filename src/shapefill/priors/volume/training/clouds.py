"""The crops, noise and outliers of a batch of clouds, in the world frame."""

import torch
from torch import Tensor

from shapefill.priors.volume.training.parameters import (
    CUT_SAMPLE_COUNT,
    HOLE_COUNT,
    MAX_OUTLIER_COUNT,
    CloudParameters,
)

MAX_OUTLIER_FRACTION = 0.04


def crop_scan(points: Tensor, is_valid: Tensor, crop: CloudParameters) -> Tensor:
    """Return `is_valid` without the cut and the holes, and subsampled to the point count."""
    heights = (points * crop.cut_normal[:, None]).sum(2)
    cut_height = heights[:, :CUT_SAMPLE_COUNT].sort(1).values.gather(1, crop.cut_rank[:, None])
    is_valid = is_valid & ((heights < cut_height) | ~crop.is_cut[:, None])
    for hole in range(HOLE_COUNT):
        squared_distances = (points - points[:, hole, None]).square().sum(2)
        is_valid = is_valid & (squared_distances >= crop.hole_radii[:, hole, None].square())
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
