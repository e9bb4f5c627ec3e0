"""Registration of a scan to an octree prior's templates."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from shapefill.completion.options import Options
from shapefill.completion.preprocessing import PreprocessedScan, get_sensor
from shapefill.errors import InputError, NoFit
from shapefill.geometry.shape import Shape
from shapefill.geometry.transforms import get_rotation
from shapefill.priors.octree.config import OctreePrior
from shapefill.priors.octree.inference.normalization import NormalizedScan, normalize_scan
from shapefill.registration import part_search
from shapefill.registration.part_search import CoarsePoses, PartPoseHypothesis, PartSearch

UNKNOWN_UNIT_SCALE_RANGE = (0.75, 1.5)
MAX_CONTRADICTING_COSINE, MAX_CONTRADICTING_ERROR_RATIO = 0.4, 1.1
REJECTION_ADVICE = "`prior='general'` completes any object, and `force=True` overrides this check"


@dataclass(frozen=True, eq=False)
class Registration:
    """The poses of one scan relative to one prior. Each stage runs once, on first use."""

    prior: OctreePrior
    scan: Shape
    options: Options
    normalized: NormalizedScan
    search: PartSearch
    cache: dict[str, Any] = field(default_factory=dict)  # for the stages that run a network

    @cached_property
    def coarse_poses(self) -> CoarsePoses:
        return part_search.search_coarse_poses(self.search)

    @property
    def coarse_error(self) -> float:
        """The RMS distance to the best coarsely registered template, in the scan's RMS radii."""
        if not self.normalized.is_size_plausible:
            return np.inf
        distance = self.coarse_poses.errors.min(initial=np.inf) * self.search.templates.length
        return float(distance / np.sqrt(self.normalized.points.var(axis=0).sum()))

    @cached_property
    def hypotheses(self) -> list[PartPoseHypothesis]:
        """The refined poses. With an initial pose, there is no search."""
        if self.options.initial_pose is not None:
            pose = np.linalg.solve(self.normalized.to_scan, self.options.initial_pose)
            refined = part_search.refine_pose(pose, self.search)
            return [refined] if refined else []
        hypotheses = part_search.refine_coarse_poses(self.coarse_poses, self.search)
        if self.prior.metadata.has_reliable_axes and self.search.rotation is None:
            search = replace(self.search, rotation=self.prior.metadata.rotation)
            poses = part_search.search_coarse_poses(search)
            return part_search.refine_coarse_poses(poses, search)[:2] + hypotheses
        return hypotheses

    @cached_property
    def contradicting_hypotheses(self) -> list[PartPoseHypothesis]:
        """The refined poses that violate the `up` hint and fit about as well as those that obey."""
        if self.search.up is None or self.options.initial_pose is not None:
            return []
        search = replace(self.search, up=None)
        poses, errors = part_search.search_coarse_poses(search)
        max_error = MAX_CONTRADICTING_ERROR_RATIO * self.coarse_poses.errors.min(initial=np.inf)
        cosines = get_rotation(poses)[..., 2] @ self.search.up
        mask = (cosines < MAX_CONTRADICTING_COSINE) & (errors < max_error)
        best = CoarsePoses(poses[mask][:3], errors[mask][:3])
        return part_search.refine_coarse_poses(best, search)


def get_templates(prior: OctreePrior) -> part_search.PartTemplates:
    """Return the prior's cached templates."""
    if "templates" not in prior.cache:
        prior.cache["templates"] = part_search.PartTemplates(prior.arrays["templates"])
    return prior.cache["templates"]


def get_registration(scan: PreprocessedScan, prior: OctreePrior) -> Registration:
    """Return the registration of `scan` to `prior`, cached in `scan.registrations`."""
    if prior in scan.registrations:
        return scan.registrations[prior]
    shape, options = scan.shape, scan.options
    labels, templates = prior.architecture["labels"], get_templates(prior)
    normalized = normalize_scan(shape, prior, templates.radius, options)
    search = PartSearch(
        normalized.points,
        templates,
        rotation=prior.metadata.rotation if options.aligned else None,
        up=options.up_vector,
        part_indices=tuple(index for index, label in enumerate(labels) if label in options.parts),
    )
    sensor = get_sensor(shape, options)
    if sensor is not None and prior.metadata.is_spine:  # every sweep is along the prior's +X
        search = replace(search, sensor=(sensor - normalized.to_scan[:3, 3]) / normalized.unit)
    if not normalized.is_unit_exact and not options.size:
        search = replace(search, scale_range=UNKNOWN_UNIT_SCALE_RANGE)
    scan.registrations[prior] = Registration(prior, shape, options, normalized, search)
    return scan.registrations[prior]


def validate_registration(registration: Registration) -> None:
    """Raise InputError for an unknown part, and NoFit for an implausible size."""
    name, labels = registration.prior.name, registration.prior.architecture["labels"]
    if unknown := [part for part in registration.options.parts if part not in labels]:
        known = " ".join(map(str, labels))
        raise InputError(f"`parts` includes {unknown[0]}; the parts of prior {name!r} are {known}")
    if not registration.normalized.is_size_plausible and not registration.options.force:
        extent = np.ptp(registration.scan.points, axis=0).max()
        raise NoFit(
            f"the scan's extent, {extent:.3g}, does not suit prior {name!r} in mm, cm or m; "
            f"set `size` for other units; {REJECTION_ADVICE}"
        )
