"""Posed depth images, and the free space that they show."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import NamedTuple

import numpy as np

from shapefill.geometry.arrays import Array, Points
from shapefill.geometry.cameras import Camera
from shapefill.geometry.transforms import transform_points


class ViewSamples(NamedTuple):
    """What a view shows along the rays through n points."""

    pixels: Array  # (n, 2) fractional (column, row); 0 outside the image
    is_inside: Array  # (n,) of the image
    clearances: Array  # (n,) along Z, in front of the measured surface; NaN with no measurement


@dataclass(frozen=True, eq=False)
class View:
    """A depth image with its camera, its pose and, if it is known, one object's mask."""

    camera: Camera
    depths: Array  # (height, width) along the camera's Z; 0 where nothing was measured
    pose: Array = field(default_factory=lambda: np.eye(4))  # rigid, from the camera to the scan
    mask: Array | None = None  # (height, width) True on the object, also where depth is missing
    is_posed: bool = False  # whether the user gave `pose`, so that the scan is in the world frame

    @property
    def position(self) -> Array:
        """The (3,) position of the camera in the scan's frame."""
        return self.pose[:3, 3]

    def transform(self, matrix: Array) -> View:
        """Return the view after the (4, 4) rigid `matrix`."""
        return replace(self, pose=matrix @ self.pose)

    def back_project(self, is_selected: Array) -> Points:
        """Return the (n, 3) points of a (height, width) mask of measured pixels, in row order."""
        rays = self.camera.compute_rays(np.argwhere(is_selected)[:, ::-1])
        return transform_points(self.pose, rays * self.depths[is_selected][:, None])

    def sample_rays(self, points: Points) -> ViewSamples:
        """Look up (n, 3) `points` of the scan's frame in the image."""
        local = (points - self.position) @ self.pose[:3, :3]
        pixels = self.camera.project_points(local)
        (height, width), (u, v) = self.depths.shape, pixels.T
        is_inside = (u > -0.5) & (u < width - 0.5) & (v > -0.5) & (v < height - 0.5)
        pixels[~is_inside] = 0
        depths = sample_image(self.depths, pixels)
        clearances = np.where(is_inside & (depths > 0), depths - local[:, 2], np.nan)
        return ViewSamples(pixels, is_inside, clearances)


def sample_image(image: Array, pixels: Array) -> Array:
    """Return the (n,) values of `image` nearest to (n, 2) `pixels` that are inside it."""
    columns, rows = (pixels + 0.5).astype(int).T
    return image[rows, columns]


def compute_clearance(views: Sequence[View], points: Points) -> Array:
    """Return the (n,) greatest distance of `points` in front of the surface that a view measured.

    The value is positive in observed free space, and NaN where no view measured anything.
    """
    clearances = (view.sample_rays(points).clearances for view in views)
    return reduce(np.fmax, clearances, np.full(len(points), np.nan))
