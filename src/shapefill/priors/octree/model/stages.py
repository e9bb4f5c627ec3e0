"""The two stages of generation: a coarse shape on the split grid, then an SDF for each part.

A `scan` is (n, 3) in the prior's frame, and its (parts,) `part_mask` is 1 for each covered part.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Generator, Tensor
from torch.nn import functional

from shapefill.diffusion.ddim import sample_ddim
from shapefill.geometry.arrays import Array, Points
from shapefill.geometry.surfaces import ScalarGrid
from shapefill.geometry.transforms import MIRROR
from shapefill.models.devices import autocast
from shapefill.priors.octree.model.box import LATENT_DEPTH
from shapefill.priors.octree.model.coarse import LOGIT_GAIN, Conditioning, encode_scan
from shapefill.priors.octree.model.fine import compute_leaf_conditioning
from shapefill.priors.octree.model.networks import OctreeNetworks
from shapefill.priors.octree.model.samplers import SplitSampler, sample_gaussian, sample_unblended
from shapefill.priors.octree.model.tree import Octree, group_children, ungroup_children
from shapefill.priors.octree.model.vae import LATENT_CHANNELS

MIN_COARSE_TIME = 0.15  # the lowest time in coarse training; the splits are unambiguous below it
ENSEMBLE_SHIFTS = [(0, 0, 0), (1, 1, 1)], [(0, -1, -1), (-1, 0, 1)]  # two pairs, in child cells
DEFAULT_STEP_COUNTS = (24, 6)  # of the coarse and the fine stage
MIN_RELATIVE_VOLUME = 0.35  # a smaller part is spurious
THIN_PART_BIAS = 0.7  # a logit
PART_CLEARANCE = 0.1  # between adjacent parts, in cells


@dataclass(frozen=True, eq=False)
class CoarseShape:
    """The coarse stage's output for one shape."""

    splits: Tensor  # (x, y, z) booleans
    occupancy: Tensor  # (x, y, z, 8) logits
    part_probabilities: Tensor  # (2x, 2y, 2z, parts)
    log_quantile: Tensor | None = None  # (2x, 2y, 2z) of a mean's error; see `CoarseLogits`

    @cached_property
    def inside_mask(self) -> Tensor:
        """(2x, 2y, 2z) the child cells whose occupancy is about one half or more."""
        return ungroup_children(self.occupancy) > -0.5


def build_conditioning(networks: OctreeNetworks, scan: Points, part_mask: Array) -> Conditioning:
    """Return the encoded scan on the networks' device."""
    return encode_scan(scan, part_mask, networks.box).to(networks.device)


def build_null_conditioning(networks: OctreeNetworks) -> Conditioning:
    """Return the input for unconditional sampling."""
    return build_conditioning(networks, np.empty((0, 3)), np.zeros(len(networks.labels)))


def infer_splits(occupancy: Tensor) -> Tensor:
    """Return the (x, y, z) cells that may hold the surface, from (x, y, z, 8) logits."""
    fractions = occupancy.sigmoid()
    return (fractions.amax(3) > 0.2) & (fractions.amin(3) < 0.85)


def compute_part_probabilities(part_logits: Tensor) -> Tensor:
    logits = ungroup_children(part_logits.unflatten(3, (-1, 8)).mT)
    return (LOGIT_GAIN * logits.movedim(3, 0).contiguous().float()).softmax(0).movedim(0, 3)


def invert_augmentation(grid: Tensor, flip_axes: list[int], shift: tuple[int, int, int]) -> Tensor:
    """Return the (x, y, z, ...) `grid` of a scan that was shifted, then flipped, without either."""
    return grid.flip(flip_axes).roll([-step for step in shift], (0, 1, 2))


def predict_coarse_shape(
    networks: OctreeNetworks,
    scan: Points,
    part_mask: Array,
    is_symmetric: bool,
    pair_index: int = 0,
) -> CoarseShape:
    """Return the posterior mean, averaged over one pair of shifted and mirrored scans."""
    box, occupancies, probabilities, log_quantiles = networks.box, [], [], []
    for index, shift in enumerate(ENSEMBLE_SHIFTS[pair_index]):
        flip_axes = [1] if is_symmetric and index else []
        shifted = scan + np.multiply(shift, box.get_cell_size(LATENT_DEPTH))
        augmented = shifted * MIRROR if flip_axes else shifted
        logits = networks.predict_mean(build_conditioning(networks, augmented, part_mask))
        grid = ungroup_children(logits.occupancy[0].sigmoid())
        occupancies.append(invert_augmentation(grid, flip_axes, shift))
        if logits.log_quantile is not None:
            grid = ungroup_children(logits.log_quantile[0])
            log_quantiles.append(invert_augmentation(grid, flip_axes, shift))
        grid = compute_part_probabilities(logits.parts[0])
        probabilities.append(invert_augmentation(grid, flip_axes, shift))
    occupancy = group_children(torch.stack(occupancies).mean(0)).logit(1e-6)
    log_quantile = torch.stack(log_quantiles).mean(0) if log_quantiles else None
    return CoarseShape(
        infer_splits(occupancy), occupancy, torch.stack(probabilities).mean(0), log_quantile
    )


def average_coarse_shapes(first: CoarseShape, second: CoarseShape) -> CoarseShape:
    """Return the mean occupancy and log quantile, with the parts of `first`."""
    occupancy = torch.lerp(first.occupancy.sigmoid(), second.occupancy.sigmoid(), 0.5).logit(1e-6)
    quantiles = [shape.log_quantile for shape in (first, second) if shape.log_quantile is not None]
    log_quantile = torch.stack(quantiles).mean(0) if quantiles else None
    return CoarseShape(infer_splits(occupancy), occupancy, first.part_probabilities, log_quantile)


def build_occupancy_grid(networks: OctreeNetworks, coarse: CoarseShape) -> ScalarGrid:
    """Return the probability that each cell of the latent depth is inside."""
    return networks.box.build_grid(ungroup_children(coarse.occupancy.sigmoid()).cpu().numpy())


def sample_coarse_shape(
    networks: OctreeNetworks,
    sampler: SplitSampler,
    observed: Tensor,
    conditioning: Conditioning,
    step_count: int,
    generator: Generator,
) -> CoarseShape:
    def denoise_splits(grid: Tensor, t: Tensor) -> Tensor:
        return (networks.coarse(grid, t[None], conditioning).splits / 2).tanh()

    with autocast(networks.device):
        splits = sampler(denoise_splits, observed, step_count, generator)
        final_t = conditioning.part_mask.new_tensor([MIN_COARSE_TIME])
        logits = networks.coarse(2.0 * splits - 1, final_t, conditioning)
    return CoarseShape(splits[0], logits.occupancy[0], compute_part_probabilities(logits.parts[0]))


def sample_sdf(
    networks: OctreeNetworks,
    coarse: CoarseShape,
    conditioning: Conditioning,
    step_count: int,
    generator: Generator,
) -> Tensor:
    """Run the fine stage and the decoder. Return the SDF, in truncations, one level finer."""
    tree = Octree.from_splits(coarse.splits, networks.box)
    features = compute_leaf_conditioning(tree, coarse.occupancy, conditioning.scan_features[0])
    noise = sample_gaussian(features[:, :LATENT_CHANNELS], generator) * (step_count > 1)
    with autocast(networks.device):
        latents = sample_ddim(lambda x, t: networks.fine(x, t, tree, features), noise, step_count)
        decoded = networks.vae.decode(tree, latents)
    return decoded.evaluate_grid(2)


def compute_relative_volumes(networks: OctreeNetworks, coarse: CoarseShape) -> Tensor:
    """Return the (parts,) volumes, divided by `networks.volumes`."""
    part_indices = coarse.part_probabilities[coarse.inside_mask].argmax(1)
    volumes = torch.bincount(part_indices, minlength=len(networks.labels))
    return volumes / networks.volumes.clamp(min=1)


def split_sdf(networks: OctreeNetworks, coarse: CoarseShape, sdf: Tensor) -> dict[int, ScalarGrid]:
    """Return one SDF for each label. Adjacent parts touch, so a single SDF would fuse them."""
    box, probabilities = networks.box, coarse.part_probabilities
    present = (compute_relative_volumes(networks, coarse) > MIN_RELATIVE_VOLUME).nonzero()[:, 0]
    if not len(present):
        return {}
    cells, factor = coarse.inside_mask.nonzero(), len(sdf) // len(probabilities)
    assignments = probabilities[coarse.inside_mask][:, present].argmax(1)
    grid, part_sdfs = box.build_grid(sdf.cpu().numpy()), {}
    for rank, part_index in enumerate(present.tolist()):
        part_cells = cells[assignments == rank]
        low = (part_cells.amin(0) - 2).clamp(min=0).tolist()
        high = (part_cells.amax(0) + 3).tolist()
        local = probabilities[tuple(map(slice, low, high, strict=True))][..., present] + 1e-30
        local = local / local.sum(3, keepdim=True)
        max_other = local.index_fill(3, present.new_tensor(rank), 0).amax(3)
        margin = ((max_other - local[..., rank]) / 2 + PART_CLEARANCE / 2)[None, None]
        margin = functional.interpolate(margin, scale_factor=factor, mode="trilinear")[0, 0]
        window = tuple(slice(factor * a, factor * b) for a, b in zip(low, high, strict=True))
        values = box.truncation * torch.maximum(sdf[window], margin).cpu().numpy()
        origin = grid.origin + factor * grid.spacing * np.array(low)
        part_sdfs[networks.labels[part_index]] = ScalarGrid(values, origin, grid.spacing)
    return part_sdfs


def reinforce_thin_parts(occupancy: Tensor) -> Tensor:
    """Return the (x, y, z, 8) logits, raised where no cell nearby is certainly inside.

    A thin part of uncertain position has a low occupancy everywhere, and would vanish at a
    threshold of one half. The surface of a thick part is unbiased at that threshold.
    """
    peaks = functional.max_pool3d(ungroup_children(occupancy.sigmoid())[None], 3, 1, 1)[0]
    return occupancy + THIN_PART_BIAS * group_children((2 - 2 * peaks).clamp(max=1))


def predict_part_sdfs(
    networks: OctreeNetworks,
    scan: Points,
    part_mask: Array,
    mean: CoarseShape,
    unconditional_weight: float,
) -> tuple[CoarseShape, dict[int, ScalarGrid]]:
    """Return the default's coarse shape, and its SDFs by label, from the posterior `mean`.

    Its logits are blended with the prior's own mean by `unconditional_weight`, as a guidance scale
    below 1 does. That regularizes the prediction for scans unlike the simulated ones.
    """
    occupancy = mean.occupancy.lerp(networks.unconditional_occupancy, unconditional_weight)
    occupancy = reinforce_thin_parts(occupancy)
    coarse = replace(mean, splits=infer_splits(occupancy), occupancy=occupancy)
    conditioning = build_conditioning(networks, scan, part_mask)
    sdf = sample_sdf(networks, coarse, conditioning, 1, Generator())
    return coarse, split_sdf(networks, coarse, sdf)


def sample_part_sdfs(
    networks: OctreeNetworks,
    sampler: SplitSampler,
    observed: Tensor,
    conditionings: tuple[Conditioning, Conditioning],
    step_counts: tuple[int, int],
    generator: Generator,
) -> dict[int, ScalarGrid]:
    """Return one sample's SDFs by label.

    `observed` is the scan's (1, x, y, z) split grid. `conditionings` and `step_counts` are those
    of the coarse and the fine stage.
    """
    coarse = sample_coarse_shape(
        networks, sampler, observed, conditionings[0], step_counts[0], generator
    )
    sdf = sample_sdf(networks, coarse, conditionings[1], step_counts[1], generator)
    return split_sdf(networks, coarse, sdf)


def generate_part_sdfs(networks: OctreeNetworks, generator: Generator) -> dict[int, ScalarGrid]:
    """Return an unconditional sample's SDFs by label."""
    null = build_null_conditioning(networks)
    return sample_part_sdfs(
        networks, sample_unblended, null.splits, (null, null), DEFAULT_STEP_COUNTS, generator
    )
