"""Unsigned distances from the voxels of a cube to point clouds."""

import torch
from scipy import ndimage
from torch import Tensor

UNSET = 100.0  # the coordinates of a missing nearest point
MAX_DISTANCE = 3.0


def compute_distances(points: Tensor, voxel_indices: Tensor, centers: Tensor) -> Tensor:
    """Return (batch, n, n, n) distances to the nearest point, exact to a fraction of a voxel.

    `points` are (batch, m, 3), `voxel_indices` has the flat index of the voxel that holds each, and
    `centers` are the (n, n, n, 3) voxel centers.
    """
    seeds, grid = select_seeds(points, voxel_indices, centers), centers.movedim(3, 0)
    nearest = propagate_by_edt(seeds) if points.is_cpu else propagate_by_jump_flooding(seeds, grid)
    return (nearest - grid).square_().sum(1).sqrt_().clamp_(max=MAX_DISTANCE)


def select_seeds(points: Tensor, voxel_indices: Tensor, centers: Tensor) -> Tensor:
    """Return (batch, 3, n, n, n): each voxel's point nearest its center, or `UNSET`."""
    batch_size, voxel_count = len(points), centers.numel() // 3
    squared = (points - centers.view(-1, 3)[voxel_indices]).square().sum(2)
    minima = squared.new_full((batch_size, voxel_count), UNSET)
    minima.scatter_reduce_(1, voxel_indices, squared, "amin")
    # The other points are written to an extra element, which is dropped.
    targets = torch.where(squared <= minima.gather(1, voxel_indices), voxel_indices, voxel_count)
    seeds = points.new_full((batch_size, 3, voxel_count + 1), UNSET)
    seeds.scatter_(2, targets[:, None].expand(-1, 3, -1), points.mT)
    return seeds[..., :-1].reshape(batch_size, 3, *centers.shape[:3])


def propagate_by_edt(seeds: Tensor) -> Tensor:
    """Fill each voxel from the nearest seeded one, by SciPy's Euclidean distance transform."""
    filled = []
    for grid in seeds:
        x, y, z = ndimage.distance_transform_edt(
            (grid[0] == UNSET).numpy(), return_distances=False, return_indices=True
        )
        filled.append(grid[:, x, y, z])
    return torch.stack(filled)


def propagate_by_jump_flooding(seeds: Tensor, grid: Tensor) -> Tensor:
    """Fill each voxel of the (3, n, n, n) `grid` with its nearest seed. This suits a GPU."""
    nearest, minima = seeds, (seeds - grid).square_().sum(1, keepdim=True)
    exponents = reversed(range((grid.shape[1] // 2).bit_length()))
    for step in (1, *(2**exponent for exponent in exponents)):
        for axis in (2, 3, 4):
            for shift in (step, -step):
                candidates = nearest.roll(shift, axis)
                squared = (candidates - grid).square_().sum(1, keepdim=True)
                nearest = torch.where(squared < minima, candidates, nearest)
                minima = torch.minimum(squared, minima)
    return nearest
