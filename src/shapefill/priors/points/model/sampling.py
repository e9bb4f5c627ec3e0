"""The default sampler: a few deterministic steps, conditioned on the scan."""

from collections.abc import Sequence

import numpy as np
from numpy.random import Generator

from shapefill.diffusion.solver import build_karras_sigmas, sample_dpmpp_2m
from shapefill.geometry.arrays import Array, Points
from shapefill.models.devices import DeviceArray, to_device, to_numpy
from shapefill.priors.points.model.denoiser import SIGMA_DATA, GridConditioning, PointDenoiser
from shapefill.priors.points.model.density import Density
from shapefill.priors.points.model.grid import compute_log_softmax

UNCONDITIONAL_MAX_SIGMA = 5.0
CONDITIONAL_MAX_SIGMA = 3.5  # the scan already determines the coarsest structure
WARM_START_SIGMA = 0.5  # masks most of the difference between one shape and a density over many
MIN_SIGMA = 0.018
# With few input points, the UNet commits to one shape late, when it can resolve that shape's
# detail. Its prediction denoises all the other points too.
UNET_POINT_COUNT = 512
SHARPENING_SIGMA, SHARPNESS = 0.2, 1.5  # sharpening at a higher σ removes points from thin parts
REUSE_SIGMA = 0.07  # about a cell's width; below it, a new prediction only erodes sparse parts
UNINFORMATIVE_SIGMA = 20.0
MAX_BATCH_SIZE = 16


def build_conditioning(
    network: PointDenoiser, scans: Sequence[Points], is_pose_estimated: bool
) -> GridConditioning:
    flags = to_device(np.full(len(scans), is_pose_estimated), network.device)
    return network.encode_scans(to_device(scans, network.device), flags)


def sample_point_clouds(
    network: PointDenoiser,
    scan: Points | None,
    count: int,
    point_count: int,
    step_count: int,
    rng: Generator,
    is_pose_estimated: bool = False,
    initial_density: Density | None = None,
) -> Points:
    """Return (count, point_count, 3) complete shapes in the prior's frame.

    Without an (n, 3) `scan` they are unconditional. With `is_pose_estimated` they need not be
    centered. A warm start from `initial_density` needs fewer steps, and its samples vary less.
    """
    conditioning = None if scan is None else build_conditioning(network, [scan], is_pose_estimated)
    max_sigma = UNCONDITIONAL_MAX_SIGMA if scan is None else CONDITIONAL_MAX_SIGMA
    max_sigma = WARM_START_SIGMA if initial_density else max_sigma
    sigmas, batches = build_karras_sigmas(step_count, max_sigma, MIN_SIGMA), []
    reuse_sigma = min(REUSE_SIGMA, float(sigmas[-2]))
    prediction = None

    def denoise_points(noisy: DeviceArray, sigma: DeviceArray) -> DeviceArray:
        nonlocal prediction
        if prediction is None or sigma[0] > reuse_sigma:
            prediction = network.predict_density(noisy[:, :UNET_POINT_COUNT], sigma, conditioning)
            if sigma[0] < SHARPENING_SIGMA:
                log_density = compute_log_softmax(SHARPNESS * prediction.log_density, (1, 2, 3))
                prediction = prediction._replace(log_density=log_density)
        return network.denoise_points(noisy, prediction._replace(sigma=sigma))

    for offset in range(0, count, MAX_BATCH_SIZE):
        batch_size = min(count - offset, MAX_BATCH_SIZE)
        noise = rng.standard_normal((batch_size, point_count, 3), np.float32)
        if initial_density:
            clouds = [initial_density.sample_points(point_count, rng) for _ in noise]
            noisy = max_sigma * noise + np.stack(clouds)
        else:
            noisy = np.hypot(max_sigma, SIGMA_DATA) * noise
        clean = sample_dpmpp_2m(denoise_points, to_device(noisy, network.device), sigmas)
        batches.append(to_numpy(clean))
    return np.concatenate(batches)


def predict_surface_density(
    network: PointDenoiser, scan: Points, symmetries: Array, rng: Generator, is_pose_estimated: bool
) -> Density:
    """Return the density over all shapes consistent with an (n, 3) `scan` in the prior's frame.

    At `UNINFORMATIVE_SIGMA` the prediction depends on the scan alone, so one call suffices. It is
    averaged over the reflections with (s, 3) signs `symmetries`, which reduces the network's bias.
    """
    signs = np.concatenate([np.ones((1, 3)), symmetries])
    noise = to_device(rng.standard_normal((len(signs), UNET_POINT_COUNT, 3)), network.device)
    sigma = to_device(np.full(len(signs), UNINFORMATIVE_SIGMA), network.device)
    conditioning = build_conditioning(network, list(signs[:, None] * scan), is_pose_estimated)
    prediction = network.predict_density(UNINFORMATIVE_SIGMA * noise, sigma, conditioning)
    grids = [
        np.flip(grid, tuple(np.flatnonzero(sign < 0)))
        for grid, sign in zip(np.exp(to_numpy(prediction.log_density)), signs, strict=True)
    ]
    return Density(np.mean(grids, axis=0), np.array(network.extent, np.float32))
