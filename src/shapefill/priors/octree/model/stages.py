"""The two stages of generation: a coarse shape on the split grid, then an SDF for each part.

Points are (n, 3) in the prior's frame, and a (parts,) `part_mask` is 1 for each covered part.
"""

from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
from einops import rearrange
from numpy.random import Generator
from scipy import ndimage
from scipy.special import expit, logit, softmax

from shapefill.diffusion.schedule import sample_ddim
from shapefill.errors import NoFit
from shapefill.geometry.arrays import Array, Points
from shapefill.geometry.shape import Shape
from shapefill.geometry.surfaces import ScalarGrid, extract_labeled_mesh
from shapefill.geometry.transforms import MIRROR
from shapefill.models.devices import autocast, to_device, to_numpy
from shapefill.parallel import map_in_threads
from shapefill.priors.octree.model import denoisers, samplers
from shapefill.priors.octree.model.box import LATENT_DEPTH, Box
from shapefill.priors.octree.model.denoisers import LOGIT_GAIN, Conditioning
from shapefill.priors.octree.model.graph import Octree, group_children, ungroup_children
from shapefill.priors.octree.model.networks import OctreeNetworks
from shapefill.priors.octree.model.vae import LATENT_CHANNELS, decode_latents

MIN_COARSE_TIME = 0.15  # the lowest time in coarse training; the splits are unambiguous below it
ENSEMBLE_SHIFTS = [(0, 0, 0), (1, 1, 1)], [(0, -1, -1), (-1, 0, 1)]  # two pairs, in child cells
DEFAULT_STEP_COUNTS = (24, 6)  # of the coarse and the fine stage
MIN_RELATIVE_VOLUME = 0.35  # a smaller part is spurious
THIN_PART_BIAS = 0.7  # a logit
PART_CLEARANCE = 0.1  # between adjacent parts, in cells

type PartSdfs = dict[int, ScalarGrid]  # by label


@dataclass(frozen=True, eq=False)
class CoarseShape:
    """The coarse stage's output for one shape."""

    occupancy: Array  # (x, y, z, 8) logits
    part_probabilities: Array  # (2x, 2y, 2z, parts)
    log_quantile: Array | None = None  # (2x, 2y, 2z) of a mean's error; see `CoarseLogits`

    @cached_property
    def inside_mask(self) -> Array:
        """(2x, 2y, 2z) the child cells whose occupancy is about one half or more."""
        return ungroup_children(self.occupancy) > -0.5

    def build_occupancy_grid(self, box: Box) -> ScalarGrid:
        """Return the probability that each cell of the latent depth is inside."""
        return box.build_grid(ungroup_children(expit(self.occupancy)))


def infer_splits(occupancy: Array) -> Array:
    """Return the (x, y, z) cells that may hold the surface, from (x, y, z, 8) logits."""
    return (expit(occupancy.max(3)) > 0.2) & (expit(occupancy.min(3)) < 0.85)


def compute_part_probabilities(part_logits: Array) -> Array:
    logits = rearrange(part_logits, "x y z (p i j k) -> p (x i) (y j) (z k)", i=2, j=2, k=2)
    return np.moveaxis(softmax(LOGIT_GAIN * logits, axis=0), 0, 3)


def invert_augmentation(grid: Array, flip_axes: list[int], shift: tuple[int, int, int]) -> Array:
    """Return the (x, y, z, ...) `grid` of a scan that was shifted, then flipped, without either."""
    return np.roll(np.flip(grid, tuple(flip_axes)), [-step for step in shift], (0, 1, 2))


def predict_coarse_shape(
    networks: OctreeNetworks,
    scan: Points,
    part_mask: Array,
    is_symmetric: bool,
    pair_index: int = 0,
) -> CoarseShape:
    """Return the posterior mean, averaged over one pair of shifted and mirrored scans."""
    box, has_head = networks.box, networks.has_quantile_head

    def predict_member(shift: tuple[int, int, int], flip_axes: list[int]) -> CoarseShape:
        shifted = scan + box.get_cell_size(LATENT_DEPTH) * np.array(shift)
        augmented = shifted * MIRROR if flip_axes else shifted
        conditioning = networks.encode_scan(augmented, part_mask)
        logits = networks.predict_logits(np.zeros((1, *box.sides)), 1, conditioning)
        restore_grid = partial(invert_augmentation, flip_axes=flip_axes, shift=shift)
        occupancy = group_children(restore_grid(ungroup_children(logits.occupancy[0])))
        parts = restore_grid(compute_part_probabilities(logits.parts[0]))
        log_quantile = restore_grid(ungroup_children(logits.log_quantile[0])) if has_head else None
        return CoarseShape(occupancy, parts, log_quantile)

    shapes = [
        *map_in_threads(predict_member, ENSEMBLE_SHIFTS[pair_index], ([], [1] * is_symmetric))
    ]
    parts = np.mean([shape.part_probabilities for shape in shapes], axis=0)
    return replace(average_coarse_shapes(*shapes), part_probabilities=parts)


def average_coarse_shapes(first: CoarseShape, second: CoarseShape) -> CoarseShape:
    """Return the mean occupancy and log quantile, with the parts of `first`."""
    occupancy = logit(((expit(first.occupancy) + expit(second.occupancy)) / 2).clip(1e-6, 1 - 1e-6))
    quantiles = [shape.log_quantile for shape in (first, second) if shape.log_quantile is not None]
    log_quantile = np.mean(quantiles, axis=0) if quantiles else None
    return CoarseShape(occupancy, first.part_probabilities, log_quantile)


def run_fine_stage(
    networks: OctreeNetworks,
    coarse: CoarseShape,
    splits: Array,
    scan: Conditioning,
    step_count: int,
    rng: Generator | None = None,
) -> PartSdfs:
    """Sample the latents on `splits`, or without `rng` predict their mean, and decode them."""
    tree = Octree.from_splits(splits, networks.box)
    features = denoisers.compute_leaf_conditioning(tree, coarse.occupancy, scan.scan_features[0])
    shape = len(features), LATENT_CHANNELS
    noise = rng.standard_normal(shape) if rng and step_count > 1 else np.zeros(shape)
    denoise = partial(denoisers.denoise_latents, networks.weights["fine"], tree, features)
    with autocast(networks.device):
        latents = sample_ddim(denoise, to_device(noise, networks.device), step_count)
        decoded = decode_latents(networks.weights["vae"], tree, latents)
    return split_sdf(networks, coarse, decoded.evaluate_grid())


def compute_relative_volumes(networks: OctreeNetworks, coarse: CoarseShape) -> Array:
    """Return the (parts,) volumes, divided by the stored ones."""
    part_indices = coarse.part_probabilities[coarse.inside_mask].argmax(1)
    volumes = np.bincount(part_indices, minlength=len(networks.labels))
    return volumes / to_numpy(networks.weights["volumes"]).clip(min=1)


def split_sdf(networks: OctreeNetworks, coarse: CoarseShape, sdf: Array) -> PartSdfs:
    """Split `sdf`, in truncations, by label. Adjacent parts touch, so it would fuse them."""
    box, probabilities = networks.box, coarse.part_probabilities
    present = np.flatnonzero(compute_relative_volumes(networks, coarse) > MIN_RELATIVE_VOLUME)
    if not len(present):
        return {}
    cells, factor = np.argwhere(coarse.inside_mask), len(sdf) // len(probabilities)
    assignments = probabilities[coarse.inside_mask][:, present].argmax(1)
    grid, part_sdfs = box.build_grid(sdf), {}
    for rank, part_index in enumerate(present.tolist()):
        part_cells = cells[assignments == rank]
        low, high = (part_cells.min(0) - 2).clip(min=0), part_cells.max(0) + 3
        local = probabilities[tuple(map(slice, low, high, strict=True))][..., present] + 1e-30
        local = local / local.sum(3, keepdims=True)
        max_other = np.delete(local, rank, axis=3).max(3, initial=0)
        margin = (max_other - local[..., rank]) / 2 + PART_CLEARANCE / 2
        for side in margin.shape:  # linear upsampling; each product moves the first axis to the end
            zoom = ndimage.zoom(np.eye(side), (1, factor), order=1, mode="nearest", grid_mode=True)
            margin = np.tensordot(margin, zoom.astype(margin.dtype), (0, 0))
        window = tuple(slice(factor * a, factor * b) for a, b in zip(low, high, strict=True))
        values = box.truncation * sdf[window].clip(margin)
        origin = grid.origin + factor * grid.spacing * low
        part_sdfs[networks.labels[part_index]] = ScalarGrid(values, origin, grid.spacing)
    return part_sdfs


def reinforce_thin_parts(occupancy: Array) -> Array:
    """Return the (x, y, z, 8) logits, raised where no cell nearby is certainly inside.

    A thin part of uncertain position has a low occupancy everywhere, and would vanish at a
    threshold of one half. The surface of a thick part is unbiased at that threshold.
    """
    peaks = ndimage.maximum_filter(ungroup_children(expit(occupancy)), 3)
    return occupancy + THIN_PART_BIAS * group_children((2 - 2 * peaks).clip(max=1))


def predict_part_sdfs(
    networks: OctreeNetworks, scan: Conditioning, mean: CoarseShape
) -> tuple[CoarseShape, PartSdfs]:
    """Return the default's coarse shape, and its SDFs by label, from the posterior `mean`."""
    coarse = replace(mean, occupancy=reinforce_thin_parts(mean.occupancy))
    return coarse, run_fine_stage(networks, coarse, infer_splits(coarse.occupancy), scan, 1)


def sample_part_sdfs(
    networks: OctreeNetworks, scan: Conditioning, rng: Generator, method: str = "auto"
) -> PartSdfs:
    """Return one sample. Of the paper's methods, only TP-ODIAC conditions a network on `scan`."""
    null, is_default = networks.null_conditioning, method == "auto"
    step_counts = DEFAULT_STEP_COUNTS if is_default else [samplers.PAPER_STEP_COUNT] * 2
    conditioning = null if method in samplers.BLENDED_METHODS else scan

    def denoise_splits(grid: Array, t: float) -> Array:
        return np.tanh(networks.predict_logits(grid, t, conditioning).splits / 2)

    splits = samplers.sample_splits(denoise_splits, scan.splits, step_counts[0], rng, method)
    logits = networks.predict_logits(2.0 * splits - 1, MIN_COARSE_TIME, conditioning)
    coarse = CoarseShape(logits.occupancy[0], compute_part_probabilities(logits.parts[0]))
    fine_conditioning = scan if is_default else null
    return run_fine_stage(networks, coarse, splits[0], fine_conditioning, step_counts[1], rng)


def extract_mesh(part_sdfs: PartSdfs) -> Shape:
    """Return one closed surface for each label, or raise NoFit if there is none."""
    mesh = extract_labeled_mesh(part_sdfs)
    if not len(mesh.points):
        raise NoFit("the prior generated an empty shape; try another `seed`")
    return mesh
