"""Trains a volume prior on upright meshes and label maps."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from shapefill.geometry.transforms import normalize_points
from shapefill.models.devices import autocast
from shapefill.priors.base import Prior
from shapefill.priors.networks import build_network, export_weights
from shapefill.priors.volume.calibration import calibrate_prior
from shapefill.priors.volume.config import VolumeMetadata, VolumePrior
from shapefill.priors.volume.model.denoiser import REFERENCE_GRID_SIZE, VolumeDenoiser
from shapefill.priors.volume.training.batches import Batch, build_cloud_batch, build_view_batch
from shapefill.priors.volume.training.carving import ShapeTensors
from shapefill.priors.volume.training.distribution import (
    FRAMING_GRID_MIX,
    FULL_GRID_MIX,
    SINGLE_GRID_MIX,
    TaskMix,
    sample_cloud_parameters,
)
from shapefill.priors.volume.training.losses import compute_losses, sample_noisy_input
from shapefill.priors.volume.training.parameters import move_parameters
from shapefill.priors.volume.training.resolution import Resolution, derive_resolution
from shapefill.priors.volume.training.store import ShapeStore, build_store
from shapefill.priors.volume.training.view_distribution import sample_view_parameters
from shapefill.training.collection import split_train_validation
from shapefill.training.dataset import TrainingSet
from shapefill.training.distributed import LossFunction
from shapefill.training.trainer import Trainer


class OptimizerSettings(NamedTuple):
    batch_size: int
    learning_rate: float


CPU_SETTINGS, GPU_SETTINGS = OptimizerSettings(16, 3e-3), OptimizerSettings(64, 2e-3)
SMALL_ARCHITECTURE = {"grid_size": 32, "widths": (32, 64, 192), "blocks": 6}
LARGE_ARCHITECTURE = {"grid_size": REFERENCE_GRID_SIZE, "widths": (48, 96, 256), "blocks": 10}
FRAMING_LOSS_WEIGHT = 0.5
SINGLE_VIEW_FRACTION, MULTI_VIEW_FRACTION = 0.4, 0.19  # of a batch; the others are clouds
VIEW_COUNTS = (2, 2, 3, 3, 4, 6)
STORE_FRACTION = 0.25  # of the time budget, at most
CALIBRATION_FRACTION, CALIBRATION_SECONDS = 0.06, (5, 120)
CALIBRATION_RESERVE = 1.2  # calibration finishes its last scan after its deadline


def train_prior(
    dataset: TrainingSet, trainer: Trainer, start: VolumePrior | None, settings: dict[str, Any]
) -> VolumePrior:
    """Return a calibrated prior, within the time budget of `trainer`.

    Parameters
    ----------
    start
        Supplies the initial weights and the architecture.
    settings
        Optionally `procedural_fraction` and, without `start`, `grid_size`, `widths` and `blocks`.
    """
    budget = trainer.get_remaining_seconds()
    calibration_seconds = float(np.clip(CALIBRATION_FRACTION * budget, *CALIBRATION_SECONDS))
    architecture = start.architecture if start else select_architecture(settings)
    network = build_network(start, VolumeDenoiser) if start else VolumeDenoiser(**architecture)
    network.add_view_inputs()
    architecture = architecture | {"has_view_inputs": True}
    network.to(trainer.device)
    torch.backends.cudnn.benchmark = True  # every batch has the same size

    clouds = [normalize_points(cloud) for cloud in dataset.get_aligned_clouds()]
    training, validation = split_train_validation(clouds, dataset.compute_weights(), trainer.seed)
    fraction, resolution = (
        settings.get("procedural_fraction", 0),
        derive_resolution(network.grid_size),
    )
    store = build_store(dataset, training, fraction, resolution, STORE_FRACTION * budget, trainer)

    batch_size, learning_rate = CPU_SETTINGS if trainer.device.type == "cpu" else GPU_SETTINGS
    compute_loss = create_loss_function(network, store, batch_size, trainer)
    remaining = trainer.get_remaining_seconds()
    seconds = max(remaining - CALIBRATION_RESERVE * calibration_seconds - 2, remaining / 4)
    step_count = trainer.fit_network("training", network, compute_loss, seconds, learning_rate)

    prior = Prior("new", "volume", architecture, VolumeMetadata(), {}, export_weights(network))
    prior = calibrate_prior(
        prior,
        [dataset.build_aligned_mesh(index) for index in validation],
        min(calibration_seconds, trainer.get_remaining_seconds() / CALIBRATION_RESERVE),
        np.random.default_rng(trainer.seed),
        str(trainer.device),
        trainer.progress,
    )
    counts = {"training_shapes": store.dataset_shape_count, "training_steps": step_count}
    return replace(prior, card=prior.card | {"quality": prior.card["quality"] | counts})


def select_architecture(settings: dict[str, Any]) -> dict[str, Any]:
    """Return the sizes in `settings`, and for the others the defaults that suit the grid size."""
    is_large = settings.get("grid_size", 0) >= REFERENCE_GRID_SIZE
    defaults = LARGE_ARCHITECTURE if is_large else SMALL_ARCHITECTURE
    sizes = {name: settings.get(name, value) for name, value in defaults.items()}
    return sizes | {"has_view_inputs": True}


def simulate_batch(
    store: ShapeStore, resolution: Resolution, batch_size: int, mix: TaskMix, rng: Generator
) -> Batch:
    """Return examples of clouds, of single depth views and of several, on the store's device."""
    single, multi = (round(f * batch_size) for f in (SINGLE_VIEW_FRACTION, MULTI_VIEW_FRACTION))
    view_count = int(rng.choice(VIEW_COUNTS))

    def build_examples(build_batch: Any, parameters: Any) -> Batch:
        parameters = move_parameters(parameters, store.tensors.sdfs.device)
        shapes = ShapeTensors(*(tensor[parameters.shape.store_index] for tensor in store.tensors))
        return build_batch(shapes, parameters, resolution)

    clouds = sample_cloud_parameters(store, resolution, batch_size - single - multi, rng, mix)
    batches = [build_examples(build_cloud_batch, clouds)] + [
        build_examples(build_view_batch, sample_view_parameters(store, resolution, *size, rng, mix))
        for size in ((single, 1), (multi, view_count))
    ]
    return Batch(*map(torch.cat, zip(*batches, strict=True)))


def create_loss_function(
    network: VolumeDenoiser, store: ShapeStore, batch_size: int, trainer: Trainer
) -> LossFunction:
    """Return a function that simulates a batch on each grid of `network`, and returns the loss."""

    def compute_grid_loss(grid_size: int, mix: TaskMix) -> Tensor:
        resolution = derive_resolution(network.grid_size)._replace(grid_size=grid_size)
        batch = simulate_batch(store, resolution, batch_size, mix, trainer.rng)
        with autocast(trainer.device):
            prediction = network(
                batch.features, sample_noisy_input(batch), batch.sigma, batch.flags
            )
        return compute_losses(prediction, batch).compute_total()

    def compute_loss() -> Tensor:
        if not network.has_two_grids:
            return compute_grid_loss(network.grid_size, SINGLE_GRID_MIX)
        full_loss = compute_grid_loss(network.grid_size, FULL_GRID_MIX)
        framing_loss = compute_grid_loss(network.framing_grid_size, FRAMING_GRID_MIX)
        return full_loss + FRAMING_LOSS_WEIGHT * framing_loss

    return compute_loss
