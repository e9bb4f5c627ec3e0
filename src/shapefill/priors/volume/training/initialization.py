"""The weights that training starts from."""

import numpy as np
from numpy.random import Generator

from shapefill.geometry.arrays import Array
from shapefill.priors.volume.model.denoiser import (
    VIEW_FEATURE_COUNT,
    VIEW_FLAG_COUNT,
    VolumeDenoiser,
)
from shapefill.priors.volume.model.encoding import build_voxel_centers
from shapefill.training.weights import initialize_weights


def sample_initial_weights(network: VolumeDenoiser, rng: Generator) -> dict[str, Array]:
    """Return random weights whose position embedding is a smooth function of the position."""
    arrays, width = initialize_weights(network, rng), network.widths[2]
    arrays["unet.stem.weight"] *= 4  # the scan channels are sparse
    arrays["unet.head.weight"] *= 0.1
    arrays["unet.middle_position"] *= 0
    centers = build_voxel_centers(network.grid_size // 8).reshape(-1, 1, 3)
    phases = centers @ rng.normal(0, 2.5, (3, width)) + rng.uniform(0, 2 * np.pi, width)
    return arrays | {"unet.coarse_position": 0.3 * np.sin(phases)}


def add_view_inputs(arrays: dict[str, Array]) -> dict[str, Array]:
    """Return `arrays` with zero weights for those inputs, so that the outputs are unchanged."""
    stem, embed = arrays["unet.stem.weight"], arrays["unet.embed.0.weight"]
    blocks = np.pad(stem.reshape(8 * len(stem), -1), [(0, 0), (0, VIEW_FEATURE_COUNT)])
    embed = np.pad(embed, [(0, 0), (0, VIEW_FLAG_COUNT)])
    return arrays | {
        "unet.stem.weight": blocks.reshape(len(stem), -1),
        "unet.embed.0.weight": embed,
    }
