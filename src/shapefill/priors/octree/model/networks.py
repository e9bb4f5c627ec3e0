"""The three networks of an octree prior, as one module."""

from functools import cached_property

import numpy as np
import torch
from torch import Tensor, nn

from shapefill.geometry.arrays import Array, Points
from shapefill.models.devices import autocast
from shapefill.models.devices import select_torch_device as select_device
from shapefill.priors.network_modules import get_network
from shapefill.priors.octree.config import OctreePrior
from shapefill.priors.octree.model.box import Box
from shapefill.priors.octree.model.coarse import (
    CoarseDenoiser,
    CoarseLogits,
    Conditioning,
    encode_scan,
)
from shapefill.priors.octree.model.fine import FineDenoiser
from shapefill.priors.octree.model.vae import Vae


class OctreeNetworks(nn.Module):
    """The constructor's keywords are the prior's `architecture`."""

    def __init__(
        self,
        sides: tuple[int, ...],
        length: float,
        labels: list[int],
        widths: tuple[int, ...],
        blocks: int,
        depth: int,
        graph_width: int,
        vae_width: int,
        has_quantile_head: bool = False,
    ) -> None:
        super().__init__()
        self.box, self.labels = Box(tuple(sides), length), labels
        self.coarse = CoarseDenoiser(self.box.sides, len(labels), widths, blocks, has_quantile_head)
        self.vae = Vae(vae_width, depth)
        self.fine = FineDenoiser(graph_width)
        # Each part's 5th-percentile training volume, in cells of the latent depth.
        self.volumes = nn.Buffer(torch.zeros(len(labels)))

    @property
    def device(self) -> torch.device:
        return self.volumes.device

    @cached_property
    def null_conditioning(self) -> Conditioning:
        """The input for unconditional sampling."""
        return self.encode_scan(np.empty((0, 3)), np.zeros(len(self.labels)))

    @cached_property
    def unconditional_occupancy(self) -> Tensor:
        """The (x, y, z, 8) logits of the mean shape."""
        return self.predict_mean(self.null_conditioning).occupancy[0]

    def encode_scan(self, scan: Points, part_mask: Array) -> Conditioning:
        """Return a batch of one on `device`, for an (n, 3) scan in the prior's frame."""
        return encode_scan(scan, part_mask, self.box).to(self.device)

    def predict_mean(self, conditioning: Conditioning) -> CoarseLogits:
        """Return the coarse stage's output at infinite noise, for a batch of one."""
        zeros = conditioning.part_mask.new_zeros(1, *self.box.sides)
        with autocast(self.device):
            return self.coarse(zeros, zeros.new_ones(1), conditioning)


def get_networks(prior: OctreePrior, device: str) -> OctreeNetworks:
    """Return the prior's cached networks on `device`."""
    return get_network(prior, OctreeNetworks, select_device(device))
