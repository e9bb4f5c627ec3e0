"""The default sampler, on a prior whose posterior is known."""

import numpy as np
import pytest
from scipy.special import logsumexp, softmax

from shapefill.priors.points.model.denoiser import FEATURE_COUNT, DensityPrediction, PointDenoiser
from shapefill.priors.points.model.grid import splat_points
from shapefill.priors.points.model.sampling import predict_surface_density, sample_point_clouds

SHARED_POINT = [0, 0, -0.5]


class TwoShapeDenoiser(PointDenoiser):
    """The exact density for two equally probable shapes: a shared point, and one left or right."""

    shapes = np.array([[SHARED_POINT, [x, 0, 0.5]] for x in (-0.5, 0.5)])

    def __init__(self):
        super().__init__([1.0, 1.0, 1.0], (8, 8, 32), blocks=0, point_width=64)
        self.load_weights(self.sample_weights(np.random.default_rng(0)), "cpu")
        self.call_count = 0

    def predict_density(self, points, sigma, conditioning=None):
        self.call_count += 1
        squared = np.square(points[:, None, :, None] - self.shapes[:, None]).sum(-1)
        evidence = logsumexp(-squared / (2 * sigma[:, None, None, None] ** 2), 3).sum(2)
        densities = splat_points(self.shapes) / 2
        if conditioning:
            evidence -= 1e9 * (conditioning.grid[:, None] * (densities == 0)).sum((2, 3, 4))
        density = np.tensordot(softmax(evidence, 1), densities, 1).astype(np.float32)
        features = np.zeros((len(points), 2, 2, 2, FEATURE_COUNT), np.float32)
        return DensityPrediction(np.log(density + 1e-30), features, sigma)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("scan", "min_fraction", "max_fraction"), [(SHARED_POINT, 0.25, 0.75), ([0.5, 0, 0.5], 1, 1)]
)
def test_shapes_are_sampled_with_their_posterior_probabilities(scan, min_fraction, max_fraction):
    rng = np.random.default_rng(0)
    clouds = sample_point_clouds(TwoShapeDenoiser(), np.array([scan]), 32, 64, 12, rng)
    is_right = clouds[..., 0].mean(axis=1) > 0
    assert min_fraction <= is_right.mean() <= max_fraction
    expected = TwoShapeDenoiser.shapes[is_right.astype(int)]
    distances = np.linalg.norm(clouds[:, :, None] - expected[:, None], axis=-1)
    assert np.quantile(distances.min(axis=2), 0.95) < 0.12
    assert 0.35 < distances.argmin(axis=2).mean() < 0.65


def test_density_covers_both_shapes_and_each_warm_started_sample_is_one_of_them():
    network, scan, rng = TwoShapeDenoiser(), np.array([SHARED_POINT]), np.random.default_rng(0)
    density = predict_surface_density(network, scan, np.array([[-1, 1, 1]]), rng, False)
    sides = np.round(2 * density.sample_points(1000, rng)[:, 0])
    fractions = [np.mean(sides == side) for side in (-1, 0, 1)]
    assert fractions == pytest.approx([0.25, 0.5, 0.25], abs=0.05)
    clouds = sample_point_clouds(network, scan, 8, 64, 5, rng, initial_density=density)
    assert np.abs(clouds[..., 0].mean(axis=1)).min() > 0.12


def test_last_two_steps_reuse_the_prediction():
    network = TwoShapeDenoiser()
    sample_point_clouds(network, np.zeros((1, 3)), 2, 64, 7, np.random.default_rng(0))
    assert network.call_count == 5
