"""The fit of planes, spheres, cylinders and other quadric surfaces to a point cloud."""

import numpy as np
from scipy.linalg import eigh

from shapefill.geometry.arrays import Points

# Index pairs into the homogeneous coordinates (x, y, z, 1).
MONOMIALS = [(0, 0), (1, 1), (2, 2), (0, 1), (0, 2), (1, 2), (0, 3), (1, 3), (2, 3)]
NEIGHBORHOOD_COUNT, MAX_NEIGHBOR_CANDIDATES = 100, 1500
MIN_NEIGHBORS = 8


def compute_quadric_error(points: Points) -> float:
    """Return the approximate RMS distance of (n, 3) `points` to the best quadric (Taubin 1991)."""
    centered = points - points.mean(axis=0)
    radius = np.sqrt(centered.var(axis=0).sum())
    homogeneous = np.column_stack([centered / radius, np.ones(len(points))])
    terms = homogeneous[:, MONOMIALS].prod(axis=2)
    axes = np.eye(4)[:, :3]
    gradients = np.stack(
        [homogeneous[:, [i]] * axes[j] + homogeneous[:, [j]] * axes[i] for i, j in MONOMIALS], 2
    )
    gram = np.einsum("nai,naj->ij", gradients, gradients) / len(points) + 1e-9 * np.eye(9)
    min_eigenvalue = eigh(np.cov(terms.T), gram, eigvals_only=True)[0]
    return float(radius * np.sqrt(max(min_eigenvalue, 0)))


def compute_roughness(points: Points, radius: float) -> float | None:
    """Return the median RMS residual of planes fitted to neighborhoods of `radius`.

    `points` is (n, 3), in random order. Return None if it is too sparse for most neighborhoods
    to have MIN_NEIGHBORS points.
    """
    offsets = points[:MAX_NEIGHBOR_CANDIDATES] - points[:NEIGHBORHOOD_COUNT, None]
    mask = np.einsum("cni,cni->cn", offsets, offsets) < radius**2
    is_dense = mask.sum(axis=1) >= MIN_NEIGHBORS
    if is_dense.mean() < 0.5:
        return None
    counts = mask[is_dense].sum(axis=1)
    offsets = (offsets * mask[..., None])[is_dense]
    sums = offsets.sum(axis=1, keepdims=True)
    scatter = offsets.mT @ offsets - sums.mT @ sums / counts[:, None, None]
    variances = np.linalg.eigvalsh(scatter)[:, 0] / (counts - 3)  # a plane has three parameters
    return float(np.sqrt(max(np.median(variances), 0)))
