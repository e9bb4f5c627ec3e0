"""Fine-tune a spine prior in its own frame, with named validation subjects.

python benchmarks fitting.spine_prior START LABEL_MAP_DIRECTORY OUTPUT

`shapefill train --from` would choose a new box and its own validation shapes, some of which START
may have been trained on.
"""

import sys
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from msgspec import structs

from shapefill.geometry.surfaces import compute_part_sdfs
from shapefill.geometry.transforms import (
    average_poses,
    build_similarity,
    compute_box_center,
    get_rotation,
)
from shapefill.io.files import list_shape_files, read_shape
from shapefill.io.registry import get_stem
from shapefill.priors.networks import export_weights
from shapefill.priors.octree.calibration import calibrate_prior
from shapefill.priors.octree.config import OctreePrior
from shapefill.priors.octree.inference.registration import get_templates
from shapefill.priors.octree.model.networks import OctreeNetworks
from shapefill.priors.octree.spine.training import SpineExampleGenerator, align_spines
from shapefill.priors.octree.training import losses
from shapefill.priors.octree.training.labeled_shapes import (
    LabeledShape,
    build_labeled_shape,
    fit_box,
    transform_shape,
)
from shapefill.priors.octree.training.templates import generate_templates
from shapefill.priors.octree.training.train import initialize_networks
from shapefill.priors.registry import load_prior
from shapefill.priors.storage import save_prior
from shapefill.registration.part_search import PartSearch, refine_pose
from shapefill.simulation.ultrasound import FROM_RAS, SweepConfig, simulate_echoes
from shapefill.training.loader import iterate_batches
from shapefill.training.trainer import Trainer

# No version of the shipped prior has been trained on these.
VALIDATION_SUBJECTS = (
    *("s0038", "s0291", "s0450", "s0923", "s1212", "s1775"),
    *("verse016", "verse050", "verse089", "verse124", "verse153", "verse815"),
)
COARSE_SECONDS, FINE_SECONDS, CALIBRATION_SECONDS = 3600, 300, 200  # on one core
COARSE_RATE, FINE_RATE = 8e-4, 6e-4
BATCH_SIZE, TEMPLATE_COUNT, VOXEL_SIZE = 4, 32, 1.25


def load_spine(path: Path) -> LabeledShape:
    shape = read_shape(path)
    pose = build_similarity(FROM_RAS, 1.0, -FROM_RAS @ compute_box_center(shape.points))
    return build_labeled_shape(compute_part_sdfs(shape, pose, VOXEL_SIZE))


def align_to_templates(examples: SpineExampleGenerator, prior: OctreePrior) -> list[LabeledShape]:
    """Return the shapes under the one rigid transform that puts their sweeps on the templates."""
    poses, rng = [], examples.rng
    for shape in [shape for shape in examples.shapes if len(shape) == 5][::3]:
        example = examples.build_example(shape)
        echoes = simulate_echoes(*example.surface, example.sdf_grid.spacing, SweepConfig(), rng)
        scan = rng.permutation(echoes)
        if hypothesis := refine_pose(np.eye(4), PartSearch(scan, get_templates(prior))):
            poses.append(hypothesis.pose)
    mean = average_poses(np.array(poses), np.ones(len(poses)))
    transform = np.linalg.inv(build_similarity(get_rotation(mean), 1.0, mean[:3, 3]))
    return [transform_shape(shape, transform) for shape in examples.shapes]


def fit_stages(networks: OctreeNetworks, examples: SpineExampleGenerator, trainer: Trainer) -> int:
    """Train the coarse stage and then the fine one. Return the coarse step count."""
    rng, device, coarse = trainer.rng, trainer.device, networks.weights["coarse"]
    sample_example = partial(losses.sample_coarse_example, examples)
    batches = iterate_batches(sample_example, BATCH_SIZE, rng, device)
    coarse_loss = partial(losses.compute_coarse_loss, coarse, batches, rng)
    step_count = trainer.fit_network("coarse", coarse, coarse_loss, COARSE_SECONDS, COARSE_RATE)
    networks.weights.requires_grad_(False)
    fine = networks.weights["fine"].requires_grad_()
    fine_loss = partial(losses.compute_fine_loss, networks, examples)
    trainer.fit_network("fine", fine, fine_loss, FINE_SECONDS, FINE_RATE)
    fine.requires_grad_(False)
    return step_count


def main() -> None:
    start, output = load_prior(sys.argv[1]), Path(sys.argv[3])
    paths, trainer = list_shape_files([sys.argv[2]]), Trainer(COARSE_SECONDS + FINE_SECONDS)
    architecture = start.architecture | {"has_quantile_head": True}
    networks = initialize_networks(architecture, start, trainer)
    spines = fit_box(align_spines(list(map(load_spine, paths))), 0)[0]
    examples = SpineExampleGenerator(spines, networks.box, networks.labels, True, trainer.rng)
    by_subject = dict(zip(map(get_stem, paths), align_to_templates(examples, start), strict=True))
    validation = [by_subject.pop(subject) for subject in VALIDATION_SUBJECTS]
    examples = replace(examples, shapes=list(by_subject.values()))

    step_count = fit_stages(networks, examples, trainer)
    templates = generate_templates(networks, examples, TEMPLATE_COUNT)
    inherited = start.arrays["templates"]  # an L6 is so rare that the new templates may have none
    templates = np.concatenate([templates, inherited[inherited[..., 6].max(axis=1) == 5][:3]])
    frequencies = [np.mean([label in spine for spine in spines]) for label in networks.labels]
    prior = replace(
        start,
        architecture=architecture,
        metadata=structs.replace(
            start.metadata, part_frequencies=np.round(frequencies, 3).tolist()
        ),
        arrays=export_weights(networks) | {"templates": templates},
    )
    prior = calibrate_prior(
        prior, replace(examples, shapes=validation), CALIBRATION_SECONDS, trainer
    )
    quality = prior.card["quality"] | {"training_steps": step_count}
    save_prior(replace(prior, card=start.card | {"quality": quality}), output)


if __name__ == "__main__":
    main()
