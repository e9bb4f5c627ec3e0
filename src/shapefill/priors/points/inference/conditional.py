"""The default method: the network, conditioned on the scan, refines the pose and then samples."""

import numpy as np
from numpy.random import Generator
from scipy.special import entr

from shapefill.completion.assembly import SurfaceEstimate
from shapefill.geometry.arrays import Array
from shapefill.geometry.transforms import build_similarity, build_z_rotation, transform_points
from shapefill.priors.points.inference.ensemble import SampleEnsemble
from shapefill.priors.points.inference.posterior import (
    CONDITIONING_POINT_COUNT,
    PosedScan,
    Posterior,
)
from shapefill.priors.points.inference.registration import Registration
from shapefill.priors.points.model.denoiser import PointDenoiser
from shapefill.priors.points.model.density import Density
from shapefill.priors.points.model.sampling import predict_surface_density, sample_point_clouds
from shapefill.registration.search import PoseHypothesis, register_scan
from shapefill.registration.symmetry import find_mirror_heading, fit_canonical_frame

ENSEMBLE_SIZES = (6, 1536, 5)  # the numbers of samples, points and steps
SAMPLE_POINT_COUNT, SAMPLE_STEP_COUNT = 4096, 16
MAX_ERROR_RATIO = 1.12  # of a candidate's registration error to the lowest
ERROR_WEIGHT = 12
CORRECTION_COUNT, DENSITY_POINT_COUNT, DENSITY_SHARPNESS = 2, 3000, 1.3


def run_conditional_method(
    registration: Registration, network: PointDenoiser, rng: Generator
) -> tuple[list[SurfaceEstimate], Posterior]:
    """Return the ensemble's consensus, then `samples` independent samples, and the posterior."""
    cloud, options, metadata = registration.cloud, registration.options, registration.prior.metadata
    options.progress("refining the pose", 0.4)
    pose = cloud.frame if options.aligned else refine_pose(registration, network, rng)
    scan = PosedScan(cloud, np.linalg.inv(pose), options.aligned)
    options.progress("sampling", 0.6)
    points, symmetries = scan.conditioning_points, metadata.symmetries
    is_estimated = not options.aligned
    density = predict_surface_density(network, points, symmetries, rng, is_estimated)
    clouds = sample_point_clouds(network, points, *ENSEMBLE_SIZES, rng, is_estimated, density)
    posterior = Posterior(scan, symmetries, SampleEnsemble(clouds), density, metadata.uncertainty)
    surfaces = [posterior.estimate_surface(rng)]
    if options.samples:
        options.progress("generating samples", 0.8)
        sizes = (options.samples, SAMPLE_POINT_COUNT, SAMPLE_STEP_COUNT)
        clouds = sample_point_clouds(network, points, *sizes, rng, is_estimated)
        surfaces += [SurfaceEstimate(scan.carve_free_space(sample)) for sample in clouds]
    return surfaces, posterior


def refine_pose(registration: Registration, network: PointDenoiser, rng: Generator) -> Array:
    """Return the (4, 4) pose from the prior's frame to that of `registration.cloud`."""
    points, hints = registration.cloud.uniform_points, registration.cloud.hints
    is_symmetric = registration.prior.metadata.is_mirror_symmetric

    def predict_for_pose(pose: Array) -> Density:
        scan = transform_points(np.linalg.inv(pose), points)[:CONDITIONING_POINT_COUNT]
        return predict_surface_density(network, scan, np.empty((0, 3)), rng, is_pose_estimated=True)

    hypotheses = list(registration.hypotheses)
    # Round templates do not fix the heading, so the scan's own mirror plane adds two hypotheses.
    scan = transform_points(np.linalg.inv(hypotheses[0].pose), points)
    if is_symmetric and (heading := find_mirror_heading(scan)) is not None:
        for rotation in build_z_rotation(heading + np.array([0, np.pi])):
            rotated = hints._replace(initial_pose=hypotheses[0].pose @ build_similarity(rotation))
            hypotheses.append(register_scan(points, registration.templates, rotated)[0])
    candidates = [
        (hypothesis, predict_for_pose(hypothesis.pose))
        for hypothesis in hypotheses
        if hypothesis.error <= MAX_ERROR_RATIO * registration.error
    ]
    (pose, *_), density = min(candidates, key=lambda candidate: compute_pose_cost(*candidate))
    for step in range(CORRECTION_COUNT):
        density = predict_for_pose(pose) if step else density
        surface = density.sample_points(DENSITY_POINT_COUNT, rng, DENSITY_SHARPNESS)
        pose = pose @ np.linalg.inv(fit_canonical_frame(surface, is_symmetric, hints.upright))
    return pose


def compute_pose_cost(hypothesis: PoseHypothesis, density: Density) -> float:
    """Return the entropy of `density` plus the weighted log of `hypothesis.error`; lower is better.

    The entropy is in the prior's units. In the scan's, a sparse scan would favor a small object.
    """
    return float(entr(density.grid).sum()) + ERROR_WEIGHT * float(np.log(hypothesis.error + 1e-9))
