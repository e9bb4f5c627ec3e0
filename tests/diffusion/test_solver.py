"""DPM-Solver++, on a distribution whose probability flow is known."""

import numpy as np

from shapefill.diffusion.solver import build_karras_sigmas, sample_dpmpp_2m


def test_solver_follows_the_exact_flow_of_a_gaussian():
    def denoise_gaussian(noisy, sigma):
        return noisy / (1 + sigma[:, None] ** 2)

    noisy = 20 * np.random.default_rng(0).standard_normal((4, 100))
    clean = sample_dpmpp_2m(denoise_gaussian, noisy, build_karras_sigmas(40, 20, 0.01))
    np.testing.assert_allclose(clean, noisy / 401**0.5, rtol=0.01, atol=0)
