"""The projection of a camera that looks along +Z, with +X right and +Y down, as in OpenCV."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from shapefill.geometry.arrays import Array, Points

UNDISTORTION_STEPS = 5  # for the tangential terms


@dataclass(frozen=True, eq=False)
class Camera:
    """Pixel coordinates are (column, row), and are integers at the pixels' centers."""

    matrix: Array  # (3, 3)
    distortion: Array | None = None  # OpenCV's (k1, k2, p1, p2, k3, k4, k5, k6)
    is_fisheye: bool = False  # `distortion` then starts with the equidistant model's k1 to k4

    @property
    def focal_length(self) -> float:
        """The mean focal length, in pixels."""
        return float(np.abs(self.matrix.diagonal()[:2]).mean())

    @cached_property
    def radial_table(self) -> tuple[Array, Array, Array]:
        """Radii at z = 1 until the lens model folds back, their distorted values, and the ratio."""
        assert self.distortion is not None
        k1, k2, p1, p2, k3, k4, k5, k6 = self.distortion
        radii = np.tan(angles := np.linspace(1e-9, np.radians(89), 4096))
        if self.is_fisheye:
            increasing = distorted = angles * np.polyval([p2, p1, k2, k1, 1], angles**2)
        else:
            distorted = radii * np.polyval([k3, k2, k1, 1], radii**2)
            distorted /= np.polyval([k6, k5, k4, 1], radii**2)
            increasing = distorted - 3 * np.hypot(p1, p2) * radii**2
        count = np.append(np.diff(increasing) > 0, False).argmin() + 1
        return radii[:count], distorted[:count], (distorted / radii)[:count]

    def compute_tangential_offsets(self, slopes: Array) -> Array:
        assert self.distortion is not None
        weights = self.distortion[[3, 2]] * (not self.is_fisheye)
        return 2 * slopes * (slopes @ weights)[:, None] + np.outer(slopes**2 @ [1, 1], weights)

    def project_points(self, points: Points) -> Array:
        """Return the (n, 2) pixels of (n, 3) `points`; NaN for those that it cannot see."""
        depths = points[:, 2:]
        slopes = points[:, :2] / np.where(depths > 0, depths, np.nan)
        if self.distortion is not None:
            radii, _, ratios = self.radial_table
            ratios = np.interp(np.hypot(*slopes.T), radii, ratios, right=np.nan)
            slopes = slopes * ratios[:, None] + self.compute_tangential_offsets(slopes)
        return slopes @ self.matrix[:2, :2].T + self.matrix[:2, 2]

    def compute_rays(self, pixels: Array) -> Points:
        """Return the (n, 3) points with z = 1 that project to (n, 2) `pixels`, or NaN if none."""
        rays = np.ones((3, len(pixels)))  # operations on long rows are several times faster
        rays[:2] = np.linalg.inv(self.matrix[:2, :2]) @ (pixels.T - self.matrix[:2, 2:])
        if self.distortion is not None:
            (_, radii, ratios), observed = self.radial_table, rays[:2].copy()
            for step in range(UNDISTORTION_STEPS if self.distortion[2:4].any() else 1):
                radial = observed - (self.compute_tangential_offsets(rays[:2].T).T if step else 0)
                rays[:2] = radial / np.interp(np.hypot(*radial), radii, ratios, right=np.nan)
        return rays.T
