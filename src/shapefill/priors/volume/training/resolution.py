"""The sampling densities of the training data, which all follow from the grid size."""

from typing import NamedTuple

from shapefill.priors.volume.model.denoiser import REFERENCE_GRID_SIZE


class Resolution(NamedTuple):
    grid_size: int
    voxel_scale: float  # the voxel size over that of the reference grid
    sdf_size: int  # voxels along a side of a stored SDF
    dense_point_count: int  # surface samples from which the SDF is computed
    point_count: int  # stored surface samples
    carving_view_count: int
    carving_map_size: int  # pixels along a side


def derive_resolution(grid_size: int) -> Resolution:
    """Return the densities for a network with `grid_size` voxels a side, at least 16."""
    ratio = grid_size / REFERENCE_GRID_SIZE
    return Resolution(
        grid_size=grid_size,
        voxel_scale=1 / ratio,
        sdf_size=int(96 * ratio),
        dense_point_count=int(240_000 * ratio**3),
        point_count=int(49_152 * ratio**2),
        carving_view_count=int(58 * ratio),
        carving_map_size=int(104 * ratio),
    )
