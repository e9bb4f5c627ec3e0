"""The coarse denoiser: from a noisy split grid and an optional scan to the complete shape."""

from typing import NamedTuple

import numpy as np

from shapefill.diffusion.schedule import compute_scales, embed_time
from shapefill.geometry.arrays import Array, Points
from shapefill.models.devices import DeviceArray, autocast, get_namespace, to_float32
from shapefill.models.network import Weights
from shapefill.models.unet import run_unet
from shapefill.priors.octree.model.box import Box, compute_scan_features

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
