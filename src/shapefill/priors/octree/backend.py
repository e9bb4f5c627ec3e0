"""The backend of the kind `octree`. Importing it does not import torch."""

from dataclasses import dataclass

from shapefill.completion.preprocessing import PreprocessedScan
from shapefill.completion.result import Completion
from shapefill.geometry.shape import Shape
from shapefill.priors.base import PriorBackend
from shapefill.priors.octree.config import OctreePrior
from shapefill.priors.octree.inference.normalization import has_enough_points
from shapefill.priors.octree.inference.recognition import recognize_registered_scan
from shapefill.priors.octree.inference.registration import get_registration, validate_registration
from shapefill.progress import Progress


@dataclass(frozen=True)
class OctreeBackend(PriorBackend):
    """Registers a scan to the prior's labeled templates, then predicts one SDF per part."""

    prior: OctreePrior

    def score_scan(self, scan: PreprocessedScan, must_recognize: bool) -> float | None:
        if scan.options.aligned or not has_enough_points(scan.shape):
            return None
        registration = get_registration(scan, self.prior)
        if must_recognize and not recognize_registered_scan(registration):
            return None
        return registration.coarse_error

    def complete_scan(self, scan: PreprocessedScan) -> Completion:
        scan.options.progress("registering", 0)
        registration = get_registration(scan, self.prior)
        validate_registration(registration)

        from shapefill.priors.octree.inference.completion import complete_registered_scan

        return complete_registered_scan(registration)

    def generate_shapes(
        self, count: int, seed: int, device: str, progress: Progress
    ) -> list[Shape]:
        from shapefill.priors.octree.inference.generation import generate_meshes

        return generate_meshes(self.prior, count, seed, device, progress)
