"""DDIM on a Gaussian prior, whose denoiser is known exactly."""

import numpy as np
import pytest

from shapefill.diffusion.schedule import compute_scales, sample_ddim

MEAN, STD = 2.0, 0.5
NOISE = np.random.default_rng(0).standard_normal(4000)


def denoise_gaussian(noisy, t):
    alpha, sigma = compute_scales(t)
    return MEAN + alpha * STD**2 * (noisy - alpha * MEAN) / (alpha**2 * STD**2 + sigma**2)


def test_many_steps_sample_the_distribution():
    samples = sample_ddim(denoise_gaussian, NOISE, 200)
    assert (samples.mean(), samples.std()) == pytest.approx((MEAN, STD), abs=0.03)


def test_one_step_returns_the_mean():
    assert abs(sample_ddim(denoise_gaussian, NOISE, 1) - MEAN).max() < 0.01
