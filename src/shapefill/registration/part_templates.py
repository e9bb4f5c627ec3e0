"""Registration templates whose points carry normals and part indices."""

from functools import cached_property

import numpy as np

from shapefill.geometry.arrays import Array, Points
from shapefill.geometry.transforms import transform_points
from shapefill.registration.icp import Correspondences, Matcher, NearestGrid

GRID_RESOLUTION = 85  # cells of a nearest-neighbor grid along the templates' longest side
COARSE_TEMPLATE_COUNT = 3  # coarse registration uses only the first templates
MAX_TANGENTIAL_FRACTION = 0.75  # of a residual's tangential component that is not penalized


class PartTemplates:
    """Generated shapes in the prior's frame, sampled with the density of typical scans."""

    def __init__(self, stored: Array) -> None:
        """`stored` holds (templates, m, 7) positions, normals and part indices."""
        self.points = stored[..., :3].astype(np.float32)
        self.normals = stored[..., 3:6].astype(np.float32)
        self.part_indices = stored[..., 6].astype(int)
        self.length = float(np.ptp(self.points, axis=1).max(axis=1).mean())  # the longest side
        self.radius = float(np.sqrt(self.points.var(axis=1).sum(axis=1).mean()))  # RMS

    @cached_property
    def coarse_grid(self) -> NearestGrid:
        cell_size = 1.4 * self.length / GRID_RESOLUTION
        return NearestGrid(self.points[:COARSE_TEMPLATE_COUNT], cell_size, self.length / 12)

    @cached_property
    def fine_grid(self) -> NearestGrid:
        return NearestGrid(self.points, self.length / GRID_RESOLUTION * 1.15, self.length / 20)

    def build_matcher(self, grid: NearestGrid, template_indices: Array, scan: Points) -> Matcher:
        """Return a point-to-surface matcher of an (n, 3) `scan`, for (h,) `template_indices`."""
        scan, offsets = scan.astype(np.float32), template_indices[:, None] * self.points.shape[1]
        points, normals = self.points.reshape(-1, 3), self.normals.reshape(-1, 3)

        def match_points(poses: Array) -> Correspondences:
            local = transform_points(np.linalg.inv(poses).astype(np.float32), scan)
            indices = offsets + grid.find_nearest(template_indices, local)
            nearest, normal = points.take(indices, axis=0), normals.take(indices, axis=0)
            residual = local - nearest
            tangential = residual - normal * np.einsum("hni,hni->hn", residual, normal)[..., None]
            # A point represents a patch of about one cell, not an infinite plane.
            distance = np.sqrt(np.einsum("hni,hni->hn", tangential, tangential))
            fraction = np.minimum(MAX_TANGENTIAL_FRACTION, grid.cell_size / (distance + 1e-9))
            targets = nearest + tangential * fraction[..., None]
            return Correspondences(targets, scan, np.ones_like(fraction))

        return match_points

    def find_part_indices(
        self, grid: NearestGrid, template_indices: Array, poses: Array, scan: Points
    ) -> Array:
        """Return the (h, n) nearest part of each point of `scan`, under (h, 4, 4) `poses`."""
        nearest = grid.find_nearest(template_indices, transform_points(np.linalg.inv(poses), scan))
        return self.part_indices[template_indices[:, None], nearest]
