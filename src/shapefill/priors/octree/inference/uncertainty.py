"""The distance within which the true surface lies, at each vertex of a completion."""

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from shapefill.completion.uncertainty import predict_uncertainty
from shapefill.geometry.arrays import Array, Points
from shapefill.priors.octree.model.box import Box
from shapefill.priors.octree.model.stages import CoarseShape

MAX_SCAN_DISTANCE = 10  # in cells; the distance feature saturates there


class UncertaintyField:
    """The regression's features on the coarse stage's mean surface, in the prior's frame.

    They come from the occupancy variance and the distance to the (n, 3) `scan`. The order of the
    six columns is part of the prior format; a quantile head's output is a seventh.
    """

    def __init__(self, box: Box, coarse: CoarseShape, scan: Points) -> None:
        self.occupancy = occupancy = coarse.build_occupancy_grid(box)
        self.cell_size, self.log_quantile = occupancy.spacing, coarse.log_quantile
        inside = np.pad(occupancy.values > 0.5, 1)
        boundary = (inside & ~ndimage.binary_erosion(inside))[1:-1, 1:-1, 1:-1]
        self.points = np.argwhere(boundary) * occupancy.spacing + occupancy.origin
        variance = 4 * occupancy.values * (1 - occupancy.values)
        local, wide = (ndimage.gaussian_filter(variance, sigma)[boundary] for sigma in (1.0, 2.5))
        distances = KDTree(scan[:4000]).query(self.points, eps=0.3)[0]
        root = np.sqrt(np.minimum(distances / (MAX_SCAN_DISTANCE * occupancy.spacing), 1))
        self.features = np.column_stack([np.ones_like(root), local, local**2, wide, root, root**2])

    def query_features(self, vertices: Points) -> tuple[Array, Array]:
        """Return each vertex's features, and its distance beyond one cell from the mean surface."""
        distances, nearest = KDTree(self.points).query(vertices)
        features = self.features[nearest]
        if self.log_quantile is not None:
            cells = ((vertices - self.occupancy.origin) / self.cell_size).T
            grid = self.log_quantile
            predicted = ndimage.map_coordinates(grid, cells, order=1, mode="nearest")
            features = np.column_stack([features, predicted])
        return features, np.maximum(distances - self.cell_size, 0)

    def predict_errors(self, vertices: Points, weights: list[float]) -> Array:
        """Return the (n,) uncertainties of `vertices`, in the prior's units."""
        features, offsets = self.query_features(vertices)
        return self.cell_size * predict_uncertainty(features, weights) + offsets
