"""Trains a volume prior on upright meshes and label maps."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from shapefill.geometry.transforms import normalize_points
from shapefill.priors.base import Prior
from shapefill.priors.networks import export_weights, read_weights
from shapefill.priors.volume.calibration import calibrate_prior
from shapefill.priors.volume.config import VolumeMetadata, VolumePrior
from shapefill.priors.volume.model import denoiser
from shapefill.priors.volume.model.denoiser import REFERENCE_GRID_SIZE, VolumeDenoiser
from shapefill.priors.volume.training.batches import Batch, build_batch
from shapefill.priors.volume.training.carving import Resolution
from shapefill.priors.volume.training.distribution import BatchParameters, BatchSampler, TaskMix
from shapefill.priors.volume.training.losses import compute_occupancy, compute_total_loss
from shapefill.priors.volume.training.store import ShapeStore, build_store
from shapefill.training.collection import split_train_validation
from shapefill.training.dataset import TrainingSet
from shapefill.training.distributed import LossFunction
from shapefill.training.trainer import Trainer

SINGLE_GRID_MIX = TaskMix(fitted_frame=0.7, known_up=0.6, noisy_input=0.15)
FRAMING_GRID_MIX = TaskMix(fitted_frame=0.5, known_up=0.35, noisy_input=0)
FULL_GRID_MIX = TaskMix(fitted_frame=1, known_up=0.75, noisy_input=0.18)
CPU_SETTINGS, GPU_SETTINGS = (16, 3e-3), (64, 2e-3)  # the batch size and the learning rate
SMALL_ARCHITECTURE = {"grid_size": 32, "widths": (32, 64, 192), "blocks": 6}
LARGE_ARCHITECTURE = {"grid_size": REFERENCE_GRID_SIZE, "widths": (48, 96, 256), "blocks": 10}
FRAMING_LOSS_WEIGHT = 0.5
MULTI_VIEW_FRACTION = 0.25
VIEW_COUNTS = (2, 2, 3, 3, 4, 6)
STORE_FRACTION = 0.25  # of the time budget, at most
CALIBRATION_FRACTION, CALIBRATION_SECONDS = 0.06, (5, 120)
CALIBRATION_RESERVE = 1.2  # calibration finishes its last scan after its deadline


def train_prior(
    dataset: TrainingSet, trainer: Trainer, start: VolumePrior | None, settings: dict[str, Any]
) -> VolumePrior:
    """Return a calibrated prior, within the time budget of `trainer`.

    `start` supplies the initial weights and the architecture. `settings` may hold
    `procedural_fraction` and, without `start`, `grid_size`, `widths` and `blocks`.
    """
    budget = trainer.get_remaining_seconds()
    calibration_seconds = float(np.clip(CALIBRATION_FRACTION * budget, *CALIBRATION_SECONDS))
    is_large = settings.get("grid_size", 0) >= REFERENCE_GRID_SIZE
    defaults = LARGE_ARCHITECTURE if is_large else SMALL_ARCHITECTURE
    sizes = start.architecture if start else {k: settings.get(k, v) for k, v in defaults.items()}
    architecture: dict[str, Any] = sizes | {"has_view_inputs": True}
    network, rng = VolumeDenoiser(**architecture), np.random.default_rng(trainer.seed)
    arrays = read_weights(start, VolumeDenoiser) if start else network.sample_weights(rng)
    if start and not sizes.get("has_view_inputs"):
        arrays = denoiser.add_view_inputs(arrays)
    trainer.load_parameters(network, arrays)

    clouds = [normalize_points(cloud) for cloud in dataset.get_aligned_clouds()]
    training, validation = split_train_validation(clouds, dataset.compute_weights(), trainer.seed)
    fraction, resolution = settings.get("procedural_fraction", 0), Resolution(network.grid_size)
    store = build_store(dataset, training, fraction, resolution, STORE_FRACTION * budget, trainer)

    batch_size, rate = CPU_SETTINGS if trainer.device.type == "cpu" else GPU_SETTINGS
    compute_loss = create_loss_function(network, store, batch_size, trainer)
    remaining = trainer.get_remaining_seconds()
    seconds = max(remaining - CALIBRATION_RESERVE * calibration_seconds - 2, remaining / 4)
    with torch.backends.cudnn.flags(enabled=True, benchmark=True):  # every batch has the same size
        step_count = trainer.fit_network("training", network.weights, compute_loss, seconds, rate)

    prior = Prior("new", "volume", architecture, VolumeMetadata(), {}, export_weights(network))
    meshes = [dataset.build_aligned_mesh(index) for index in validation]
    seconds = min(calibration_seconds, trainer.get_remaining_seconds() / CALIBRATION_RESERVE)
    prior = calibrate_prior(prior, meshes, seconds, trainer)
    counts = {"training_shapes": store.dataset_shape_count, "training_steps": step_count}
    return replace(prior, card=prior.card | {"quality": prior.card["quality"] | counts})


def create_loss_function(
    network: VolumeDenoiser, store: ShapeStore, batch_size: int, trainer: Trainer
) -> LossFunction:
    """Return a function that simulates a batch on each grid of `network`, and returns the loss."""
    rng, multi_view_size = trainer.rng, max(round(MULTI_VIEW_FRACTION * batch_size), 1)
    samplers = [BatchSampler(rng, size) for size in (batch_size - multi_view_size, multi_view_size)]

    def compute_grid_loss(grid_size: int, mix: TaskMix) -> Tensor:
        batches = [
            build_batch(store.tensors, BatchParameters(sampler, store, grid_size, view_count, mix))
            for sampler, view_count in zip(samplers, (1, int(rng.choice(VIEW_COUNTS))), strict=True)
        ]
        batch = Batch(*map(torch.cat, zip(*batches, strict=True)))
        noise = batch.sigma[:, None, None, None] * torch.randn_like(batch.sdf)
        noisy = 2 * compute_occupancy(batch.sdf) + noise
        prediction = network(batch.features, noisy, batch.sigma, batch.flags)
        return compute_total_loss(prediction, batch)

    def compute_loss() -> Tensor:
        if not network.has_two_grids:
            return compute_grid_loss(network.grid_size, SINGLE_GRID_MIX)
        full_loss = compute_grid_loss(network.grid_size, FULL_GRID_MIX)
        framing_loss = compute_grid_loss(network.framing_grid_size, FRAMING_GRID_MIX)
        return full_loss + FRAMING_LOSS_WEIGHT * framing_loss

    return compute_loss
