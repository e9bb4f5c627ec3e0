"""A point prior's result stays out of the free space that depth images show."""

import numpy as np
import pytest
from point_clouds import CHAIR_SCAN
from scipy.spatial.transform import Rotation

import shapefill
from shapefill.completion.options import Options
from shapefill.completion.preprocessing import normalize_cloud
from shapefill.geometry.cameras import Camera
from shapefill.geometry.shape import Shape
from shapefill.geometry.transforms import build_similarity, transform_points
from shapefill.geometry.views import View, compute_clearance
from shapefill.priors.points.inference.posterior import PosedScan

CAMERA = Camera(np.array([[100.0, 0, 49.5], [0, 100, 49.5], [0, 0, 1]]))
MIN_Y = -0.15


def create_side_view(columns):
    """Return a view along +Y whose `columns` measure the plane at `MIN_Y`."""
    depths = np.zeros((100, 100))
    depths[:, columns] = 4 + MIN_Y
    rotation = Rotation.from_euler("x", -90, degrees=True).as_matrix()
    return View(CAMERA, depths, build_similarity(rotation, 1, np.array([0, -4, 0])))


@pytest.mark.slow
def test_cloud_and_mesh_avoid_the_free_space_of_every_view():
    points = CHAIR_SCAN[CHAIR_SCAN[:, 1] > MIN_Y]
    views = create_side_view(np.s_[:50]), create_side_view(np.s_[50:])
    unconstrained = shapefill.complete(points, "chair", pose="aligned")
    for view in views:
        assert np.nanmax(compute_clearance([view], unconstrained.points)) > 0.15
    result = shapefill.complete(Shape(points, views=views), "chair", pose="aligned")
    assert np.count_nonzero(~result.observed) > 500
    assert np.nanmax(compute_clearance(views, result.points)) < 0.05
    assert np.nanmax(compute_clearance(views, result.mesh.vertices)) < 0.1


def test_margin_is_in_the_priors_units_for_any_pose():
    view = create_side_view(np.s_[:])
    cloud = normalize_cloud(CHAIR_SCAN, Shape(CHAIR_SCAN, views=(view,)), Options())
    scan_to_prior = build_similarity(Rotation.random(rng=0).as_matrix(), 0.1, np.ones(3))
    points = transform_points(scan_to_prior, np.outer([-1, MIN_Y - 0.2, 0.5], [0, 1, 0]))
    to_prior = scan_to_prior @ np.linalg.inv(cloud.frame)
    scan = PosedScan(cloud, to_prior, is_aligned=False)
    assert scan.mask_free_space(points).tolist() == [True, False, False]
