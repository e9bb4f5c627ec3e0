"""The posterior mean of a scan's occupancy, and samples from the posterior."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from numpy.random import Generator
from scipy.special import softmax

from shapefill.completion.preprocessing import NormalizedCloud
from shapefill.diffusion.solver import build_karras_sigmas, sample_dpmpp_2m
from shapefill.geometry.arrays import Array
from shapefill.geometry.transforms import build_similarity, get_rotation
from shapefill.priors.volume.inference.frames import (
    MIN_UP_LENGTH,
    MIRRORS,
    UP_ROTATIONS,
    GridFrame,
    build_initial_frame,
    fit_frame,
)
from shapefill.priors.volume.inference.occupancy import Occupancy, create_denoiser, predict_means
from shapefill.priors.volume.inference.viewpoint import estimate_sensor
from shapefill.priors.volume.model.denoiser import VolumeDenoiser, get_sigma_scale

UP_TEMPERATURE = 0.05  # of the expected IoU, which weights the hypotheses of up
SAMPLE_STEPS, MAX_SIGMA, MIN_SIGMA = 8, 100.0, 2.0


def infer_means(
    network: VolumeDenoiser, clouds: Sequence[NormalizedCloud]
) -> list[tuple[NormalizedCloud, Occupancy]]:
    """Return each cloud with the hints that conditioned it, and its posterior mean.

    The first pass runs on a grid around the scan. Each later pass runs on the axes and the box of
    the previous prediction.
    """
    size = network.framing_grid_size
    clouds = [drop_wall_hints(network, cloud) for cloud in clouds]
    if not network.has_view_inputs:
        clouds = [replace(cloud, support_plane=None) for cloud in clouds]
    frames = [build_initial_frame(c.points, c.hints, c.support_plane) for c in clouds]
    means = predict_means(network, clouds, frames, size)
    means = predict_means(network, clouds, list(map(refit_frame, clouds, means, strict=True)), size)
    clouds = list(map(add_estimated_sensor, clouds, means, strict=True))
    frames = list(map(refit_frame, clouds, means, strict=True))
    if not network.has_two_grids:
        return [(c, predict_ensemble(network, c, f)) for c, f in zip(clouds, frames, strict=True)]
    frames = [
        frame if frame.is_upright else refit_frame(cloud, predict_ensemble(network, cloud, frame))
        for cloud, frame in zip(clouds, frames, strict=True)
    ]
    return list(zip(clouds, predict_means(network, clouds, frames, network.grid_size), strict=True))


def drop_wall_hints(network: VolumeDenoiser, cloud: NormalizedCloud) -> NormalizedCloud:
    """Return `cloud` without an inferred up and its plane, if the object is upright along it."""
    if not cloud.is_up_inferred:
        return cloud
    unhinted = replace(cloud, hints=cloud.hints._replace(upright=False), support_plane=None)
    frame = build_initial_frame(cloud.points, unhinted.hints, None)
    for _ in range(2):
        (mean,) = predict_means(network, [unhinted], [frame], network.framing_grid_size)
        frame = refit_frame(unhinted, mean)._replace(is_upright=False)
    up = mean.up @ get_rotation(mean.frame.to_grid)
    return unhinted if np.linalg.norm(up[:2]) > MIN_UP_LENGTH else cloud


def refit_frame(cloud: NormalizedCloud, mean: Occupancy) -> GridFrame:
    return fit_frame(mean.frame, mean.probability, mean.up, cloud.hints)


def add_estimated_sensor(cloud: NormalizedCloud, mean: Occupancy) -> NormalizedCloud:
    """Return `cloud` with a sensor, if it had none and one viewpoint explains it."""
    if cloud.hints.sensor is not None or cloud.views:
        return cloud
    direction = mean.sensor_direction @ get_rotation(mean.frame.to_grid)
    return replace(
        cloud, hints=cloud.hints._replace(sensor=estimate_sensor(cloud.uniform_points, direction))
    )


def predict_ensemble(
    network: VolumeDenoiser, cloud: NormalizedCloud, frame: GridFrame
) -> Occupancy:
    """Average the predictions for mirror images of `frame` or, if up is unknown, for each axis up.

    The result is in the frame of the member that leaves the network most certain.
    """
    symmetries = MIRRORS if frame.is_upright else UP_ROTATIONS
    frames = [GridFrame(build_similarity(one) @ frame.to_grid, True, True) for one in symmetries]
    members = predict_means(network, [cloud] * len(frames), frames, network.framing_grid_size)
    scores = np.array([member.expected_iou for member in members]) * (not frame.is_upright)
    weights, best = softmax(scores / UP_TEMPERATURE).astype(np.float32), int(scores.argmax())
    grids = [
        [permute_grid(grid, symmetries[best] @ one.T) for grid in (m.probability, m.quantile)]
        for m, one in zip(members, symmetries, strict=True)
    ]
    probability, quantile = np.tensordot(weights, grids, 1)
    return members[best]._replace(probability=probability, quantile=quantile)


def permute_grid(grid: Array, matrix: Array) -> Array:
    """Return the (n, n, n) `grid` moved by a (3, 3) signed permutation about its center."""
    axes = np.abs(matrix).argmax(axis=1)
    return np.flip(grid.transpose(axes), tuple(np.flatnonzero(matrix.sum(axis=1) < 0)))


def sample_occupancy(
    network: VolumeDenoiser,
    cloud: NormalizedCloud | None,
    frame: GridFrame,
    mean: Array | float,
    rng: Generator,
) -> Array:
    """Return one (n, n, n) sample given `cloud`, starting from the posterior `mean` plus noise."""
    scale = get_sigma_scale(network.grid_size)
    sigmas = build_karras_sigmas(SAMPLE_STEPS, MAX_SIGMA * scale, MIN_SIGMA * scale)
    noise = rng.standard_normal((1, *(network.grid_size,) * 3))
    noisy = torch.from_numpy(2 * mean + float(sigmas[0]) * noise).to(network.unet.stem.weight)
    sample = sample_dpmpp_2m(create_denoiser(network, cloud, frame), noisy, sigmas)
    return sample[0].cpu().numpy() / 2
