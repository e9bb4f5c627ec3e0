"""Conversion between points and a 32³ grid that spans [-1, 1]³."""

from itertools import product

from shapefill.models.devices import DeviceArray, get_namespace
from shapefill.models.kernels import MIN_EXPONENT, reduce_at

GRID_SIZE = 32


def find_corners(points: DeviceArray, size: int) -> tuple[DeviceArray, DeviceArray]:
    """Return the (batch, 8, n) flat indices and trilinear weights of (batch, n, 3) `points`.

    The grid has `size` cells a side. Points outside it count as on its border.
    """
    xp = get_namespace(points.device)
    positions = [((points[..., i] + 1) * (size / 2) - 0.5).clip(0, size - 1.001) for i in range(3)]
    # Clipped again, because a diverged network gives NaN.
    x, y, z = (xp.astype(position, xp.int64).clip(0, size - 2) for position in positions)
    first = (x * size + y) * size + z
    indices = [first + ((i * size + j) * size + k) for i, j, k in product((0, 1), repeat=3)]
    fractions = [position - xp.floor(position) for position in positions]
    weights = [u * v * w for u, v, w in product(*((1 - f, f) for f in fractions))]
    return xp.stack(indices, axis=1), xp.stack(weights, axis=1)


def splat_points(points: DeviceArray, weights: DeviceArray | None = None) -> DeviceArray:
    """Accumulate (batch, n, 3) `points` trilinearly into (batch, 32, 32, 32) counts."""
    indices, values = find_corners(points, GRID_SIZE)
    values, batch = values if weights is None else values * weights[:, None], len(points)
    counts = reduce_at(values.reshape(batch, -1), indices.reshape(batch, -1), GRID_SIZE**3, "sum")
    return counts.reshape(batch, GRID_SIZE, GRID_SIZE, GRID_SIZE)


def interpolate_grid(grid: DeviceArray, points: DeviceArray) -> DeviceArray:
    """Return (batch, n, c) trilinear samples of (batch, s, s, s, c) at (batch, n, 3) `points`."""
    xp, (batch, size, _, _, width) = get_namespace(points.device), grid.shape
    indices, weights = find_corners(points, size)
    indices = indices + size**3 * xp.arange(batch, device=points.device)[:, None, None]
    corners = xp.take(grid.reshape(-1, width), indices.reshape(-1), axis=0)
    return xp.einsum("bkn,bknc->bnc", weights, corners.reshape(*weights.shape, width))


def compute_log_softmax(logits: DeviceArray, axis: int | tuple[int, ...]) -> DeviceArray:
    xp = get_namespace(logits.device)
    shifted = (logits - xp.max(logits, axis=axis, keepdims=True)).clip(min=MIN_EXPONENT)
    return shifted - xp.log(xp.exp(shifted).sum(axis, keepdims=True))


def compute_posterior_means(
    points: DeviceArray, density: DeviceArray, sigma: DeviceArray
) -> DeviceArray:
    """Return E[x | x + σε] at (batch, n, 3) noisy points, for x drawn from `density`.

    `density` is (batch, 32, 32, 32), and `sigma` is (batch, 3), one for each axis. The moments
    are tabulated on a grid; the Gaussian is separable, so each axis is one product.
    """
    xp = get_namespace(points.device)
    table_extent = xp.sqrt(1 + (3.5 * sigma) ** 2)
    indices = xp.arange(GRID_SIZE, dtype=sigma.dtype, device=sigma.device)
    centers = (indices + 0.5) * (2 / GRID_SIZE) - 1
    offsets = (table_extent[..., None, None] * centers[:, None] - centers) / sigma[..., None, None]
    # The lower bounds keep distant cells from underflowing into slow denormals.
    kernel = xp.exp(compute_log_softmax(-0.5 * offsets**2, -1).clip(min=-20))
    x, y, z = xp.unstack(kernel, axis=1)

    def blur_last_axis(grid: DeviceArray, weights: DeviceArray) -> DeviceArray:
        """Blur the last axis and move it to the front."""
        return weights @ grid.reshape(len(grid), -1, GRID_SIZE).mT

    density = density + 1e-10
    blurred_z = blur_last_axis(density, z)
    blurred_yz = blur_last_axis(blurred_z, y)
    moments = [
        blur_last_axis(blurred_yz, x * centers),
        blur_last_axis(blur_last_axis(blurred_z, y * centers), x),
        blur_last_axis(blur_last_axis(blur_last_axis(density, z * centers), y), x),
        blur_last_axis(blurred_yz, x),
    ]
    table = xp.stack(moments, axis=3).reshape(*density.shape, 4)
    samples = interpolate_grid(table, points / table_extent[:, None])
    return samples[..., :3] / samples[..., 3:]
