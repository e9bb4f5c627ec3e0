"""The backend of the kind `octree`. Importing it does not import torch."""

from dataclasses import dataclass

from shapefill.completion.options import Options
from shapefill.completion.preprocessing import PreprocessedScan
from shapefill.completion.result import Completion
from shapefill.errors import InputError
from shapefill.geometry.shape import Shape
from shapefill.priors.octree.config import OctreePrior
from shapefill.priors.octree.inference.normalization import has_enough_points
from shapefill.priors.octree.inference.recognition import recognize_registered_scan
from shapefill.priors.octree.inference.registration import register_scan, validate_registration
from shapefill.progress import Progress


@dataclass(frozen=True)
class OctreeBackend:
    """Registers a scan to the prior's labeled templates, then predicts one SDF per part."""

    prior: OctreePrior

    def score_scan(self, scan: PreprocessedScan, options: Options) -> float | None:
        if options.aligned or not has_enough_points(scan.shape):
            return None
        return register_scan(scan, self.prior, options).coarse_error

    def recognize_scan(self, scan: PreprocessedScan, options: Options) -> bool:
        """Return whether there is strong evidence that `scan` is of the prior's category."""
        if options.aligned or not has_enough_points(scan.shape):
            return False
        return recognize_registered_scan(register_scan(scan, self.prior, options), options)

    def complete_scan(self, scan: PreprocessedScan, options: Options) -> Completion:
        options.progress("registering", 0)
        registration = register_scan(scan, self.prior, options)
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
