"""The surface density, and the refinement of points and poses by it."""

import numpy as np
import pytest
from point_clouds import sample_rectangle

from shapefill.completion.assembly import SurfaceEstimate, fill_missing_surface
from shapefill.geometry.distances import compute_nearest_distances
from shapefill.geometry.transforms import build_similarity
from shapefill.priors.points.inference.conditional import compute_pose_cost
from shapefill.priors.points.inference.ensemble import SampleEnsemble
from shapefill.priors.points.model.density import Density
from shapefill.priors.points.model.grid import splat_points
from shapefill.registration.search import PoseHypothesis

EXTENT = np.array([1.1, 0.8, 0.5])


def build_density(points):
    counts = splat_points(points[None] / EXTENT)[0]
    return Density(counts / len(points), EXTENT)


def test_density_samples_keep_each_part_fraction_without_the_splatting_blur():
    rng = np.random.default_rng(0)
    offsets = np.repeat([[0, 0, -0.2], [0, 0, 0.3]], [6000, 2000], axis=0)
    points = sample_rectangle(rng, 8000) + offsets
    density = build_density(points)
    samples = density.sample_points(4000, rng)
    assert np.mean(samples[:, 2] > 0) == pytest.approx(0.25, abs=0.01)
    assert np.mean(density.sample_points(4000, rng, sharpness=2)[:, 2] > 0) < 0.15
    assert samples[samples[:, 2] < 0, 2].std() < 0.6 * (2 * EXTENT[2] / 32)
    assert density.interpolate_at(points).min() > 0 == density.interpolate_at(np.zeros((1, 3)))[0]


@pytest.mark.parametrize("count", [1000, 20_000])
def test_refinement_covers_a_part_absent_from_the_samples_and_keeps_the_rest_planar(count):
    rng = np.random.default_rng(0)
    wheel = rng.uniform([0.45, -0.05, -0.25], [0.55, 0.05, 0], (400, 3))
    ensemble = SampleEnsemble(np.stack([sample_rectangle(rng, 1500) for _ in range(4)]))
    observed, generated = np.split(sample_rectangle(rng, count), 2)
    targets = np.concatenate([sample_rectangle(rng, 7600), wheel])
    refined = ensemble.refine_points(observed, generated, targets)
    assert refined.shape == generated.shape
    before, after = (compute_nearest_distances(wheel, cloud) for cloud in (generated, refined))
    assert after.mean() < 0.5 * before.mean()
    assert np.abs(refined[refined[:, 0] < 0.2, 2]).max() < 1e-9


@pytest.mark.parametrize("count", [None, 500])
def test_only_generated_points_are_refined(count):
    rng = np.random.default_rng(0)
    surface = sample_rectangle(rng, 4000)
    observed = surface[surface[:, 0] < 0]
    estimate = SurfaceEstimate(surface, lambda _, generated: generated + np.array([0, 0, 0.1]))
    indices, generated = fill_missing_surface(observed, len(observed), estimate, count, rng)
    assert (generated[:, 2] == 0.1).all()
    assert indices is None if count is None else len(indices) + len(generated) == count


def test_pose_cost_increases_with_entropy_and_error_but_not_with_scale():
    rng = np.random.default_rng(0)
    sharp, diffuse = (
        build_density(sample_rectangle(rng, 4000) + rng.normal(0, noise, (4000, 3)))
        for noise in (0, 0.03)
    )
    large, small = (PoseHypothesis(build_similarity(np.eye(3), scale), 0.1, 1) for scale in (3, 1))
    cost = compute_pose_cost(large, sharp)
    assert cost == compute_pose_cost(small, sharp) < compute_pose_cost(small, diffuse)
    assert compute_pose_cost(large._replace(error=0.11), sharp) > cost
