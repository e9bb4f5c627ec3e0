"""Similarity transforms, as 4 × 4 matrices that act on column vectors. Stacks broadcast."""

import numpy as np

from shapefill.geometry.arrays import Array, Points

MIRROR = np.array([1, -1, 1], dtype=np.float32)
"""The reflection in y = 0. A prior's frame has +Z up, and any symmetry plane at y = 0."""


def build_similarity(
    rotation: Array, scale: Array | float = 1.0, translation: Array | float = 0.0
) -> Array:
    """Return the (..., 4, 4) matrix of x -> scale * rotation @ x + translation."""
    matrix = np.zeros((*rotation.shape[:-2], 4, 4))
    matrix[..., :3, :3] = rotation * np.asarray(scale)[..., None, None]
    matrix[..., :3, 3] = translation
    matrix[..., 3, 3] = 1
    return matrix


def transform_points(matrix: Array, points: Points) -> Points:
    """Apply the (..., 4, 4) affine `matrix` to (..., n, 3) `points`."""
    return points @ matrix[..., :3, :3].swapaxes(-1, -2) + matrix[..., None, :3, 3]


def get_scale(matrix: Array) -> Array:
    """Return the (...) scale factor of a (..., 4, 4) similarity."""
    return np.linalg.norm(matrix[..., :3, 0], axis=-1)


def get_rotation(matrix: Array) -> Array:
    """Return the (..., 3, 3) rotation of a (..., 4, 4) similarity."""
    return matrix[..., :3, :3] / get_scale(matrix)[..., None, None]


def compute_box_center(points: Points) -> Array:
    """Return the (3,) center of the axis-aligned bounding box of (n, 3) `points`."""
    return (points.min(axis=0) + points.max(axis=0)) / 2


def compute_unit_frame(points: Points) -> Array:
    """Return the transform that centers the box of (n, 3) `points` and gives them radius 1."""
    center = compute_box_center(points)
    radius = np.linalg.norm(points - center, axis=1).max()
    return build_similarity(np.eye(3), 1 / radius, -center / radius)


def normalize_points(points: Points) -> Points:
    """Return (n, 3) `points` in their `compute_unit_frame`."""
    return transform_points(compute_unit_frame(points), points)


def build_basis(axis: Array) -> Array:
    """Return (..., 3, 3) rotations whose last row is the direction of the (..., 3) `axis`."""
    axis = axis / np.sqrt(np.vecdot(axis, axis))[..., None]
    tangent = np.cross(np.eye(3)[np.abs(axis).argmin(-1)], axis)
    tangent /= np.sqrt(np.vecdot(tangent, tangent))[..., None]
    return np.stack([tangent, np.cross(axis, tangent), axis], axis=-2)


def build_z_rotation(angles: Array) -> Array:
    """Return (..., 3, 3) rotations about +Z by (...) `angles` in radians."""
    cosine, sine, zero = np.cos(angles), np.sin(angles), np.zeros_like(angles)
    entries = np.stack([cosine, -sine, zero, sine, cosine, zero, zero, zero, zero + 1], axis=-1)
    return entries.reshape(*np.shape(angles), 3, 3)


def sample_sphere_directions(count: int) -> Points:
    """Return (count, 3) unit vectors on a Fibonacci lattice, in order of decreasing z."""
    z = 1 - (2 * np.arange(count) + 1) / count
    azimuths, radii = np.arange(count) * np.pi * (3 - 5**0.5), np.sqrt(1 - z**2)
    return np.stack([radii * np.cos(azimuths), radii * np.sin(azimuths), z], axis=1)


def build_rotation_grid(up_directions: Points, heading_count: int) -> Array:
    """Return (k × heading_count, 3, 3) rotations that map +Z to the (k, 3) `up_directions`."""
    rotations = build_z_rotation(np.arange(heading_count) * (2 * np.pi / heading_count))
    return (build_basis(up_directions).mT[:, None] @ rotations).reshape(-1, 3, 3)


def average_poses(poses: Array, weights: Array) -> Array:
    """Return the mean of (k, 4, 4) similarities with close rotations, under (k,) `weights`."""
    mean = np.average(poses, axis=0, weights=weights)
    left, scales, right = np.linalg.svd(mean[:3, :3])
    return build_similarity(left @ right, scales.mean(), mean[:3, 3])


def compute_principal_frame(points: Points, up: Array | None = None) -> Array:
    """Return the (4, 4) transform to a frame that is equivariant to similarities of `points`.

    It centers the (n, 3) points on their mean, at an RMS radius of 1, along their principal axes.
    The (3,) direction `up`, if given, becomes +Z.
    """
    center = points.mean(axis=0)
    rotation = np.eye(3) if up is None else build_basis(up)
    axis_count = 3 if up is None else 2
    centered = points - center
    radius = np.sqrt(np.square(centered).sum(axis=1).mean())
    coordinates = centered @ rotation[:axis_count].T / radius
    axes = np.linalg.eigh(coordinates.T @ coordinates)[1].T[::-1]
    axes = axes * np.copysign(1, ((coordinates @ axes.T) ** 3).sum(axis=0))[:, None]
    rotation[:axis_count] = axes @ rotation[:axis_count]
    rotation[1] = np.cross(rotation[2], rotation[0])
    return build_similarity(rotation, 1 / radius, -rotation @ center / radius)


def compute_chain_transforms(centers: Points, joint_rotations: Array) -> Array:
    """Return the (n, 4, 4) rigid transforms that bend a chain and keep its middle part fixed.

    The parts have (n, 3) `centers`, in order. A joint lies midway between two of them, and turns
    by its vector among the (n - 1, 3) `joint_rotations`, in radians.
    """
    from scipy.spatial.transform import Rotation

    transforms = [np.eye(4)]
    joints = (centers[1:] + centers[:-1]) / 2
    rotations = Rotation.from_rotvec(joint_rotations).as_matrix()
    for joint, rotation in zip(joints, rotations, strict=True):
        transforms.append(transforms[-1] @ build_linear_about(joint, rotation))
    return np.linalg.inv(transforms[(len(transforms) - 1) // 2]) @ np.stack(transforms)


def build_linear_about(center: Array, linear: Array) -> Array:
    """Return the (4, 4) transform that applies the (3, 3) map `linear` about the (3,) `center`."""
    return build_similarity(linear, 1.0, center - linear @ center)
