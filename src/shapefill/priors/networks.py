"""Conversion between a prior's arrays and its network."""

from collections.abc import Callable

import numpy as np

from shapefill.errors import InputError
from shapefill.geometry.arrays import Array
from shapefill.models.devices import select_device, to_numpy
from shapefill.models.network import Network, flatten_tree
from shapefill.priors.base import Prior
from shapefill.priors.storage import WEIGHT_PREFIX


def export_weights(network: Network) -> dict[str, Array]:
    """Return the weights of `network` as a prior stores them, in float16."""
    weights = flatten_tree(network.weights, WEIGHT_PREFIX).items()
    with np.errstate(over="ignore"):  # training reports weights that are not finite
        return {name: to_numpy(weight).astype(np.float16) for name, weight in weights}


def read_weights(prior: Prior, factory: Callable[..., Network]) -> dict[str, Array]:
    """Return the prior's weights by name, which must suit `factory(**prior.architecture)`."""
    arrays = {
        name.removeprefix(WEIGHT_PREFIX): array
        for name, array in prior.arrays.items()
        if name.startswith(WEIGHT_PREFIX)
    }
    message = f"{prior.name}: the weights do not match the architecture"
    try:
        specs = flatten_tree(factory(**prior.architecture).specify_weights())
    except (TypeError, ValueError, ZeroDivisionError) as error:
        raise InputError(message) from error
    if {name: specs[name].shape for name in specs} != {name: arrays[name].shape for name in arrays}:
        raise InputError(message)
    return arrays


def get_network[T: Network](prior: Prior, factory: Callable[..., T], device_name: str) -> T:
    """Return the prior's cached network for inference on the device `device_name`."""
    key = factory, select_device(device_name)
    if key not in prior.cache:
        arrays = read_weights(prior, factory)
        prior.cache[key] = factory(**prior.architecture).load_weights(arrays, key[1])
    return prior.cache[key]
