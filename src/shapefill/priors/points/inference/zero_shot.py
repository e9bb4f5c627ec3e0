"""Completion by NSDS. The network is never conditioned on the scan, even for the pose."""

import numpy as np
from numpy.random import Generator

from shapefill.completion.assembly import MIN_SCAN_DISTANCE, SurfaceEstimate
from shapefill.diffusion.nsds import SETTINGS_BY_METHOD, Nsds, sample_nsds
from shapefill.geometry.arrays import Array, Points
from shapefill.geometry.distances import compute_nearest_distances
from shapefill.geometry.sampling import downsample_by_voxel, downsample_evenly
from shapefill.models.devices import import_torch, select_torch_device, to_device, to_numpy
from shapefill.priors.points.inference.ensemble import SampleEnsemble
from shapefill.priors.points.inference.posterior import PosedScan, Posterior
from shapefill.priors.points.inference.registration import Registration
from shapefill.priors.points.model.denoiser import SIGMA_DATA, PointDenoiser
from shapefill.priors.points.model.density import Density
from shapefill.priors.points.model.grid import splat_points

UNCERTAINTY_SCALE = 1.15  # the prior's regression is fitted to conditioned samples, which err less


class ZeroShotPosterior(Posterior):
    """A posterior whose ensemble and density come from runs of NSDS."""

    def predict_uncertainty(self, points: Points) -> Array:
        """Return the (n,) uncertainty of (n, 3) generated `points`.

        One run has no spread to measure, so it gets an upper bound: the scan is on the surface.
        """
        if len(self.ensemble.clouds) > 1:
            return UNCERTAINTY_SCALE * super().predict_uncertainty(points)
        distances = compute_nearest_distances(points, self.scan.conditioning_points)
        return distances + self.calibration.observed


def run_nsds(
    registration: Registration, network: PointDenoiser, rng: Generator
) -> tuple[list[SurfaceEstimate], Posterior]:
    """Return the result's surface, followed by `options.samples` other runs, and the posterior."""
    cloud, options, metadata = registration.cloud, registration.options, registration.prior.metadata
    method = options.method
    settings = method if isinstance(method, Nsds) else SETTINGS_BY_METHOD[method]
    pose = cloud.frame if options.aligned else registration.hypotheses[0].pose
    scan = PosedScan(cloud, np.linalg.inv(pose), options.aligned)

    points = scan.conditioning_points
    symmetries = metadata.symmetries if settings.mirror else np.empty((0, 3))
    images = scan.carve_free_space((symmetries[:, None] * points).reshape(-1, 3))
    guide = np.concatenate([points, images])  # the paper's y, with fewer than `settings.points`
    if settings.scan_fraction is None:
        guide = rng.permutation(guide)[: settings.points // 2]
    else:
        count = max(int(settings.scan_fraction * settings.points), 1)
        guide = guide[downsample_by_voxel(guide, MIN_SCAN_DISTANCE)]
        guide = np.resize(rng.permutation(guide[downsample_evenly(guide, count)]), (count, 3))

    denoiser, device, count = network, network.device, settings.runs + options.samples
    if settings.denoiser:
        denoiser = import_torch("`Nsds.denoiser`").inference_mode()(settings.denoiser)
        device = select_torch_device(options.device)
    guide = to_device(guide, device)
    clouds = sample_nsds(denoiser, guide, rng, settings, count, SIGMA_DATA, options.progress)
    runs, samples = np.split(to_numpy(clouds), [settings.runs])
    extent = np.array(network.extent, np.float32)
    grid = splat_points(runs / extent).sum(0)
    density = Density(grid / grid.sum(), extent)
    ensemble = SampleEnsemble(runs)
    posterior = ZeroShotPosterior(scan, symmetries, ensemble, density, metadata.uncertainty)
    if settings.runs == 1:
        return [SurfaceEstimate(points) for points in (*runs, *samples)], posterior
    others = [SurfaceEstimate(scan.carve_free_space(points)) for points in samples]
    return [posterior.estimate_surface(rng), *others], posterior
