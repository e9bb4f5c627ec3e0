"""The backend of the kind `octree`."""

from dataclasses import dataclass, replace

import numpy as np

from shapefill.completion.preprocessing import PreprocessedScan
from shapefill.completion.result import Completion
from shapefill.geometry.shape import Shape
from shapefill.geometry.transforms import transform_points
from shapefill.priors.base import PriorBackend
from shapefill.priors.octree.config import OctreePrior
from shapefill.priors.octree.inference.completion import complete_registered_scan
from shapefill.priors.octree.inference.normalization import has_enough_points
from shapefill.priors.octree.inference.pose_scoring import find_rejection_reason, rank_poses
from shapefill.priors.octree.inference.registration import Registration, get_registration
from shapefill.priors.octree.model import stages
from shapefill.priors.octree.model.networks import get_networks
from shapefill.priors.octree.spine import anatomy
from shapefill.progress import Progress

MAX_COARSE_ERROR = 0.068  # in the scan's RMS radii
TYPICAL_RELATIVE_ERROR = 0.7  # of the prior's limit; assumed before the scan is registered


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
        return complete_registered_scan(get_registration(scan, self.prior))

    def generate_shapes(
        self, count: int, seed: int, device: str, progress: Progress
    ) -> list[Shape]:
        networks, rng = get_networks(self.prior, device), np.random.default_rng(seed)
        metadata, meshes = self.prior.metadata, []
        for index in range(count):
            progress("generating", index / count)
            sdfs = stages.sample_part_sdfs(networks, networks.null_conditioning, rng)
            mesh, names = stages.extract_mesh(sdfs), metadata.names_by_label
            points = transform_points(np.array(metadata.frame), mesh.points).astype(np.float32)
            meshes.append(replace(mesh, points=points, part_names=names, space=metadata.space))
        return meshes


def recognize_registered_scan(registration: Registration) -> bool:
    """Return whether the scan is of the prior's category, by tests in order of increasing cost."""
    metadata, normalized = registration.prior.metadata, registration.normalized
    points, length = normalized.points, registration.search.templates.length
    if not (
        metadata.is_spine  # registration cannot tell part of a smooth organ from other objects
        and normalized.is_size_plausible
        and anatomy.has_distinctive_extents(points, length)
        and not anatomy.is_too_smooth(points, length, TYPICAL_RELATIVE_ERROR)
        and registration.coarse_error < MAX_COARSE_ERROR
    ):
        return False
    # The lowest relative error that refinement can reach.
    error = 0.9 * registration.coarse_poses.errors[0] / metadata.calibration.limits["distance"]
    if error >= 1 or anatomy.is_too_smooth(points, length, error) or not registration.hypotheses:
        return False
    return find_rejection_reason(rank_poses(registration)[0], registration) is None
