"""The interface that every kind of prior implements."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

from shapefill.completion.options import Options
from shapefill.completion.preprocessing import NormalizedCloud, PreprocessedScan
from shapefill.completion.result import Completion
from shapefill.geometry.arrays import Array
from shapefill.geometry.shape import Shape
from shapefill.models.training_spec import TrainingSpec
from shapefill.progress import Progress


@dataclass(frozen=True, eq=False)
class Prior[Metadata = Any]:
    """A trained model of complete shapes, as `load_prior` returns it.

    Attributes
    ----------
    name
        The stem of its file.
    kind
        Its key in the registry of kinds.
    architecture
        The keyword arguments of its network's constructor.
    metadata
        What training measured, as an instance of `PriorSpec.metadata_type`.
    card
        `summary`, `data`, `terms`, `command` and `quality`.
    arrays
        The float16 weights, named `network.*`, and the arrays in `PriorSpec.array_types`.
    cache
        Networks and indices derived from `arrays`.
    """

    name: str
    kind: str
    architecture: dict[str, Any]
    metadata: Metadata
    card: dict[str, Any]
    arrays: dict[str, Array] = field(repr=False)
    cache: dict[Any, Any] = field(default_factory=dict, repr=False, init=False)


class PriorBackend(Protocol):
    """Inference with one prior. Its constructor takes the `Prior`."""

    def score_scan(self, scan: PreprocessedScan, must_recognize: bool) -> float | None:
        """Return the registration error in the scan's RMS radii, or None if inapplicable.

        With `must_recognize`, a prior applies only given strong evidence of its category.
        """

    def complete_scan(self, scan: PreprocessedScan) -> Completion:
        """Return the complete shape in the scan's frame and units, or raise `NoFit`."""

    def generate_shapes(
        self, count: int, seed: int, device: str, progress: Progress
    ) -> list[Shape]:
        """Return `count` unconditional samples, in the frame of the training files."""


class GeneralBackend(PriorBackend, Protocol):
    """A backend that predicts a solid for any cloud, without templates."""

    def complete_cloud(self, cloud: NormalizedCloud, options: Options) -> Completion:
        """Return a completion with a `solid`."""


@dataclass(frozen=True, kw_only=True)
class PriorSpec:
    """The declaration of a kind of prior."""

    methods: tuple[str, ...]  # the accepted values of the `method` option
    unsupported_options: Mapping[str, str]  # the reason for each option that the kind rejects
    metadata_type: type  # the `msgspec.Struct` that the file's `facts` are validated against
    array_types: Mapping[str, tuple[str, int]]  # the dtype and ndim of each array but the weights
    backend: str  # the `module:name` of its `PriorBackend`, imported on first use
    training: TrainingSpec
    is_general: bool = False  # its priors complete any object, and reject no category
