"""The training objective: occupancy, the distance quantile, up and the sensor's direction."""

import torch
from torch import Tensor
from torch.nn import functional

from shapefill.completion.uncertainty import COVERAGE
from shapefill.priors.volume.config import SURFACE_OFFSET
from shapefill.priors.volume.model.denoiser import Prediction
from shapefill.priors.volume.training.batches import Batch

VOXEL_AXES = (1, 2, 3)


def compute_occupancy(sdf: Tensor) -> Tensor:
    """Return the soft occupancy of the dilated solid. It falls to 0 over two voxels of `sdf`."""
    return (0.5 - (sdf - SURFACE_OFFSET) / 2).clamp(0, 1)


def compute_total_loss(prediction: Prediction, batch: Batch) -> Tensor:
    """Return the scalar that training minimizes."""
    logits, target = prediction.logits, compute_occupancy(batch.sdf)
    cross_entropy = functional.binary_cross_entropy_with_logits(logits, target, reduction="none")
    kl_divergence = cross_entropy - (torch.special.entr(target) + torch.special.entr(1 - target))
    weight = (0.05 / target.mean(VOXEL_AXES).clamp(0.01, 0.2)) ** 0.25  # higher for thin shapes
    occupancy = weight * kl_divergence.mean(VOXEL_AXES)
    quantile = compute_quantile_loss(prediction, batch.sdf)
    up = (prediction.up - batch.up).square().sum(1)
    sensor_direction = (prediction.sensor_direction - batch.sensor_direction).square().sum(1)
    return (50 * occupancy + 0.7 * quantile + 0.15 * up + 0.1 * sensor_direction).mean()


def compute_quantile_loss(prediction: Prediction, sdf: Tensor) -> Tensor:
    """Return the pinball loss of the log distance, weighted toward the predicted surface."""
    # The weights depend on the prediction only, so the quantile stays calibrated.
    probability = prediction.logits.detach().sigmoid()
    weights = 0.002 + (probability * (1 - probability)).clamp(max=0.1)
    residuals = (sdf.abs() + 0.25).log() - prediction.log_quantile
    pinball = torch.maximum(COVERAGE * residuals, (COVERAGE - 1) * residuals)
    return (weights * pinball).sum(VOXEL_AXES) / weights.sum(VOXEL_AXES)
