"""The operations that the array API lacks, in NumPy. `torch_kernels` has them for tensors."""

from collections.abc import Callable
from functools import wraps
from importlib import import_module
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided
from scipy.sparse import csr_array

from shapefill.models.devices import DeviceArray
from shapefill.models.network import Weights

MIN_EXPONENT = -60  # of a softmax; lower ones lead to denormals, which are slow


def dispatch_tensors(kernel: Callable[..., DeviceArray]) -> Callable[..., DeviceArray]:
    """Make `kernel` call its namesake in `torch_kernels` if its first argument is a tensor."""

    @wraps(kernel)
    def call_kernel(inputs: DeviceArray, *arguments: Any) -> DeviceArray:
        if isinstance(inputs, np.ndarray):
            return kernel(inputs, *arguments)
        torch_kernels = import_module("shapefill.models.torch_kernels")
        return getattr(torch_kernels, kernel.__name__)(inputs, *arguments)

    return call_kernel


@dispatch_tensors
def apply_linear(inputs: DeviceArray, layer: Weights) -> DeviceArray:
    """Apply a linear layer or a 1³ convolution to the last axis."""
    weight = layer["weight"].reshape(len(layer["bias"]), -1)
    outputs = inputs.reshape(-1, inputs.shape[-1]) @ weight.T
    outputs += layer["bias"]
    return outputs.reshape(*inputs.shape[:-1], len(weight))


@dispatch_tensors
def apply_convolution(cells: DeviceArray, layer: Weights) -> DeviceArray:
    """Apply a zero-padded 3³ convolution to (batch, x, y, z, width) `cells`."""
    batch, x, y, z, width = cells.shape
    kernel = np.moveaxis(layer["weight"], (2, 1, 0), (0, 3, 4)).reshape(3, 9 * width, -1)
    padded = np.zeros((batch, x, y + 2, z + 2, width), cells.dtype)
    padded[:, :, 1:-1, 1:-1] = cells
    windows = as_strided(
        padded, (batch, x, y, z, 3, 3 * width), padded.strides[:4] + padded.strides[2::2]
    )
    outputs = np.zeros((batch, x + 2, y * z, len(layer["bias"])), cells.dtype)
    # Each slice's im2col matrix stays in the cache, and contributes to three slices of the output.
    for index, start in np.ndindex(batch, x):
        outputs[index, start : start + 3] += windows[index, start].reshape(y * z, -1) @ kernel[::-1]
    return (outputs[:, 1:-1] + layer["bias"]).reshape(batch, x, y, z, -1)


@dispatch_tensors
def apply_layer_norm(inputs: DeviceArray, layer: Weights) -> DeviceArray:
    outputs = inputs - inputs.mean(-1, keepdims=True)
    outputs *= (np.vecdot(outputs, outputs)[..., None] / inputs.shape[-1] + 1e-5) ** -0.5
    outputs *= layer["weight"]
    outputs += layer["bias"]
    return outputs


@dispatch_tensors
def apply_silu(inputs: DeviceArray) -> DeviceArray:
    halves = 0.5 * inputs
    outputs = np.tanh(halves)  # unlike the exponential, it cannot overflow
    outputs += 1
    outputs *= halves
    return outputs


@dispatch_tensors
def compute_attention(query: DeviceArray, key: DeviceArray, value: DeviceArray) -> DeviceArray:
    """Return the scaled dot-product attention of (batch, heads, n, width) arrays."""
    scores = key @ (query * query.shape[-1] ** -0.5).mT  # reductions over rows are the fastest
    scores -= scores.max(-2, keepdims=True)
    np.exp(scores.clip(MIN_EXPONENT, 0, out=scores), out=scores)
    return scores.mT @ value / scores.sum(-2)[..., None]


@dispatch_tensors
def stop_gradient(values: DeviceArray) -> DeviceArray:
    return values


@dispatch_tensors
def multiply_sparse(features: DeviceArray, matrix: csr_array) -> DeviceArray:
    """Return `matrix @ features`."""
    return matrix @ features


@dispatch_tensors
def reduce_at(values: DeviceArray, indices: DeviceArray, size: int, reduction: str) -> DeviceArray:
    """Return the (batch, size) "sum" or "amin" of the (batch, n) `values` at their `indices`."""
    ufunc, identity = {"sum": (np.add, 0), "amin": (np.minimum, np.inf)}[reduction]
    outputs = np.full((len(values), size), identity, values.dtype)
    for row in zip(outputs, indices, values, strict=True):
        ufunc.at(*row)
    return outputs
