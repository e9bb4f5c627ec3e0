import numpy as np
import pytest

import shapefill
from shapefill.geometry.views import compute_clearance

INTRINSICS = (100, 50, 2, 1)


def test_pixels_are_back_projected_and_the_whole_image_is_kept():
    mask = np.zeros((3, 4), bool)
    mask[2, 3] = True
    scan = shapefill.from_depth(np.full((3, 4), 2.0), INTRINSICS, mask)
    np.testing.assert_allclose(scan.points, [[0.02, 0.04, 2]])
    np.testing.assert_allclose(compute_clearance(scan.views, np.array([[0, 0, 1.5]])), [0.5])


@pytest.mark.parametrize(
    "depth",
    [
        np.array([[500, 65535], [0, 65535]], np.uint16),
        np.array([[500, 65535], [0, 65535]], ">u2"),
        np.array([[500, 32767], [0, -1]], np.int16),
        np.array([[500, np.nan], [np.inf, -1]], np.float32),
        np.ma.masked_equal([[500.0, 9000], [9000, 9000]], 9000),
    ],
)
def test_invalid_depths_give_neither_points_nor_free_space(depth):
    scan = shapefill.from_depth(depth, INTRINSICS)
    np.testing.assert_allclose(scan.points, [[-10, -10, 500]])
    assert scan.views[0].depths.tolist() == [[500, 0], [0, 0]]


def test_mask_of_another_size_is_rejected():
    with pytest.raises(shapefill.InputError, match="size 2 × 2, but the frame has 4 × 3"):
        shapefill.from_depth(np.ones((3, 4)), INTRINSICS, np.ones((2, 2)))
