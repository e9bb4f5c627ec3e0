"""Oriented planes."""

from typing import NamedTuple

import numpy as np

from shapefill.geometry.arrays import Array, Points


class Plane(NamedTuple):
    """The points x with `normal` @ x == `offset`. Objects stand on the side `normal` points to."""

    normal: Array  # (3,) of unit length
    offset: float

    def compute_heights(self, points: Points) -> Array:
        """Return the (n,) signed distances of (n, 3) `points` above the plane."""
        return points @ self.normal - self.offset

    def transform(self, matrix: Array) -> Plane:
        """Return the plane after the (4, 4) similarity `matrix`."""
        scale = float(np.linalg.norm(matrix[:3, 0]))
        normal = matrix[:3, :3] @ self.normal / scale
        return Plane(normal, self.offset * scale + float(normal @ matrix[:3, 3]))


def fit_patches(patches: Array) -> tuple[Points, Array, Points]:
    """Return the centers, ascending scatter eigenvalues and normals of (..., k, 3) `patches`."""
    centers = patches.mean(axis=-2)
    offsets = patches - centers[..., None, :]
    eigenvalues, axes = np.linalg.eigh(offsets.mT @ offsets)
    return centers, eigenvalues, axes[..., 0]
