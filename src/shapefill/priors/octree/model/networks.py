"""The three networks of an octree prior, with one tree of weights."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from shapefill.diffusion.schedule import TIME_FEATURE_COUNT
from shapefill.geometry.arrays import Array, Points
from shapefill.models.devices import to_device, to_numpy
from shapefill.models.network import Network, Specs, WeightSpec
from shapefill.models.unet import specify_unet
from shapefill.priors.networks import get_network
from shapefill.priors.octree.config import OctreePrior
from shapefill.priors.octree.model import denoisers
from shapefill.priors.octree.model.box import SCAN_FEATURE_COUNT, Box
from shapefill.priors.octree.model.denoisers import CoarseLogits, Conditioning
from shapefill.priors.octree.model.vae import specify_vae


@dataclass(eq=False)
class OctreeNetworks(Network):
    """Its methods take and return NumPy arrays on any device."""

    sides: Sequence[int]
    length: float
    labels: list[int]
    widths: Sequence[int]
    blocks: int
    depth: int
    graph_width: int
    vae_width: int
    has_quantile_head: bool = False

    def specify_weights(self) -> Specs:
        part_count, inputs = len(self.labels), 1 + 8 * SCAN_FEATURE_COUNT
        outputs = 1 + 8 * (1 + part_count + self.has_quantile_head)
        sizes = TIME_FEATURE_COUNT + part_count, self.widths, self.blocks, self.sides
        return {
            "coarse": {"unet": specify_unet(inputs, outputs, *sizes)},
            "vae": specify_vae(self.vae_width, self.depth),
            "fine": denoisers.specify_fine(self.graph_width),
            # Each part's 5th-percentile training volume, in cells of the latent depth.
            "volumes": WeightSpec((part_count,)),
        }

    @property
    def box(self) -> Box:
        return Box(tuple(self.sides), self.length)

    @cached_property
    def null_conditioning(self) -> Conditioning:
        """The input for unconditional sampling."""
        return self.encode_scan(np.empty((0, 3)), np.zeros(len(self.labels)))

    def encode_scan(self, scan: Points, part_mask: Array) -> Conditioning:
        """Return a batch of one, for an (n, 3) scan in the prior's frame."""
        return denoisers.encode_scan(scan, part_mask, self.box)

    def predict_logits(self, noisy: Array, t: float, conditioning: Conditioning) -> CoarseLogits:
        """Return the coarse stage's output for a batch of one."""
        inputs = (to_device(values, self.device) for values in (noisy, [t], *conditioning))
        logits = denoisers.denoise_splits(self.weights["coarse"], *inputs)
        return CoarseLogits(*map(to_numpy, logits))


def get_networks(prior: OctreePrior, device: str) -> OctreeNetworks:
    """Return the prior's cached networks on `device`."""
    return get_network(prior, OctreeNetworks, device)
