"""Registration of a scan to a point prior's templates."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from shapefill.completion.options import Options
from shapefill.completion.preprocessing import NormalizedCloud, PreprocessedScan
from shapefill.priors.points.config import PointsPrior
from shapefill.registration.search import PartialViewTemplates, PoseHypothesis, register_scan

ERROR_SLOPE = 12  # log odds for each factor of e between the registration error and its limit
# A background plane is a wall if a pose that does not stand on it lowers the error by this factor.
MAX_WALL_ERROR_RATIO = 0.9


class Registration(NamedTuple):
    """The best poses of one prior for one scan."""

    prior: PointsPrior
    options: Options  # the scan's, unless `pose='aligned'` is only an initial pose
    templates: PartialViewTemplates
    cloud: NormalizedCloud
    hypotheses: list[PoseHypothesis]  # lowest error first, in the frame of `cloud`

    @property
    def error(self) -> float:
        return self.hypotheses[0].error

    def compute_fit(self, log_odds: float | None) -> float:
        """Return the inlier fraction times the probability that the prior applies.

        That is the classifier's, if any, or less where the registration error nears its limit. The
        inlier fraction alone is high for most scans, since some scale of some template is near.
        """
        margin = ERROR_SLOPE * float(np.log(self.prior.metadata.max_error / (self.error + 1e-9)))
        if log_odds is not None:
            margin = min(margin, log_odds)
        return self.hypotheses[0].inlier_fraction * float(expit(margin))


def register_object(scan: PreprocessedScan, prior: PointsPrior) -> Registration:
    """Return the registration of `scan`, with an inferred up only if that fits about as well."""
    if PartialViewTemplates not in prior.cache:
        prior.cache[PartialViewTemplates] = PartialViewTemplates(prior.arrays)
    options, templates = scan.options, prior.cache[PartialViewTemplates]
    # Training files can share their axes without sharing each shape's center and size.
    frame = prior.metadata.training_frame
    if options.aligned and not np.allclose(frame, np.eye(4), atol=0.02):
        options = replace(options, pose=frame, up=frame[:3, 2])

    def register_cloud(cloud: NormalizedCloud) -> Registration:
        hypotheses = register_scan(cloud.uniform_points, templates, cloud.hints)
        return Registration(prior, options, templates, cloud, hypotheses)

    cloud = scan.cloud if options is scan.options else scan.normalize(options)
    registration = register_cloud(cloud)
    if scan.is_up_inferred:
        unconstrained = register_cloud(scan.cloud_without_inferred_up)
        if unconstrained.error < MAX_WALL_ERROR_RATIO * registration.error:
            return unconstrained
    return registration
