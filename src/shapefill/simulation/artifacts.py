"""Artifacts of a sweep: echoes of T12 and the sacrum, which a lumbar label map lacks, and the
recording of echoes on tracked B-scans or in the segmentation of a compounded volume.

Points are (n, 3) in millimeters, with the beam along +X, which is anterior, and +Z superior.
"""

import numpy as np
from numpy.random import Generator
from scipy.spatial.transform import Rotation

from shapefill.geometry.arrays import Points

LEVEL_SPACING_RANGE = (28, 35)
PROCESS_SLOPE = 0.5  # the posterior elements of one level descend by this much per unit of depth
SLICE_HALF_THICKNESS = 1.0
FRAME_DROP_PROBABILITY = 0.1
TRACKING_JITTER = 0.35  # the standard deviation of each frame's position


def simulate_thoracic_echoes(echoes: Points, overrun: float, rng: Generator) -> Points:
    """Return the top level of `echoes`, narrowed and moved one level up, to `overrun` above it."""
    spacing = rng.uniform(*LEVEL_SPACING_RANGE)
    heights = echoes[:, 2] - PROCESS_SLOPE * echoes[:, 0]
    level = echoes[heights > np.quantile(heights, 0.99) - spacing]
    level = level[np.abs(level[:, 1] - np.median(level[:, 1])) < rng.uniform(20, 40)]
    level = level + np.array([*rng.normal([-2, 0], [2, 1]), spacing])
    return level[level[:, 2] < echoes[:, 2].max() + overrun]


def simulate_sacral_echoes(
    echoes: Points, overrun: float, spacing: float, rng: Generator
) -> Points:
    """Return a plate with a median crest, sampled `spacing` apart, to `overrun` below `echoes`."""
    bottom = np.quantile(echoes[:, 2], 0.005)
    depth, midline, _ = np.median(echoes[echoes[:, 2] < bottom + 25], axis=0)
    half_width = rng.uniform(18, 40)
    count = int(2 * half_width * overrun / spacing**2)
    lateral, distance = rng.uniform([-half_width, 0], [half_width, overrun], (count, 2)).T
    crest = rng.uniform(4, 12) * np.exp(-((lateral / 5) ** 2)) * np.minimum(distance / 8, 1)
    plate = rng.normal(2, 3) - rng.uniform(0.2, 0.9) * distance + 2 * np.cos(lateral / 4)
    return np.column_stack([depth + plate - crest, midline + lateral, bottom - distance])


def sample_b_scans(echoes: Points, frame_spacing: float, sweep_axis: int, rng: Generator) -> Points:
    """Return the `echoes` within the slices of a freehand sweep, projected onto their planes.

    The planes are about `frame_spacing` apart along the axis `sweep_axis`. The probe's speed and
    tilt vary along the sweep, and some frames have no segmentation.
    """
    centered = echoes - echoes.mean(axis=0)
    tilt, tilt_amplitude = rng.normal(0, [[0.08], [0.05]], (2, 3))
    slopes = tilt + tilt_amplitude * np.sin(centered[:, [sweep_axis]] / rng.uniform(10, 30))
    slopes[:, sweep_axis] = 1
    positions = (centered * slopes).sum(axis=1)
    steps = frame_spacing * rng.lognormal(0, 0.4, 2 + int(2 * np.ptp(positions) / frame_spacing))
    planes = positions.min() - frame_spacing + np.cumsum(steps)
    frames = np.searchsorted((planes[1:] + planes[:-1]) / 2, positions)
    offsets = positions - planes[frames]
    mask = np.abs(offsets) < SLICE_HALF_THICKNESS
    mask &= (rng.random(len(planes)) > FRAME_DROP_PROBABILITY)[frames]
    projected = echoes + rng.normal(0, TRACKING_JITTER, (len(planes), 3))[frames]
    projected[:, sweep_axis] -= offsets
    return projected[mask] if mask.any() else echoes


def voxelize_echoes(
    echoes: Points,
    voxel_size: float,
    radii: tuple[float, float, float],
    keeps_boundary_only: bool,
    rng: Generator,
) -> Points:
    """Return the centers of the voxels within an ellipsoid around any of `echoes`.

    The ellipsoid, with semi-axes `radii`, is the part of the point spread function that a
    segmentation includes. It thickens a surface to a slab and extends it past the bone's edges.
    With `keeps_boundary_only`, the slab's interior is omitted, as in an exported surface model.
    """
    axes = Rotation.from_rotvec(rng.normal(0, 0.1, 3)).as_matrix() * voxel_size
    margin = int(max(radii) / voxel_size) + 1
    kernel = np.argwhere(np.ones((2 * margin + 1,) * 3)) - margin
    kernel = kernel[np.square(kernel @ axes / np.maximum(radii, 1e-3)).sum(axis=1) <= 1]
    voxels = np.rint(echoes @ np.linalg.inv(axes)).astype(int)
    origin = voxels.min(axis=0) - margin - 1
    grid = np.zeros(voxels.max(axis=0) - origin + margin + 2, bool)
    strides, flat_grid = np.array(grid.strides), grid.ravel()
    flat_grid[((voxels - origin) @ strides)[:, None] + kernel @ strides] = True
    indices = np.flatnonzero(flat_grid)
    if keeps_boundary_only:
        indices = indices[~flat_grid[np.r_[strides, -strides][:, None] + indices].all(axis=0)]
    return (np.column_stack(np.unravel_index(indices, grid.shape)) + origin) @ axes
