"""ZODIAC's variance-preserving schedule, for time t from 0 (clean) to 1, and its DDIM sampler."""

import math
from collections.abc import Callable
from itertools import pairwise

import numpy as np

from shapefill.models.devices import DeviceArray, get_namespace, to_device

TIME_FEATURE_COUNT = 9

type TimeDenoiser = Callable[[DeviceArray, float], DeviceArray]
"""Predicts the clean sample from √ᾱ·x + √(1 − ᾱ)·ε and the time t.

The denoiser of `solver` takes x + σ·ε and σ instead.
"""


def compute_scales(t: DeviceArray | float) -> tuple[DeviceArray, DeviceArray]:
    """Return the signal scale √ᾱ and the noise scale √(1 − ᾱ), where ᾱ = exp(−(10⁻⁴ + 10t²))."""
    alpha_bar = math.e ** -(1e-4 + 10 * t**2)
    return alpha_bar**0.5, (1 - alpha_bar) ** 0.5


def add_noise(clean: DeviceArray, t: DeviceArray | float, noise: DeviceArray) -> DeviceArray:
    """Return the forward process's sample at time `t`, for standard normal `noise`."""
    signal_scale, noise_scale = compute_scales(t)
    return signal_scale * clean + noise_scale * noise


def embed_time(t: DeviceArray) -> DeviceArray:
    """Return the (n, TIME_FEATURE_COUNT) embedding of (n,) times."""
    xp, phase = get_namespace(t.device), t[:, None] * to_device([1.5, 3, 6, 12], t.device)
    return xp.concat([compute_scales(t)[0][:, None], xp.sin(phase), xp.cos(phase)], axis=1)


def sample_ddim(denoise: TimeDenoiser, noisy: DeviceArray, step_count: int) -> DeviceArray:
    """Run DDIM (Song et al. 2021) from `noisy` at t = 1. One step gives the posterior mean."""
    for t, next_t in pairwise(np.linspace(1, 0, step_count + 1).tolist()):
        clean = denoise(noisy, t)
        signal_scale, noise_scale = compute_scales(t)
        noisy = add_noise(clean, next_t, (noisy - signal_scale * clean) / noise_scale)
    return clean
