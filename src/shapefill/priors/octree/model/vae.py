"""The VAE between an SDF and a latent vector on each leaf of the latent depth.

SDF values are in units of their truncation, from -1 to 1.
"""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from shapefill.geometry.arrays import Array
from shapefill.models.devices import DeviceArray, get_namespace, to_device, to_float32, to_numpy
from shapefill.models.kernels import apply_linear, multiply_sparse
from shapefill.models.network import Specs, Weights, specify_linear, specify_sequence
from shapefill.priors.octree.model import graph
from shapefill.priors.octree.model.box import LATENT_DEPTH
from shapefill.priors.octree.model.graph import CORNERS, Octree, apply_graph_block, gather_cells

LATENT_CHANNELS = 3


class DecodedSdf(NamedTuple):
    """An SDF as one linear function on each leaf."""

    tree: Octree
    coefficients: DeviceArray  # (leaves, 4) the value at the leaf's center, then the slope per leaf
    split_logits: list[DeviceArray]  # for each depth that the decoder added

    def evaluate_points(self, positions: Array) -> DeviceArray:
        """Return the (n,) values at (n, 3) `positions`, which are in cells of the tree's depth.

        Trilinear weights, a partition of unity, blend the functions of the nearest leaves.
        """
        tree, device, shape = self.tree, self.coefficients.device, self.tree.leaf_indices.shape
        slope = self.coefficients[:, 1:] / to_device(tree.sizes[:, None], device)
        centers = to_device(tree.corners + tree.sizes[:, None] / 2, device)
        offset = self.coefficients[:, :1] - (slope * centers).sum(1)[:, None]
        functions = get_namespace(device).concat([slope, offset], axis=1)
        clamped = (positions - 0.5).clip(0, np.subtract(shape, 1.001)).T
        first_cells = np.ravel_multi_index(clamped.astype(int), shape)
        leaves = tree.leaf_indices.take(
            first_cells[:, None] + np.ravel_multi_index(CORNERS.T, shape)
        )
        x, y, z = (np.stack([1 - f, f], dtype=np.float32) for f in clamped - np.floor(clamped))
        weights = (x[:, None, None] * y[:, None] * z).reshape(8, -1).T
        rows = weights.ravel(), leaves.ravel(), np.arange(0, leaves.size + 1, 8)
        blended = multiply_sparse(functions, csr_array(rows, (len(positions), len(functions))))
        return (blended[:, :3] * to_device(positions, device)).sum(1) + blended[:, 3]

    def evaluate_grid(self) -> Array:
        """Return the values on a grid with two samples along each cell."""
        center_values = to_numpy(self.coefficients[:, 0])[self.tree.leaf_indices]
        narrow_band = (2 * np.argwhere(abs(center_values) < 0.9)[:, None] + CORNERS).reshape(-1, 3)
        grid = graph.upsample_nearest(center_values)
        grid[*narrow_band.T] = to_numpy(self.evaluate_points((narrow_band + 0.5) / 2))
        return grid


def sample_leaf_octants(tree: Octree, sdf: Array) -> Array:
    """Return the (leaves, 8) values of a finer grid `sdf` in each octant of each leaf."""
    positions = tree.corners[:, None] + tree.sizes[:, None, None] * (CORNERS / 2 + 0.25)
    return gather_cells(sdf, (positions * (len(sdf) // len(tree.leaf_indices))).astype(int))


def mask_surface_leaves(tree: Octree, sdf: Array) -> Array:
    """Return (leaves,) whether the zero level of `sdf` passes through or near each leaf."""
    max_distance = 0.4 * 2.0 ** (LATENT_DEPTH - tree.depth)
    return abs(sample_leaf_octants(tree, sdf)).min(1) < max_distance


def specify_vae(width: int, depth: int) -> Specs:
    """`depth` is that of the output. Below the latent depth, the decoder predicts the splits."""
    level_count, block = depth - LATENT_DEPTH, graph.specify_graph_block(width)
    return {
        "stem": specify_linear(8 + 2, width),
        "encoders": specify_sequence([block] * (level_count + 1)),
        "pools": specify_sequence([graph.specify_pool(width, width)] * level_count),
        "to_codes": specify_linear(width, 2 * LATENT_CHANNELS),
        "from_codes": specify_linear(LATENT_CHANNELS + 2, width),
        "spread": block,  # the decoder's first block
        "splitters": specify_sequence([specify_linear(width, 1)] * level_count),
        "unpools": specify_sequence([graph.specify_unpool(width, width)] * level_count),
        "decoders": specify_sequence([block] * (level_count + 1)),
        "head": specify_linear(width, 4),
    }


def encode_sdf(weights: Weights, tree: Octree, sdf: Array) -> tuple[DeviceArray, DeviceArray]:
    """Return the (leaves, 3) mean and log variance. `sdf` is a level finer than the output."""
    trees, stem = [tree], weights["stem"]
    for _ in weights["pools"]:
        trees.insert(0, trees[0].split_leaves(mask_surface_leaves(trees[0], sdf)))
    samples = np.column_stack([sample_leaf_octants(trees[0], sdf), trees[0].depth_features])
    features = apply_linear(to_device(2 * samples, stem["bias"].device), stem)
    for level, level_tree in enumerate(trees):
        features = apply_graph_block(features, weights["encoders"][str(level)], level_tree)
        if level_tree is not tree:
            features = graph.pool_leaves(features, weights["pools"][str(level)], level_tree)
    output = to_float32(apply_linear(features, weights["to_codes"]))
    return output[:, :LATENT_CHANNELS], output[:, LATENT_CHANNELS:] - 6


def decode_latents(
    weights: Weights, tree: Octree, latents: DeviceArray, target: Array | None = None
) -> DecodedSdf:
    """Decode (leaves, 3) `latents`. A `target` SDF decides the splits (teacher forcing)."""
    xp, (first_block, *blocks) = get_namespace(latents.device), weights["decoders"].values()
    inputs = xp.concat([latents, to_device(tree.depth_features, latents.device)], axis=1)
    features = apply_linear(inputs, weights["from_codes"])
    features = apply_graph_block(features, weights["spread"], tree)
    features, logits = apply_graph_block(features, first_block, tree), []
    for level, block in enumerate(blocks):
        logits.append(to_float32(apply_linear(features, weights["splitters"][str(level)])[:, 0]))
        mask = to_numpy(logits[-1]) > 0 if target is None else mask_surface_leaves(tree, target)
        tree = tree.split_leaves(mask)
        features = graph.unpool_leaves(features, weights["unpools"][str(level)], tree)
        features = apply_graph_block(features, block, tree)
    return DecodedSdf(tree, to_float32(apply_linear(features, weights["head"])), logits)
