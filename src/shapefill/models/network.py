"""A network is a function of named weights, which are NumPy arrays or torch tensors."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from itertools import pairwise
from typing import Any, NamedTuple, Self

import numpy as np

from shapefill.geometry.arrays import Array
from shapefill.models.devices import Device, to_device


class WeightSpec(NamedTuple):
    """A weight's shape. Its initial values are uniform within `bound` of `mean`."""

    shape: tuple[int, ...]
    bound: float = 0.0
    mean: float = 0.0


type Specs = Mapping[str, WeightSpec | Specs]
type Weights = Any
"""A tree of mappings with the keys of its `Specs`, and an array at each leaf."""


def specify_linear(
    inputs: int, outputs: int, gain: float = 1.0, kernel_shape: tuple[int, ...] = ()
) -> Specs:
    """Specify a linear layer or a convolution. With `gain` 0, a residual branch starts at 0."""
    bound = gain / math.sqrt(inputs * math.prod(kernel_shape))
    weight = WeightSpec((outputs, inputs, *kernel_shape), bound)
    return {"weight": weight, "bias": WeightSpec((outputs,), bound)}


def specify_norm(width: int) -> Specs:
    return {"weight": WeightSpec((width,), mean=1.0), "bias": WeightSpec((width,))}


def specify_sequence(layers: Iterable[Specs]) -> Specs:
    return {str(index): layer for index, layer in enumerate(layers)}


def specify_mlp(*widths: int, output_gain: float = 1.0) -> Specs:
    """Specify linear layers. Their keys skip the indices of the activations between them."""
    *hidden, last = pairwise(widths)
    layers = [*(specify_linear(*pair) for pair in hidden), specify_linear(*last, output_gain)]
    return {str(2 * index): layer for index, layer in enumerate(layers)}


def flatten_tree(tree: Specs | Weights, prefix: str = "") -> dict[str, Any]:
    """Return the leaves of `tree` by their dotted names, which are those in a prior's file."""
    leaves: dict[str, Any] = {}
    for key, node in tree.items():
        name = prefix + key
        leaves |= {name: node} if hasattr(node, "shape") else flatten_tree(node, f"{name}.")
    return leaves


class Network(ABC):
    """A subclass's constructor takes the keywords of a prior's `architecture`."""

    weights: Weights
    device: Device

    @abstractmethod
    def specify_weights(self) -> Specs: ...

    def sample_weights(self, rng: np.random.Generator) -> dict[str, Array]:
        """Return random initial weights by name."""
        specs = flatten_tree(self.specify_weights()).items()
        return {name: s.mean + s.bound * rng.uniform(-1, 1, s.shape) for name, s in specs}

    def load_weights(
        self, arrays: Mapping[str, Array], device: Device, container: Callable = dict
    ) -> Self:
        """Set `weights` to a tree of `container`, with float32 copies of `arrays` on `device`."""

        def build_tree(spec: WeightSpec | Specs, path: tuple[str, ...]) -> Weights:
            if not isinstance(spec, WeightSpec):
                return container([(key, build_tree(spec[key], (*path, key))) for key in spec])
            array = arrays[".".join(path)]
            # The memory format is channels-last, in which a kernel is a matrix without a copy.
            axis = 1 if array.ndim == 5 else -1
            array = np.array(np.moveaxis(array, axis, -1), np.float32, order="C")
            return to_device(np.moveaxis(array, -1, axis), device)

        self.weights, self.device = build_tree(self.specify_weights(), ()), device
        return self
