"""Ranking of pose hypotheses by the coarse network, and rejection of unexplained scans."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from shapefill.errors import InputError, NoFit
from shapefill.geometry import transforms
from shapefill.geometry.arrays import Array, Points
from shapefill.geometry.quadrics import compute_quadric_error
from shapefill.geometry.transforms import build_similarity, get_rotation, transform_points
from shapefill.priors.octree.inference.registration import REJECTION_ADVICE, Registration
from shapefill.priors.octree.model import stages
from shapefill.priors.octree.model.box import mask_covered_parts
from shapefill.priors.octree.model.networks import get_networks
from shapefill.priors.octree.spine import anatomy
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


def score_pose(hypothesis: PartPoseHypothesis, registration: Registration) -> ScoredPose:
    """Predict the coarse shape under `hypothesis`, and measure how well it explains the scan."""
    networks = get_networks(registration.prior, registration.options.device)
    metadata, normalized = registration.prior.metadata, registration.normalized
    scale = 1.0 if normalized.is_unit_exact else transforms.get_scale(hypothesis.pose)
    pose = build_similarity(get_rotation(hypothesis.pose), scale, hypothesis.pose[:3, 3])
    scan = transform_points(np.linalg.inv(pose), normalized.points)

    def predict_shape(mask: Array) -> tuple[stages.CoarseShape, Array]:
        coarse = stages.predict_coarse_shape(networks, scan, mask, metadata.is_mirror_symmetric)
        return coarse, stages.compute_relative_volumes(networks, coarse)

    part_mask = mask_covered_parts(hypothesis.part_indices, len(networks.labels))
    if hinted_parts := registration.search.part_indices:
        part_mask = np.isin(np.arange(len(networks.labels)), hinted_parts).astype(np.float32)
    coarse, volumes = predict_shape(part_mask)
    confirmed = part_mask * ((volumes > stages.MIN_RELATIVE_VOLUME) | metadata.common_part_mask)
    if not hinted_parts and 0 < confirmed.sum() < part_mask.sum():
        # The nearest template has a rare part that the network does not predict.
        part_mask = confirmed
        coarse, volumes = predict_shape(part_mask)

    occupancy = coarse.build_occupancy_grid(networks.box)
    cells = ((scan[:3000] - occupancy.origin) / occupancy.spacing).T
    residual = np.abs(2 * ndimage.map_coordinates(occupancy.values, cells, order=1) - 1).mean()
    variances = ndimage.uniform_filter(4 * occupancy.values * (1 - occupancy.values), 5)
    variance = ndimage.map_coordinates(variances, cells, order=1, cval=1).mean() + 1e-6
    distance = hypothesis.error * registration.search.templates.length
    quadric_error = compute_quadric_error(normalized.points[:1000])
    rejection_scores = {
        "distance": hypothesis.error,
        "plainness": distance / (quadric_error + 1e-3 * distance),
        "vagueness": float(variance),
    }

    min_frequency = np.min(metadata.part_frequencies, where=part_mask > 0, initial=1)
    cost = np.log(hypothesis.error) + 2 * residual + 2 * np.log(variance)
    volumes = volumes[part_mask > 0]
    cost -= 0.08 * np.log(min_frequency + 0.01)
    if metadata.is_spine:
        cost += anatomy.compute_volume_cost(volumes)
    if metadata.has_reliable_axes and mask_similar_rotations(get_rotation(pose), metadata.rotation):
        cost -= ALIGNED_AXES_BONUS
    to_scan = normalized.to_scan @ pose
    return ScoredPose(to_scan, scan, part_mask, coarse, volumes, rejection_scores, float(cost))


def rank_poses(registration: Registration) -> list[ScoredPose]:
    """Score the hypotheses whose error is near the lowest, and sort them by cost."""
    if not registration.hypotheses:
        if message := describe_up_contradiction(registration):
            raise InputError(f"{message}; correct `up`")
        raise NoFit(
            f"prior {registration.prior.name!r} fits the scan in no pose that agrees with the "
            "hints given; `prior='general'` completes any object"
        )
    if "ranked_poses" in registration.cache:
        return registration.cache["ranked_poses"]
    hypotheses = registration.hypotheses[:MAX_SCORED_POSES]
    max_error = MAX_ERROR_RATIO * min(hypothesis.error for hypothesis in hypotheses)
    scored = [score_pose(h, registration) for h in hypotheses if h.error <= max_error]
    return registration.cache.setdefault("ranked_poses", sorted(scored, key=lambda pose: pose.cost))


def find_rejection_reason(pose: ScoredPose, registration: Registration) -> str | None:
    """Return why the prior does not explain the scan in `pose`, or None if it does."""
    metadata, length = registration.prior.metadata, registration.search.templates.length
    limits, scores = metadata.calibration.limits, pose.rejection_scores
    for key, reason in REJECTION_REASONS.items():
        if scores[key] > limits[key]:
            return reason
    relative_error = scores["distance"] / limits["distance"]
    if metadata.is_spine and anatomy.is_too_smooth(pose.scan, length, relative_error):
        return "its surface is too smooth"
    if metadata.is_spine and anatomy.is_polyhedral(pose.scan, length):
        return "it consists of a few planes"
    return None


def describe_up_contradiction(registration: Registration, max_cost: float = np.inf) -> str | None:
    """Return a message if a pose that violates the `up` hint costs under `max_cost`, or None."""
    if not registration.prior.metadata.is_spine:  # no other shape is evidence enough
        return None
    for hypothesis in registration.contradicting_hypotheses:
        pose = score_pose(hypothesis, registration)
        if pose.cost < max_cost and not find_rejection_reason(pose, registration):
            up = get_rotation(pose.pose)[:, 2]
            direction = ",".join(f"{value:g}" for value in up.round(1) + 0.0)
            return f"the scan contradicts `up`: it fits better with `up={direction}`"
    return None


def is_up_ambiguous(ranked: list[ScoredPose], registration: Registration, margin: float) -> bool:
    """Return whether an inverted pose costs less than `margin` above the best one."""
    best, search, options = ranked[0], registration.search, registration.options
    up = get_rotation(best.pose)[:, 2]
    inverted = [other for other in ranked if other.pose[:3, 2] @ up < 0]
    is_searched = search.up is None and search.rotation is None and options.initial_pose is None
    if not inverted and is_searched and margin > SHORT_SCAN_COST_MARGIN:
        # A short scan fits at so many offsets that all of `ranked` may have one direction.
        flipped = replace(registration, search=replace(search, up=-up), cache={})
        inverted = rank_poses(flipped) if flipped.hypotheses else []
    return bool(inverted) and inverted[0].cost < best.cost + margin


def validate_poses(ranked: list[ScoredPose], registration: Registration) -> list[str]:
    """Return notes on what is ambiguous. Raise NoFit, or InputError if a hint is required."""
    prior, options = registration.prior, registration.options
    best, margin, notes = ranked[0], MIN_UP_COST_MARGIN, []
    if prior.metadata.is_spine:
        margin *= anatomy.compute_up_margin_factor(best.scan, registration.search.templates.length)
    if message := describe_up_contradiction(registration, best.cost - margin):
        if not options.force:
            raise InputError(f"{message}; correct `up`, or set `force=True` to keep it")
        notes.append(message)
    if reason := find_rejection_reason(best, registration):
        message = f"prior {prior.name!r} does not explain the scan: {reason}"
        if not options.force:
            raise NoFit(f"{message}; {REJECTION_ADVICE}")
        notes.append(message)
    if is_up_ambiguous(ranked, registration, margin):
        message = "the scan fits about as well upside down; set `up`"
        if prior.metadata.is_spine:
            raise InputError(f"{message}, the direction toward the head")
        notes.append(f"{message} to resolve this")
    if prior.metadata.is_spine:
        notes += anatomy.describe_size(best.relative_volumes)
        if not options.parts:
            is_ambiguous = any(other.cost < best.cost + MIN_COST_MARGIN for other in ranked[1:])
            notes += anatomy.describe_covered_parts(prior.metadata, best.part_mask, is_ambiguous)
    return notes
