"""The `PriorBackend` of the kind `volume`."""

from dataclasses import dataclass

import numpy as np

from shapefill.completion.options import Options
from shapefill.completion.preprocessing import NormalizedCloud, PreprocessedScan
from shapefill.completion.result import Completion
from shapefill.geometry.shape import Shape
from shapefill.meshing.pipeline import extract_solid_surface
from shapefill.priors.base import PriorBackend
from shapefill.priors.networks import get_network
from shapefill.priors.volume.config import VolumePrior
from shapefill.priors.volume.inference.completion import build_completion, build_solid
from shapefill.priors.volume.inference.frames import GridFrame
from shapefill.priors.volume.inference.posterior import infer_mean, sample_occupancy
from shapefill.priors.volume.model.denoiser import VolumeDenoiser
from shapefill.progress import Progress


@dataclass(frozen=True)
class VolumeBackend(PriorBackend):
    """Predicts the occupancy around a scan. It has no templates, so it scores no scan."""

    prior: VolumePrior

    def score_scan(self, scan: PreprocessedScan, must_recognize: bool) -> float | None:
        return None

    def complete_scan(self, scan: PreprocessedScan) -> Completion:
        return self.complete_cloud(scan.cloud, scan.options)

    def complete_cloud(self, cloud: NormalizedCloud, options: Options) -> Completion:
        """Return the posterior mean of `cloud` as a solid, with the requested samples."""
        prior, rng = self.prior, np.random.default_rng(options.seed)
        network = get_network(prior, VolumeDenoiser, options.device)
        options.progress("completing", 0.2)
        (cloud, mean), samples = infer_mean(network, cloud), []
        for index in range(options.samples):
            options.progress("sampling", index / options.samples)
            probability = sample_occupancy(network, cloud, mean.frame, mean.probability, rng)
            samples.append(build_completion(prior, cloud, mean, probability, []))
        return build_completion(prior, cloud, mean, mean.probability, samples)

    def generate_shapes(
        self, count: int, seed: int, device: str, progress: Progress
    ) -> list[Shape]:
        """Return `count` closed meshes inside [-1, 1]³, with +Z up."""
        network = get_network(self.prior, VolumeDenoiser, device)
        frame = GridFrame(np.eye(4), is_fitted=True, is_upright=True)
        rng, meshes = np.random.default_rng(seed), []
        for index in range(count):
            progress("generating", index / count)
            probability = sample_occupancy(network, None, frame, 0.0, rng)
            mesh = extract_solid_surface(build_solid(probability, 0 * probability, np.eye(4)))
            meshes.append(Shape(mesh.points.astype(np.float32), mesh.faces))
        return meshes
