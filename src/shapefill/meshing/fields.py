"""Operations on (i, j, k) arrays of signed distances. Points and lengths are in voxels."""

import numpy as np
from scipy import ndimage

from shapefill.geometry.arrays import Array, Points
from shapefill.geometry.surfaces import ScalarGrid


def sample_field(field: Array, points: Points) -> Array:
    """Return the (n,) trilinear values of `field` at (n, 3) `points`, clamped at its border."""
    return ndimage.map_coordinates(field, points.T, order=1, mode="nearest")


def sample_grid(grid: ScalarGrid, points: Points) -> Array:
    """Return the (...) trilinear values of `grid` at (..., 3) `points` of its frame."""
    voxels = (points.reshape(-1, 3) - grid.origin) / grid.spacing
    return sample_field(grid.values, voxels).reshape(points.shape[:-1])


def sample_gradient(field: Array, points: Points, step: float = 0.5) -> Points:
    """Return (n, 3) central differences of `field` over ±`step`."""
    differences = [
        sample_field(field, points + offset) - sample_field(field, points - offset)
        for offset in step * np.eye(3)
    ]
    return np.stack(differences, axis=1) / (2 * step)


def resample_field(field: Array, coordinates: list[Array]) -> Array:
    """Return `field` on the product of three 1D `coordinates`, by Catmull-Rom interpolation."""
    for positions, size in zip(coordinates, field.shape, strict=True):
        taps = np.floor(positions)[:, None] + np.arange(-1, 3)
        x = np.abs(taps - positions[:, None])
        weights = np.where(x < 1, (1.5 * x - 2.5) * x**2 + 1, ((2.5 - 0.5 * x) * x - 4) * x + 2)
        matrix = np.zeros((len(positions), size), np.float32)
        rows = np.arange(len(positions))[:, None]
        np.add.at(matrix, (rows, taps.clip(0, size - 1).astype(int)), weights)
        field = np.tensordot(field.astype(np.float32, copy=False), matrix, (0, 1))
    return field


def extend_values(points: Points, values: Array, shape: tuple[int, ...], sigma: float) -> Array:
    """Return a smooth (c, *shape) field that follows (n, c) `values` and fades to 0 off `points`.

    This is a normalized convolution with a Gaussian of `sigma`, on cells of that size.
    """
    cell_counts = np.ceil(np.array(shape) / sigma).astype(int) + 1
    cells = np.ravel_multi_index(np.rint(points / sigma).astype(int).T, cell_counts, mode="clip")
    counts = np.bincount(cells, minlength=cell_counts.prod())
    sums = [np.bincount(cells, column, len(counts)) for column in values.T]
    # Each occupied cell has the weight 1, whatever the density of the points.
    means = np.stack([counts, *sums]) / np.maximum(counts, 1)
    weights, *blurred = ndimage.gaussian_filter(
        means.reshape(-1, *cell_counts), 0.9, axes=(1, 2, 3)
    )
    coordinates = [np.arange(size) / sigma for size in shape]
    return np.stack(
        [resample_field(channel / np.hypot(weights, 0.08), coordinates) for channel in blurred]
    )


def mask_voxels_near(points: Points, shape: tuple[int, ...], radius: int) -> Array:
    """Return True for the voxels within `radius` along each axis of one of (n, 3) `points`."""
    mask = np.zeros(shape, bool)
    mask[tuple(round_to_voxels(points, shape).T)] = True
    for _ in range(3):
        dilated = mask.copy()
        for step in range(1, radius + 1):  # several times faster than ndimage.maximum_filter
            dilated[step:] |= mask[:-step]
            dilated[:-step] |= mask[step:]
        mask = np.moveaxis(dilated, 0, -1)
    return mask


def find_nearest_seeds(seeds: Array, shape: tuple[int, ...]) -> Array:
    """Return for each voxel of a grid the index of the nearest of the (n, 3) voxels `seeds`."""
    indices = np.full(shape, -1, np.int32)
    indices[tuple(seeds.T)] = np.arange(len(seeds))
    nearest = ndimage.distance_transform_edt(
        indices < 0, return_distances=False, return_indices=True
    )
    return indices[tuple(nearest)]


def round_to_voxels(points: Points, shape: tuple[int, ...]) -> Array:
    """Return the (n, 3) voxels of a grid that are nearest to (n, 3) `points`."""
    return np.rint(points).astype(int).clip(0, np.array(shape) - 1)
