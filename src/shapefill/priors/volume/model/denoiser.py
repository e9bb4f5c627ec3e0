"""The occupancy denoiser, conditioned on a scan."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from shapefill.geometry.arrays import Array
from shapefill.models.devices import DeviceArray, autocast, get_namespace, to_float32
from shapefill.models.network import Network, Specs
from shapefill.models.unet import embed_level, merge_blocks, run_unet, specify_unet, split_blocks
from shapefill.priors.volume.model.encoding import build_voxel_centers

REFERENCE_GRID_SIZE = 64  # noise levels are stated for this grid; see `get_sigma_scale`
MIN_FRAMING_GRID_SIZE = 32
CONDITION_COUNT = 14
SCAN_FEATURE_COUNT, VIEW_FEATURE_COUNT = 7, 4  # the channels of `encode_scan`
SCAN_FLAG_COUNT, VIEW_FLAG_COUNT = 4, 2
OUTPUT_COUNT = 24  # 8 voxels × (logit, quantile), up, the sensor direction, and 2 unused


class Prediction(NamedTuple):
    """The network's outputs, in the grid's frame."""

    logits: DeviceArray  # (batch, n, n, n) of the occupancy
    log_quantile: DeviceArray  # likewise: log(0.25 + the 90% distance to the surface in voxels)
    up: DeviceArray  # (batch, 3) the posterior mean of the unit vector; shorter when uncertain
    sensor_direction: DeviceArray  # (batch, 3) likewise; 0 for a scan with no single viewpoint


def get_sigma_scale(grid_size: int) -> float:
    """Return the factor that gives a σ of the reference grid the same effect at `grid_size`."""
    return (grid_size / REFERENCE_GRID_SIZE) ** 1.5


@dataclass(eq=False)
class VolumeDenoiser(Network):
    """A UNet on 2³ blocks of a grid with `grid_size` voxels a side, a multiple of 8.

    It also runs on `framing_grid_size` voxels a side, in the passes that only position the grid.
    For a large grid that is half of `grid_size`, and takes an eighth of the time.
    Without `has_view_inputs`, it ignores the features and flags of depth views and of the support.
    """

    grid_size: int
    widths: Sequence[int]
    blocks: int
    has_view_inputs: bool = False

    def __post_init__(self) -> None:
        size = self.grid_size
        self.has_two_grids = size >= 2 * MIN_FRAMING_GRID_SIZE and size % 16 == 0
        self.framing_grid_size = size // 2 if self.has_two_grids else size

    def specify_weights(self) -> Specs:
        inputs = 8 * (SCAN_FEATURE_COUNT + 1 + self.has_view_inputs * VIEW_FEATURE_COUNT)
        conditions = CONDITION_COUNT + self.has_two_grids + self.has_view_inputs * VIEW_FLAG_COUNT
        sizes = self.widths, self.blocks, (self.grid_size // 2,) * 3
        return {"unet": specify_unet(inputs, OUTPUT_COUNT, conditions, *sizes)}

    def sample_weights(self, rng: np.random.Generator) -> dict[str, Array]:
        arrays, width = super().sample_weights(rng), self.widths[2]
        arrays["unet.stem.weight"] *= 4  # the scan channels are sparse
        arrays["unet.head.weight"] *= 0.1
        arrays["unet.middle_position"] *= 0
        centers = build_voxel_centers(self.grid_size // 8).reshape(-1, 1, 3)
        phases = centers @ rng.normal(0, 2.5, (3, width)) + rng.uniform(0, 2 * np.pi, width)
        return arrays | {"unet.coarse_position": 0.3 * np.sin(phases)}

    def __call__(
        self, features: DeviceArray, noisy: DeviceArray, sigma: DeviceArray, flags: DeviceArray
    ) -> Prediction:
        """Predict the clean occupancy from the (batch, n, n, n, 11) `features` of `encode_scan`.

        `noisy` is (batch, n, n, n) 2 × occupancy + σε. A (batch,) `sigma` of 0 stands for infinite
        noise, which ignores `noisy` and gives the posterior mean. The (batch, 6) `flags` are 1 if:
        the frame is fitted to the complete shape; +Z is up; there is one known sensor; there are
        depth views; they have masks; there are several.
        """
        xp, sigma = get_namespace(self.device), sigma[:, None]
        has_noisy = to_float32(sigma > 0)
        level = (xp.log((sigma / get_sigma_scale(self.grid_size)).clip(min=1)) - 2.7) / 2
        conditions = [embed_level(level) * has_noisy, has_noisy, flags[:, :SCAN_FLAG_COUNT]]
        if self.has_two_grids:
            conditions.append(xp.full_like(sigma, features.shape[1] < self.grid_size))
        scaled = noisy * (0.25 * has_noisy / xp.sqrt(sigma**2 + 1))[:, None, None]
        channels = [features[..., :SCAN_FEATURE_COUNT], scaled[..., None]]
        if self.has_view_inputs:
            channels.append(features[..., SCAN_FEATURE_COUNT:])
            conditions.append(flags[:, SCAN_FLAG_COUNT:])
        cells, condition = merge_blocks(xp.concat(channels, axis=4)), xp.concat(conditions, axis=1)
        with autocast(self.device):
            output = to_float32(run_unet(cells, self.weights["unet"], condition))
        voxels, vectors = split_blocks(output[..., :16]), 2 * output[..., 16:22].mean((1, 2, 3))
        logits, log_quantile = 4 * voxels[..., 0] - 3, voxels[..., 1] + 1.5
        return Prediction(logits, log_quantile, vectors[:, :3], vectors[:, 3:])


def add_view_inputs(arrays: dict[str, Array]) -> dict[str, Array]:
    """Return the weights `arrays` with zeros for those inputs, so that no output changes."""
    stem, embed = arrays["unet.stem.weight"], arrays["unet.embed.0.weight"]
    blocks = np.pad(stem.reshape(8 * len(stem), -1), [(0, 0), (0, VIEW_FEATURE_COUNT)])
    stem, embed = blocks.reshape(len(stem), -1), np.pad(embed, [(0, 0), (0, VIEW_FLAG_COUNT)])
    return arrays | {"unet.stem.weight": stem, "unet.embed.0.weight": embed}
