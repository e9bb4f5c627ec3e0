"""Whether a scan is of an octree prior's category, by tests in order of increasing cost."""

from shapefill.priors.octree.inference.registration import Registration
from shapefill.priors.octree.spine import anatomy

MAX_COARSE_ERROR = 0.068  # in the scan's RMS radii
TYPICAL_RELATIVE_ERROR = 0.7  # of the prior's limit; assumed before the scan is registered


def recognize_registered_scan(registration: Registration) -> bool:
    """Return whether the scan's geometry suits the prior, and completion would not reject it."""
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

    from shapefill.priors.octree.inference.pose_scoring import find_rejection_reason, rank_poses

    return find_rejection_reason(rank_poses(registration)[0], registration) is None
