"""What a kind of prior declares about its training."""

from dataclasses import dataclass
from typing import Literal

type ShapeType = Literal["cloud", "mesh", "label map"]

PLURALS = {"cloud": "clouds", "mesh": "meshes", "label map": "label maps"}


@dataclass(frozen=True, kw_only=True)
class TrainingSpec:
    """The training inputs and settings of one kind of prior."""

    function: str  # the `module:name` of `train_prior(dataset, trainer, start, settings) -> Prior`
    shape_types: tuple[ShapeType, ...]  # that it trains on
    default_for: tuple[ShapeType, ...]  # for which it is the default kind
    size_settings: tuple[str, ...]  # the fields of `TrainingConfig` that size its networks
    default_start: str | None  # the shipped prior whose weights it starts from by default
    data_settings: tuple[str, ...] = ()  # the other fields of `TrainingConfig` that it accepts
    alignment: Literal["category", "up"] = "category"  # shapes face one way, or are only upright
    point_count: int = 4096  # the surface points that it needs from each shape

    @property
    def requires_solids(self) -> bool:
        """Whether it needs each shape's mesh or label map, and not only points on its surface."""
        return "cloud" not in self.shape_types


def describe_shape_types(shape_types: tuple[ShapeType, ...]) -> str:
    """Return a phrase such as "clouds and meshes"."""
    *others, last = (PLURALS[name] for name in shape_types)
    return f"{', '.join(others)} and {last}" if others else last
