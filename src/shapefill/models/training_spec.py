"""What a kind of prior declares about its training. Importing it does not import torch."""

from dataclasses import dataclass
from typing import Literal

type ShapeType = Literal["cloud", "mesh", "label map"]

PLURALS = {"cloud": "clouds", "mesh": "meshes", "label map": "label maps"}


@dataclass(frozen=True, kw_only=True)
class TrainingSpec:
    """The training inputs and settings of one kind of prior.

    Attributes
    ----------
    function
        The `module:name` of `train_prior(dataset, trainer, start, settings) -> Prior`.
    shape_types
        The types of shape that it trains on.
    default_for
        The types of shape for which it is the default kind.
    size_settings
        The fields of `TrainingConfig` that set the size of its networks.
    default_start
        The shipped prior whose weights it starts from by default.
    data_settings
        The other fields of `TrainingConfig` that it accepts.
    alignment
        "category" if its shapes must face the same way; "up" if they only need to be upright.
    point_count
        The number of surface points that it needs from each shape.
    """

    function: str
    shape_types: tuple[ShapeType, ...]
    default_for: tuple[ShapeType, ...]
    size_settings: tuple[str, ...]
    default_start: str | None
    data_settings: tuple[str, ...] = ()
    alignment: Literal["category", "up"] = "category"
    point_count: int = 4096

    @property
    def requires_solids(self) -> bool:
        """Whether it needs each shape's mesh or label map, and not only points on its surface."""
        return "cloud" not in self.shape_types


def describe_shape_types(shape_types: tuple[ShapeType, ...]) -> str:
    """Return a phrase such as "clouds and meshes"."""
    *others, last = (PLURALS[name] for name in shape_types)
    return f"{', '.join(others)} and {last}" if others else last
