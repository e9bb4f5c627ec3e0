"""The `PriorBackend` of the kind `points`. Scoring a scan does not import torch."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from shapefill.completion.options import Options
from shapefill.completion.preprocessing import PreprocessedScan
from shapefill.completion.result import Completion
from shapefill.errors import InputError, NoFit
from shapefill.geometry.shape import Shape
from shapefill.priors.points.config import PointsPrior
from shapefill.priors.points.inference.registration import (
    RegistrationResult,
    register_object,
    resolve_pose,
)
from shapefill.priors.points.inference.rejection import (
    compute_fit,
    describe_category_mismatch,
    describe_registration_failure,
)
from shapefill.priors.points.recognition.categories import (
    SELECTION_LOG_ODDS,
    classify_cloud,
    find_category,
)
from shapefill.progress import Progress

if TYPE_CHECKING:
    from shapefill.priors.points.inference.posterior import Posterior

# A background plane is a wall if a pose that does not stand on it lowers the error by this factor.
MAX_WALL_ERROR_RATIO = 0.9


@dataclass(frozen=True)
class PointsBackend:
    """Registers a scan to the prior's templates, then samples point clouds around it."""

    prior: PointsPrior

    def recognize_scan(self, scan: PreprocessedScan, options: Options) -> bool:
        try:
            log_odds = self.get_log_odds(scan)
        except InputError, NoFit:  # not one object; a prior for anatomy may still recognize it
            return False
        if log_odds is None or log_odds < SELECTION_LOG_ODDS:
            return False
        return self.find_rejection_reason(scan, options) is None

    def score_scan(self, scan: PreprocessedScan, options: Options) -> float | None:
        log_odds = self.get_log_odds(scan)
        if log_odds is not None and log_odds < max(classify_scan(scan).values()):
            return None
        return self.get_registration(scan, options).error

    def complete_scan(self, scan: PreprocessedScan, options: Options) -> Completion:
        return self.run_inference(scan, options)[0]

    def run_inference(
        self, scan: PreprocessedScan, options: Options
    ) -> tuple[Completion, Posterior]:
        """Return the completion of `scan` and its posterior, which calibration also needs."""
        options.progress("registering", 0.1)
        if not options.force and (reason := self.find_rejection_reason(scan, options)):
            raise NoFit(
                f"prior {self.prior.name!r} does not explain the scan: {reason}; "
                "`prior='general'` completes any object, and `force=True` overrides"
            )
        from shapefill.priors.points.inference.completion import complete_object

        registration = self.get_registration(scan, options)
        fit = compute_fit(registration, self.prior, self.get_log_odds(scan))
        return complete_object(
            scan, registration, fit, self.prior, resolve_pose(self.prior, options)
        )

    def generate_shapes(
        self, count: int, seed: int, device: str, progress: Progress
    ) -> list[Shape]:
        from shapefill.priors.points.inference.generation import generate_clouds

        return generate_clouds(self.prior, count, seed, device, progress)

    def get_registration(self, scan: PreprocessedScan, options: Options) -> RegistrationResult:
        """Return the registration of `scan`, which scoring and completion share."""
        if self.prior not in scan.registrations:
            resolved = resolve_pose(self.prior, options)
            cloud = scan.cloud if resolved is options else scan.normalize(resolved)
            registration = register_object(cloud, self.prior)
            if scan.is_up_inferred:
                unconstrained = register_object(scan.cloud_without_inferred_up, self.prior)
                if unconstrained.error < MAX_WALL_ERROR_RATIO * registration.error:
                    registration = unconstrained
            scan.registrations[self.prior] = registration
        return scan.registrations[self.prior]

    def find_rejection_reason(self, scan: PreprocessedScan, options: Options) -> str | None:
        """Return why the prior does not explain `scan`, or None if it does."""
        mismatch = describe_category_mismatch(
            self.get_log_odds(scan), scan.cloud_without_inferred_up.hints
        )
        return mismatch or describe_registration_failure(
            self.get_registration(scan, options), self.prior
        )

    def get_log_odds(self, scan: PreprocessedScan) -> float | None:
        """Return the log odds of the prior's category, or None unless the prior is shipped."""
        category = find_category(self.prior)
        return None if category is None else classify_scan(scan)[category]


def classify_scan(scan: PreprocessedScan) -> dict[str, float]:
    """Return the log odds of each category, which are computed once for all priors."""
    if classify_cloud not in scan.registrations:
        scan.registrations[classify_cloud] = classify_cloud(scan.cloud_without_inferred_up)
    return scan.registrations[classify_cloud]
