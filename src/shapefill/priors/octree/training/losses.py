"""One batch's loss for each of an octree prior's three networks."""

from collections.abc import Iterator, Sequence

import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn import functional

from shapefill.completion.uncertainty import COVERAGE
from shapefill.diffusion.schedule import add_noise, compute_scales
from shapefill.geometry.arrays import Array
from shapefill.models.devices import autocast, to_device
from shapefill.models.network import Weights
from shapefill.priors.octree.model import denoisers, vae
from shapefill.priors.octree.model.denoisers import LOGIT_GAIN, denoise_latents, denoise_splits
from shapefill.priors.octree.model.graph import Octree, gather_cells, ungroup_children
from shapefill.priors.octree.model.networks import OctreeNetworks
from shapefill.priors.octree.model.stages import MIN_COARSE_TIME, infer_splits
from shapefill.priors.octree.training.examples import ExampleGenerator
from shapefill.training.loader import sample_noise

SDF_SAMPLE_COUNT = 12_000
# Of the posterior mean at t = 1, which is the default completion, and of conditional and
# unconditional denoising.
TASK_PROBABILITIES = {"mean": 0.68, "conditional": 0.16, "unconditional": 0.16}
TRUNCATED_ERROR = 1.6  # assumed for a distance beyond the SDF's truncation, in truncations


def sample_coarse_example(examples: ExampleGenerator) -> list[Array | Tensor]:
    """Return the time, the two conditioning tensors and the four targets of one example."""
    example, rng = examples.sample_example(), examples.rng
    task = rng.choice(list(TASK_PROBABILITIES), p=list(TASK_PROBABILITIES.values()))
    t = torch.tensor(1.0 if task == "mean" else rng.uniform(MIN_COARSE_TIME, 1))
    features, part_mask = examples.sample_conditioning(example, task != "unconditional")
    targets = [example.splits, example.occupancy, example.part_indices, example.distances]
    return [t, features[0], part_mask[0], *targets]


def compute_quantile_loss(occupancy: Tensor, log_quantile: Tensor, distances: Tensor) -> Tensor:
    """Return the pinball loss of the log error, where the predicted surface crosses a grid edge.

    `occupancy` and `log_quantile` are (batch, x, y, z, 8) outputs, and `distances` is the true
    (batch, 2x, 2y, 2z) SDF in truncations.
    """
    levels, log_quantile = (
        ungroup_children(blocks.movedim(0, 4)).movedim(3, 0)
        for blocks in (occupancy.detach().sigmoid() - 0.5, log_quantile)
    )
    residuals = []
    for axis in (1, 2, 3):
        level_pairs = levels.unfold(axis, 2, 1)
        edges = (level_pairs[..., 0] * level_pairs[..., 1] < 0).nonzero(as_tuple=True)
        weights = functional.normalize(level_pairs[edges].flip(1), p=1).abs()
        errors = (weights * distances.unfold(axis, 2, 1)[edges]).sum(1).abs()
        errors = torch.where(errors > 0.97, TRUNCATED_ERROR, errors)
        predicted = (weights * log_quantile.unfold(axis, 2, 1)[edges]).sum(1)
        residuals.append((errors + 0.05).log() - predicted)
    residual = torch.cat(residuals)
    pinball = torch.maximum(COVERAGE * residual, (COVERAGE - 1) * residual)
    return pinball.sum() / max(len(pinball), 1)


def compute_coarse_loss(
    weights: Weights, batches: Iterator[Sequence[Tensor]], rng: Generator
) -> Tensor:
    """Return the loss of the next of `batches`, which are collated from `sample_coarse_example`."""
    t, scan_features, part_mask, splits, occupancy, part_indices, distances = next(batches)
    clean = 2 * splits.float() - 1
    noisy = add_noise(clean, t.view(-1, 1, 1, 1), sample_noise(clean, rng))
    logits = denoise_splits(weights, noisy, t, scan_features, part_mask)
    labeled = (part_indices >= 0).any(4).flatten().nonzero()[:, 0]
    part_logits = logits.parts.flatten(0, 3).index_select(0, labeled).unflatten(1, (-1, 8))
    part_targets = part_indices.view(-1, 8)[labeled].long()
    part_loss = functional.cross_entropy(LOGIT_GAIN * part_logits, part_targets, ignore_index=-1)
    loss = (
        4 * functional.binary_cross_entropy_with_logits(logits.splits, splits.float())
        + 10 * functional.binary_cross_entropy_with_logits(logits.occupancy, occupancy)
        + 0.6 * part_loss
    )
    if not logits.log_quantile.numel():
        return loss
    return loss + 0.5 * compute_quantile_loss(logits.occupancy, logits.log_quantile, distances)


def compute_sdf_loss(decoded: vae.DecodedSdf, sdf: Array, rng: Generator) -> Tensor:
    """Return the mean error of `decoded` at random positions in random leaves."""
    tree = decoded.tree
    leaves = rng.integers(len(tree.sizes), size=SDF_SAMPLE_COUNT)
    offsets = rng.integers(2 * tree.sizes[leaves, None], size=(len(leaves), 3))
    cells = 2 * tree.corners[leaves] + offsets
    target = to_device(gather_cells(sdf, cells), decoded.coefficients.device)
    predicted = decoded.evaluate_points((cells + 0.5) / 2)
    errors = functional.smooth_l1_loss(predicted, target, reduction="none", beta=0.05)
    return (errors * (1.5 - target.abs())).mean()


def compute_vae_loss(weights: Weights, examples: ExampleGenerator, device: torch.device) -> Tensor:
    """Return the reconstruction, KL and split losses of one random example."""
    example, rng = examples.sample_example(), examples.rng
    sdf, splits = example.sdf.numpy() / examples.box.truncation, example.splits
    # A predicted tree is never exactly the true one.
    splits = splits | splits.roll(rng.integers(-1, 2, 3).tolist(), (0, 1, 2))
    tree = Octree.from_splits(splits.numpy(), examples.box)
    with autocast(device):
        mean, log_variance = vae.encode_sdf(weights, tree, sdf)
        latents = mean + (log_variance / 2).exp() * sample_noise(mean, rng)
        decoded = vae.decode_latents(weights, tree, latents, sdf)
    kl_divergence = (mean**2 + log_variance.exp() - log_variance - 1).mean() / 2
    loss = 10 * compute_sdf_loss(decoded, sdf, rng) + 0.02 * kl_divergence
    for logits in decoded.split_logits:
        target = vae.mask_surface_leaves(tree, sdf)
        loss = loss + functional.binary_cross_entropy_with_logits(logits, to_device(target, device))
        tree = tree.split_leaves(target)
    return loss


def compute_fine_loss(networks: OctreeNetworks, examples: ExampleGenerator) -> Tensor:
    """Return the loss of one random example, conditioned on the frozen coarse stage's output."""
    example, rng, weights = examples.sample_example(), examples.rng, networks.weights
    is_mean = rng.random() < 0.6
    conditioning = examples.sample_conditioning(example, is_mean or rng.random() < 0.5)
    sdf, splits = example.sdf.numpy() / examples.box.truncation, example.splits.numpy()
    t, coarse_t = (1.0, 1.0) if is_mean else (rng.uniform(0.02, 1), MIN_COARSE_TIME)
    grid = add_noise(2.0 * splits - 1, coarse_t, rng.standard_normal((1, *splits.shape)))
    occupancy = networks.predict_logits(grid, coarse_t, conditioning).occupancy[0]
    tree = Octree.from_splits(infer_splits(occupancy) if is_mean else splits, examples.box)
    features = denoisers.compute_leaf_conditioning(tree, occupancy, conditioning.scan_features[0])
    with autocast(networks.device):
        latents = vae.encode_sdf(weights["vae"], tree, sdf)[0]
        noisy = add_noise(latents, t, sample_noise(latents, rng))
        predicted = denoise_latents(weights["fine"], tree, features, noisy, t)
        decoded = vae.decode_latents(weights["vae"], tree, predicted) if is_mean else None
    loss = functional.mse_loss(predicted, latents) / compute_scales(t)[1] ** 2
    return 0.2 * loss + 5 * compute_sdf_loss(decoded, sdf, rng) if decoded else loss
