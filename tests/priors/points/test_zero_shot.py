"""Completion by NSDS, with the shipped chair prior."""

import numpy as np
import pytest
from point_clouds import CHAIR_SCAN, CHAIR_TRUTH, compute_chair_cd

import shapefill
from shapefill import Nsds
from shapefill.geometry.distances import compute_nearest_distances
from shapefill.geometry.transforms import MIRROR
from shapefill.priors.points.inference import zero_shot
from shapefill.priors.points.model.denoiser import PointDenoiser

pytestmark = pytest.mark.slow
CHAIR_PRIOR = shapefill.load_prior("chair")
LEFT_HALF = CHAIR_TRUTH[CHAIR_TRUTH[:, 1] > 0.05][:1500]


@pytest.fixture(autouse=True)
def forbid_conditioning(monkeypatch):
    monkeypatch.delattr(PointDenoiser, "encode_scans")


@pytest.fixture
def sampler_calls(monkeypatch):
    """Record the scan and the settings of each `sample_nsds` call, and return true surfaces."""
    calls = []

    def record_call(denoiser, scan, rng, settings, count, *_):
        calls.append((scan, settings))
        return rng.choice(CHAIR_TRUTH, (count, settings.points)).astype(np.float32)

    monkeypatch.setattr(zero_shot, "sample_nsds", record_call)
    return calls


def compute_coverage(result):
    errors = compute_nearest_distances(result.points[~result.observed], CHAIR_TRUTH)
    return np.mean(errors <= result.uncertainty[~result.observed])


@pytest.mark.parametrize("hint", [{"pose": "aligned"}, {"up": "z"}])
def test_tuned_method_completes_a_chair(hint):
    result = shapefill.complete(
        CHAIR_SCAN, CHAIR_PRIOR, method="nsds", points=2048, samples=2, **hint
    )
    assert compute_chair_cd(result.points) < min(12, 0.5 * compute_chair_cd(CHAIR_SCAN))
    assert compute_coverage(result) > 0.75
    first, second = result.samples
    assert not np.array_equal(first.points, second.points)


def test_uncertainty_of_one_run_bounds_its_error():
    method = Nsds(steps=6, loops=1, points=256)
    result = shapefill.complete(CHAIR_SCAN, CHAIR_PRIOR, method=method, pose="aligned")
    assert compute_coverage(result) > 0.99


def test_paper_method_has_no_departures(sampler_calls):
    shapefill.complete(LEFT_HALF, CHAIR_PRIOR, method="nsds-paper", pose="aligned", force=True)
    ((scan, settings),) = sampler_calls
    assert settings == Nsds()
    assert len(np.unique(scan, axis=0)) == len(scan) == 1024
    assert compute_nearest_distances(scan, LEFT_HALF).max() < 1e-5


@pytest.mark.parametrize("point_count", [40, 1500])
def test_scan_and_mirror_image_replace_the_requested_fraction(sampler_calls, point_count):
    observed, method = LEFT_HALF[:point_count], Nsds(points=400, scan_fraction=0.75, mirror=True)
    shapefill.complete(observed, CHAIR_PRIOR, method=method, pose="aligned", force=True)
    ((scan, _),) = sampler_calls
    assert len(scan) == 300 and 0.4 < np.mean(scan[:, 1] < 0) < 0.6
    symmetric = np.concatenate([observed, observed * MIRROR])
    assert compute_nearest_distances(scan, symmetric).max() < 1e-5


def test_mirror_image_in_free_space_is_not_observed(sampler_calls):
    x, z = np.mgrid[-0.4:0.4:40j, -0.4:0.4:40j].reshape(2, -1)
    panel = np.column_stack([x, 0.3 + 0.4 * x**2, z])
    # From y < 0, the sensor sees the panel through the space of its mirror image.
    for sensor in ("0,3,0", "0,-3,0"):
        options = {"pose": "aligned", "sensor": sensor, "force": True}
        shapefill.complete(panel, CHAIR_PRIOR, method="nsds", **options)
    hidden_fraction, free_fraction = (np.mean(scan[:, 1] < 0) for scan, _ in sampler_calls)
    assert free_fraction < 0.7 * hidden_fraction
