"""The backend of the kind `octree`. Importing it does not import torch."""

from dataclasses import dataclass

from shapefill.completion.preprocessing import PreprocessedScan
from shapefill.completion.result import Completion
from shapefill.errors import InputError
from shapefill.geometry.shape import Shape
from shapefill.priors.octree.config import OctreePrior
from shapefill.priors.octree.inference.normalization import has_enough_points
from shapefill.priors.octree.inference.recognition import recognize_registered_scan
from shapefill.priors.octree.inference.registration import get_registration, validate_registration
from shapefill.progress import Progress


@dataclass(frozen=True)
class OctreeBackend:
    """Registers a scan to the prior's labeled templates, then predicts one SDF per part."""

    prior: OctreePrior

    def score_scan(self, scan: PreprocessedScan, must_recognize: bool) -> float | None:
        if scan.options.aligned or not has_enough_points(scan.shape):
            return None
        registration = get_registration(scan, self.prior)
        if must_recognize and not recognize_registered_scan(registration, scan.options):
            return None
        return registration.coarse_error

    def complete_scan(self, scan: PreprocessedScan) -> Completion:
        options = scan.options
        options.progress("registering", 0)
        registration = get_registration(scan, self.prior)
        if registration.normalized.is_size_plausible and not registration.hypotheses:
            from shapefill.priors.octree.inference.generation import get_networks
            from shapefill.priors.octree.inference.pose_scoring import describe_up_contradiction

            networks = get_networks(self.prior, options.device)
            if message := describe_up_contradiction(registration, networks):
                raise InputError(f"{message}; correct `up`")
        validate_registration(registration, options)

        from shapefill.priors.octree.inference.completion import complete_registered_scan

        return complete_registered_scan(registration, options)

    def generate_shapes(
        self, count: int, seed: int, device: str, progress: Progress
    ) -> list[Shape]:
        from shapefill.priors.octree.inference.generation import generate_meshes

        return generate_meshes(self.prior, count, seed, device, progress)
