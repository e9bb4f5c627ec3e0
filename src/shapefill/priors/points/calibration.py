"""Calibration of a point prior on validation shapes: its error, uncertainty and rejection limit."""

import time
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from msgspec import structs
from numpy.random import Generator

from shapefill.completion.options import Options
from shapefill.completion.preprocessing import preprocess_scan
from shapefill.completion.uncertainty import COVERAGE, fit_uncertainty
from shapefill.evaluation.scores import score_completion
from shapefill.geometry.arrays import Array, Points
from shapefill.geometry.distances import compute_nearest_distances
from shapefill.geometry.sampling import upsample_points
from shapefill.geometry.shape import Shape
from shapefill.geometry.transforms import get_scale, transform_points
from shapefill.priors.points.backend import PointsBackend
from shapefill.priors.points.config import PointsPrior, UncertaintyCalibration
from shapefill.priors.points.training.templates import build_templates
from shapefill.priors.trials import iterate_trials
from shapefill.simulation.objects import simulate_object_scan
from shapefill.training.trainer import Trainer

ALIGNED_MODES = ("view", "sparse", "cut")
MAX_TRIALS = 192
POINT_COUNT = 2048
ERROR_LIMIT_MARGIN = 1.15


class Trial(NamedTuple):
    """The completion of one simulated scan. Point errors are in the prior's units."""

    registration_error: float
    chamfer_distance: float
    scan_chamfer_distance: float
    features: Array  # (n, 7) of the generated points
    generated_errors: Array  # (n,)
    observed_errors: Array


def calibrate_prior(
    prior: PointsPrior,
    training: list[Points],
    validation: list[Points],
    seconds: float,
    trainer: Trainer,
) -> PointsPrior:
    """Return `prior` with its templates, calibration and measured error, in about `seconds`.

    `training` and `validation` hold (n, 3) clouds in the prior's frame.
    """
    start_time, rng = time.monotonic(), np.random.default_rng(trainer.seed)
    templates = build_templates(training, seconds / 3, prior.metadata.is_mirror_symmetric, rng)
    prior = replace(prior, arrays=prior.arrays | templates)
    # The validation clouds are in the prior's frame, not in that of the training files.
    backend = PointsBackend(replace(prior, metadata=structs.replace(prior.metadata, frame=None)))
    aligned_options = Options(pose="aligned", device=str(trainer.device))
    posed_options = Options(up="z", device=str(trainer.device))
    aligned, posed, lidar = list[Trial](), list[Trial](), list[Trial]()
    seconds -= time.monotonic() - start_time
    for index, truth in iterate_trials(validation, seconds, 1, MAX_TRIALS, trainer.progress):
        mode = ALIGNED_MODES[(index + index // len(validation)) % len(ALIGNED_MODES)]
        aligned.append(run_trial(backend, truth, mode, aligned_options, rng))
        posed.append(run_trial(backend, truth, "view", posed_options, rng))
        if index % 2:
            lidar.append(run_trial(backend, truth, "lidar", posed_options, rng))
    distances = {
        "held_back_cd": [trial.chamfer_distance for trial in aligned],
        "held_back_posed_cd": [trial.chamfer_distance for trial in posed],
        "scan_alone_cd": [trial.scan_chamfer_distance for trial in aligned],
    }
    quality = {key: round(float(np.mean(values)), 2) for key, values in distances.items()}
    card = {"quality": quality | {"held_back_scans": len(aligned)}}
    # LiDAR trials calibrate the uncertainty of sparse scans, but would inflate the rejection limit.
    errors = np.array([trial.registration_error for trial in aligned + posed])
    # Few trials estimate the tail poorly, so they get a wider margin.
    max_error = np.quantile(errors, 0.99) * (ERROR_LIMIT_MARGIN + 4 / len(errors))
    observed = np.quantile(np.concatenate([trial.observed_errors for trial in posed]), COVERAGE)
    weights = fit_regression_weights(aligned), fit_regression_weights(posed + lidar)
    metadata = structs.replace(
        prior.metadata,
        typical_error=round(float(np.quantile(errors, 0.75)), 4),
        max_error=round(float(max_error), 4),
        uncertainty=UncertaintyCalibration(*weights, round(float(observed), 4)),
    )
    return replace(prior, metadata=metadata, card=card)


def run_trial(
    backend: PointsBackend, truth: Points, mode: str, options: Options, rng: Generator
) -> Trial:
    """Simulate a scan of `truth`, complete it with `backend`, and measure the errors."""
    noise = 0.0 if options.aligned else 0.005
    scan_points = simulate_object_scan(Shape(truth), mode, rng, noise).points
    options = replace(options, points=POINT_COUNT, force=True, seed=int(rng.integers(2**63)))
    scan = preprocess_scan(Shape(scan_points), options)
    completion, posterior = backend.run_inference(scan)
    assert completion.shape
    points, is_observed = completion.shape.points, completion.shape.fields["observed"] == 1
    generated = transform_points(np.linalg.inv(completion.pose), points[~is_observed])
    # The spacing of a sparser truth would count as error.
    dense = np.concatenate([truth, upsample_points(truth, max(POINT_COUNT - len(truth), 0), rng)])
    errors = compute_nearest_distances(points, dense) / get_scale(completion.pose)
    return Trial(
        backend.get_registration(scan).error,
        score_completion(points, truth)["cd"],
        score_completion(scan_points, truth)["cd"],
        posterior.compute_features(generated),
        errors[~is_observed],
        errors[is_observed],
    )


def fit_regression_weights(trials: list[Trial]) -> list[float]:
    features = np.concatenate([trial.features[::4] for trial in trials])
    return fit_uncertainty(features, np.concatenate([t.generated_errors[::4] for t in trials]))
