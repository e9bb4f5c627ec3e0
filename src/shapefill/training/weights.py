"""A network's initial weights, and their conversion to torch parameters."""

from collections.abc import Mapping

import numpy as np
import torch
from numpy.random import Generator
from torch import nn

from shapefill.geometry.arrays import Array
from shapefill.models.network import Network, flatten_tree


def initialize_weights(network: Network, rng: Generator) -> dict[str, Array]:
    """Return random weights for `network`, by name."""
    return {
        name: (spec.mean + spec.bound * rng.uniform(-1, 1, spec.shape)).astype(np.float32)
        for name, spec in flatten_tree(network.specify_weights()).items()
    }


def load_parameters[T: Network](network: T, arrays: Mapping[str, Array], device: torch.device) -> T:
    """Return `network` with trainable `arrays`: each subtree of its `weights` is a module."""
    return network.load_weights(arrays, device, nn.ParameterDict)
