"""A fast deterministic sampler over any denoiser of x + σε."""

from collections.abc import Callable

import numpy as np

from shapefill.geometry.arrays import Array
from shapefill.models.devices import DeviceArray, to_device

type Denoiser = Callable[[DeviceArray, DeviceArray], DeviceArray]
"""Maps a batch of x + σε, and each one's σ as (batch,), to estimates of x."""


def build_karras_sigmas(
    step_count: int, max_sigma: float, min_sigma: float, rho: float = 7.0
) -> Array:
    """Return decreasing noise levels (Karras et al. 2022). A larger `rho` favors low levels."""
    return np.linspace(max_sigma ** (1 / rho), min_sigma ** (1 / rho), step_count) ** rho


def sample_dpmpp_2m(denoiser: Denoiser, noisy: DeviceArray, sigmas: Array) -> DeviceArray:
    """Denoise the batch `noisy` from sigmas[0] by DPM-Solver++(2M) (Lu et al. 2022).

    `denoiser` is called once for each of the decreasing `sigmas`.
    """
    levels = to_device(np.outer(sigmas, np.ones(len(noisy))), noisy.device)
    step_sizes = -np.diff(np.log(sigmas))
    clean = denoiser(noisy, levels[0])
    target = clean
    for step, step_size in enumerate(step_sizes, start=1):
        noisy = target + float(np.exp(-step_size)) * (noisy - target)
        previous, clean = clean, denoiser(noisy, levels[step])
        if step < len(step_sizes):
            target = clean + float(step_sizes[step] / (2 * step_size)) * (clean - previous)
    return clean
