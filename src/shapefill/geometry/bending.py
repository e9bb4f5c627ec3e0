"""Forward kinematics of a chain of rigid parts."""

import numpy as np
from scipy.spatial.transform import Rotation

from shapefill.geometry.arrays import Array, Points
from shapefill.geometry.transforms import build_similarity


def compute_chain_transforms(centers: Points, joint_rotations: Array) -> Array:
    """Return the (n, 4, 4) rigid transforms that bend a chain and keep its middle part fixed.

    The parts have (n, 3) `centers`, in order. A joint lies midway between two of them, and turns
    by its vector among the (n - 1, 3) `joint_rotations`, in radians.
    """
    transforms = [np.eye(4)]
    joints = (centers[1:] + centers[:-1]) / 2
    rotations = Rotation.from_rotvec(joint_rotations).as_matrix()
    for joint, rotation in zip(joints, rotations, strict=True):
        transforms.append(transforms[-1] @ build_linear_about(joint, rotation))
    return np.linalg.inv(transforms[(len(transforms) - 1) // 2]) @ np.stack(transforms)


def build_linear_about(center: Array, linear: Array) -> Array:
    """Return the (4, 4) transform that applies the (3, 3) map `linear` about the (3,) `center`."""
    return build_similarity(linear, 1.0, center - linear @ center)
