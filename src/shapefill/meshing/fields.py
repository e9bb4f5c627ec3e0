"""Signed distances on the (i, j, k) grid in which meshing works. Lengths are in voxels."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from shapefill.completion.solid import SolidEstimate
from shapefill.geometry.arrays import Array, Points
from shapefill.geometry.surfaces import ScalarGrid
from shapefill.geometry.transforms import build_similarity

MARGIN = 4  # voxels of free space around the solid and the scan
PART_DILATION = 0.7  # voxels, so that a thin part keeps a volume
MIN_HALF_THICKNESS = 0.9  # voxels; marching cubes leaves holes in oblique sheets below √3 / 2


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
        x = abs(taps - positions[:, None])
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
    grids = means.reshape(-1, *cell_counts)
    weights, *blurred = ndimage.gaussian_filter(grids, 0.9, axes=(1, 2, 3))
    coordinates = [np.arange(size) / sigma for size in shape]
    weights = np.hypot(weights, 0.08)
    return np.stack([resample_field(channel / weights, coordinates) for channel in blurred])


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


@dataclass(frozen=True, eq=False)
class VoxelSolid:
    prediction: Array  # (i, j, k) the SDF in the prior's voxels, which saturates at about ±1
    uncertainty: Array  # (i, j, k) in the prior's voxels
    dilation: float  # in this grid's voxels
    affine: Array  # (4, 4) from this grid's voxel coordinates to the prior's frame
    exact: Array | None = None  # the SDF of a primitive with its parts, in this grid's voxels
    noise: float = 0.0  # see `SolidEstimate`; in this grid's voxels

    def compute_slopes(self, points: Points, normals: Points) -> Array:
        """Return (n,) values near +1 where `normals` at `points` lead out of the solid, or -1."""
        steps = (self.dilation + 2) * normals
        front, back = (sample_field(self.prediction, points + sign * steps) for sign in (1, -1))
        return front - back


def resample_solid(solid: SolidEstimate, points: Points, grid_size: int) -> VoxelSolid:
    """Return `solid` on a grid that covers it and the (n, 3) `points` of the prior's frame.

    `grid_size` of the new voxels span the longest side of the prior's grid.
    """
    coarse = solid.sdf
    values = coarse.values / coarse.spacing
    spacing = coarse.spacing * max(values.shape) / grid_size
    interior = np.argwhere(values <= max(values.min(), 0)) * coarse.spacing + coarse.origin
    # Distant outliers must not enlarge the grid.
    positions = (points - coarse.origin) / (coarse.spacing * np.array(values.shape))
    points = points[(np.abs(positions - 0.5) < 0.75).all(axis=1)]
    corners = np.vstack([interior - coarse.spacing, interior + coarse.spacing, points])
    if primitive := solid.primitive:
        corners = np.vstack([corners, *primitive.sample_surfaces(primitive.parameters[None])])
    origin = corners.min(axis=0) - MARGIN * spacing
    sizes = np.ceil(np.ptp(corners, axis=0) / spacing).astype(int) + 2 * MARGIN + 1
    coordinates = [
        (start + spacing * np.arange(size)) / coarse.spacing + 1
        for start, size in zip(origin - coarse.origin, sizes, strict=True)
    ]
    exact = None
    if primitive:
        centers = np.indices(sizes, np.float32).reshape(3, -1).T * spacing + origin
        exact = primitive.compute_sdf(centers).reshape(sizes) / spacing
        if solid.parts:
            parts = resample_field(np.pad(solid.parts.values, 1, "edge"), coordinates)
            exact = np.minimum(exact, parts / spacing - PART_DILATION)
    return VoxelSolid(
        resample_field(np.pad(values, 1, constant_values=1), coordinates),
        resample_field(np.pad(solid.uncertainty.values / coarse.spacing, 1, "edge"), coordinates),
        solid.dilation / spacing,
        build_similarity(np.eye(3), spacing, origin),
        exact,
        solid.noise / spacing,
    )


def erode_solid(field: Array, distance: float) -> Array:
    """Return the signed distance to the zero level of `field`, moved inwards by `distance`.

    Thin parts are eroded less, or dilated, so that they keep `MIN_HALF_THICKNESS`.
    """
    is_inside = field < 0
    voxels = np.argwhere(is_inside & ~ndimage.binary_erosion(is_inside))
    voxels = voxels[((voxels > 0) & (voxels < np.array(field.shape) - 1)).all(axis=1)]
    if not len(voxels):
        return np.full(field.shape, max(field.shape), np.float32)
    differences = [
        field[tuple((voxels + step).T)] - field[tuple((voxels - step).T)]
        for step in np.eye(3, dtype=int)
    ]
    gradients = np.stack(differences, axis=1) / 2
    slopes = np.linalg.norm(gradients, axis=1, keepdims=True) + 1e-9
    normals = gradients / slopes
    depths = np.minimum(-field[tuple(voxels.T)][:, None] / slopes, 1)
    points = voxels.astype(np.float32) + depths * normals  # the zero crossings
    nearest = find_nearest_seeds(voxels, field.shape)
    # The distance to the tangent plane at the nearest crossing has no staircase.
    sdf = -np.einsum("ij,ij->i", points, normals)[nearest]
    coordinates = np.indices(field.shape, np.float32, sparse=True)
    for axis in range(3):
        sdf += normals[:, axis][nearest] * coordinates[axis]
    sdf = np.copysign(sdf, field)

    # A probe along the normal that passes the middle of a thin part is closer to its other side.
    half_thickness = np.full(len(points), np.inf, np.float32)
    for depth in np.linspace(2 * distance + MIN_HALF_THICKNESS, 0, 3, endpoint=False):
        remaining = -sample_field(sdf, points - depth * normals)
        half_thickness = np.where(remaining < depth - 0.5, (depth + remaining) / 2, half_thickness)
    erosion = np.clip(half_thickness - MIN_HALF_THICKNESS - 0.2, 0, distance)
    return ndimage.gaussian_filter(sdf + erosion[nearest], 0.55, truncate=2)
