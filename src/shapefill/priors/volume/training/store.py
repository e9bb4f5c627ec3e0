"""The training shapes on the device: as many as the time budget and the memory allow."""

import logging
import math
import time
from itertools import batched
from typing import NamedTuple

import numpy as np
import torch
from numpy.random import Generator

from shapefill.geometry.arrays import Array
from shapefill.geometry.shape import Shape
from shapefill.priors.volume.training.carving import Resolution, ShapeTensors, SpaceCarver
from shapefill.simulation.procedural.catalog import generate_procedural_mesh
from shapefill.training.dataset import TrainingSet
from shapefill.training.preparation import log_omitted_shapes
from shapefill.training.trainer import Trainer

CPU_CHUNK_SIZE, GPU_CHUNK_SIZE = 4, 32
MAX_HOST_BYTES = 4 * 2**30
GPU_MEMORY_FRACTION = 0.5
MIN_PROCEDURAL_COUNT = 256
PROCEDURAL = -1  # in place of an index into the dataset

logger = logging.getLogger(__name__)


class ShapeStore(NamedTuple):
    """The shapes, and on the host what sampling them needs."""

    tensors: ShapeTensors
    probabilities: Array  # (shapes,)
    may_topple: Array  # (shapes,)
    half_extents: Array  # (shapes, 3)
    dataset_shape_count: int  # the other shapes are procedural


def build_store(
    dataset: TrainingSet,
    indices: Array,
    procedural_fraction: float,
    resolution: Resolution,
    seconds: float,
    trainer: Trainer,
) -> ShapeStore:
    """Convert the shapes `indices` of `dataset`, and procedural ones, in about `seconds`.

    Procedural shapes get the total probability `procedural_fraction`. Each process has its own
    order, so together they cover more of a dataset that does not fit.
    """
    deadline, rng = time.monotonic() + seconds, trainer.rng
    order = interleave_procedural(indices, procedural_fraction, rng)
    device, samples = trainer.device, (resolution.point_count, 3)
    sizes = [(resolution.sdf_size,) * 3, samples, samples, (3,)]
    max_bytes = MAX_HOST_BYTES
    if device.type == "cuda":
        max_bytes = int(GPU_MEMORY_FRACTION * torch.cuda.mem_get_info(device)[0])
    capacity = min(len(order), max_bytes // (torch.half.itemsize * sum(map(math.prod, sizes))))
    storage = [torch.empty(capacity, *size, dtype=torch.half, device=device) for size in sizes]
    carver = SpaceCarver(resolution, device)
    chunk_size = CPU_CHUNK_SIZE if device.type == "cpu" else GPU_CHUNK_SIZE
    may_topple: list[bool] = []
    for chunk in batched(order[:capacity], chunk_size, strict=False):
        start = len(may_topple)
        if start and time.monotonic() > deadline:
            break
        trainer.progress("computing distance fields", start / capacity)
        meshes, flags = zip(*(load_mesh(dataset, index, rng) for index in chunk), strict=True)
        for target, values in zip(storage, carver.convert_meshes(meshes), strict=True):
            target[start : start + len(chunk)] = values
        may_topple += flags

    count = len(may_topple)
    omitted_count = int(np.count_nonzero(order[count:] != PROCEDURAL))
    if count < capacity:
        log_omitted_shapes(omitted_count)
    elif omitted_count:
        logger.warning(f"{omitted_count:,} shapes, chosen at random, do not fit in memory")
    tensors = ShapeTensors(*(tensor[:count] for tensor in storage))
    is_procedural = order[:count] == PROCEDURAL
    fraction = procedural_fraction if is_procedural.any() else 0
    weights = np.where(is_procedural, 0, dataset.compute_weights()[order[:count]])
    probabilities = (1 - fraction) * weights / weights.sum()
    probabilities[is_procedural] = fraction / is_procedural.sum().clip(min=1)
    half_extents = tensors.half_extents.float().cpu().numpy()
    stored_count = len(indices) - omitted_count
    return ShapeStore(tensors, probabilities, np.array(may_topple), half_extents, stored_count)


def interleave_procedural(indices: Array, fraction: float, rng: Generator) -> Array:
    """Return shuffled `indices` mixed with `PROCEDURAL`, which is `fraction` of every prefix.

    A small dataset is followed by more procedural shapes, up to `MIN_PROCEDURAL_COUNT`.
    """
    indices = rng.permutation(indices)
    if not fraction:
        return indices
    count = max(round(len(indices) * fraction / (1 - fraction)), MIN_PROCEDURAL_COUNT)
    positions = np.r_[np.arange(len(indices)) / (1 - fraction), (np.arange(count) + 0.5) / fraction]
    return np.r_[indices, np.full(count, PROCEDURAL)][positions.argsort()]


def load_mesh(dataset: TrainingSet, index: int, rng: Generator) -> tuple[Shape, bool]:
    """Return an upright mesh, and whether it may topple."""
    if index == PROCEDURAL:
        return generate_procedural_mesh(rng)
    return dataset.build_aligned_mesh(index), dataset.sources[index].may_topple
