"""Forward kinematics of a chain."""

import numpy as np
import pytest

from shapefill.geometry.transforms import compute_chain_transforms, transform_points


def test_bending_keeps_joints_connected_and_the_middle_part_fixed():
    centers = np.array([[0, 0, 30.0], [0, 0, 0], [0, 0, -30]])
    transforms = compute_chain_transforms(centers, np.array([[0, 0.2, 0], [0, 0.2, 0]]))
    np.testing.assert_allclose(transforms[1], np.eye(4), atol=1e-12)
    joint = centers[2:] / 2
    np.testing.assert_allclose(transform_points(transforms[2], joint), joint, atol=1e-12)
    assert transform_points(transforms[2], centers[2:])[0, 0] == pytest.approx(-15 * np.sin(0.2))
