"""Partial views of template shapes. A scan of one side matches no complete shape, but a view."""

import numpy as np

from shapefill.geometry.arrays import Array, Points
from shapefill.geometry.sampling import downsample_evenly
from shapefill.registration.histograms import compute_histograms
from shapefill.simulation import visibility

TEMPLATE_POINT_COUNT = 768
HISTOGRAM_RADIUS = 2.1  # in RMS radii

# The order of the views (sensors, cuts, the complete shape) belongs to prior format 1.
SENSOR_DIRECTIONS = np.array(
    [
        visibility.build_direction((index + ring / 2) * 360 / count, elevation)
        for ring, (elevation, count) in enumerate([(4, 12), (28, 12), (58, 6), (-25, 6)])
        for index in range(count)
    ]
)
CUTS = [
    (sign * axis, fraction) for axis in np.eye(3) for sign in (1, -1) for fraction in (0.25, 0.5)
]
VIEW_DIRECTIONS = np.concatenate([SENSOR_DIRECTIONS, np.zeros((len(CUTS) + 1, 3))])  # 0: no sensor
VIEW_COUNT = len(VIEW_DIRECTIONS)


def build_template_arrays(dense_clouds: Points) -> dict[str, Array]:
    """Return the arrays that a prior stores for (t, n, 3) templates of radius 1.

    The clouds must be dense enough to occlude their far sides.
    """
    clouds, packed_masks = [], []
    for cloud in dense_clouds:
        masks = [
            visibility.mask_visible(cloud, 4 * direction, pixel_size=0.045, tolerance=0.05)
            for direction in SENSOR_DIRECTIONS
        ]
        masks += [visibility.mask_below_plane(cloud, *cut) for cut in CUTS]
        masks += [np.ones(len(cloud), dtype=bool)]
        indices = downsample_evenly(cloud[: 3 * TEMPLATE_POINT_COUNT], TEMPLATE_POINT_COUNT)
        clouds.append(cloud[indices])
        packed_masks.append(np.packbits(np.stack(masks)[:, indices], axis=-1))
    templates = np.stack(clouds).astype(np.float16)
    return {"templates": templates, "template_masks": np.stack(packed_masks)}


class PartialViewTemplates:
    """Templates, most typical first, and their views. View v is of template v // VIEW_COUNT."""

    def __init__(self, arrays: dict[str, Array]) -> None:
        """Unpack the result of `build_template_arrays`."""
        self.clouds = clouds = arrays["templates"].astype(np.float32)  # (t, m, 3)
        masks = np.unpackbits(arrays["template_masks"], axis=-1).reshape(-1, clouds.shape[1])
        masks[~masks.any(axis=1)] = 1
        # The other attributes have one row for each view.
        self.masks = masks
        self.directions = np.tile(VIEW_DIRECTIONS, (len(clouds), 1))  # towards the sensor, or zero
        self.lengths = np.ptp(clouds, axis=1).max(axis=1).repeat(VIEW_COUNT)  # of the template
        weights = masks / masks.sum(axis=1, keepdims=True, dtype=np.float32)
        weights = weights.reshape(len(clouds), VIEW_COUNT, -1)
        self.centroids = (weights @ clouds).reshape(-1, 3)
        variances = (weights @ np.square(clouds)).reshape(-1, 3) - self.centroids**2
        self.radii = np.sqrt(np.maximum(variances.sum(axis=1), 1e-4))  # RMS
        centered = clouds.repeat(VIEW_COUNT, axis=0) - self.centroids[:, None]
        scaled = centered / (HISTOGRAM_RADIUS * self.radii[:, None, None])
        self.histograms = compute_histograms(scaled, masks)

    def get_view_points(self, view_indices: Array, count: int) -> Points:
        """Return (len(view_indices), count, 3) points, repeated where a view has too few."""
        indices = [np.resize(np.flatnonzero(mask), count) for mask in self.masks[view_indices]]
        return self.clouds[view_indices[:, None] // VIEW_COUNT, np.stack(indices)]
