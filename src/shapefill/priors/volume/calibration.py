"""Measurement of a volume prior's error and uncertainty on validation meshes."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.random import Generator

from shapefill.completion.options import Options
from shapefill.completion.preprocessing import preprocess_scan
from shapefill.completion.uncertainty import fit_uncertainty
from shapefill.errors import InputError, NoFit
from shapefill.evaluation.scores import score_completion
from shapefill.geometry.arrays import Array
from shapefill.geometry.distances import compute_diagonal, compute_nearest_distances
from shapefill.geometry.sampling import sample_rows, sample_surface
from shapefill.geometry.shape import Shape
from shapefill.geometry.transforms import get_scale
from shapefill.meshing.pipeline import build_mesh
from shapefill.priors.trials import iterate_trials
from shapefill.priors.volume.backend import VolumeBackend
from shapefill.priors.volume.config import VolumeMetadata, VolumePrior
from shapefill.simulation.objects import simulate_object_scan
from shapefill.training.trainer import Trainer

MIN_TRIALS, MAX_TRIALS = 2, 192
MAX_NOISE, MAX_DRIFT = 0.008, 0.03  # in the object's radii
DRIFT_FREQUENCY = 2.0
TRUTH_POINT_COUNT, VERTEX_COUNT = 50_000, 500


def calibrate_prior(
    prior: VolumePrior, validation_meshes: Sequence[Shape], seconds: float, trainer: Trainer
) -> VolumePrior:
    """Return `prior` with a calibrated uncertainty and its measured error, in about `seconds`.

    `validation_meshes` have +Z up. Half of their simulated scans come with up and the sensor.
    """
    backend = VolumeBackend(replace(prior, metadata=VolumeMetadata()))
    trials, rng, progress = [], np.random.default_rng(trainer.seed), trainer.progress
    for index, mesh in iterate_trials(validation_meshes, seconds, MIN_TRIALS, MAX_TRIALS, progress):
        try:
            trials.append(run_trial(backend, mesh, index % 2 == 0, str(trainer.device), rng))
        except InputError, NoFit:  # a view with too few points, or an empty prediction
            continue
    if not trials:
        raise InputError("the prior completes no validation shape: increase `minutes`")
    distances, quantiles, errors = zip(*trials, strict=True)
    distance, scan_distance = (round(float(mean), 2) for mean in np.mean(distances, axis=0))
    counts = {"held_back_shapes": len(validation_meshes), "held_back_scans": len(trials)}
    quality = counts | {"held_back_cd": distance, "scan_alone_cd": scan_distance}
    card = prior.card | {"quality": prior.card.get("quality", {}) | quality}
    metadata, log_quantiles = VolumeMetadata(), np.log(np.concatenate(quantiles))
    if len(log_quantiles):
        features = np.column_stack([np.ones(len(log_quantiles)), log_quantiles])
        intercept, slope = fit_uncertainty(features, np.concatenate(errors))
        metadata = VolumeMetadata(uncertainty_weights=(intercept, slope))
    return replace(prior, metadata=metadata, card=card)


def run_trial(
    backend: VolumeBackend, truth: Shape, has_hints: bool, device: str, rng: Generator
) -> tuple[list[float], Array, Array]:
    """Complete a simulated view of the mesh `truth` with `backend`.

    Return the Chamfer distances of the completion and of the scan, and the predicted quantiles and
    the errors of generated vertices, in voxels.
    """
    scan = simulate_object_scan(truth, "view", rng, rng.uniform(0, MAX_NOISE))
    points, radius = scan.points, compute_diagonal(truth.points) / 2
    phases = points @ rng.normal(0, DRIFT_FREQUENCY / radius, (3, 3)) + rng.uniform(0, 2 * np.pi, 3)
    drift = rng.uniform(0, MAX_DRIFT) * radius * np.sin(phases)  # a depth sensor's systematic error
    scan = Shape(points + drift, sensor=scan.sensor if has_hints else None)
    options = Options(up="z" if has_hints else None, force=True, device=device)
    solid = backend.complete_scan(preprocess_scan(scan, options)).solid
    assert solid
    mesh = build_mesh(solid, scan, np.ones(len(scan.points), bool), None)
    true_points, points = (sample_surface(s, TRUTH_POINT_COUNT, rng)[0] for s in (truth, mesh))
    generated = sample_rows(np.flatnonzero(mesh.fields["observed"] == 0), VERTEX_COUNT, rng)
    voxel_size = solid.sdf.spacing * get_scale(solid.pose)
    distances = [score_completion(cloud, true_points)["cd"] for cloud in (points, scan.points)]
    quantiles = mesh.fields["uncertainty"][generated] / voxel_size
    errors = compute_nearest_distances(mesh.points[generated], true_points) / voxel_size
    return distances, quantiles, errors
