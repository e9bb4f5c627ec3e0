"""The training objective: occupancy, the distance quantile, up and the sensor's direction."""

import torch
from torch import Tensor
from torch.nn import functional

from shapefill.priors.volume.config import SURFACE_OFFSET
from shapefill.priors.volume.model.denoiser import Prediction
from shapefill.priors.volume.training.batches import Batch

QUANTILE = 0.9
VOXEL_AXES = (1, 2, 3)


def compute_occupancy(sdf: Tensor) -> Tensor:
    """Return the soft occupancy of the dilated solid. It falls to 0 over two voxels of `sdf`."""
    return (0.5 - (sdf - SURFACE_OFFSET) / 2).clamp(0, 1)


def sample_noisy_input(batch: Batch) -> Tensor:
    """Return the (batch, n, n, n) `noisy` argument of the network."""
    noise = batch.sigma[:, None, None, None] * torch.randn_like(batch.sdf)
    return 2 * compute_occupancy(batch.sdf) + noise


def compute_total_loss(prediction: Prediction, batch: Batch) -> Tensor:
    """Return the scalar that training minimizes."""
    occupancy = compute_occupancy_loss(prediction.logits, compute_occupancy(batch.sdf))
    quantile = compute_quantile_loss(prediction, batch.sdf)
    up = (prediction.up - batch.up).square().sum(1)
    sensor_direction = (prediction.sensor_direction - batch.sensor_direction).square().sum(1)
    return (50 * occupancy + 0.7 * quantile + 0.15 * up + 0.1 * sensor_direction).mean()


def compute_occupancy_loss(logits: Tensor, occupancy: Tensor) -> Tensor:
    """Return the mean KL divergence of the voxels, with more weight for thin shapes."""
    cross_entropy = functional.binary_cross_entropy_with_logits(logits, occupancy, reduction="none")
    entropy = torch.special.entr(occupancy) + torch.special.entr(1 - occupancy)
    weight = (0.05 / occupancy.mean(VOXEL_AXES).clamp(0.01, 0.2)) ** 0.25
    return weight * (cross_entropy - entropy).mean(VOXEL_AXES)


def compute_quantile_loss(prediction: Prediction, sdf: Tensor) -> Tensor:
    """Return the pinball loss of the log distance, weighted toward the predicted surface."""
    # The weights depend on the prediction only, so the quantile stays calibrated.
    probability = prediction.logits.detach().sigmoid()
    weights = 0.002 + (probability * (1 - probability)).clamp(max=0.1)
    residuals = (sdf.abs() + 0.25).log() - prediction.log_quantile
    pinball = torch.maximum(QUANTILE * residuals, (QUANTILE - 1) * residuals)
    return (weights * pinball).sum(VOXEL_AXES) / weights.sum(VOXEL_AXES)
