"""The `PriorBackend` of the kind `points`."""

from dataclasses import dataclass
from weakref import WeakKeyDictionary

import numpy as np

from shapefill.completion.assembly import SurfaceEstimate, assemble_cloud
from shapefill.completion.preprocessing import PreprocessedScan
from shapefill.completion.result import Completion
from shapefill.errors import InputError, NoFit
from shapefill.geometry.shape import Shape
from shapefill.geometry.transforms import transform_points
from shapefill.priors.base import PriorBackend
from shapefill.priors.networks import get_network
from shapefill.priors.points import categories
from shapefill.priors.points.config import PointsPrior
from shapefill.priors.points.inference.conditional import run_conditional_method
from shapefill.priors.points.inference.posterior import Posterior
from shapefill.priors.points.inference.registration import Registration, register_object
from shapefill.priors.points.inference.zero_shot import run_nsds
from shapefill.priors.points.model.denoiser import PointDenoiser
from shapefill.priors.points.model.sampling import sample_point_clouds
from shapefill.progress import Progress

GENERATED_POINT_COUNT, GENERATION_STEP_COUNT, GENERATION_BATCH_SIZE = 2048, 32, 8
MAX_SPHERE_ERROR = 0.02  # the RMS distance to a sphere, in the scan's RMS radii
LOG_ODDS_CACHE = WeakKeyDictionary[PreprocessedScan, dict[str, float]]()


@dataclass(frozen=True)
class PointsBackend(PriorBackend):
    """Registers a scan to the prior's templates, then samples point clouds around it."""

    prior: PointsPrior

    def score_scan(self, scan: PreprocessedScan, must_recognize: bool) -> float | None:
        try:
            log_odds = self.get_log_odds(scan)
        except InputError, NoFit:
            if must_recognize:  # not one object; a prior for anatomy may still recognize it
                return None
            raise
        if must_recognize:
            is_likely = log_odds is not None and log_odds >= categories.SELECTION_LOG_ODDS
            is_applicable = is_likely and not self.find_rejection_reason(scan)
        else:
            is_applicable = log_odds is None or log_odds == max(classify_scan(scan).values())
        return self.get_registration(scan).error if is_applicable else None

    def complete_scan(self, scan: PreprocessedScan) -> Completion:
        return self.run_inference(scan)[0]

    def run_inference(self, scan: PreprocessedScan) -> tuple[Completion, Posterior]:
        """Return the completion of `scan` and its posterior, which calibration also needs."""
        options, rng = scan.options, np.random.default_rng(scan.options.seed)
        options.progress("registering", 0.1)
        if not options.force and (reason := self.find_rejection_reason(scan)):
            raise NoFit(
                f"prior {self.prior.name!r} does not explain the scan: {reason}; "
                "`prior='general'` completes any object, and `force=True` overrides"
            )
        registration = self.get_registration(scan)
        fit = registration.compute_fit(self.get_log_odds(scan))
        network = get_network(self.prior, PointDenoiser, options.device)
        run_method = run_conditional_method if options.method == "auto" else run_nsds
        (best, *samples), posterior = run_method(registration, network, rng)

        def build_completion(surface: SurfaceEstimate, samples: list[Completion]) -> Completion:
            pose, observed = posterior.scan.pose, posterior.calibration.observed
            cloud = assemble_cloud(scan, surface, pose, observed, posterior.predict_uncertainty)
            points = transform_points(pose, surface.points)
            return Completion(cloud, pose, fit, samples, surface_points=points)

        return build_completion(best, [build_completion(other, []) for other in samples]), posterior

    def generate_shapes(
        self, count: int, seed: int, device: str, progress: Progress
    ) -> list[Shape]:
        network = get_network(self.prior, PointDenoiser, device)
        rng, shapes = np.random.default_rng(seed), list[Shape]()
        for start in range(0, count, GENERATION_BATCH_SIZE):
            progress("generating", start / count)
            batch_size = min(GENERATION_BATCH_SIZE, count - start)
            sizes = (batch_size, GENERATED_POINT_COUNT, GENERATION_STEP_COUNT)
            clouds = sample_point_clouds(network, None, *sizes, rng)
            clouds = transform_points(self.prior.metadata.training_frame, clouds)
            shapes += map(Shape, clouds.astype(np.float32))
        return shapes

    def get_registration(self, scan: PreprocessedScan) -> Registration:
        """Return the registration of `scan`, which scoring and completion share."""
        if self.prior not in scan.registrations:
            scan.registrations[self.prior] = register_object(scan, self.prior)
        return scan.registrations[self.prior]

    def find_rejection_reason(self, scan: PreprocessedScan) -> str | None:
        """Return why the prior does not explain `scan`, or None if it does."""
        hints, log_odds = scan.cloud_without_inferred_up.hints, self.get_log_odds(scan)
        hint = "pose" if hints.initial_pose is not None else "up" if hints.upright else "no hint"
        if log_odds is not None and log_odds < categories.REJECTION_LOG_ODDS[hint]:
            advice = " (if it is, `up` makes the test more reliable)" if hint == "no hint" else ""
            return f"its shape is not of that category{advice}"
        registration, limit = self.get_registration(scan), self.prior.metadata.max_error
        points, error = registration.cloud.uniform_points, registration.error
        design_matrix = np.column_stack([2 * points, np.ones(len(points))])  # of a sphere fit
        center = np.linalg.lstsq(design_matrix, np.square(points).sum(axis=1))[0][:3]
        if np.linalg.norm(points - center, axis=1).std() < min(MAX_SPHERE_ERROR, error / 3):
            return "it is only a sphere, with no feature that identifies an object"
        if error > limit:
            return f"its registration error is {error:.1%} of its size; the limit is {limit:.1%}"
        return None

    def get_log_odds(self, scan: PreprocessedScan) -> float | None:
        """Return the log odds of the prior's category, or None if it has none."""
        category = categories.find_category(self.prior)
        return None if category is None else classify_scan(scan)[category]


def classify_scan(scan: PreprocessedScan) -> dict[str, float]:
    """Return the log odds of each category, which are computed once for all priors."""
    if scan not in LOG_ODDS_CACHE:
        LOG_ODDS_CACHE[scan] = categories.classify_cloud(scan.cloud_without_inferred_up)
    return LOG_ODDS_CACHE[scan]
