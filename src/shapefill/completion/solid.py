"""A predicted solid on a regular grid: the input of meshing."""

from dataclasses import dataclass

import numpy as np

from shapefill.geometry.arrays import Array, Points
from shapefill.geometry.primitives import Primitive
from shapefill.geometry.surfaces import ScalarGrid
from shapefill.geometry.transforms import transform_points


@dataclass(frozen=True, eq=False)
class SolidEstimate:
    """Lengths and grids are in the prior's frame.

    Attributes
    ----------
    sdf
        The signed distance, negative inside, to the solid dilated by `dilation`. It is accurate
        within one voxel of its zero level, and saturates beyond.
    dilation
        The distance by which meshing moves the zero level inwards. It lets the grid represent
        sheets that are thinner than a voxel.
    uncertainty
        The 90% quantile of the distance to the true surface, on the same grid.
    pose
        (4, 4) similarity from the prior's frame to the scan's.
    sensor
        The given or estimated position of the scan's one sensor, in the scan's frame.
    primitive, parts
        The solid exactly, if it is a primitive; and the signed distance to what is attached to it.
    noise
        That of the scan, if the solid already fits the scan within it; otherwise 0.
    """

    sdf: ScalarGrid
    dilation: float
    uncertainty: ScalarGrid
    pose: Array
    sensor: Array | None = None
    primitive: Primitive | None = None
    parts: ScalarGrid | None = None
    noise: float = 0.0

    def list_interior_points(self) -> Points:
        """Return the centers of the voxels inside the solid, in the scan's frame."""
        voxels = np.argwhere(self.sdf.values <= max(self.sdf.values.min(), 0))
        return transform_points(self.pose @ self.sdf.affine, voxels)
