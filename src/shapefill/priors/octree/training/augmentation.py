"""Random warps of labeled shapes, and their rasterization to SDF grids."""

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn import functional

from shapefill.geometry.arrays import Array
from shapefill.geometry.transforms import MIRROR, build_similarity, transform_points
from shapefill.priors.octree.model.box import Box
from shapefill.priors.octree.training.labeled_shapes import LabeledShape


def sample_warp(box: Box, rng: Generator) -> Array:
    """Return (i, j, k, 3) displacements at knots that span `box`: local, plus constant along Z."""
    knot_counts = [side // 4 + 1 for side in box.sides]
    local = rng.normal(0, 0.004, (*knot_counts, 3))
    axial = rng.normal(0, 0.0035, (*knot_counts[:2], 1, 3))
    return (local + axial + axial[:, ::-1] * MIRROR) * box.longest_side * rng.uniform(0.5, 1.8)


def build_interpolation_weights(cell_count: int, knot_count: int) -> Tensor:
    """Return the (cell_count, knot_count) weights of linear interpolation."""
    positions = (torch.arange(cell_count) + 0.5) / cell_count * (knot_count - 1)
    return (1 - (positions[:, None] - torch.arange(knot_count)).abs()).clamp(min=0)


def rasterize_shape(
    shape: LabeledShape, box: Box, depth: int, warp: Array
) -> tuple[Tensor, Tensor]:
    """Return the truncated SDF and the nearest label, or 0, at each cell center of `depth`."""
    cell_size, grid_shape = box.get_cell_size(depth), box.get_grid_shape(depth)
    sdf = torch.full(grid_shape, box.truncation)
    labels = torch.zeros(grid_shape, dtype=torch.uint8)
    axes = map(np.linspace, -box.half_extents, box.half_extents, warp.shape[:3], strict=True)
    knots = np.stack(np.meshgrid(*axes, indexing="ij"), -1) + warp
    weights = list(map(build_interpolation_weights, grid_shape, warp.shape[:3], strict=True))
    margin = 1.7 * box.truncation / cell_size
    for label, part in shape.items():
        points = (part.points + box.half_extents) / cell_size
        bounds = np.maximum([points.min(axis=0) - margin, points.max(axis=0) + margin + 1], 0)
        window = tuple(map(slice, *bounds.astype(int), strict=True))
        to_unit = build_similarity(np.diag(2 / (np.array(part.sdf.values.shape) - 1)), 1.0, -1.0)
        positions = transform_points(to_unit @ np.linalg.inv(part.pose @ part.sdf.affine), knots)
        grid = torch.from_numpy(positions[..., [2, 1, 0]]).float()  # grid_sample reads z, y, x
        for axis in (2, 1, 0):
            grid = torch.tensordot(weights[axis][window[axis]], grid, ([1], [2]))
        values = torch.from_numpy(part.sdf.values)[None, None]
        sampled = functional.grid_sample(
            values, grid[None], padding_mode="border", align_corners=True
        )[0, 0]
        labels[window].masked_fill_(sampled < sdf[window], label)
        sdf[window].clamp_(max=sampled)
    return sdf.clamp_(min=-box.truncation), labels
