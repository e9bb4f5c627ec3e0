"""Correcting a predicted solid with the scan's orientation. Points and lengths are in voxels.

The generalized winding number (Jacobson et al. 2013) of a partial scan is near 1 where the backs of
its faces surround a point, near 0 far from it, and negative in front of it.
"""

import numpy as np
from scipy import fft

from shapefill.geometry.arrays import Array
from shapefill.meshing.fields import resample_field, round_to_voxels
from shapefill.meshing.resampling import VoxelSolid
from shapefill.meshing.scan_surface import ScanSurface
from shapefill.meshing.topology import sum_by_index

CELL_SIZE = 3.0
FULL_UNCERTAINTY = 2.0  # in the prior's voxels; from here on, the whole offset applies
WINDING_NUMBERS = (-0.3, 0.0, 0.25, 0.6)
OFFSETS = (1.2, 0.2, 0.0, -0.85)
"""What each of `WINDING_NUMBERS` adds to a prediction that saturates at about ±1.

None of these can fill a cavity of which the prior is certain.
"""


def compute_winding_numbers(surface: ScanSurface, offset: float, cell_counts: Array) -> Array:
    """Return the winding numbers of `surface`, dilated by `offset`, on cells of `CELL_SIZE`."""
    shape = tuple(cell_counts)
    cells = round_to_voxels((surface.points + offset * surface.normals) / CELL_SIZE, shape)
    dipoles = surface.normals * (surface.confidences * surface.areas / CELL_SIZE**2)[:, None]
    sums = sum_by_index(np.ravel_multi_index(cells.T, shape), dipoles, cell_counts.prod())
    sums = np.pad(sums.T.reshape(3, *shape), [(0, 0), (2, 2), (2, 2), (2, 2)])
    divergence = np.sum([np.gradient(sums[axis], axis=axis) for axis in range(3)], axis=0)
    # The convolution with the Laplacian's Green's function, padded so that it is not periodic.
    sizes = [fft.next_fast_len(2 * size, real=True) for size in divergence.shape]
    x, y, z = np.ix_(*(fft.fftfreq(size, 1 / size).astype(np.float32) for size in sizes))
    kernel = 1 / (4 * np.pi * np.sqrt(x**2 + y**2 + z**2).clip(0.315))
    spectrum = fft.rfftn(divergence.astype(np.float32), sizes) * fft.rfftn(kernel)
    return fft.irfftn(spectrum, sizes)[tuple(slice(2, 2 + size) for size in shape)]


def correct_prediction(solid: VoxelSolid, surface: ScanSurface) -> Array:
    """Return `solid.prediction`, corrected in proportion to its uncertainty."""
    shape = solid.prediction.shape
    cell_counts = np.ceil(np.array(shape) / CELL_SIZE).astype(int) + 1
    winding_numbers = compute_winding_numbers(surface, solid.dilation, cell_counts)
    offsets = resample_field(
        np.interp(winding_numbers, WINDING_NUMBERS, OFFSETS),
        [np.arange(size) / CELL_SIZE for size in shape],
    )
    return solid.prediction + np.clip(solid.uncertainty / FULL_UNCERTAINTY, 0, 1) * offsets
