"""Training shapes as per-part SDFs in one frame, with each part registered across shapes."""

from collections import Counter
from dataclasses import dataclass, replace

import numpy as np
from scipy.spatial import KDTree

from shapefill.geometry.arrays import Array, Points
from shapefill.geometry.surfaces import ScalarGrid, sample_zero_level
from shapefill.geometry.transforms import build_similarity, transform_points
from shapefill.priors.octree.model.box import LATENT_DEPTH, Box
from shapefill.registration.icp import Correspondences, fit_similarity

MAX_SPLIT_CELLS = 8192
BOX_PADDING = 1.165  # a factor, for augmented shapes
LANDMARK_COUNT = 400


@dataclass(frozen=True, eq=False)
class Part:
    """One labeled part of a shape."""

    sdf: ScalarGrid
    landmarks: Points  # surface points, in the SDF's frame
    pose: Array  # (4, 4) affine, from the SDF's frame to the prior's
    from_reference: Array  # (4, 4) affine, from the reference shape's part to the SDF's frame

    @property
    def points(self) -> Points:
        """The landmarks in the prior's frame."""
        return transform_points(self.pose, self.landmarks)

    def apply_transform(self, transform: Array) -> Part:
        return replace(self, pose=transform @ self.pose)


type LabeledShape = dict[int, Part]
"""A complete shape's parts, by label."""


def concatenate_points(shape: LabeledShape) -> Points:
    """Return the (n, 3) landmarks of all parts, in the prior's frame."""
    return np.concatenate([part.points for part in shape.values()])


def transform_shape(shape: LabeledShape, transform: Array) -> LabeledShape:
    """Return `shape` under the (4, 4) affine `transform`."""
    return {label: part.apply_transform(transform) for label, part in shape.items()}


def build_labeled_shape(part_sdfs: dict[int, ScalarGrid]) -> LabeledShape:
    """Return the shape with these SDFs by label, in their frame."""
    shape = {}
    for label, sdf in part_sdfs.items():
        surface = sample_zero_level(sdf)[0]
        landmarks = np.random.default_rng(0).choice(surface, LANDMARK_COUNT).astype(float)
        shape[label] = Part(sdf, landmarks, np.eye(4), np.eye(4))
    return shape


def register_affine(source: Points, target: Points) -> Array:
    """Return the (4, 4) affine map from `source` to `target`, by bidirectional ICP."""
    matrix = build_similarity(np.eye(3), 1.0, target.mean(axis=0) - source.mean(axis=0))
    tree = KDTree(target)
    for _ in range(15):
        transformed = transform_points(matrix, source)
        sources = np.concatenate([source, source[KDTree(transformed).query(target)[1]]])
        targets = np.concatenate([target[tree.query(transformed)[1]], target])
        matrix[:3] = np.linalg.lstsq(np.c_[sources, np.ones(len(sources))], targets)[0].T
    return matrix


def select_reference_shape(shapes: list[LabeledShape]) -> LabeledShape:
    """Return the shape with the most common labels whose covariance is nearest to the median."""
    labels = Counter(tuple(shape) for shape in shapes).most_common(1)[0][0]
    candidates = [shape for shape in shapes if tuple(shape) == labels]
    covariances = np.array([np.cov(concatenate_points(shape).T).ravel() for shape in candidates])
    return candidates[np.abs(covariances - np.median(covariances, axis=0)).sum(axis=1).argmin()]


def align_to_reference(shape: LabeledShape, reference: LabeledShape) -> LabeledShape:
    """Register each part to that of `reference`, then align `shape` rigidly by all of them."""
    sources: list[Points] = []
    registered, targets = {}, []
    for label, part in shape.items():
        target = reference[min(reference, key=lambda other: abs(other - label))].points
        registered[label] = replace(part, from_reference=register_affine(target, part.landmarks))
        if label in reference or not sources:
            sources.append(transform_points(part.pose @ registered[label].from_reference, target))
            targets.append(target)
    weights = np.ones(LANDMARK_COUNT * len(sources))
    pairs = Correspondences(np.concatenate(sources), np.concatenate(targets), weights)
    return transform_shape(registered, fit_similarity(pairs, False, (1, 1)))


def fit_box(shapes: list[LabeledShape], min_cell_size: float) -> tuple[list[LabeledShape], Box]:
    """Return `shapes` centered jointly, and their box. `min_cell_size` bounds its latent cells."""
    clouds = [concatenate_points(shape) for shape in shapes]
    low = np.quantile([cloud.min(axis=0) for cloud in clouds], 0.03, axis=0)
    high = np.quantile([cloud.max(axis=0) for cloud in clouds], 0.97, axis=0)
    center, extent = (low + high) / 2, high - low
    center[1] = np.concatenate(clouds)[:, 1].mean()  # the plane of symmetry, if there is one
    length = float(f"{max(BOX_PADDING * extent.max(), min_cell_size * 2**LATENT_DEPTH):.3g}")
    padded = 0.99 * BOX_PADDING * 8 * extent
    while (sides := 4 * np.ceil(padded / length).astype(int)).prod() > MAX_SPLIT_CELLS:
        length *= 1.05
    centering = build_similarity(np.eye(3), 1.0, -center)
    box = Box(tuple(sides.tolist()), length)
    return [transform_shape(shape, centering) for shape in shapes], box
