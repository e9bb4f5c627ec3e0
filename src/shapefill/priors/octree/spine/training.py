"""Detection, alignment, augmentation and simulated scans of a training set of spines."""

from dataclasses import replace

import numpy as np
from numpy.random import Generator

from shapefill.geometry.arrays import Points
from shapefill.geometry.sampling import sample_indices
from shapefill.geometry.transforms import (
    average_poses,
    build_linear_about,
    build_similarity,
    compute_chain_transforms,
    get_rotation,
)
from shapefill.priors.octree.training.examples import Example, ExampleGenerator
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


def swap_vertebrae(spine: LabeledShape, others: list[LabeledShape], rng: Generator) -> LabeledShape:
    """Replace random vertebrae with those of `others`, registered to the ones they replace."""
    swapped, probability = dict(spine), rng.choice([0, 0.4, 1], p=[0.4, 0.35, 0.25])
    for label, part in spine.items():
        other = others[rng.integers(len(others))]
        # Levels are counted from the sacrum, because the lowest vertebra is unlike the rest.
        level = max(max(other) - (max(spine) - label), min(other))
        if rng.random() < probability and level in other:
            pose = part.pose @ part.from_reference @ np.linalg.inv(other[level].from_reference)
            swapped[label] = replace(other[level], pose=pose)
    return swapped


def augment_spine(spine: LabeledShape, others: list[LabeledShape], rng: Generator) -> LabeledShape:
    """Return `spine` with random curvature, spacing and vertebrae."""
    centers = np.array([part.points.mean(axis=0) for part in spine.values()])
    curvature = rng.normal(0, [1.2, 1.7, 0.5]) * (1.8 if rng.random() < 0.1 else 1)
    joint_rotations = np.radians(curvature + rng.normal(0, [1.0, 1.5, 1.0], (len(spine) - 1, 3)))
    transforms = compute_chain_transforms(centers, joint_rotations)
    transforms[:, :3, 3] += (centers - centers.mean(axis=0)) * rng.normal(0, 0.015)
    swapped = swap_vertebrae(spine, others, rng)
    for label, transform, center in zip(spine, transforms, centers, strict=True):
        stretch = build_linear_about(center, np.diag(np.exp(rng.normal(0, 0.03, 3))))
        swapped[label] = swapped[label].apply_transform(transform @ stretch)
    return swapped


class SpineExampleGenerator(ExampleGenerator):
    """Deformed spines, scanned by simulated ultrasound."""

    log_scale_std = 0.06
    # The repeated vertebrae constrain registration more than a smooth organ does.
    pose_error_scale = 1
    translation_std = (0.012, 0.008, 0.016)

    def sample_shape(self) -> LabeledShape:
        return augment_spine(super().sample_shape(), self.shapes, self.rng)

    def simulate_scan(self, example: Example) -> Points:
        """Return a sweep of all the levels or, a fifth of the time, of some."""
        rng = self.rng
        scan = simulate_echoes(
            *example.surface, example.sdf_grid.spacing, sample_sweep_config(rng), rng
        )
        if rng.random() < 0.2:
            bottom, length = scan[:, 2].min(), np.ptp(scan[:, 2])
            crop_length = rng.uniform(0.18, 0.85) * length
            start = bottom + np.clip(rng.uniform(-0.3, 1.3), 0, 1) * (length - crop_length)
            mask = (scan[:, 2] >= start) & (scan[:, 2] <= start + crop_length)
            scan = scan[mask] if mask.any() else scan
        if rng.random() < 0.15:  # a scan that was downsampled
            scan = scan[sample_indices(len(scan), int(np.exp(rng.uniform(6.5, 9.3))), rng)]
        return scan
