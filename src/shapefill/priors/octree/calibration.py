"""Calibration of a trained octree prior on validation shapes: uncertainty, limits and error."""

from contextlib import suppress
from dataclasses import replace

import numpy as np
from msgspec import structs
from scipy.spatial.transform import Rotation

from shapefill.completion.options import Options
from shapefill.completion.preprocessing import PreprocessedScan
from shapefill.completion.uncertainty import fit_uncertainty
from shapefill.errors import InputError, NoFit
from shapefill.evaluation.scores import PROTOCOLS, sample_evaluation_points, score_completion
from shapefill.geometry.arrays import Points
from shapefill.geometry.distances import compute_nearest_distances
from shapefill.geometry.shape import Shape
from shapefill.geometry.transforms import build_similarity, transform_points
from shapefill.priors.octree.config import Calibration, OctreePrior
from shapefill.priors.octree.inference.completion import run_inference
from shapefill.priors.octree.inference.normalization import MIN_SCAN_POINTS
from shapefill.priors.octree.inference.pose_scoring import REJECTION_REASONS
from shapefill.priors.octree.inference.registration import get_registration
from shapefill.priors.octree.training.examples import ExampleGenerator
from shapefill.priors.trials import iterate_trials
from shapefill.training.trainer import Trainer

MIN_TRIALS, MAX_TRIALS = 4, 160
TRUTH_POINT_COUNT = 16_384
LIMIT_FACTOR = 2.5  # a limit exceeds the median by this multiple of (90th percentile - median)


def run_trial(scan: Points, truth: Points, prior: OctreePrior, device: str) -> tuple:
    """Complete `scan` without rejection, or raise NoFit.

    Return the uncertainty's features and its errors in cells, the Chamfer distances of the
    completion and of the scan, and the rejection scores.
    """
    options = Options(force=True, device=device)
    registration = get_registration(PreprocessedScan(Shape(scan), options), prior)
    inference = run_inference(registration, validate=False)
    pose, mesh, protocol = inference.scored_pose, inference.mesh, PROTOCOLS["spine"]
    truth = transform_points(np.linalg.inv(pose.pose), truth)
    field, vertices = inference.uncertainty, mesh.points[::10]
    features, offsets = field.query_features(vertices)
    errors = ((compute_nearest_distances(vertices, truth) - offsets) / field.cell_size).clip(0.05)
    clouds = sample_evaluation_points(mesh), pose.scan
    distances = [score_completion(cloud, truth, protocol)["cd"] for cloud in clouds]
    return features, errors, *distances, pose.rejection_scores


def calibrate_prior(
    prior: OctreePrior, validation: ExampleGenerator, seconds: float, trainer: Trainer
) -> OctreePrior:
    """Return `prior` with its calibration and its validation error, measured for `seconds`."""
    rng, device, trials = validation.rng, str(trainer.device), []
    shapes = iterate_trials(validation.shapes, seconds, MIN_TRIALS, MAX_TRIALS, trainer.progress)
    for _, shape in shapes:
        example = validation.build_example(shape)
        scan = validation.simulate_scan(example)
        pose = build_similarity(Rotation.random(rng=rng).as_matrix())
        truth = transform_points(pose, rng.permutation(example.surface[0])[:TRUTH_POINT_COUNT])
        if len(scan) >= MIN_SCAN_POINTS:
            with suppress(NoFit):
                trials.append(run_trial(transform_points(pose, scan), truth, prior, device))
    if not trials:
        raise InputError("the prior completes no validation shape; increase `minutes`")

    features, errors, distances, scan_distances, scores = zip(*trials, strict=True)
    limits, min_margin = {}, 0.1 + 1 / len(trials)  # relative to the median
    for key in REJECTION_REASONS:
        median, high = np.quantile([score[key] for score in scores], [0.5, 0.9])
        margin = max(high - median, min_margin * median)
        limits[key] = round(float(median + LIMIT_FACTOR * margin), 5)
    if not prior.metadata.is_spine:  # part of a smooth organ can itself be nearly a quadric
        limits["plainness"] *= 2
    weights = fit_uncertainty(np.concatenate(features), np.concatenate(errors))
    quality = {
        "held_back_shapes": len(validation.shapes),
        "held_back_scans": len(trials),
        "held_back_cd": round(float(np.median(distances)), 2),
        "scan_alone_cd": round(float(np.median(scan_distances)), 2),
    }
    metadata = structs.replace(prior.metadata, calibration=Calibration(weights, limits))
    return replace(prior, metadata=metadata, card={"quality": quality})
