"""Ranking of pose hypotheses by the coarse network, and rejection of unexplained scans."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from shapefill.completion.options import Options
from shapefill.errors import InputError, NoFit
from shapefill.geometry.arrays import Array, Points
from shapefill.geometry.quadrics import compute_quadric_error
from shapefill.geometry.transforms import get_rotation, transform_points
from shapefill.priors.octree.inference.registration import (
    REJECTION_ADVICE,
    Registration,
    get_anatomy,
    get_templates,
)
from shapefill.priors.octree.model import stages
from shapefill.priors.octree.model.box import mask_covered_parts
from shapefill.priors.octree.model.networks import OctreeNetworks
from shapefill.registration.part_search import PartPoseHypothesis, mask_similar_rotations

MAX_ERROR_RATIO = 1.4  # to the lowest registration error; worse hypotheses are not scored
MAX_SCORED_POSES = 6
MIN_COST_MARGIN = 0.12  # between two poses that are not ambiguous
MIN_UP_COST_MARGIN = 0.25  # larger, because an inverted result is the worst error
SHORT_SCAN_COST_MARGIN = 0.4  # the margin for up of a sweep of about two levels
ALIGNED_AXES_BONUS = 0.5  # subtracted from the cost of a pose with the training files' axes

# By the key of each rejection score in the prior's file.
REJECTION_REASONS = {
    "distance": "it is too far from every template",  # the registration error
    "plainness": "a plane or a simple curved surface fits it better",  # that over a quadric's error
    "vagueness": "the network recognizes no shape in it",  # the occupancy variance near the scan
}


class ScoredPose(NamedTuple):
    """A pose hypothesis with the coarse network's prediction for it."""

    pose: Array  # (4, 4) from the prior's frame to the scan's
    scan: Points  # in the prior's frame
    part_mask: Array  # (parts,) 1 for each part that the scan covers
    coarse: stages.CoarseShape
    relative_volumes: Array  # of the covered parts; see `compute_relative_volumes`
    rejection_scores: dict[str, float]  # higher is worse
    cost: float  # lower is better


def score_pose(
    hypothesis: PartPoseHypothesis, registration: Registration, networks: OctreeNetworks
) -> ScoredPose:
    """Predict the coarse shape under `hypothesis`, and measure how well it explains the scan."""
    prior, normalized = registration.prior, registration.normalized
    metadata, anatomy, part_count = prior.metadata, get_anatomy(prior), len(networks.labels)
    pose = normalized.constrain_scale(hypothesis.pose)
    scan = transform_points(np.linalg.inv(pose), normalized.points)

    def predict_shape(mask: Array) -> tuple[stages.CoarseShape, Array]:
        coarse = stages.predict_coarse_shape(networks, scan, mask, metadata.is_mirror_symmetric)
        return coarse, stages.compute_relative_volumes(networks, coarse).cpu().numpy()

    part_mask = mask_covered_parts(hypothesis.part_indices, part_count)
    if hinted_parts := registration.hints.part_indices:
        part_mask = np.isin(np.arange(part_count), hinted_parts).astype(np.float32)
    coarse, volumes = predict_shape(part_mask)
    confirmed = part_mask * ((volumes > stages.MIN_RELATIVE_VOLUME) | metadata.common_part_mask)
    if not hinted_parts and 0 < confirmed.sum() < part_mask.sum():
        # The nearest template has a rare part that the network does not predict.
        part_mask = confirmed
        coarse, volumes = predict_shape(part_mask)

    occupancy = stages.build_occupancy_grid(networks, coarse)
    cells = ((scan[:3000] - occupancy.origin) / occupancy.spacing).T
    residual = np.abs(2 * ndimage.map_coordinates(occupancy.values, cells, order=1) - 1).mean()
    variances = ndimage.uniform_filter(4 * occupancy.values * (1 - occupancy.values), 5)
    variance = ndimage.map_coordinates(variances, cells, order=1, cval=1).mean() + 1e-6
    distance = hypothesis.error * get_templates(prior).length
    quadric_error = compute_quadric_error(normalized.points[:1000])
    rejection_scores = {
        "distance": hypothesis.error,
        "plainness": distance / (quadric_error + 1e-3 * distance),
        "vagueness": float(variance),
    }

    min_frequency = np.min(metadata.part_frequencies, where=part_mask > 0, initial=1)
    cost = np.log(hypothesis.error) + 2 * residual + 2 * np.log(variance)
    volumes = volumes[part_mask > 0]
    cost += anatomy.compute_volume_cost(volumes) - 0.08 * np.log(min_frequency + 0.01)
    if anatomy.has_reliable_axes and mask_similar_rotations(get_rotation(pose), metadata.rotation):
        cost -= ALIGNED_AXES_BONUS
    return ScoredPose(
        normalized.to_scan @ pose, scan, part_mask, coarse, volumes, rejection_scores, float(cost)
    )


def rank_poses(registration: Registration, networks: OctreeNetworks) -> list[ScoredPose]:
    """Score the hypotheses whose error is near the lowest, and sort them by cost."""
    if not registration.hypotheses:
        if message := describe_up_contradiction(registration, networks):
            raise InputError(f"{message}; correct `up`")
        raise NoFit(
            f"prior {registration.prior.name!r} fits the scan in no pose that agrees with the "
            "hints given; `prior='general'` completes any object"
        )
    if "ranked_poses" in registration.cache:
        return registration.cache["ranked_poses"]
    hypotheses = registration.hypotheses[:MAX_SCORED_POSES]
    max_error = MAX_ERROR_RATIO * min(hypothesis.error for hypothesis in hypotheses)
    scored = [score_pose(h, registration, networks) for h in hypotheses if h.error <= max_error]
    return registration.cache.setdefault("ranked_poses", sorted(scored, key=lambda pose: pose.cost))


def find_rejection_reason(pose: ScoredPose, registration: Registration) -> str | None:
    """Return why the prior does not explain the scan in `pose`, or None if it does."""
    prior = registration.prior
    limits, scores = prior.metadata.calibration.limits, pose.rejection_scores
    for key, reason in REJECTION_REASONS.items():
        if scores[key] > limits[key]:
            return reason
    anatomy, length = get_anatomy(prior), get_templates(prior).length
    if anatomy.is_too_smooth(pose.scan, length, scores["distance"]):
        return "its surface is too smooth"
    if anatomy.is_polyhedral(pose.scan, length):
        return "it consists of a few planes"
    return None


def compute_up_margin(pose: ScoredPose, registration: Registration) -> float:
    """Return the difference in cost that decides between `pose` and one with another up."""
    anatomy, length = get_anatomy(registration.prior), get_templates(registration.prior).length
    return MIN_UP_COST_MARGIN * anatomy.compute_up_margin_factor(pose.scan, length)


def describe_up_contradiction(
    registration: Registration, networks: OctreeNetworks, max_cost: float = np.inf
) -> str | None:
    """Return a message if a pose that violates the `up` hint costs under `max_cost`, or None."""
    if not get_anatomy(registration.prior).has_distinct_up:
        return None
    for hypothesis in registration.contradicting_hypotheses:
        pose = score_pose(hypothesis, registration, networks)
        if pose.cost < max_cost and not find_rejection_reason(pose, registration):
            up = get_rotation(pose.pose)[:, 2]
            direction = ",".join(f"{value:g}" for value in up.round(1) + 0.0)
            return f"the scan contradicts `up`: it fits better with `up={direction}`"
    return None


def is_up_ambiguous(
    ranked: list[ScoredPose], registration: Registration, networks: OctreeNetworks
) -> bool:
    """Return whether an inverted pose costs about as little as the best one."""
    best, hints = ranked[0], registration.hints
    up, margin = get_rotation(best.pose)[:, 2], compute_up_margin(best, registration)
    inverted = [other for other in ranked if other.pose[:3, 2] @ up < 0]
    is_searched = hints.up is None and hints.rotation is None and registration.initial_pose is None
    if not inverted and is_searched and margin > SHORT_SCAN_COST_MARGIN:
        # A short scan fits at so many offsets that all of `ranked` may have one direction.
        flipped = replace(registration, hints=replace(hints, up=-up), cache={})
        inverted = rank_poses(flipped, networks) if flipped.hypotheses else []
    return bool(inverted) and inverted[0].cost < best.cost + margin


def validate_poses(
    ranked: list[ScoredPose], registration: Registration, networks: OctreeNetworks, options: Options
) -> list[str]:
    """Return notes on what is ambiguous. Raise NoFit, or InputError if a hint is required."""
    prior = registration.prior
    best, anatomy, notes = ranked[0], get_anatomy(prior), []
    max_cost = best.cost - compute_up_margin(best, registration)
    if message := describe_up_contradiction(registration, networks, max_cost):
        if not options.force:
            raise InputError(f"{message}; correct `up`, or set `force=True` to keep it")
        notes.append(message)
    if reason := find_rejection_reason(best, registration):
        message = f"prior {prior.name!r} does not explain the scan: {reason}"
        if not options.force:
            raise NoFit(f"{message}; {REJECTION_ADVICE}")
        notes.append(message)
    if is_up_ambiguous(ranked, registration, networks):
        notes.append(anatomy.report_ambiguous_up())
    notes += anatomy.describe_size(best.relative_volumes)
    if not options.parts:
        is_ambiguous = any(other.cost < best.cost + MIN_COST_MARGIN for other in ranked[1:])
        notes += anatomy.describe_covered_parts(best.part_mask, is_ambiguous)
    return notes
