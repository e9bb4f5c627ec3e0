"""Training of an octree prior on prepared label maps or meshes."""

from collections import Counter
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from shapefill.errors import InputError
from shapefill.geometry.arrays import Points
from shapefill.geometry.surfaces import compute_part_sdfs
from shapefill.geometry.transforms import build_similarity, transform_points
from shapefill.models.devices import to_device
from shapefill.priors.base import Prior
from shapefill.priors.networks import export_weights, read_weights
from shapefill.priors.octree.calibration import calibrate_prior
from shapefill.priors.octree.config import Calibration, OctreeMetadata, OctreePrior
from shapefill.priors.octree.model.box import LATENT_DEPTH, Box
from shapefill.priors.octree.model.networks import OctreeNetworks
from shapefill.priors.octree.spine.training import SpineExampleGenerator, align_spines, are_spines
from shapefill.priors.octree.training import labeled_shapes, losses
from shapefill.priors.octree.training.examples import ExampleGenerator
from shapefill.priors.octree.training.labeled_shapes import LabeledShape
from shapefill.priors.octree.training.templates import generate_templates
from shapefill.training import collection
from shapefill.training.dataset import TrainingSet
from shapefill.training.loader import iterate_batches
from shapefill.training.trainer import Trainer

DEFAULT_SIZES = {"widths": (32, 64, 128), "blocks": 5, "depth": 6}
FIXED_SIZES = {"graph_width": 32, "vae_width": 24}  # no option sets these
COARSE_BATCH_SIZE = 6
MAX_PARTS = 32
MAX_SDF_RESOLUTION = 160  # voxels along a typical shape
MAX_PART_VOXELS, MAX_TOTAL_VOXELS = 200_000, 36_000_000  # these bound the preparation time
LUMBAR_LABELS = ([1, 2, 3, 4, 5], [1, 2, 3, 4, 5, 6])  # a spine's levels are then named L1 to L6
MIN_CELL_VOXELS = 1.3  # the smallest latent cell, in voxels of the label maps
TEMPLATE_COUNT_RANGE = (3, 32)
CALIBRATION_FRACTION, CALIBRATION_SECONDS_RANGE = 0.1, (8, 180)  # includes the templates


def load_labeled_shapes(dataset: TrainingSet, trainer: Trainer) -> list[LabeledShape]:
    """Return the per-part SDFs of each shape, under its alignment."""
    solids = [source.solid for source in dataset.sources if source.solid]
    poses = dataset.compute_poses()
    clouds = map(transform_points, poses, (solid.points[::7] for solid in solids), strict=True)
    extent = np.median([np.ptp(cloud, axis=0) for cloud in clouds], axis=0)
    part_count = np.median([len(np.unique(solid.fields.get("label", 1))) for solid in solids])
    voxel_count = min(part_count * MAX_PART_VOXELS, MAX_TOTAL_VOXELS / len(solids))
    spacing = max(extent.max() / MAX_SDF_RESOLUTION, (extent.prod() / voxel_count) ** (1 / 3))
    shapes: list[LabeledShape] = []
    for source, solid, pose in zip(dataset.sources, solids, poses, strict=True):
        trainer.progress("computing SDFs", len(shapes) / len(solids))
        if solid.image and len(np.unique(solid.image.labels)) > MAX_PARTS + 1:
            raise InputError(f"{source.file}: more than {MAX_PARTS} labels; select some by `label`")
        if not (sdfs := compute_part_sdfs(solid, pose, float(spacing))):
            message = f"too thin or small for the training voxel size, {spacing:.3g}"
            raise InputError(f"{source.file}: {message}")
        shapes.append(labeled_shapes.build_labeled_shape(sdfs))
    return shapes


def normalize_points(shapes: list[LabeledShape], box: Box) -> list[Points]:
    return [labeled_shapes.concatenate_points(shape) / (box.longest_side / 2) for shape in shapes]


def is_mirror_symmetric(shapes: list[LabeledShape], box: Box) -> bool:
    """Return whether mirror images match the shapes' distribution and every part is medial."""
    descriptors = collection.compute_descriptors(normalize_points(shapes, box))
    lateral_offsets = [
        np.mean([shape[label].points[:, 1].mean() for shape in shapes if label in shape])
        for label in labeled_shapes.select_reference_shape(shapes)
    ]
    is_medial = np.abs(lateral_offsets).max() < 0.02 * box.longest_side
    return bool(is_medial and collection.matches_distribution(descriptors[:, :, ::-1], descriptors))


def build_metadata(dataset: TrainingSet, examples: ExampleGenerator) -> OctreeMetadata:
    shapes, labels = examples.shapes, examples.labels
    is_spine = isinstance(examples, SpineExampleGenerator)
    counts = Counter(label for shape in shapes for label in shape)
    sizes = [np.ptp(labeled_shapes.concatenate_points(shape), axis=0).max() for shape in shapes]
    prefix = "L" if is_spine and labels in LUMBAR_LABELS else "part "
    given = {label: name for image in dataset.label_maps for label, name in image.names.items()}
    mean_rotation = Rotation.from_matrix(dataset.rotations).mean().as_matrix()
    return OctreeMetadata(
        size_range=dataset.compute_size_range(),
        typical_size=round(float(np.median(sizes)), 4),
        space="RAS" if len(dataset.label_maps) == len(dataset.sources) else None,
        frame=build_similarity(mean_rotation.T).tolist(),
        is_mirror_symmetric=examples.is_symmetric,
        is_spine=is_spine,
        part_names={str(label): given.get(label) or f"{prefix}{label}" for label in labels},
        part_frequencies=[round(counts[label] / len(shapes), 3) for label in labels],
        calibration=Calibration([], {}),  # measured after training
    )


def initialize_networks(
    architecture: dict[str, Any], start: OctreePrior | None, trainer: Trainer
) -> OctreeNetworks:
    """Return new networks, with every weight of `start` whose shape is unchanged."""
    networks, head = OctreeNetworks(**architecture), "coarse.unet.head"
    arrays = networks.sample_weights(np.random.default_rng(trainer.seed))
    arrays[f"{head}.weight"] *= 0.2
    arrays[f"{head}.bias"][:9] = -0.8  # most cells are empty
    pretrained = read_weights(start, OctreeNetworks) if start else {}
    if start and networks.has_quantile_head and not start.architecture.get("has_quantile_head"):
        for name in (f"{head}.weight", f"{head}.bias"):
            pretrained[name] = np.concatenate([pretrained[name], 0 * pretrained[name][:8]])
    arrays |= {name: w for name, w in pretrained.items() if w.shape == arrays[name].shape}
    return trainer.load_parameters(networks, arrays)


def is_resumed_without_head(trainer: Trainer, part_count: int) -> bool:
    """Return whether the checkpoint holds a coarse network that has no quantile head."""
    saved = trainer.load_stage("coarse")
    return bool(saved) and len(saved["network.unet.head.bias"]) == 1 + 8 * (1 + part_count)


def fit_networks(
    networks: OctreeNetworks, examples: ExampleGenerator, trainer: Trainer, seconds: float
) -> int:
    """Train the VAE, the coarse stage and then the fine one. Return the coarse step count."""
    device, rng = trainer.device, trainer.rng
    vae, coarse, fine = (networks.weights[name] for name in ("vae", "coarse", "fine"))
    reserved_seconds = trainer.get_remaining_seconds() - seconds

    def allocate_seconds(fraction: float) -> float:
        return fraction * max(trainer.get_remaining_seconds() - reserved_seconds, 0.1 * seconds)

    vae_loss = partial(losses.compute_vae_loss, vae, examples, device)
    trainer.fit_network("VAE", vae, vae_loss, allocate_seconds(0.08), 6e-3)
    sample_example = partial(losses.sample_coarse_example, examples)
    batches = iterate_batches(sample_example, COARSE_BATCH_SIZE, rng, device)
    coarse_loss = partial(losses.compute_coarse_loss, coarse, batches, rng)
    step_count = trainer.fit_network("coarse", coarse, coarse_loss, allocate_seconds(0.8))
    networks.weights.requires_grad_(False)
    fine_loss = partial(losses.compute_fine_loss, networks, examples)
    trainer.fit_network("fine", fine.requires_grad_(), fine_loss, allocate_seconds(1), 5e-3)
    fine.requires_grad_(False)
    return step_count


def train_prior(
    dataset: TrainingSet, trainer: Trainer, start: OctreePrior | None, sizes: dict[str, Any]
) -> OctreePrior:
    """Return a calibrated prior. Its weights and sizes come from `start`, or else from `sizes`."""
    budget = trainer.get_remaining_seconds()
    calibration_seconds = float(np.clip(CALIBRATION_FRACTION * budget, *CALIBRATION_SECONDS_RANGE))
    shapes = load_labeled_shapes(dataset, trainer)
    is_spine = bool(dataset.compute_size_range()) and are_spines(shapes)
    shapes = align_spines(shapes) if is_spine else shapes
    spacings = [np.linalg.norm(image.affine[:3, :3], axis=0).min() for image in dataset.label_maps]
    shapes, box = labeled_shapes.fit_box(shapes, MIN_CELL_VOXELS * float(np.median(spacings or 0)))
    labels = sorted({label for shape in shapes for label in shape})
    clouds = normalize_points(shapes, box)
    split = collection.split_train_validation(clouds, np.ones(len(shapes)), trainer.seed)
    training_shapes, validation_shapes = ([shapes[i] for i in indices] for indices in split)

    settings: dict[str, Any] = start.architecture if start else DEFAULT_SIZES | FIXED_SIZES | sizes
    architecture = {**settings, "sides": box.sides, "length": box.length, "labels": labels}
    architecture["has_quantile_head"] = not is_resumed_without_head(trainer, len(labels))
    networks = initialize_networks(architecture, start, trainer)
    is_symmetric = is_mirror_symmetric(training_shapes, box)
    examples = (SpineExampleGenerator if is_spine else ExampleGenerator)(
        training_shapes, box, labels, is_symmetric, trainer.rng, architecture["depth"]
    )
    cell_size, min_volumes = box.get_cell_size(LATENT_DEPTH), []
    for label in labels:
        sdfs = [shape[label].sdf for shape in training_shapes if label in shape]
        volumes = [(sdf.values < 0).sum() * (sdf.spacing / cell_size) ** 3 for sdf in sdfs]
        min_volumes.append(np.quantile(volumes or 0, 0.05))
    networks.weights["volumes"] = to_device(min_volumes, trainer.device)
    remaining_seconds = trainer.get_remaining_seconds()
    seconds = max(remaining_seconds - 1.3 * calibration_seconds, remaining_seconds / 4)
    step_count = fit_networks(networks, examples, trainer, seconds)

    trainer.progress("generating templates", 0)
    examples = replace(examples, rng=np.random.default_rng(trainer.seed))
    template_count = int(np.clip(calibration_seconds / 2, *TEMPLATE_COUNT_RANGE))
    templates = generate_templates(networks, examples, template_count)
    arrays = export_weights(networks) | {"templates": templates}
    metadata = build_metadata(dataset, examples)
    prior = Prior("new", "octree", architecture, metadata, {}, arrays)
    validation = replace(examples, shapes=validation_shapes)
    prior = calibrate_prior(prior, validation, 0.6 * calibration_seconds, trainer)
    return replace(prior, card={"quality": prior.card["quality"] | {"training_steps": step_count}})
