"""The aligned training shapes, and the size and frame that their files imply."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
from scipy.spatial.transform import Rotation

from shapefill.geometry.arrays import Array, Points
from shapefill.geometry.shape import LabelMap, Shape
from shapefill.geometry.transforms import (
    build_similarity,
    compute_box_center,
    compute_unit_frame,
    get_scale,
)
from shapefill.training.rotation_search import AXES
from shapefill.training.sources import Source, extract_outer_surface

MIN_SIZE_RATIO, MAX_SIZE_RATIO = 1.04, 2.0  # among shapes that have a physical size
MAX_FRAME_DEVIATION = 0.4  # from the median frame, in radii
MIN_SHARED_FRAME_FRACTION = 0.8
AXIS_NAMES = ("x", "y", "z", "-x", "-y", "-z", "no axis")


@dataclass(frozen=True, eq=False)
class TrainingSet:
    """The usable shapes, in the order of their files."""

    kind: str
    sources: list[Source]
    rotations: Array  # (n, 3, 3) from each file's axes to the prior's

    @property
    def label_maps(self) -> list[LabelMap]:
        return [s.solid.image for s in self.sources if s.solid and s.solid.image]

    def get_aligned_clouds(self) -> list[Points]:
        """Return each shape's surface points, rotated to the prior's axes, in its file's units."""
        pairs = zip(self.sources, self.rotations, strict=True)
        return [source.cloud @ rotation.T for source, rotation in pairs]

    def build_aligned_mesh(self, index: int) -> Shape:
        """Return the outer surface of a shape's `solid`, rotated like `get_aligned_clouds`."""
        solid = self.sources[index].solid
        assert solid
        mesh = extract_outer_surface(solid)
        return Shape(mesh.points @ self.rotations[index].T, mesh.faces)

    def compute_weights(self) -> Array:
        """Return (n,) sampling weights.

        Unless a file states its shapes' weights, all multi-shape files have the same total.
        """
        counts = Counter(source.file for source in self.sources)
        mean_count = np.mean([count for count in counts.values() if count > 1] or 1)
        defaults = {file: mean_count / count for file, count in counts.items() if count > 1}
        return np.array([s.weight or defaults.get(s.file, 1.0) for s in self.sources])

    def compute_size_range(self) -> list[float] | None:
        """Return the range of longest sides, or None if the sizes are arbitrary or normalized."""
        clouds = self.get_aligned_clouds()
        extents = np.array([np.ptp(cloud, axis=0) for cloud in clouds])
        radii = [1 / get_scale(compute_unit_frame(cloud)) for cloud in clouds]
        measures = np.array([extents.max(axis=1), np.linalg.norm(extents, axis=1), radii])
        lower, upper = np.quantile(measures, [0.05, 0.95], axis=1)
        is_natural = (upper > MIN_SIZE_RATIO * lower).all() and upper[0] < MAX_SIZE_RATIO * lower[0]
        is_physical = is_natural or len(self.label_maps) == len(self.sources)
        return [float(f"{size:.4g}") for size in (lower[0], upper[0])] if is_physical else None

    def compute_shared_frame(self) -> list[list[float]] | None:
        """Return the (4, 4) transform from unit-radius shapes to the files, if most share one."""
        pairs = zip(self.get_aligned_clouds(), self.rotations, strict=True)
        frames = np.linalg.inv(
            [compute_unit_frame(cloud) @ build_similarity(rotation) for cloud, rotation in pairs]
        )
        median_frame, scale = np.median(frames, axis=0), np.median(get_scale(frames))
        is_inlier = np.abs(frames - median_frame).max(axis=(1, 2)) / scale < MAX_FRAME_DEVIATION
        if is_inlier.mean() < MIN_SHARED_FRAME_FRACTION:
            return None
        rotation = Rotation.from_matrix(self.rotations[is_inlier]).mean().as_matrix().T
        return build_similarity(rotation, scale, median_frame[:3, 3]).tolist()

    def describe_up_axes(self) -> str:
        """Return how many files have each axis up, such as "y in 4, z in 2"."""
        cosines = self.rotations[:, 2] @ AXES.T
        counts = Counter(AXIS_NAMES[row.argmax() if row.max() > 0.9 else -1] for row in cosines)
        return ", ".join(f"{name} in {count:,}" for name, count in counts.most_common())

    def compute_poses(self) -> Array:
        """Return (n, 4, 4) transforms from the files to the prior; rigid for physical sizes."""
        clouds = self.get_aligned_clouds()
        sizes = np.array([np.ptp(cloud, axis=0).max() for cloud in clouds])
        scales = np.ones(len(sizes)) if self.compute_size_range() else np.median(sizes) / sizes
        centers = np.array([compute_box_center(cloud) for cloud in clouds])
        return build_similarity(self.rotations, scales, -scales[:, None] * centers)
