"""The operations of `kernels`, for tensors."""

import torch
from torch import Tensor
from torch.nn import functional

from shapefill.models.network import Weights

MIN_FUSED_TOKENS = 256  # with fewer, plain matrix products train faster on a CPU

apply_silu = functional.silu


def apply_linear(inputs: Tensor, layer: Weights) -> Tensor:
    return functional.linear(inputs, layer["weight"].flatten(1), layer["bias"])


def apply_convolution(cells: Tensor, layer: Weights) -> Tensor:
    grid, ones = cells.movedim(4, 1), (1, 1, 1)
    # By default torch selects a kernel several times slower for a float32 batch of one.
    is_cpu_float32 = grid.is_cpu and not torch.is_autocast_enabled("cpu")
    has_mkldnn = is_cpu_float32 and torch.backends.mkldnn.is_available()
    convolve = torch.mkldnn_convolution if has_mkldnn else torch.conv3d
    return convolve(grid, layer["weight"], layer["bias"], ones, ones, ones, 1).movedim(1, 4)


def apply_layer_norm(inputs: Tensor, layer: Weights) -> Tensor:
    return functional.layer_norm(inputs, inputs.shape[-1:], layer["weight"], layer["bias"])


def compute_attention(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    if query.shape[2] >= MIN_FUSED_TOKENS:
        return functional.scaled_dot_product_attention(query, key, value)
    return (query @ key.mT * query.shape[-1] ** -0.5).softmax(-1) @ value


def scatter_sum(values: Tensor, indices: Tensor, size: int) -> Tensor:
    return values.new_zeros(len(values), size).scatter_add_(1, indices, values)


def scatter_min(values: Tensor, indices: Tensor, size: int, limit: float) -> Tensor:
    return values.new_full((len(values), size), limit).scatter_reduce(1, indices, values, "amin")
