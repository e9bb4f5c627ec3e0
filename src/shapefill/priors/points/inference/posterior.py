"""A point prior's posterior over complete shapes, given a registered scan."""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from shapefill.completion.assembly import SurfaceEstimate
from shapefill.completion.preprocessing import NormalizedCloud
from shapefill.completion.uncertainty import predict_uncertainty
from shapefill.errors import InputError
from shapefill.geometry.arrays import Array, Points
from shapefill.geometry.distances import compute_nearest_distances
from shapefill.geometry.transforms import get_scale, transform_points
from shapefill.geometry.views import compute_clearance
from shapefill.priors.points.config import UncertaintyCalibration
from shapefill.priors.points.inference.ensemble import SampleEnsemble
from shapefill.priors.points.model.density import Density
from shapefill.simulation.visibility import mask_ray_free_space

UNCERTAINTY_FEATURE_COUNT = 7
CONDITIONING_POINT_COUNT = 2048
TARGET_POINT_COUNT, TARGET_SHARPNESS = 8192, 1.1
FREE_SPACE_MARGIN = 0.03  # in object radii
MAX_ALIGNED_RADIUS = 1.25  # of 90% of a scan with `pose='aligned'`


class PosedScan:
    """A scan in the prior's frame. The (4, 4) `to_prior` maps the frame of `cloud` to it."""

    def __init__(self, cloud: NormalizedCloud, to_prior: Array, is_aligned: bool) -> None:
        self.cloud, self.to_prior, self.is_aligned = cloud, to_prior, is_aligned
        self.pose = np.eye(4) if is_aligned else np.linalg.inv(to_prior @ cloud.frame)
        self.points = transform_points(to_prior, cloud.points)
        uniform_points = cloud.uniform_points[:CONDITIONING_POINT_COUNT]
        self.conditioning_points = transform_points(to_prior, uniform_points)
        radius = np.quantile(np.linalg.norm(self.conditioning_points, axis=1), 0.9)
        if is_aligned and radius > MAX_ALIGNED_RADIUS:
            raise InputError(
                "`pose='aligned'` needs a scan within radius 1 of the origin, "
                f"but this one extends beyond {radius:.3g}; omit `pose`"
            )

    def mask_free_space(self, points: Points) -> Array:
        """Return the (n,) mask of the (n, 3) `points` that a ray passed through."""
        if self.cloud.views:
            clearances = compute_clearance(self.cloud.views, transform_points(self.pose, points))
            return clearances > FREE_SPACE_MARGIN * get_scale(self.pose)
        if self.cloud.hints.sensor is None or not len(points):
            return np.zeros(len(points), dtype=bool)
        sensor = transform_points(self.to_prior, self.cloud.hints.sensor[None])[0]
        return mask_ray_free_space(points, self.points, sensor, FREE_SPACE_MARGIN)

    def carve_free_space(self, points: Points) -> Points:
        return points[~self.mask_free_space(points)]


@dataclass(frozen=True, eq=False)
class Posterior:
    """The samples and density of complete shapes. Points are in the prior's frame."""

    scan: PosedScan
    symmetries: Array  # (s, 3) signs of the reflections that the category may be invariant under
    ensemble: SampleEnsemble
    density: Density
    calibration: UncertaintyCalibration

    def predict_uncertainty(self, points: Points) -> Array:
        """Return the (n,) uncertainty of (n, 3) generated `points`."""
        weights = self.calibration.aligned if self.scan.is_aligned else self.calibration.posed
        return predict_uncertainty(self.compute_features(points), weights)

    def compute_features(self, points: Points) -> Array:
        """Return the (n, 7) uncertainty features of `points`, in the order of prior format 1."""
        scan, count = self.scan.conditioning_points, len(points)
        spread = self.ensemble.compute_rms_distances(points)
        to_scan = compute_nearest_distances(points, scan)
        images = (self.symmetries[:, None] * scan).reshape(-1, 3)
        to_images = compute_nearest_distances(points, images) if len(images) else to_scan
        columns = [
            np.ones(count),
            np.log(self.density.interpolate_at(points) + 1e-5),
            np.log(spread + 0.01),
            np.full(count, np.log(spread.sum() / max(count, 1) + 0.01)),
            np.log(to_scan + 0.03),
            np.log(np.clip(to_scan, 0.02, 0.06)),  # a point just off the scan is rarely correct
            np.log(to_images + 0.02),
        ]
        return np.stack(columns, axis=1)

    def estimate_surface(self, rng: Generator) -> SurfaceEstimate:
        """Return the ensemble's consensus, whose points are refined once their count is known."""
        scan, consensus = self.scan, self.ensemble.compute_consensus()
        surface = self.ensemble.merge_mirror_images(consensus, scan.points[:3000], self.symmetries)
        targets = self.density.sample_points(TARGET_POINT_COUNT, rng, TARGET_SHARPNESS)
        targets = scan.carve_free_space(targets)

        def refine_generated(observed: Points, generated: Points) -> Points:
            refined = self.ensemble.refine_points(observed, generated, targets)
            return np.where(scan.mask_free_space(refined)[:, None], generated, refined)

        return SurfaceEstimate(scan.carve_free_space(surface), refine_generated)
