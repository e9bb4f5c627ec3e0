"""Selection of the next camera poses, by the uncertainty that each would remove."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from shapefill.completion.options import parse_numbers, validate_count
from shapefill.errors import InputError
from shapefill.geometry import transforms
from shapefill.geometry.arrays import Array, Points
from shapefill.geometry.planes import Plane
from shapefill.geometry.sampling import sample_triangles
from shapefill.geometry.shape import Shape
from shapefill.geometry.triangles import compute_area_normals, normalize_vectors
from shapefill.geometry.views import View

type Suggestion = tuple[Array, float]
"""A (4, 4) camera-to-world pose, and the fraction of the uncertainty that it would remove."""

MAX_CANDIDATE_COUNT, DIRECTION_COUNT = 10_000, 160
MIN_ELEVATION_SINE = 0.2
SAMPLE_COUNT, MAP_SIZE = 12_000, 44
RADII_PER_RANGE = 3.0  # the default distance of a camera that no view gives
MAX_SLOPE = 0.6  # the tangent of half that camera's field of view
GRAZING_COSINES = (0.15, 0.6)  # over which a surface goes from unmeasured to well measured


def suggest_views(
    meshes: Sequence[Shape], views: Sequence[View], plane: Plane | None, count: int, candidates: Any
) -> list[Suggestion]:
    """Return up to `count` of `candidates`, each with its gain after those before it."""
    validate_count("`count`", count, 1, MAX_CANDIDATE_COUNT)
    poses = None if candidates is None else parse_poses(candidates)
    if not meshes:
        return []
    corners = np.concatenate([mesh.points[mesh.faces] for mesh in meshes], dtype=float)
    uncertainty = np.vstack([mesh.fields["uncertainty"][mesh.faces] for mesh in meshes]).mean(1)
    points, faces = sample_triangles(corners, SAMPLE_COUNT, np.random.default_rng(0))
    normals = normalize_vectors(compute_area_normals(corners[faces]))
    weights = (uncertainty[faces] / (uncertainty[faces].sum() or 1)).astype(np.float32)
    if poses is None:
        poses = build_candidates(points, views, plane)
    view = views[0] if views else None
    qualities = np.array([compute_qualities(points, normals, pose, view, plane) for pose in poses])
    suggestions, is_available = [], np.ones(len(poses), bool)
    for _ in range(min(count, len(poses))):
        gains = np.where(is_available, qualities @ weights, -1)
        best = int(gains.argmax())
        suggestions.append((poses[best], float(gains[best])))
        weights, is_available[best] = weights * (1 - qualities[best]), False
    return suggestions


def parse_poses(candidates: Any) -> Array:
    """Return (k, 4, 4) rigid poses, or raise InputError."""
    expected = "each of `candidates` must be a rigid 4 × 4 camera-to-world pose"
    items = candidates if np.iterable(candidates) else [candidates]
    poses = np.array([parse_numbers(pose, (4, 4), expected) for pose in items])
    validate_count("the number of `candidates`", len(poses), 1, MAX_CANDIDATE_COUNT)
    rotations = poses[:, :3, :3]
    is_orthogonal = np.allclose(rotations.mT @ rotations, np.eye(3), atol=0.01)
    if not is_orthogonal or (np.linalg.det(rotations) < 0).any():
        raise InputError(f"{expected}: it may not scale, shear or mirror")
    return poses


def build_candidates(points: Points, views: Sequence[View], plane: Plane | None) -> Array:
    """Return (k, 4, 4) poses that face `points` from a sphere, or a hemisphere above `plane`."""
    center = transforms.compute_box_center(points)
    distance = RADII_PER_RANGE * np.linalg.norm(points - center, axis=1).max()
    if views:
        distance = np.median([np.linalg.norm(view.position - center) for view in views])
    basis = np.eye(3) if plane is None else transforms.build_basis(plane.normal)
    directions = transforms.sample_sphere_directions(DIRECTION_COUNT)
    forward = -directions[directions[:, 2] > (MIN_ELEVATION_SINE if plane else -1)] @ basis
    right = np.cross(forward, basis[2])
    right /= np.linalg.norm(right, axis=1, keepdims=True)
    rotations = np.stack([right, np.cross(forward, right), forward], axis=2)
    return transforms.build_similarity(rotations, 1.0, center - distance * forward)


def compute_qualities(
    points: Points, normals: Points, pose: Array, view: View | None, plane: Plane | None
) -> Array:
    """Return from 0 to 1 how well the camera of `view` would measure each point from `pose`."""
    rays, qualities = points - pose[:3, 3], np.zeros(len(points), np.float32)
    local = rays @ pose[:3, :3]
    slopes = local[:, :2] / np.maximum(local[:, 2:], 1e-30)
    cosines = -np.einsum("ij,ij->i", rays, normals) / np.linalg.norm(rays, axis=1)
    is_inside = (np.abs(slopes) < MAX_SLOPE).all(axis=1)
    if view:
        is_inside = View(view.camera, view.depths, pose).sample_rays(points).is_inside
    indices = np.flatnonzero(is_inside)
    if len(indices) < 2 or (plane and plane.compute_heights(pose[:3, 3]) < 0):
        return qualities
    slopes, depths = slopes[indices] - slopes[indices].min(axis=0), local[indices, 2]
    pixel_size = slopes.max() / MAP_SIZE + 1e-30
    pixels = (slopes / pixel_size).astype(int) @ [MAP_SIZE + 1, 1]
    nearest = np.full((MAP_SIZE + 1) ** 2, np.inf)
    np.minimum.at(nearest, pixels, depths)
    is_visible = depths < nearest[pixels] * (1 + 4 * pixel_size)
    qualities[indices] = is_visible * np.interp(cosines[indices], GRAZING_COSINES, (0, 1))
    return qualities
