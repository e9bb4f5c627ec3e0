"""What the depth views of one object show besides its points: outliers, and its support."""

from collections.abc import Sequence

import numpy as np
from numpy.random import Generator

from shapefill.geometry.arrays import Array, Points
from shapefill.geometry.distances import select_core
from shapefill.geometry.sampling import sample_points
from shapefill.geometry.transforms import compute_principal_frame, transform_points
from shapefill.geometry.views import View, compute_tolerances, find_sensors
from shapefill.segmentation.outliers import mask_border_points
from shapefill.segmentation.support import OBJECT_SAMPLE_SIZE, SAMPLE_SIZE, Support, find_support
from shapefill.segmentation.viewpoint import estimate_viewpoint

MIN_VIEW_POINTS = 50
MAX_BASE_HEIGHT = 0.25  # of an object's height above a plane that it stands on


def mask_view_outliers(points: Points, views: Sequence[View]) -> Array:
    """Return the (n,) mask of the `points` of `views` that are not on their object.

    Those are the points that as many views contradict as confirm, and the background that each
    mask's border lets in.
    """
    votes = np.zeros(len(points), int)
    for view in views:
        tolerances = compute_tolerances(view, points)
        pixels, is_inside, clearances = view.sample_rays(points)
        is_in_mask = view.mask is None or view.sample_coverage(pixels, 2 * view.edge_width) > 0.001
        # A point is off the object if it is in free space, or visible outside the mask.
        limits = np.where(is_in_mask, tolerances, -tolerances)
        is_off = is_inside & (view.eroded.sample_rays(points).clearances > limits)
        votes += np.where(is_off, -1, (np.abs(clearances) < tolerances) & is_in_mask)
    is_outlier, sensors = votes <= 0, find_sensors(views, points)
    for view in views:
        indices = np.flatnonzero((sensors == view.position).all(axis=1))
        if len(indices) > MIN_VIEW_POINTS:
            to_local = compute_principal_frame(select_core(points[indices]))
            sensor = transform_points(to_local, view.position)[0]
            local = transform_points(to_local, points[indices])
            is_outlier[indices] |= mask_border_points(local, sensor)
    return is_outlier


def find_view_support(
    points: Points, views: Sequence[View], up: Array | None, rng: Generator
) -> Support | None:
    """Return the plane, outside the first mask of `views`, that the object's `points` stand on."""
    view = views[0]
    if view.mask is None:
        return None
    background = sample_points(view.back_project(~view.mask & (view.depths > 0)), SAMPLE_SIZE, rng)
    viewpoint = estimate_viewpoint(background, view.position, up, view)
    support = find_support(background, [points[:OBJECT_SAMPLE_SIZE]], viewpoint, rng)
    if support is None:
        return None
    # The plane may also be a wall behind the object, or a table under a gripper that holds it.
    low, high = np.quantile(support.plane.compute_heights(points), [0.02, 0.98])
    is_level = viewpoint.is_up_known or support.plane.normal @ viewpoint.up > 0
    return support if is_level and abs(low) < MAX_BASE_HEIGHT * high else None
