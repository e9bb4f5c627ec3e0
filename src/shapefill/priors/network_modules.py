"""Conversion between a prior's arrays and its torch network."""

from collections.abc import Callable

import torch
from torch import nn

from shapefill.errors import InputError
from shapefill.geometry.arrays import Array
from shapefill.priors.base import Prior
from shapefill.priors.storage import WEIGHT_PREFIX


def export_weights(network: nn.Module) -> dict[str, Array]:
    """Return the weights of `network` as a prior stores them, in float16."""
    weights = network.state_dict().items()
    return {WEIGHT_PREFIX + name: weight.half().cpu().numpy() for name, weight in weights}


def build_network[Network: nn.Module](prior: Prior, factory: Callable[..., Network]) -> Network:
    """Return a new float32 `factory(**prior.architecture)` with the prior's weights."""
    weights = {
        name.removeprefix(WEIGHT_PREFIX): torch.from_numpy(array)
        for name, array in prior.arrays.items()
        if name.startswith(WEIGHT_PREFIX)
    }
    try:
        with torch.random.fork_rng(devices=[]):  # initialization advances the global generator
            network = factory(**prior.architecture).float()
        network.load_state_dict(weights)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"{prior.name}: the weights do not match the architecture") from error
    return network


def get_network[Network: nn.Module](
    prior: Prior, factory: Callable[..., Network], device: torch.device
) -> Network:
    """Return the prior's cached network for inference on `device`."""
    key = (factory, device)
    if key not in prior.cache:
        prior.cache[key] = build_network(prior, factory).to(device).eval().requires_grad_(False)
    return prior.cache[key]
