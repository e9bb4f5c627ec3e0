"""Which parts of a mask's contour are the object's silhouette."""

import numpy as np
import pytest

from shapefill.geometry.cameras import Camera
from shapefill.geometry.planes import Plane
from shapefill.geometry.views import View
from shapefill.refinement.evidence import mask_occluded_contour

CAMERA = Camera(np.array([[600, 0, 50], [0, 600, 50], [0, 0, 1.0]]))
TOP, LEFT, RIGHT = (50, 0.5), (29.5, 30), (69.5, 30)


def classify_contour(neighbor_depth, plane=None):
    """An object at depth 1 ends one row short of the image's top. A neighbor is on its right."""
    depths, mask = np.full((100, 100), 1.5), np.zeros((100, 100), bool)
    mask[1:60, 30:70] = True
    depths[mask], depths[:, 70:] = 1, neighbor_depth
    view = View(CAMERA, depths, mask=mask)
    pixels = np.array([TOP, LEFT, RIGHT])
    return mask_occluded_contour(pixels, view.back_project(mask), view, plane).tolist()


@pytest.mark.parametrize(
    ("neighbor_depth", "is_occluder"), [(0.8, True), (1.0, True), (1.1, False), (0, False)]
)
def test_object_may_continue_past_the_border_and_behind_a_neighbor(neighbor_depth, is_occluder):
    assert classify_contour(neighbor_depth) == [True, False, is_occluder]


def test_support_plane_is_no_occluder():
    assert classify_contour(1.0, Plane(np.array([0, 0, -1.0]), -1.0)) == [True, False, False]
