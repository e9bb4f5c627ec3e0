"""The operations of `kernels`, for tensors."""

from typing import Any

import torch
from scipy.sparse import csr_array
from torch import Tensor
from torch.nn import functional

from shapefill.models.network import Weights

MIN_FUSED_TOKENS = 256  # with fewer, plain matrix products train faster on a CPU


class SparseProduct(torch.autograd.Function):
    """Its gradient is also a gather, which is several times faster than autograd's scatter."""

    @staticmethod
    def forward(ctx: Any, features: Tensor, matrix: csr_array) -> Tensor:
        ctx.matrix, arrays = matrix, (matrix.indices, matrix.indptr[:-1], matrix.data)
        indices, offsets, weights = (torch.as_tensor(a, device=features.device) for a in arrays)
        return functional.embedding_bag(
            indices, features, offsets, mode="sum", per_sample_weights=weights.to(features.dtype)
        )

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        return multiply_sparse(gradients[0].contiguous(), ctx.matrix.T.tocsr()), None


apply_silu, multiply_sparse, stop_gradient = functional.silu, SparseProduct.apply, Tensor.detach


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


def reduce_at(values: Tensor, indices: Tensor, size: int, reduction: str) -> Tensor:
    outputs = values.new_full((len(values), size), 0 if reduction == "sum" else torch.inf)
    return outputs.scatter_reduce_(1, indices, values, reduction)
