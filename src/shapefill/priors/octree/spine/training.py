"""Detection, alignment, augmentation and simulated scans of a training set of spines."""

from dataclasses import replace

import numpy as np
from numpy.random import Generator
from scipy import ndimage

from shapefill.geometry.arrays import Array, Points
from shapefill.geometry.sampling import sample_indices
from shapefill.geometry.transforms import (
    average_poses,
    build_linear_about,
    build_similarity,
    compute_chain_transforms,
    get_rotation,
)
from shapefill.priors.octree.training.examples import Example, ExampleGenerator, list_knots
from shapefill.priors.octree.training.labeled_shapes import (
    LabeledShape,
    align_to_reference,
    select_reference_shape,
    transform_shape,
)
from shapefill.simulation.ultrasound import sample_sweep_config, simulate_echoes


def are_spines(shapes: list[LabeledShape]) -> bool:
    """Return whether most shapes have three or more parts, stacked from the top down."""
    heights = [[part.points[:, 2].mean() for part in shape.values()] for shape in shapes]
    return bool(np.mean([len(z) >= 3 and (np.diff(z) < 0).all() for z in heights]) > 0.8)


def align_spines(spines: list[LabeledShape]) -> list[LabeledShape]:
    """Return `spines` aligned level by level, and upright on average."""
    reference = select_reference_shape(spines)
    aligned = [align_to_reference(spine, reference) for spine in spines]
    poses = np.array([next(iter(spine.values())).pose for spine in aligned])
    to_upright = build_similarity(get_rotation(average_poses(poses, np.ones(len(poses)))).T)
    return [transform_shape(spine, to_upright) for spine in aligned]


def augment_spine(spine: LabeledShape, others: list[LabeledShape], rng: Generator) -> LabeledShape:
    """Return `spine` with random curvature, spacing and vertebrae."""
    centers = np.array([part.points.mean(axis=0) for part in spine.values()])
    curvature = rng.normal(0, [1.2, 1.7, 0.5]) * (1.8 if rng.random() < 0.1 else 1)
    joint_rotations = np.radians(curvature + rng.normal(0, [1.0, 1.5, 1.0], (len(spine) - 1, 3)))
    transforms = compute_chain_transforms(centers, joint_rotations)
    transforms[:, :3, 3] += (centers - centers.mean(axis=0)) * rng.normal(0, 0.015)
    # Replace random vertebrae with those of `others`, registered to the ones they replace.
    swapped, probability = dict(spine), rng.choice([0, 0.4, 1], p=[0.4, 0.35, 0.25])
    for label, part in spine.items():
        other = others[rng.integers(len(others))]
        # Levels are counted from the sacrum, because the lowest vertebra is unlike the rest.
        level = max(max(other) - (max(spine) - label), min(other))
        if rng.random() < probability and level in other:
            pose = part.pose @ part.from_reference @ np.linalg.inv(other[level].from_reference)
            swapped[label] = replace(other[level], pose=pose)
    for label, transform, center in zip(spine, transforms, centers, strict=True):
        stretch = build_linear_about(center, np.diag(np.exp(rng.normal(0, 0.03, 3))))
        swapped[label] = swapped[label].apply_transform(transform @ stretch)
    return swapped


def compute_body_warp(spine: LabeledShape, knots: Array, scales: Array, shift: Array) -> Array:
    """Return the displacements of (..., 3) `knots` that change the bodies and keep the arches.

    `scales` multiply the bodies' depth and width, and `shift` is (3,) in units of their depth.
    """
    walls, depths = [], []
    for part in reversed(spine.values()):
        points = part.points
        depths.append(0.4 * np.ptp(points[:, 0]))
        wall = points[:, 0].max() - depths[-1]  # the body's posterior wall
        walls.append([wall, *points[points[:, 0] > wall, 1:].mean(axis=0)])
    (wall_x, wall_y, wall_z), depth = np.transpose(walls), np.mean(depths)
    x, y, z = np.moveaxis(knots, -1, 0)
    x, y = x - np.interp(z, wall_z, wall_x), y - np.interp(z, wall_z, wall_y)
    weights = np.clip(0.5 + 3 * x / depth, 0, 1)[..., None]  # rises along the pedicles
    offsets = np.stack([x, y, np.zeros_like(z)], axis=-1)
    return weights * (offsets * (1 / np.r_[scales, 1] - 1) - depth * shift)


class SpineExampleGenerator(ExampleGenerator):
    """Deformed spines, scanned by simulated ultrasound."""

    log_scale_std = 0.06
    # The repeated vertebrae constrain registration more than a smooth organ does.
    pose_error_scale = 1
    translation_std = (0.012, 0.008, 0.016)

    def sample_shape(self) -> LabeledShape:
        """Return a deformed spine, which a fifth of the time is smaller than most adults'."""
        spine = augment_spine(super().sample_shape(), self.shapes, self.rng)
        scale = self.rng.uniform(0.78, 0.95) if self.rng.random() < 0.2 else 1.0
        return transform_shape(spine, build_similarity(np.eye(3), scale))

    def sample_warp(self, shape: LabeledShape) -> Array:
        """Also vary the bodies, so that the network does not infer them exactly from the arches."""
        rng, warp = self.rng, ndimage.zoom(super().sample_warp(shape), (3.4, 1, 1, 1), order=1)
        scales = np.exp(rng.normal(0, 0.04) + rng.normal(0, 0.035, 2))
        shift = rng.normal(0, [0.025, 0.015, 0.025])
        return warp + compute_body_warp(shape, list_knots(self.box, warp), scales, shift)

    def simulate_scan(self, example: Example) -> Points:
        """Return a sweep of all the levels or, a fifth of the time, of some."""
        rng, spacing = self.rng, example.sdf_grid.spacing
        scan = simulate_echoes(*example.surface, spacing, sample_sweep_config(rng), rng)
        if rng.random() < 0.2:
            bottom, length = scan[:, 2].min(), np.ptp(scan[:, 2])
            crop_length = rng.uniform(0.18, 0.85) * length
            start = bottom + np.clip(rng.uniform(-0.3, 1.3), 0, 1) * (length - crop_length)
            mask = (scan[:, 2] >= start) & (scan[:, 2] <= start + crop_length)
            scan = scan[mask] if mask.any() else scan
        if rng.random() < 0.15:  # a scan that was downsampled
            scan = scan[sample_indices(len(scan), int(np.exp(rng.uniform(6.5, 9.3))), rng)]
        return scan
