"""The occupancy denoiser, conditioned on a scan."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from shapefill.models.unet import GridUNet, merge_blocks, split_blocks
from shapefill.priors.volume.model.encoding import build_voxel_centers

REFERENCE_GRID_SIZE = 64  # noise levels are stated for this grid; see `get_sigma_scale`
MIN_FRAMING_GRID_SIZE = 32
CONDITION_COUNT = 14
SCAN_FEATURE_COUNT, VIEW_FEATURE_COUNT = 7, 4  # the channels of `encode_scan`
SCAN_FLAG_COUNT, VIEW_FLAG_COUNT = 4, 2
OUTPUT_COUNT = 24  # 8 voxels × (logit, quantile), up, the sensor direction, and 2 unused


class Prediction(NamedTuple):
    """The network's outputs, in the grid's frame."""

    logits: Tensor  # (batch, n, n, n) of the occupancy
    log_quantile: Tensor  # (batch, n, n, n) log(0.25 + the 90% distance to the surface in voxels)
    up: Tensor  # (batch, 3) the posterior mean of the unit vector; shorter when uncertain
    sensor_direction: Tensor  # (batch, 3) likewise; 0 for a scan with no single viewpoint


def get_sigma_scale(grid_size: int) -> float:
    """Return the factor that gives a σ of the reference grid the same effect at `grid_size`."""
    return (grid_size / REFERENCE_GRID_SIZE) ** 1.5


class VolumeDenoiser(nn.Module):
    """A `GridUNet` on 2³ blocks of a grid with `grid_size` voxels a side, a multiple of 8.

    It also runs on `framing_grid_size` voxels a side, in the passes that only position the grid.
    For a large grid that is half of `grid_size`, and takes an eighth of the time.
    Without `has_view_inputs`, it ignores the features and flags of depth views and of the support.
    """

    def __init__(
        self, grid_size: int, widths: Sequence[int], blocks: int, has_view_inputs: bool = False
    ) -> None:
        super().__init__()
        self.grid_size, self.has_view_inputs = grid_size, has_view_inputs
        self.has_two_grids = grid_size >= 2 * MIN_FRAMING_GRID_SIZE and grid_size % 16 == 0
        self.framing_grid_size = grid_size // 2 if self.has_two_grids else grid_size
        input_count = 8 * (SCAN_FEATURE_COUNT + 1 + has_view_inputs * VIEW_FEATURE_COUNT)
        condition_count = CONDITION_COUNT + self.has_two_grids + has_view_inputs * VIEW_FLAG_COUNT
        sides = (grid_size // 2,) * 3
        self.unet = GridUNet(input_count, OUTPUT_COUNT, condition_count, widths, blocks, sides)
        with torch.no_grad():
            self.unet.stem.weight *= 4  # the scan channels are sparse
            self.unet.head.weight *= 0.1
            self.unet.middle_position.zero_()
            centers = build_voxel_centers(grid_size // 8).view(-1, 3)
            frequencies = 2.5 * torch.randn(3, widths[2], dtype=centers.dtype)
            phases = centers @ frequencies + 2 * math.pi * torch.rand(widths[2])
            self.unet.coarse_position.copy_(0.3 * phases.sin()[:, None])

    def add_view_inputs(self) -> None:
        """Give the network those inputs, with zero weights, so that its outputs are unchanged."""
        if self.has_view_inputs:
            return
        stem, embed = self.unet.stem, self.unet.embed.get_submodule("0")
        blocks = functional.pad(stem.weight.detach().unflatten(1, (8, -1)), (0, VIEW_FEATURE_COUNT))
        stem.weight = nn.Parameter(blocks.flatten(1))
        conditions = embed.get_parameter("weight").detach()
        embed.weight = nn.Parameter(functional.pad(conditions, (0, VIEW_FLAG_COUNT)))
        self.has_view_inputs = True

    def forward(self, features: Tensor, noisy: Tensor, sigma: Tensor, flags: Tensor) -> Prediction:
        """Predict the clean occupancy from the (batch, n, n, n, 11) `features` of `encode_scan`.

        `noisy` is (batch, n, n, n) 2 × occupancy + σε. A (batch,) `sigma` of 0 stands for infinite
        noise, which ignores `noisy` and gives the posterior mean. The (batch, 6) `flags` are 1 if:
        the frame is fitted to the complete shape; +Z is up; there is one known sensor; there are
        depth views; they have masks; there are several.
        """
        has_noisy = (sigma > 0).float()
        reference_sigma = sigma / get_sigma_scale(self.grid_size)
        level = (reference_sigma.clamp(min=1).log()[:, None] - 2.7) / 2
        angles = level * 2 ** torch.arange(4, device=sigma.device)
        sigma_features = torch.cat([level, angles.sin(), angles.cos()], 1) * has_noisy[:, None]
        conditions = torch.cat([sigma_features, has_noisy[:, None], flags[:, :SCAN_FLAG_COUNT]], 1)
        if self.has_two_grids:
            is_framing = float(features.shape[1] < self.grid_size)
            conditions = functional.pad(conditions, (0, 1), value=is_framing)
        scaled = noisy * (0.25 * has_noisy / (sigma.square() + 1).sqrt())[:, None, None, None]
        channels = [features[..., :SCAN_FEATURE_COUNT], scaled[..., None].to(features.dtype)]
        if self.has_view_inputs:
            channels.append(features[..., SCAN_FEATURE_COUNT:])
            conditions = torch.cat([conditions, flags[:, SCAN_FLAG_COUNT:]], 1)
        grid = merge_blocks(torch.cat(channels, 4))
        output = self.unet(grid.movedim(4, 1), conditions).movedim(1, 4).float()
        voxels, directions = split_blocks(output[..., :16]), 2 * output[..., 16:22].mean((1, 2, 3))
        return Prediction(4 * voxels[..., 0] - 3, voxels[..., 1] + 1.5, *directions.chunk(2, 1))
