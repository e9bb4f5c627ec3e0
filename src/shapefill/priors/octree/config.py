"""The declaration and the stored metadata of the kind `octree`."""

import numpy as np
from msgspec import Struct, field

from shapefill.geometry.arrays import Array
from shapefill.models.training_spec import TrainingSpec
from shapefill.priors.base import Prior, PriorSpec


class Calibration(Struct, frozen=True):
    """What is fitted on validation shapes."""

    weights: list[float]  # of the uncertainty regression
    limits: dict[str, float]  # the maximum of each rejection score


class OctreeMetadata(Struct, frozen=True, kw_only=True):
    """What training measured. Each `name` is the field's key in prior format 1."""

    size_range: list[float] | None = field(name="size")
    typical_size: float
    space: str | None
    frame: list[list[float]]
    is_mirror_symmetric: bool = field(name="mirrors")
    is_spine: bool = field(name="column")
    part_names: dict[str, str] = field(name="parts")
    part_frequencies: list[float] = field(name="part_shares")
    calibration: Calibration

    @property
    def common_part_mask(self) -> Array:
        """(parts,) whether most training shapes have each part."""
        return np.array(self.part_frequencies) > 0.5

    @property
    def has_reliable_axes(self) -> bool:
        """Whether scans have the training files' axes. Images do, but a sweep has its tracker's."""
        return bool(self.space) and not self.is_spine

    @property
    def rotation(self) -> Array:
        """(3, 3) from the prior's axes to those of its training files."""
        return np.array(self.frame)[:3, :3]

    @property
    def names_by_label(self) -> dict[int, str]:
        return {int(label): name for label, name in self.part_names.items()}


type OctreePrior = Prior[OctreeMetadata]

SPEC = PriorSpec(
    methods=("auto", "zodiac", "zodiac-clean", "tp-odiac"),
    unsupported_options={"points": "returns a mesh"},
    metadata_type=OctreeMetadata,
    array_types={"templates": ("float16", 3)},
    backend="shapefill.priors.octree.backend:OctreeBackend",
    training=TrainingSpec(
        function="shapefill.priors.octree.training.train:train_prior",
        shape_types=("mesh", "label map"),
        default_for=("label map",),
        size_settings=("widths", "blocks", "depth"),
        default_start=None,
    ),
)
