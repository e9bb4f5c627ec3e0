"""Sampling a point prior: around a registered scan, by default or by NSDS, or unconditionally."""

import numpy as np
from numpy.random import Generator

from shapefill.completion.assembly import SurfaceEstimate, assemble_cloud
from shapefill.completion.preprocessing import PreprocessedScan
from shapefill.completion.result import Completion
from shapefill.geometry.shape import Shape
from shapefill.geometry.transforms import transform_points
from shapefill.priors.networks import get_network
from shapefill.priors.points.config import PointsPrior
from shapefill.priors.points.inference.ensemble import SampleEnsemble
from shapefill.priors.points.inference.pose import refine_pose
from shapefill.priors.points.inference.posterior import PosedScan, Posterior
from shapefill.priors.points.inference.registration import Registration
from shapefill.priors.points.inference.zero_shot import run_nsds
from shapefill.priors.points.model.denoiser import PointDenoiser
from shapefill.priors.points.model.sampling import predict_surface_density, sample_point_clouds
from shapefill.progress import Progress

ENSEMBLE_SIZE, ENSEMBLE_POINT_COUNT, ENSEMBLE_STEP_COUNT = 6, 1536, 5
SAMPLE_POINT_COUNT, SAMPLE_STEP_COUNT = 4096, 16
GENERATED_POINT_COUNT, GENERATION_STEP_COUNT, GENERATION_BATCH_SIZE = 2048, 32, 8


def complete_object(
    scan: PreprocessedScan, registration: Registration, fit: float
) -> tuple[Completion, Posterior]:
    """Return the completion of `scan`, in its frame and units, and the underlying posterior."""
    options, rng = registration.options, np.random.default_rng(scan.options.seed)
    network = get_network(registration.prior, PointDenoiser, options.device)
    run_method = run_default_method if options.method == "auto" else run_nsds
    (best, *samples), posterior = run_method(registration, network, rng)

    def build_completion(surface: SurfaceEstimate, samples: list[Completion]) -> Completion:
        pose, observed = posterior.scan.pose, posterior.calibration.observed
        cloud = assemble_cloud(scan, surface, pose, observed, posterior.predict_uncertainty)
        points = transform_points(pose, surface.points)
        return Completion(cloud, pose, fit, samples, surface_points=points)

    return build_completion(best, [build_completion(sample, []) for sample in samples]), posterior


def run_default_method(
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
    sizes = (ENSEMBLE_SIZE, ENSEMBLE_POINT_COUNT, ENSEMBLE_STEP_COUNT)
    clouds = sample_point_clouds(network, points, *sizes, rng, is_estimated, density)
    posterior = Posterior(scan, symmetries, SampleEnsemble(clouds), density, metadata.uncertainty)
    surfaces = [posterior.estimate_surface(rng)]
    if options.samples:
        options.progress("generating samples", 0.8)
        sizes = (options.samples, SAMPLE_POINT_COUNT, SAMPLE_STEP_COUNT)
        clouds = sample_point_clouds(network, points, *sizes, rng, is_estimated)
        surfaces += [SurfaceEstimate(scan.carve_free_space(sample)) for sample in clouds]
    return surfaces, posterior


def generate_clouds(
    prior: PointsPrior, count: int, seed: int, device: str, progress: Progress
) -> list[Shape]:
    """Return `count` unconditional samples, in the frame of the training files."""
    network = get_network(prior, PointDenoiser, device)
    rng, shapes = np.random.default_rng(seed), list[Shape]()
    for start in range(0, count, GENERATION_BATCH_SIZE):
        progress("generating", start / count)
        batch_size = min(GENERATION_BATCH_SIZE, count - start)
        sizes = (batch_size, GENERATED_POINT_COUNT, GENERATION_STEP_COUNT)
        clouds = sample_point_clouds(network, None, *sizes, rng)
        clouds = transform_points(prior.metadata.training_frame, clouds)
        shapes += map(Shape, clouds.astype(np.float32))
    return shapes
