"""Graph convolution on an octree's leaves, and pooling between its depths."""

import numpy as np

from shapefill.models.devices import DeviceArray, get_namespace
from shapefill.models.kernels import apply_linear, apply_silu, multiply_sparse
from shapefill.models.network import Specs, Weights, specify_linear
from shapefill.priors.octree.model.tree import EDGE_TYPE_COUNT, Octree


def specify_graph_block(width: int) -> Specs:
    convolve = specify_linear(EDGE_TYPE_COUNT * width, width)
    return {"convolve": convolve, "mix": specify_linear(width, width, 0)}


def compute_neighbor_means(features: DeviceArray, tree: Octree) -> DeviceArray:
    """Map (leaves, width) `features` to their (leaves, 7 * width) means over each type of edge."""
    xp, (groups, indices) = get_namespace(features.device), tree.adjacency
    table = xp.concat([features, multiply_sparse(features, groups)])
    means = xp.take(table, xp.asarray(indices, device=features.device), axis=0)
    return means.reshape(len(features), -1)


def apply_graph_block(
    features: DeviceArray, block: Weights, tree: Octree, bias: DeviceArray | float = 0.0
) -> DeviceArray:
    """Apply a residual graph convolution, with one weight matrix for each type of edge."""
    means = compute_neighbor_means(features, tree)
    layer = {"weight": block["convolve"]["weight"], "bias": block["convolve"]["bias"] + bias}
    return features + apply_linear(apply_silu(apply_linear(means, layer)), block["mix"])


def specify_pool(inputs: int, outputs: int) -> Specs:
    return {"keep": specify_linear(inputs, outputs), "merge": specify_linear(8 * inputs, outputs)}


def pool_leaves(features: DeviceArray, layer: Weights, tree: Octree) -> DeviceArray:
    """Map features from a tree's leaves to its parent's."""
    count, width = len(tree.unsplit_indices), features.shape[1]
    kept = apply_linear(features[:count], layer["keep"])
    merged = apply_linear(features[count:].reshape(-1, 8 * width), layer["merge"])
    order = np.concatenate([tree.unsplit_indices, tree.split_indices]).argsort()
    return get_namespace(features.device).concat([kept, merged])[order]


def specify_unpool(inputs: int, outputs: int) -> Specs:
    return {"keep": specify_linear(inputs, outputs), "divide": specify_linear(inputs, 8 * outputs)}


def unpool_leaves(features: DeviceArray, layer: Weights, tree: Octree) -> DeviceArray:
    """Map features from the leaves of a tree's parent to its own."""
    kept = apply_linear(features[tree.unsplit_indices], layer["keep"])
    children = apply_linear(features[tree.split_indices], layer["divide"])
    return get_namespace(features.device).concat([kept, children.reshape(-1, kept.shape[1])])
