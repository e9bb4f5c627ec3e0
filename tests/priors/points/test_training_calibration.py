"""The uncertainty regression, and the trials that it is fitted on."""

import numpy as np
import pytest
from point_clouds import CHAIR_TRUTH

import shapefill
from shapefill.completion.options import Options
from shapefill.completion.uncertainty import fit_uncertainty, predict_uncertainty
from shapefill.geometry.transforms import get_scale
from shapefill.priors.points.backend import PointsBackend
from shapefill.priors.points.calibration import run_trial


def test_regression_recovers_a_known_quantile():
    rng = np.random.default_rng(0)
    inputs = rng.uniform(0.02, 0.2, (20_000, 6))
    features, scale = np.column_stack([np.ones(20_000), np.log(inputs)]), inputs[:, 1]
    weights = fit_uncertainty(features, scale * rng.uniform(0, 2, 20_000))
    np.testing.assert_allclose(predict_uncertainty(features, weights), 1.8 * scale, rtol=0.1)


@pytest.mark.slow
def test_trial_features_reproduce_the_uncertainty_of_the_backends_completion():
    completions = []

    class RecordingBackend(PointsBackend):
        def run_inference(self, scan):
            completion, posterior = super().run_inference(scan)
            completions.append(completion)
            return completion, posterior

    prior, rng = shapefill.load_prior("chair"), np.random.default_rng(0)
    trial = run_trial(RecordingBackend(prior), CHAIR_TRUTH, "view", Options(up="z"), rng)
    (completion,) = completions
    fields = completion.shape.fields
    expected = fields["uncertainty"][fields["observed"] == 0] / get_scale(completion.pose)
    actual = predict_uncertainty(trial.features, prior.metadata.uncertainty.posed)
    np.testing.assert_allclose(actual, expected, rtol=1e-3)
    assert len(trial.generated_errors) == len(actual) == 2048 - len(trial.observed_errors)
