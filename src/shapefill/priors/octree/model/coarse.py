"""The coarse denoiser: from a noisy split grid and an optional scan to the complete shape."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from shapefill.diffusion.schedule import TIME_FEATURE_COUNT, compute_scales, embed_time
from shapefill.geometry.arrays import Array, Points
from shapefill.models.unet_modules import GridUNet
from shapefill.priors.octree.model.box import SCAN_FEATURE_COUNT, Box, compute_scan_features

LOGIT_GAIN = 3


class Conditioning(NamedTuple):
    """The observation of each shape in a batch. All zeros is unconditional."""

    scan_features: Tensor  # (batch, x, y, z, 8, 4)
    part_mask: Tensor  # (batch, parts) 1 for a part that the scan covers

    @property
    def splits(self) -> Tensor:
        """The (batch, x, y, z) split grid of the scan."""
        return self.scan_features[..., 0].any(4)

    def to(self, device: torch.device) -> Conditioning:
        return Conditioning(self.scan_features.to(device), self.part_mask.to(device))


def encode_scan(scan: Points, part_mask: Array, box: Box) -> Conditioning:
    """Return a batch of one for an (n, 3) scan in the prior's frame. `n` may be 0."""
    arrays = compute_scan_features(scan, box), part_mask.astype(np.float32)
    return Conditioning(*(torch.from_numpy(array)[None] for array in arrays))


class CoarseLogits(NamedTuple):
    """Logits of the clean shape, for each cell of the split grid and its eight children."""

    splits: Tensor  # (batch, x, y, z) whether the surface passes through the cell
    occupancy: Tensor  # (batch, x, y, z, 8) the fraction of each child that is inside
    parts: Tensor  # (batch, x, y, z, parts * 8) the nearest part, divided by LOGIT_GAIN
    # (batch, x, y, z, 8) the log of the 90% quantile of the distance from the predicted surface to
    # the true one, in child cells; None without a quantile head
    log_quantile: Tensor | None


class CoarseDenoiser(nn.Module):
    """A UNet on the split grid."""

    def __init__(
        self,
        sides: tuple[int, ...],
        part_count: int,
        widths: tuple[int, ...],
        blocks: int,
        has_quantile_head: bool,
    ) -> None:
        super().__init__()
        self.output_widths = [1, 8, 8 * part_count, 8 * has_quantile_head]
        inputs, outputs = 1 + 8 * SCAN_FEATURE_COUNT, sum(self.output_widths)
        self.unet = GridUNet(
            inputs, outputs, TIME_FEATURE_COUNT + part_count, widths, blocks, sides
        )
        with torch.no_grad():  # most cells are empty, so initialize the output toward empty
            self.unet.head.weight *= 0.2
            self.unet.head.bias[:9] = -0.8

    def forward(self, noisy: Tensor, t: Tensor, conditioning: Conditioning) -> CoarseLogits:
        """`noisy` is the (batch, x, y, z) split grid, ±1 when clean, at the (batch,) times `t`."""
        signal_scale, noise_scale = compute_scales(t.view(-1, 1, 1, 1))
        # The input vanishes at t = 1, where the output is the mean given the scan.
        scaled = 2 * signal_scale * (noisy + 0.7 * signal_scale)
        grid = torch.cat([scaled[..., None], conditioning.scan_features.flatten(4)], 4)
        embedding = torch.cat([embed_time(t), conditioning.part_mask], 1)
        output = self.unet(grid.movedim(4, 1), embedding).movedim(1, 4)
        splits, occupancy, parts, log_quantile = output.split(self.output_widths, 4)
        log_likelihood_ratio = (2 * signal_scale * noisy / noise_scale**2).clamp(-12, 12)
        return CoarseLogits(
            LOGIT_GAIN * splits[..., 0].float() + log_likelihood_ratio,
            LOGIT_GAIN * occupancy.float(),
            parts,
            log_quantile.float() if log_quantile.numel() else None,
        )
