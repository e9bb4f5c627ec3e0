"""ZODIAC's variance-preserving schedule, for time t from 0 (clean) to 1, and its DDIM sampler."""

from collections.abc import Callable
from itertools import pairwise

import torch
from torch import Tensor

TIME_FEATURE_COUNT = 9

type TimeDenoiser = Callable[[Tensor, Tensor], Tensor]
"""Predicts the clean sample from √ᾱ·x + √(1 − ᾱ)·ε and the scalar time t.

The denoiser of `solver` takes x + σ·ε and σ instead.
"""


def compute_scales(t: Tensor) -> tuple[Tensor, Tensor]:
    """Return the signal scale √ᾱ and the noise scale √(1 − ᾱ), where ᾱ = exp(−(10⁻⁴ + 10t²))."""
    exponent = -(1e-4 + 10 * t**2)
    return (exponent / 2).exp(), (-exponent.expm1()).sqrt()


def add_noise(clean: Tensor, t: Tensor, noise: Tensor) -> Tensor:
    """Return the forward process's sample at time `t`, for standard normal `noise`."""
    signal_scale, noise_scale = compute_scales(t)
    return signal_scale * clean + noise_scale * noise


def embed_time(t: Tensor) -> Tensor:
    """Return the (n, TIME_FEATURE_COUNT) embedding of (n,) times."""
    phase = t[:, None] * torch.tensor([1.5, 3.0, 6.0, 12.0], device=t.device)
    return torch.cat([compute_scales(t)[0][:, None], phase.sin(), phase.cos()], 1)


def sample_ddim(denoise: TimeDenoiser, noisy: Tensor, step_count: int) -> Tensor:
    """Run DDIM (Song et al. 2021) from `noisy` at t = 1. One step gives the posterior mean."""
    for t, next_t in pairwise(torch.linspace(1, 0, step_count + 1, device=noisy.device)):
        clean = denoise(noisy, t)
        signal_scale, noise_scale = compute_scales(t)
        noisy = add_noise(clean, next_t, (noisy - signal_scale * clean) / noise_scale)
    return clean
