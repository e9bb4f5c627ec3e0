"""The declaration and the stored metadata of the kind `volume`."""

from msgspec import Struct

from shapefill.models.training_spec import TrainingSpec
from shapefill.priors.base import Prior, PriorSpec

SURFACE_OFFSET = 0.75
"""The voxels by which the network's target solid is dilated, so that sheets have a volume."""


class VolumeMetadata(Struct, frozen=True, kw_only=True):
    """What calibration measured. The defaults are those of an uncalibrated network."""

    # The quantile regression on a constant and the logarithm of the network's own quantile.
    uncertainty_weights: tuple[float, float] = (0.0, 1.0)


type VolumePrior = Prior[VolumeMetadata]

SPEC = PriorSpec(
    methods=("auto",),
    unsupported_options={"parts": "has no parts"},
    metadata_type=VolumeMetadata,
    array_types={},
    is_general=True,
    backend="shapefill.priors.volume.backend:VolumeBackend",
    training=TrainingSpec(
        function="shapefill.priors.volume.training.train:train_prior",
        shape_types=("mesh", "label map"),
        default_for=(),
        size_settings=("widths", "blocks", "grid_size"),
        default_start="general",
        data_settings=("procedural_fraction",),
        alignment="up",
        point_count=1024,
    ),
)
