"""Refinement of the poses of several views of one scene, and a check that they agree."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from shapefill.errors import InputError
from shapefill.geometry.arrays import Array, Points
from shapefill.geometry.distances import compute_radii
from shapefill.geometry.planes import fit_patches
from shapefill.geometry.sampling import downsample_by_voxel
from shapefill.geometry.transforms import build_similarity, transform_points
from shapefill.geometry.views import View, compute_tolerances

# Lengths are in ranges: the typical distance from a camera to the objects.
VOXEL_SIZE = 0.004
SEARCH_RADII = (0.08, 0.06, 0.045, 0.03, 0.03, 0.02, 0.02, 0.015, 0.012, 0.01, 0.01, 0.01, 0.01)
CONTEXT_RADIUS = 0.08  # around the objects; farther background may move, as around a turntable
MIN_CORRECTION = 0.004  # a smaller correction follows the bias of the depths, not the pose
POINT_COUNT, QUERY_COUNT, NEIGHBOR_COUNT = 5000, 1500, 14
MIN_NORMAL_COSINE = 0.7
DAMPING = 1e-3  # holds the directions that the overlap does not constrain
MAX_CONFLICT_FRACTION = 0.2
MAX_SEPARATION = 5.0  # of two views of one object, over the radius of the larger
DISAGREEMENT_MESSAGE = (
    "{} disagrees with the other views: {}; check that its pose is camera to world, "
    "in OpenCV's axes and the depths' unit, and that nothing moved"
)


class ViewCloud(NamedTuple):
    """The points of one view, in random order and in the frame that all views share."""

    points: Points  # (n, 3) of its objects
    background: Points  # (m, 3)
    view: View | None


class OrientedPoints(NamedTuple):
    points: Points
    normals: Points
    weights: Array

    def transform(self, matrix: Array) -> OrientedPoints:
        normals = self.normals @ matrix[:3, :3].T
        return OrientedPoints(transform_points(matrix, self.points), normals, self.weights)


class Target(NamedTuple):
    """The surfaces that are already aligned."""

    surface: OrientedPoints
    tree: KDTree  # of its points
    is_oriented: bool  # every normal faces its camera

    def match_points(
        self, source: OrientedPoints, radius: float, count: int = QUERY_COUNT
    ) -> tuple[Array, Array, Array]:
        """Return the (n, 6) Jacobian, residuals and weights of symmetric point-to-plane matches."""
        points, normals, weights = (values[:count] for values in source)
        distances, nearest = self.tree.query(points, eps=0.3, distance_upper_bound=radius)
        matches = OrientedPoints(*(values[nearest % self.tree.n] for values in self.surface))
        cosines = np.einsum("ij,ij->i", normals, matches.normals)
        is_parallel = (cosines if self.is_oriented else np.abs(cosines)) > MIN_NORMAL_COSINE
        normals = (normals + matches.normals * np.sign(cosines)[:, None]) / 2
        residuals = np.einsum("ij,ij->i", matches.points - points, normals)
        weights = (np.isfinite(distances) & is_parallel) * weights * matches.weights
        weights /= (1 + (3 * residuals / radius) ** 2) ** 2
        return np.hstack([np.cross(points, normals), normals]), residuals, weights

    def align_surface(self, source: OrientedPoints) -> Array:
        """Return the (4, 4) motion from robust ICP, or the identity if that explains as much."""
        motion, spread = np.eye(4), float(np.square(source.points).sum(axis=1).mean())
        for radius in SEARCH_RADII:
            jacobian, residuals, weights = self.match_points(source.transform(motion), radius)
            damping = (DAMPING * weights.sum() + 0.1) * np.diag(np.repeat([spread, 1], 3))
            weighted = jacobian.T * weights
            step = np.linalg.solve(weighted @ jacobian + damping, weighted @ residuals)
            rotation = Rotation.from_rotvec(step[:3]).as_matrix()
            motion = build_similarity(rotation, 1, step[3:]) @ motion
        moved = source.transform(motion)
        before, after = (self.match_points(s, SEARCH_RADII[-1])[2].sum() for s in (source, moved))
        distance = np.linalg.norm(moved.points - source.points, axis=1).mean()
        return motion if distance > MIN_CORRECTION and after > 1.2 * before + 10 else np.eye(4)


def register_views(clouds: Sequence[ViewCloud], names: Sequence[str]) -> list[Array]:
    """Return the (4, 4) rigid correction that aligns each of `clouds` with the first.

    Raise InputError, with its entry in `names`, if a view still contradicts the others.
    """
    indices = [index for index, cloud in enumerate(clouds) if len(cloud.points) > NEIGHBOR_COUNT]
    corrections = [np.eye(4) for _ in clouds]
    if len(indices) < 2:
        return corrections
    usable = [clouds[index] for index in indices]
    ranges = []
    for points, _, view in usable:  # without a camera, the range is that of a typical one
        rays = points - view.position if view else 10 * (points - np.median(points, axis=0))
        ranges.append(np.median(np.linalg.norm(rays, axis=1)))
    scale = float(np.median(ranges))
    to_local = build_similarity(np.eye(3), 1 / scale, -np.median(usable[0].points, axis=0) / scale)
    surfaces = [orient_points(cloud, to_local) for cloud in usable]
    is_oriented = all(cloud.view for cloud in usable)
    for index, motion in zip(indices, align_surfaces(surfaces, is_oriented), strict=True):
        corrections[index] = np.linalg.inv(to_local) @ motion @ to_local
    validate_agreement(usable, [corrections[i] for i in indices], [names[i] for i in indices])
    return corrections


def orient_points(cloud: ViewCloud, to_local: Array) -> OrientedPoints:
    """Return an even sample of the objects and their surroundings, with normals."""
    objects, background = (transform_points(to_local, part) for part in cloud[:2])
    tree = KDTree(objects[:QUERY_COUNT])
    distances = tree.query(background, eps=1, distance_upper_bound=CONTEXT_RADIUS)[0]
    parts = [part for part in (objects, background[np.isfinite(distances)]) if len(part)]
    parts = [part[downsample_by_voxel(part, VOXEL_SIZE)[:POINT_COUNT]] for part in parts]
    points = np.concatenate(parts)
    neighbors = KDTree(points).query(points, min(NEIGHBOR_COUNT, len(points)))[1]
    centers, variances, normals = fit_patches(points[neighbors].reshape(len(points), -1, 3))
    weights = 1 - np.sqrt(variances[:, 0].clip(0) / (variances[:, 1] + 1e-30))
    if cloud.view:
        rays = transform_points(to_local, cloud.view.position) - centers
        cosines = np.einsum("ij,ij->i", normals, rays) / np.linalg.norm(rays, axis=1)
        normals, weights = normals * np.copysign(1, cosines)[:, None], weights * np.abs(cosines)
    weights[len(parts[0]) :] *= min(0.5 * len(parts[0]) / max(len(points) - len(parts[0]), 1), 1)
    order = np.random.default_rng(0).permutation(len(points))
    return OrientedPoints(centers[order], normals[order], weights[order])


def align_surfaces(surfaces: list[OrientedPoints], is_oriented: bool) -> list[Array]:
    """Return each surface's motion. The one with the most overlap joins the aligned ones next."""
    motions, aligned = {0: np.eye(4)}, [surfaces[0]]
    while len(motions) < len(surfaces):
        count = 3 * POINT_COUNT // len(aligned) + POINT_COUNT // 2
        samples = [[values[:count] for values in surface] for surface in aligned]
        merged = OrientedPoints(*map(np.concatenate, zip(*samples, strict=True)))
        target = Target(merged, KDTree(merged.points, balanced_tree=False), is_oriented)
        remaining = [index for index in range(len(surfaces)) if index not in motions]
        radius = SEARCH_RADII[0] / 2
        index = max(remaining, key=lambda i: target.match_points(surfaces[i], radius, 200)[2].sum())
        motions[index] = target.align_surface(surfaces[index])
        aligned.append(surfaces[index].transform(motions[index]))
    return [motions[index] for index in range(len(surfaces))]


def validate_agreement(clouds: list[ViewCloud], corrections: list[Array], names: list[str]) -> None:
    """Raise InputError if many points of one view are in the free space of the others."""
    conflicts = np.zeros((len(clouds), len(clouds)))
    for row, (cloud, correction) in enumerate(zip(clouds, corrections, strict=True)):
        if cloud.view is None:
            continue
        for column, other in enumerate(clouds):
            motion = np.linalg.inv(correction) @ corrections[column]
            points = transform_points(motion, other.points[:QUERY_COUNT])
            clearances = cloud.view.eroded.sample_rays(points).clearances
            conflicts[row, column] = np.mean(clearances > compute_tolerances(cloud.view, points))
    fractions = np.maximum(conflicts, conflicts.T).sum(axis=1) / (len(clouds) - 1)
    if fractions.max() > MAX_CONFLICT_FRACTION:
        worst = len(clouds) - 1 - fractions[::-1].argmax()
        cause = f"{fractions[worst]:.0%} of the points are where another view shows free space"
        raise InputError(DISAGREEMENT_MESSAGE.format(names[worst], cause))


def validate_proximity(clouds: Sequence[Points], names: Sequence[str]) -> None:
    """Raise InputError if one of the `clouds` of a single object is far from all the others."""
    pairs = zip(names, clouds, strict=True)
    usable = {name: cloud for name, cloud in pairs if len(cloud) > NEIGHBOR_COUNT}
    samples = [cloud[:: 1 + len(cloud) // QUERY_COUNT].astype(float) for cloud in usable.values()]
    if len(samples) < 2:
        return
    centers = np.array([np.median(sample, axis=0) for sample in samples])
    size = max(np.quantile(compute_radii(sample), 0.8) for sample in samples)
    distances = KDTree(centers).query(centers, [2])[0][:, 0]
    if distances.max() > MAX_SEPARATION * size:
        name = list(usable)[len(samples) - 1 - distances[::-1].argmax()]
        cause = f"its object is {distances.max():.3g} away"
        raise InputError(DISAGREEMENT_MESSAGE.format(name, cause))
