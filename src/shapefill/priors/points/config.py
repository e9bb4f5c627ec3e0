"""The declaration and the stored metadata of the kind `points`."""

import numpy as np
from msgspec import UNSET, Struct, UnsetType, field

from shapefill.geometry.arrays import Array
from shapefill.geometry.transforms import MIRROR
from shapefill.models.training_spec import TrainingSpec
from shapefill.priors.base import Prior, PriorSpec


class UncertaintyCalibration(Struct, frozen=True):
    """Regression weights for aligned and for estimated poses, and the scan's own error."""

    aligned: list[float]
    posed: list[float]
    observed: float  # in object radii


class PointsMetadata(Struct, frozen=True, kw_only=True):
    """What training measured. Each `name` is the field's key in prior format 1."""

    is_mirror_symmetric: bool = field(name="mirrors")
    is_rotation_symmetric: bool = field(name="turns")  # under quarter rotations about +Z
    size_range: list[float] | None = field(name="size", default=None)
    frame: list[list[float]] | None = None
    typical_error: float = field(name="usual_misfit")
    max_error: float = field(name="misfit_limit")
    uncertainty: UncertaintyCalibration = field(name="doubt")
    category: str | UnsetType = UNSET  # its class in the shipped classifier

    @property
    def training_frame(self) -> Array:
        """(4, 4) from the prior's frame to the one that its training files shared, if any."""
        return np.array(self.frame or np.eye(4))

    @property
    def symmetries(self) -> Array:
        """(s, 3) signs. Mirror and quarter-rotation symmetry imply front-to-back symmetry."""
        count = self.is_mirror_symmetric * (3 if self.is_rotation_symmetric else 1)
        return np.array([MIRROR, [-1, 1, 1], [-1, -1, 1]], dtype=np.int8)[:count]


type PointsPrior = Prior[PointsMetadata]

SPEC = PriorSpec(
    methods=("auto", "nsds", "nsds-paper"),
    unsupported_options={"parts": "has no parts"},
    metadata_type=PointsMetadata,
    array_types={"templates": ("float16", 3), "template_masks": ("uint8", 3)},
    backend="shapefill.priors.points.backend:PointsBackend",
    training=TrainingSpec(
        function="shapefill.priors.points.training.train:train_prior",
        shape_types=("cloud", "mesh", "label map"),
        default_for=("cloud", "mesh"),
        size_settings=("widths", "blocks", "point_width"),
        default_start="chair",
    ),
)
