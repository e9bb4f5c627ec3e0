"""The fine denoiser: a graph UNet on the latents of an octree's leaves."""

from itertools import accumulate, pairwise

import numpy as np

from shapefill.diffusion.schedule import TIME_FEATURE_COUNT, compute_scales, embed_time
from shapefill.geometry.arrays import Array
from shapefill.models.devices import DeviceArray, get_namespace, to_device, to_float32
from shapefill.models.kernels import apply_linear
from shapefill.models.network import Specs, Weights, specify_linear, specify_mlp, specify_sequence
from shapefill.models.unet import apply_mlp
from shapefill.priors.octree.model import layers
from shapefill.priors.octree.model.box import SCAN_FEATURE_COUNT
from shapefill.priors.octree.model.tree import Octree, gather_cells, ungroup_children
from shapefill.priors.octree.model.vae import LATENT_CHANNELS


def compute_leaf_conditioning(tree: Octree, occupancy: Array, scan_features: Array) -> Array:
    """Return (leaves, 8) features from (x, y, z, 8) logits and (x, y, z, 8, 4) scan features."""
    squashed = np.stack([2 * np.tanh(occupancy / 2), np.tanh(occupancy / 6)], 4)
    features = ungroup_children(np.concatenate([squashed, scan_features], 4))
    centers = tree.corners + tree.sizes[:, None] // 2
    return np.column_stack([gather_cells(features, centers), tree.depth_features])


def specify_fine(width: int) -> Specs:
    """Specify two levels of graph convolutions, at the latent depth and the one above it."""
    widths = [width, width, 2 * width, 2 * width, width, width]
    return {
        "embed": specify_mlp(TIME_FEATURE_COUNT, width, sum(widths)),
        "stem": specify_linear(LATENT_CHANNELS + 2 + SCAN_FEATURE_COUNT + 2, width),
        "blocks": specify_sequence(map(layers.specify_graph_block, widths)),
        "pool": layers.specify_pool(width, 2 * width),
        "unpool": layers.specify_unpool(2 * width, width),
        "head": specify_linear(width, LATENT_CHANNELS),
    }


def denoise_latents(
    weights: Weights, tree: Octree, conditioning: Array, noisy: DeviceArray, t: float
) -> DeviceArray:
    """Return the clean latents, from (leaves, 3) noisy ones at time `t`."""
    device, blocks = noisy.device, list(weights["blocks"].values())
    signal_scale, noise_scale = compute_scales(t)
    embedding = apply_mlp(embed_time(to_device([t], device)), weights["embed"])
    offsets = accumulate((len(block["mix"]["bias"]) for block in blocks), initial=0)
    biases = [embedding[0, start:end] for start, end in pairwise(offsets)]

    def apply_block_pair(first: int, features: DeviceArray, graph: Octree) -> DeviceArray:
        for index in (first, first + 1):
            features = layers.apply_graph_block(features, blocks[index], graph, biases[index])
        return features

    assert tree.parent
    columns = [signal_scale * noisy, to_device(conditioning, device)]
    inputs = get_namespace(device).concat(columns, axis=1)
    fine = apply_block_pair(0, apply_linear(inputs, weights["stem"]), tree)
    coarse = apply_block_pair(2, layers.pool_leaves(fine, weights["pool"], tree), tree.parent)
    fine = apply_block_pair(4, fine + layers.unpool_leaves(coarse, weights["unpool"], tree), tree)
    return signal_scale * noisy + noise_scale * to_float32(apply_linear(fine, weights["head"]))
