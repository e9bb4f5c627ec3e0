"""Training a point prior on prepared shapes."""

from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np
import torch

from shapefill.geometry.transforms import normalize_points
from shapefill.priors.base import Prior
from shapefill.priors.networks import export_weights, read_weights
from shapefill.priors.points.calibration import calibrate_prior
from shapefill.priors.points.config import PointsMetadata, PointsPrior, UncertaintyCalibration
from shapefill.priors.points.inference.posterior import UNCERTAINTY_FEATURE_COUNT
from shapefill.priors.points.model.denoiser import PointDenoiser
from shapefill.priors.points.training.batches import BATCH_SIZE, CLOUD_POINT_COUNT, PointBatches
from shapefill.training.collection import split_train_validation
from shapefill.training.dataset import TrainingSet
from shapefill.training.loader import iterate_batches
from shapefill.training.trainer import Trainer

DEFAULT_SIZES = {"widths": (32, 64, 160), "blocks": 5, "point_width": 64}
VALIDATION_BATCH_COUNT = 8
CALIBRATION_FRACTION = 0.08
CALIBRATION_SECONDS = (5, 120)
OVERRUN_FACTOR = 1.2  # calibration can exceed its time budget


def train_prior(
    dataset: TrainingSet, trainer: Trainer, start: PointsPrior | None, sizes: dict[str, Any]
) -> PointsPrior:
    """Return a calibrated prior. Its weights and sizes come from `start`, or else from `sizes`."""
    budget = CALIBRATION_FRACTION * trainer.get_remaining_seconds()
    calibration_seconds = float(np.clip(budget, *CALIBRATION_SECONDS))
    clouds = [normalize_points(cloud).astype(np.float32) for cloud in dataset.get_aligned_clouds()]
    weights = dataset.compute_weights()
    training_indices, validation_indices = split_train_validation(clouds, weights, trainer.seed)
    training = [clouds[index] for index in training_indices]
    settings = start.architecture if start else DEFAULT_SIZES | sizes
    # The box holds nearly every cloud, with a margin for pose error.
    extent = 1.05 * np.quantile([np.abs(cloud).max(axis=0) for cloud in training], 0.98, 0) + 0.06
    architecture: dict[str, Any] = settings | {"extent": [round(float(e), 3) for e in extent]}
    network, rng = PointDenoiser(**architecture), np.random.default_rng(trainer.seed)
    arrays = read_weights(start, PointDenoiser) if start else network.sample_weights(rng)
    trainer.load_parameters(network, arrays)

    batches = PointBatches(training, weights[training_indices], trainer.rng)
    remaining = trainer.get_remaining_seconds()
    seconds = max(remaining - OVERRUN_FACTOR * calibration_seconds - 2, remaining / 4)
    loader = iterate_batches(batches.sample_example, BATCH_SIZE, trainer.rng, trainer.device)
    step_count = trainer.fit_network(
        "training", network.weights, lambda: batches.compute_loss(network, next(loader)), seconds
    )

    zeros = [0.0] * UNCERTAINTY_FEATURE_COUNT
    metadata = PointsMetadata(
        is_mirror_symmetric=batches.is_mirror_symmetric,
        is_rotation_symmetric=batches.is_rotation_symmetric,
        size_range=dataset.compute_size_range(),
        frame=dataset.compute_shared_frame(),
        # Calibration measures the remaining fields.
        typical_error=np.inf,
        max_error=np.inf,
        uncertainty=UncertaintyCalibration(zeros, zeros, 0.0),
    )
    validation = [clouds[index][:CLOUD_POINT_COUNT] for index in validation_indices]
    rng = np.random.default_rng(trainer.seed)  # the same seed gives the same validation batches
    examples = PointBatches(validation, np.ones(len(validation)), rng)
    cpu_loader = iterate_batches(examples.sample_example, BATCH_SIZE, rng, torch.device("cpu"))
    with torch.no_grad():
        losses = [
            examples.compute_loss(network, [tensor.to(network.device) for tensor in batch])
            for batch in islice(cpu_loader, VALIDATION_BATCH_COUNT)
        ]
    quality = {
        "held_back_shapes": len(validation),
        "training_steps": step_count,
        "validation_loss": round(torch.stack(losses).mean().item(), 4),
    }
    prior = Prior("new", "points", architecture, metadata, {}, export_weights(network))
    calibration_seconds = min(calibration_seconds, trainer.get_remaining_seconds() / OVERRUN_FACTOR)
    prior = calibrate_prior(prior, training, validation, calibration_seconds, trainer)
    return replace(prior, card={"quality": prior.card["quality"] | quality})
