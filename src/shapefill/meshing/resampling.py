"""A predicted solid on the finer grid in which meshing works."""

from dataclasses import dataclass

import numpy as np

from shapefill.completion.solid import SolidEstimate
from shapefill.geometry.arrays import Array, Points
from shapefill.geometry.transforms import build_similarity
from shapefill.meshing.fields import resample_field, sample_field

MARGIN = 4  # voxels of free space around the solid and the scan
PART_DILATION = 0.7  # voxels, so that a thin part keeps a volume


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
