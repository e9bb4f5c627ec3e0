"""A point prior's posterior over complete shapes, given a registered scan."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.random import Generator

from shapefill.completion.filling import SurfaceEstimate
from shapefill.completion.options import Options
from shapefill.completion.preprocessing import NormalizedCloud
from shapefill.completion.uncertainty import predict_uncertainty
from shapefill.errors import InputError
from shapefill.geometry.arrays import Array, Points
from shapefill.geometry.distances import compute_nearest_distances
from shapefill.geometry.transforms import MIRROR, get_scale, transform_points
from shapefill.geometry.views import compute_clearance
from shapefill.models.devices import select_device
from shapefill.priors.networks import get_network
from shapefill.priors.points.config import PointsPrior, UncertaintyCalibration
from shapefill.priors.points.inference.ensemble import SampleEnsemble
from shapefill.priors.points.inference.pose import refine_pose
from shapefill.priors.points.inference.refinement import refine_points
from shapefill.priors.points.inference.registration import RegistrationResult
from shapefill.priors.points.inference.uncertainty import compute_uncertainty_features
from shapefill.priors.points.model.denoiser import PointDenoiser
from shapefill.priors.points.model.density import Density
from shapefill.priors.points.model.sampling import predict_surface_density, sample_point_clouds
from shapefill.simulation.visibility import mask_ray_free_space

CONDITIONING_POINT_COUNT = 2048
ENSEMBLE_SIZE, ENSEMBLE_POINT_COUNT, ENSEMBLE_STEP_COUNT = 6, 1536, 5
TARGET_POINT_COUNT, TARGET_SHARPNESS = 8192, 1.1
FREE_SPACE_MARGIN = 0.03  # in object radii
MAX_ALIGNED_RADIUS = 1.25  # of 90% of a scan with `pose='aligned'`


@dataclass(frozen=True, eq=False)
class Posterior:
    """The samples and density of complete shapes. Points are in the prior's frame."""

    network: PointDenoiser
    pose: Array  # (4, 4) from the prior's frame to the scan's
    is_pose_estimated: bool
    symmetries: Array  # (s, 3) signs of the reflections that the category may be invariant under
    observed_points: Points  # a subset of the scan, without floor and outliers
    conditioning_points: Points  # the evenly distributed subset that the network is given
    mask_free_space: Callable[[Points], Array]  # True for the points that a ray passed through
    ensemble: SampleEnsemble
    density: Density
    calibration: UncertaintyCalibration

    @property
    def observed_uncertainty(self) -> float:
        return self.calibration.observed

    def predict_uncertainty(self, points: Points) -> Array:
        """Return the (n,) uncertainty of (n, 3) generated `points`."""
        weights = self.calibration.posed if self.is_pose_estimated else self.calibration.aligned
        return predict_uncertainty(self.compute_features(points), weights)

    def compute_features(self, points: Points) -> Array:
        """Return the (n, 7) uncertainty features of (n, 3) generated `points`."""
        scan_distances = compute_nearest_distances(points, self.conditioning_points)
        images = (self.symmetries[:, None] * self.conditioning_points).reshape(-1, 3)
        return compute_uncertainty_features(
            self.density.interpolate_at(points),
            self.ensemble.compute_rms_distances(points),
            scan_distances,
            compute_nearest_distances(points, images) if len(images) else scan_distances,
        )

    def estimate_surface(self, rng: Generator) -> SurfaceEstimate:
        """Return the ensemble's consensus, whose points are refined once their count is known."""
        surface = self.ensemble.merge_mirror_images(
            self.ensemble.compute_consensus(), self.observed_points[:3000], self.symmetries
        )
        targets = self.density.sample_points(TARGET_POINT_COUNT, rng, TARGET_SHARPNESS)
        targets = self.carve_free_space(targets)

        def refine_generated(observed: Points, generated: Points) -> Points:
            refined = refine_points(observed, generated, self.ensemble, targets)
            return np.where(self.mask_free_space(refined)[:, None], generated, refined)

        return SurfaceEstimate(self.carve_free_space(surface), refine_generated)

    def carve_free_space(self, points: Points) -> Points:
        return points[~self.mask_free_space(points)]


def get_symmetries(prior: PointsPrior) -> Array:
    """Return (s, 3) signs. Mirror and quarter-rotation symmetry imply front-to-back symmetry."""
    count = prior.metadata.is_mirror_symmetric * (3 if prior.metadata.is_rotation_symmetric else 1)
    return np.array([MIRROR, [-1, 1, 1], [-1, -1, 1]], dtype=np.int8)[:count]


def infer_posterior(
    registration: RegistrationResult, prior: PointsPrior, options: Options, rng: Generator
) -> Posterior:
    """Refine the pose unless it is given, then predict the density and sample the ensemble."""
    network = get_network(prior, PointDenoiser, select_device(options.device))
    cloud, is_pose_estimated = registration.cloud, not options.aligned
    symmetries = get_symmetries(prior)

    def predict_density(scan: Points, symmetries: Array = symmetries[:0]) -> Density:
        scan = scan[:CONDITIONING_POINT_COUNT]
        return predict_surface_density(network, scan, symmetries, rng, is_pose_estimated)

    options.progress("refining the pose", 0.4)
    to_prior = np.linalg.inv(
        refine_pose(registration, prior, predict_density, rng) if is_pose_estimated else cloud.frame
    )
    observed, scan = transform_to_prior(cloud, to_prior, options.aligned)
    options.progress("sampling", 0.6)
    density = predict_density(scan, symmetries)
    sizes = (ENSEMBLE_SIZE, ENSEMBLE_POINT_COUNT, ENSEMBLE_STEP_COUNT)
    samples = sample_point_clouds(network, scan, *sizes, rng, is_pose_estimated, density)
    return Posterior(
        network,
        pose=np.linalg.inv(to_prior @ cloud.frame) if is_pose_estimated else np.eye(4),
        is_pose_estimated=is_pose_estimated,
        symmetries=symmetries,
        observed_points=observed,
        conditioning_points=scan,
        mask_free_space=partial(mask_crossed_points, cloud, to_prior),
        ensemble=SampleEnsemble(samples),
        density=density,
        calibration=prior.metadata.uncertainty,
    )


def transform_to_prior(
    cloud: NormalizedCloud, to_prior: Array, is_aligned: bool
) -> tuple[Points, Points]:
    """Return all points and the conditioning points, under the (4, 4) `to_prior`."""
    scan = transform_points(to_prior, cloud.even[:CONDITIONING_POINT_COUNT])
    if is_aligned:
        validate_aligned_scan(scan)
    return transform_points(to_prior, cloud.points), scan


def mask_crossed_points(cloud: NormalizedCloud, to_prior: Array, points: Points) -> Array:
    """Return the (n,) mask of `points`, in the prior's frame, that are in observed free space."""
    if cloud.views:
        to_scan = np.linalg.inv(to_prior @ cloud.frame)
        clearances = compute_clearance(cloud.views, transform_points(to_scan, points))
        return clearances > FREE_SPACE_MARGIN * get_scale(to_scan)
    if cloud.hints.sensor is None or not len(points):
        return np.zeros(len(points), dtype=bool)
    observed, sensor = (
        transform_points(to_prior, p) for p in (cloud.points, cloud.hints.sensor[None])
    )
    return mask_ray_free_space(points, observed, sensor[0], FREE_SPACE_MARGIN)


def validate_aligned_scan(scan: Points) -> None:
    radius = np.quantile(np.linalg.norm(scan, axis=1), 0.9)
    if radius > MAX_ALIGNED_RADIUS:
        raise InputError(
            "`pose='aligned'` needs a scan within radius 1 of the origin, "
            f"but this one extends beyond {radius:.3g}; omit `pose`"
        )
