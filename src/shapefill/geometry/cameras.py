"""The projection of a camera that looks along +Z, with +X right and +Y down, as in OpenCV."""

from dataclasses import dataclass

import numpy as np

from shapefill.geometry.arrays import Array, Points


@dataclass(frozen=True, eq=False)
class Camera:
    """Pixel coordinates are (column, row), and are integers at the pixels' centers."""

    matrix: Array  # (3, 3)

    @property
    def focal_length(self) -> float:
        """The mean focal length, in pixels."""
        return float(np.abs(self.matrix.diagonal()[:2]).mean())

    def project_points(self, points: Points) -> Array:
        """Return the (n, 2) pixels of (n, 3) `points`; NaN for those that it cannot see."""
        slopes = points[:, :2] / np.where(points[:, 2:] > 0, points[:, 2:], np.nan)
        return slopes @ self.matrix[:2, :2].T + self.matrix[:2, 2]

    def compute_rays(self, pixels: Array) -> Points:
        """Return the (n, 3) points with z = 1 that project to (n, 2) `pixels`."""
        slopes = (pixels - self.matrix[:2, 2]) @ np.linalg.inv(self.matrix[:2, :2]).T
        return np.column_stack([slopes, np.ones(len(slopes))])
