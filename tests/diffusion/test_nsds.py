"""NSDS, on a prior whose posterior is known."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from shapefill import InputError, Nsds, sample_nsds

STD = 0.3


def denoise_gaussian(noisy, sigma):
    """The exact denoiser for points from N(center, STD²), with a center from N(0, STD²)."""
    variance = sigma[:, None, None] ** 2
    center = noisy.mean(1, keepdims=True) / (1 + (1 + variance / STD**2) / noisy.shape[1])
    return center + STD**2 / (STD**2 + variance) * (noisy - center)


def create_generator(seed=0):
    return np.random.default_rng(seed)


@pytest.mark.slow
@pytest.mark.parametrize(("dynamic", "scale"), [(True, 0.33), (False, 1.0)])
def test_unobserved_points_follow_the_posterior(dynamic, scale):
    def denoise_scaled(noisy, sigma):
        return scale * denoise_gaussian(noisy / scale, sigma / scale)

    scan = create_generator(1).normal([0.3, -0.2, 0.1], STD, (64, 3))
    settings = Nsds(points=128, dynamic=dynamic)
    clouds = sample_nsds(denoise_scaled, scale * scan, create_generator(), settings, 8, scale)
    clouds = clouds / scale
    errors = np.linalg.norm(clouds.mean(1) - scan.mean(0), axis=1)
    # The posterior's center is the scan's mean, to within STD / 8. The prior's is 0.6 away.
    assert np.median(errors) < (0.2 if dynamic else 0.1)
    assert 0.6 * STD < clouds.std(1).mean() < 1.2 * STD


@pytest.mark.slow
def test_paper_settings_call_the_denoiser_2900_times():
    sigmas = []

    def record_sigma(noisy, sigma):
        sigmas.append(float(sigma[0]))
        return noisy

    sample_nsds(record_sigma, np.zeros((2, 3)), create_generator(), Nsds(points=4))
    assert len(sigmas) == 2900
    assert sigmas[0] == pytest.approx(157.4, rel=1e-3)
    assert sigmas[900] == sigmas[2800] == pytest.approx(0.3388, rel=1e-3)
    assert sigmas[-1] == pytest.approx(0.01, rel=1e-3)


def run_algorithm_1(scan, generator, loops, level, interval, points):
    """The paper's pseudocode, with explicit matrices whose rows are distinct."""
    betas = [0, *np.linspace(1e-4, 0.02, 1000).tolist()]
    alpha_bars = (1 - np.array(betas)).cumprod(0).tolist()
    identity = np.eye(points)

    def sample_noise():
        return generator.standard_normal((points, 3), np.float32).astype(float)

    def run_step(x, t):
        beta, alpha_bar, previous = betas[t], alpha_bars[t], alpha_bars[t - 1]
        sigma = np.array([(1 / alpha_bar - 1) ** 0.5])
        clean = denoise_gaussian(x[None] / alpha_bar**0.5, sigma)[0]
        if t <= level and (t - 1) % interval == 0:
            columns = []
            for distances in cdist(scan, clean):
                columns.append(next(j for j in distances.argsort().tolist() if j not in columns))
            inverse = np.linalg.pinv(identity[columns])
            clean = inverse @ scan + (identity - inverse @ identity[columns]) @ clean
        mean = previous**0.5 * beta * clean + (1 - beta) ** 0.5 * (1 - previous) * x
        variance = beta * (1 - previous) / (1 - alpha_bar)
        return mean / (1 - alpha_bar) + variance**0.5 * sample_noise()

    x = sample_noise()
    for t in range(1000, level, -1):
        x = run_step(x, t)
    for loop in range(loops):
        if loop:
            x = alpha_bars[level] ** 0.5 * x + (1 - alpha_bars[level]) ** 0.5 * sample_noise()
        for t in range(level, 0, -1):
            x = run_step(x, t)
    return x


@pytest.mark.slow
def test_settings_without_departures_equal_algorithm_1():
    scan = create_generator(1).normal(0, 0.1, (5, 3))
    parameters = {"loops": 3, "level": 35, "interval": 10, "points": 12}
    (cloud,) = sample_nsds(denoise_gaussian, scan, create_generator(), Nsds(**parameters))
    expected = run_algorithm_1(scan, create_generator(), **parameters)
    np.testing.assert_allclose(cloud, expected, rtol=1e-7, atol=1e-7)


@pytest.mark.parametrize("dynamic", [True, False])
def test_every_scan_point_is_in_every_cloud(dynamic):
    # All of this scan has the same nearest point in a cloud.
    scan = create_generator(1).normal(3, 0.01, (20, 3))
    settings = Nsds(loops=2, steps=12, points=32, dynamic=dynamic, second_order=True)
    clouds = sample_nsds(denoise_gaussian, scan, create_generator(), settings, count=3)
    assert (clouds[:, None] == scan[:, None]).all(3).any(2).all()


@pytest.mark.parametrize("level", [5, 100, 800])
def test_short_schedule_descends_from_start_and_loops_from_level(level):
    def record_sigmas(**settings):
        sigmas = []

        def record_sigma(noisy, sigma):
            sigmas.append(float(sigma[0]))
            return noisy

        sample_nsds(record_sigma, np.zeros((2, 3)), create_generator(), Nsds(points=4, **settings))
        return sigmas

    alpha_bars = (1 - np.linspace(1e-4, 0.02, 1000)).cumprod(0)
    start_sigma, level_sigma = np.sqrt(1 / alpha_bars[[799, level - 1]] - 1)
    once, twice = (record_sigmas(start=800, steps=10, level=level, loops=n) for n in (1, 2))
    assert len(once) in (10, 11) and once == sorted(set(once), reverse=True)
    assert once[0] == pytest.approx(start_sigma)
    assert twice == once + [sigma for sigma in once if sigma < level_sigma * 1.001]
    assert twice[len(once)] == pytest.approx(level_sigma)


def test_second_order_steps_lose_less_variance():
    def compute_std_error(second_order):
        settings = Nsds.create_tuned(second_order=second_order)
        clouds = sample_nsds(
            denoise_gaussian, np.zeros((1, 3)), create_generator(), settings, 4, STD
        )
        return abs(clouds.std(1).mean() / STD - 1)

    assert compute_std_error(True) < 0.5 * compute_std_error(False)


def test_scan_as_large_as_the_cloud_is_rejected():
    with pytest.raises(InputError, match=r"has 4 points; NSDS needs fewer than `Nsds\.points`, 4"):
        sample_nsds(denoise_gaussian, np.zeros((4, 3)), create_generator(), Nsds(points=4))


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("loops", 0),
        ("loops", "2"),
        ("level", 1001),
        ("points", 1),
        ("denoiser", "chair"),
        ("start", 1001),
        ("steps", 1),
        ("runs", 0),
        ("scan_fraction", 1),
        ("scan_fraction", "0.4"),
        ("mirror", "y"),
    ],
)
def test_invalid_setting_is_named_with_its_value(name, value):
    with pytest.raises(InputError, match=rf"`Nsds\.{name}` .* not {value!r}"):
        Nsds(**{name: value})
