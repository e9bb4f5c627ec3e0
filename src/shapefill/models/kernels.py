"""The operations that the array API lacks, in NumPy. `torch_kernels` has them for tensors."""

from collections.abc import Callable
from functools import cache, wraps
from importlib import import_module
from typing import Any

import numpy as np
from einops import rearrange
from scipy.sparse import csr_array

from shapefill.geometry.arrays import Array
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


@cache
def build_winograd_matrices(side: int) -> tuple[Array, ...]:
    """Return the (6, tiles, side), (6, 3) and (4, 6) transforms of input, kernel and output."""
    powers = np.vander([0, 1, -1, 0.5, -0.5, 2], increasing=True)
    tiles = np.eye(side + 6, side, -1)[np.arange(6)[:, None] + np.arange(0, side, 4)]
    matrices = np.tensordot(np.linalg.inv(powers), tiles, (0, 0)), powers[:, :3], powers[:, :4].T
    return tuple(np.ascontiguousarray(matrix, np.float32) for matrix in matrices)


@dispatch_tensors
def apply_convolution(cells: DeviceArray, layer: Weights) -> DeviceArray:
    """Apply a zero-padded 3³ convolution that keeps the width to (batch, x, y, z, width) `cells`.

    Winograd's F(4, 3) (Lavin and Gray 2016) on each axis needs an eighth of the multiplications.
    """
    (_, x, y, z, width), outputs = cells.shape, np.empty_like(cells)
    (b_x, g, a), (b_y, *_), (b_z, *_) = map(build_winograd_matrices, (x, y, z))
    if "transformed" not in layer:
        taps = rearrange(layer["weight"], "o i x y z -> (x y z) (i o)")
        layer["transformed"] = (np.kron(g, np.kron(g, g)) @ taps).reshape(6, 36, width, width)
    for grid, output in zip(cells, outputs, strict=True):
        slabs = np.empty((6, 4, 4, b_x.shape[1], b_y.shape[1], b_z.shape[1], width), cells.dtype)
        for slab, row, kernel in zip(slabs, b_x, layer["transformed"], strict=True):  # in the cache
            tiles = b_z[:, None] @ (row @ grid.reshape(x, -1)).reshape(-1, z, width)
            tiles = b_y[:, None] @ tiles.reshape(-1, y, tiles[0, 0].size)
            tiles = a @ (tiles.reshape(36, -1, width) @ kernel).reshape(6, -1)
            np.matmul(a, tiles.reshape(4, 6, -1), out=slab.reshape(4, 4, -1))
        tiles = (a @ slabs.reshape(6, -1)).reshape(4, *slab.shape)
        padded = rearrange(tiles, "i j k x y z c -> (x i) (y j) (z k) c")
        np.add(padded[:x, :y, :z], layer["bias"], out=output)
    return outputs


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
