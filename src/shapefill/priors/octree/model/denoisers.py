"""The coarse denoiser, a UNet on the split grid, and the fine one, a graph UNet on latents."""

from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from shapefill.diffusion.schedule import TIME_FEATURE_COUNT, compute_scales, embed_time
from shapefill.geometry.arrays import Array, Points
from shapefill.models.devices import DeviceArray, autocast, get_namespace, to_device, to_float32
from shapefill.models.kernels import apply_linear
from shapefill.models.network import Specs, Weights, specify_linear, specify_mlp, specify_sequence
from shapefill.models.unet import apply_mlp, run_unet
from shapefill.priors.octree.model import graph
from shapefill.priors.octree.model.box import SCAN_FEATURE_COUNT, Box, compute_scan_features
from shapefill.priors.octree.model.graph import Octree, gather_cells, ungroup_children
from shapefill.priors.octree.model.vae import LATENT_CHANNELS

LOGIT_GAIN = 3


class Conditioning(NamedTuple):
    """The observation of each shape in a batch. All zeros is unconditional."""

    scan_features: DeviceArray  # (batch, x, y, z, 8, 4)
    part_mask: DeviceArray  # (batch, parts) 1 for a part that the scan covers

    @property
    def splits(self) -> DeviceArray:
        """The (batch, x, y, z) split grid of the scan."""
        return self.scan_features[..., 0].any(4)


def encode_scan(scan: Points, part_mask: Array, box: Box) -> Conditioning:
    """Return a batch of one for an (n, 3) scan in the prior's frame. `n` may be 0."""
    return Conditioning(compute_scan_features(scan, box)[None], part_mask[None].astype(np.float32))


class CoarseLogits(NamedTuple):
    """Logits of the clean shape, for each cell of the split grid and its eight children."""

    splits: DeviceArray  # (batch, x, y, z) whether the surface passes through the cell
    occupancy: DeviceArray  # (batch, x, y, z, 8) the fraction of each child that is inside
    parts: DeviceArray  # (batch, x, y, z, parts * 8) the nearest part, divided by LOGIT_GAIN
    # (batch, x, y, z, 8) the log of the 90% quantile of the distance from the predicted surface to
    # the true one, in child cells; the last axis is empty without a quantile head
    log_quantile: DeviceArray


def denoise_splits(
    weights: Weights,
    noisy: DeviceArray,
    t: DeviceArray,
    scan_features: DeviceArray,
    part_mask: DeviceArray,
) -> CoarseLogits:
    """`noisy` is the (batch, x, y, z) split grid, ±1 when clean, at the (batch,) times `t`."""
    xp = get_namespace(noisy.device)
    signal_scale, noise_scale = compute_scales(t[:, None, None, None])
    # The input vanishes at t = 1, where the output is the mean given the scan.
    scaled = 2 * signal_scale * (noisy + 0.7 * signal_scale)
    cells = xp.concat([scaled[..., None], scan_features.reshape(*noisy.shape, -1)], axis=4)
    conditions = xp.concat([embed_time(t), part_mask], axis=1)
    with autocast(noisy.device):
        output = to_float32(run_unet(cells, weights["unet"], conditions))
    log_likelihood_ratio = (2 * signal_scale * noisy / noise_scale**2).clip(-12, 12)
    splits, end = LOGIT_GAIN * output[..., 0] + log_likelihood_ratio, 9 + 8 * part_mask.shape[1]
    occupancy = LOGIT_GAIN * output[..., 1:9]
    return CoarseLogits(splits, occupancy, output[..., 9:end], output[..., end:])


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
        "blocks": specify_sequence(map(graph.specify_graph_block, widths)),
        "pool": graph.specify_pool(width, 2 * width),
        "unpool": graph.specify_unpool(2 * width, width),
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

    def apply_block_pair(first: int, features: DeviceArray, level: Octree) -> DeviceArray:
        for index in (first, first + 1):
            features = graph.apply_graph_block(features, blocks[index], level, biases[index])
        return features

    assert tree.parent
    columns = [signal_scale * noisy, to_device(conditioning, device)]
    inputs = get_namespace(device).concat(columns, axis=1)
    fine = apply_block_pair(0, apply_linear(inputs, weights["stem"]), tree)
    coarse = apply_block_pair(2, graph.pool_leaves(fine, weights["pool"], tree), tree.parent)
    fine = apply_block_pair(4, fine + graph.unpool_leaves(coarse, weights["unpool"], tree), tree)
    return signal_scale * noisy + noise_scale * to_float32(apply_linear(fine, weights["head"]))
