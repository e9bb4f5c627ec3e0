"""The two stages of generation: a coarse shape on the split grid, then an SDF for each part.

Points are (n, 3) in the prior's frame, and a (parts,) `part_mask` is 1 for each covered part.
"""

from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import torch
from torch import Generator, Tensor
from torch.nn import functional

from shapefill.diffusion.schedule import sample_ddim
from shapefill.errors import NoFit
from shapefill.geometry.arrays import Array, Points
from shapefill.geometry.shape import Shape
from shapefill.geometry.surfaces import ScalarGrid, extract_labeled_mesh
from shapefill.geometry.transforms import MIRROR
from shapefill.models.devices import autocast
from shapefill.priors.octree.model import samplers
from shapefill.priors.octree.model.box import LATENT_DEPTH, Box
from shapefill.priors.octree.model.coarse import LOGIT_GAIN, Conditioning
from shapefill.priors.octree.model.fine import compute_leaf_conditioning
from shapefill.priors.octree.model.networks import OctreeNetworks
from shapefill.priors.octree.model.tree import Octree, group_children, ungroup_children
from shapefill.priors.octree.model.vae import LATENT_CHANNELS

MIN_COARSE_TIME = 0.15  # the lowest time in coarse training; the splits are unambiguous below it
ENSEMBLE_SHIFTS = [(0, 0, 0), (1, 1, 1)], [(0, -1, -1), (-1, 0, 1)]  # two pairs, in child cells
DEFAULT_STEP_COUNTS = (24, 6)  # of the coarse and the fine stage
MIN_RELATIVE_VOLUME = 0.35  # a smaller part is spurious
THIN_PART_BIAS = 0.7  # a logit
PART_CLEARANCE = 0.1  # between adjacent parts, in cells
BLENDED_SAMPLERS = {"zodiac": samplers.sample_zodiac, "zodiac-clean": samplers.sample_zodiac_clean}

type PartSdfs = dict[int, ScalarGrid]  # by label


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

    def build_occupancy_grid(self, box: Box) -> ScalarGrid:
        """Return the probability that each cell of the latent depth is inside."""
        return box.build_grid(ungroup_children(self.occupancy.sigmoid()).cpu().numpy())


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
        logits = networks.predict_mean(networks.encode_scan(augmented, part_mask))
        restore_grid = partial(invert_augmentation, flip_axes=flip_axes, shift=shift)
        occupancies.append(restore_grid(ungroup_children(logits.occupancy[0].sigmoid())))
        probabilities.append(restore_grid(compute_part_probabilities(logits.parts[0])))
        if logits.log_quantile is not None:
            log_quantiles.append(restore_grid(ungroup_children(logits.log_quantile[0])))
    occupancy = group_children(torch.stack(occupancies).mean(0)).logit(1e-6)
    log_quantile = torch.stack(log_quantiles).mean(0) if log_quantiles else None
    parts = torch.stack(probabilities).mean(0)
    return CoarseShape(infer_splits(occupancy), occupancy, parts, log_quantile)


def average_coarse_shapes(first: CoarseShape, second: CoarseShape) -> CoarseShape:
    """Return the mean occupancy and log quantile, with the parts of `first`."""
    occupancy = torch.lerp(first.occupancy.sigmoid(), second.occupancy.sigmoid(), 0.5).logit(1e-6)
    quantiles = [shape.log_quantile for shape in (first, second) if shape.log_quantile is not None]
    log_quantile = torch.stack(quantiles).mean(0) if quantiles else None
    return CoarseShape(infer_splits(occupancy), occupancy, first.part_probabilities, log_quantile)


def run_fine_stage(
    networks: OctreeNetworks,
    coarse: CoarseShape,
    scan: Conditioning,
    step_count: int,
    generator: Generator,
) -> PartSdfs:
    """Sample the latents of `coarse`, and decode them one level finer."""
    tree = Octree.from_splits(coarse.splits, networks.box)
    features = compute_leaf_conditioning(tree, coarse.occupancy, scan.scan_features[0])
    noise = samplers.sample_gaussian(features[:, :LATENT_CHANNELS], generator) * (step_count > 1)
    with autocast(networks.device):
        latents = sample_ddim(lambda x, t: networks.fine(x, t, tree, features), noise, step_count)
        decoded = networks.vae.decode(tree, latents)
    return split_sdf(networks, coarse, decoded.evaluate_grid(2))


def compute_relative_volumes(networks: OctreeNetworks, coarse: CoarseShape) -> Tensor:
    """Return the (parts,) volumes, divided by `networks.volumes`."""
    part_indices = coarse.part_probabilities[coarse.inside_mask].argmax(1)
    volumes = torch.bincount(part_indices, minlength=len(networks.labels))
    return volumes / networks.volumes.clamp(min=1)


def split_sdf(networks: OctreeNetworks, coarse: CoarseShape, sdf: Tensor) -> PartSdfs:
    """Split `sdf`, in truncations, by label. Adjacent parts touch, so it would fuse them."""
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
    networks: OctreeNetworks, scan: Conditioning, mean: CoarseShape, unconditional_weight: float
) -> tuple[CoarseShape, PartSdfs]:
    """Return the default's coarse shape, and its SDFs by label, from the posterior `mean`.

    Its logits are blended with the prior's own mean by `unconditional_weight`, as a guidance scale
    below 1 does. That regularizes the prediction for scans unlike the simulated ones.
    """
    occupancy = mean.occupancy.lerp(networks.unconditional_occupancy, unconditional_weight)
    occupancy = reinforce_thin_parts(occupancy)
    coarse = replace(mean, splits=infer_splits(occupancy), occupancy=occupancy)
    return coarse, run_fine_stage(networks, coarse, scan, 1, Generator())


def sample_part_sdfs(
    networks: OctreeNetworks,
    scan: Conditioning,
    generator: Generator,
    method: str = "auto",
    step_counts: tuple[int, int] | None = None,
) -> PartSdfs:
    """Return one sample. Of the paper's methods, only TP-ODIAC conditions a network on `scan`."""
    null, is_default = networks.null_conditioning, method == "auto"
    method_counts = DEFAULT_STEP_COUNTS if is_default else (samplers.PAPER_STEP_COUNT,) * 2
    coarse_count, fine_count = step_counts or method_counts
    sampler = BLENDED_SAMPLERS.get(method, samplers.sample_unblended)
    conditioning = null if method in BLENDED_SAMPLERS else scan

    def denoise_splits(grid: Tensor, t: Tensor) -> Tensor:
        return (networks.coarse(grid, t[None], conditioning).splits / 2).tanh()

    with autocast(networks.device):
        splits = sampler(denoise_splits, scan.splits, coarse_count, generator)
        final_t = scan.part_mask.new_tensor([MIN_COARSE_TIME])
        logits = networks.coarse(2.0 * splits - 1, final_t, conditioning)
    parts = compute_part_probabilities(logits.parts[0])
    coarse = CoarseShape(splits[0], logits.occupancy[0], parts)
    return run_fine_stage(networks, coarse, scan if is_default else null, fine_count, generator)


def extract_mesh(part_sdfs: PartSdfs) -> Shape:
    """Return one closed surface for each label, or raise NoFit if there is none."""
    mesh = extract_labeled_mesh(part_sdfs)
    if not len(mesh.points):
        raise NoFit("the prior generated an empty shape; try another `seed`")
    return mesh
