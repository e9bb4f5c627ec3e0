"""Registration templates: shapes that the trained prior generates, sampled as scans would be."""

from itertools import islice

import numpy as np
from scipy.spatial import KDTree

from shapefill.errors import InputError
from shapefill.geometry.arrays import Array, Points
from shapefill.priors.octree.model.networks import OctreeNetworks
from shapefill.priors.octree.model.stages import predict_coarse_shape, predict_part_sdfs
from shapefill.priors.octree.training import labeled_shapes
from shapefill.priors.octree.training.examples import Example, ExampleGenerator
from shapefill.priors.octree.training.labeled_shapes import LabeledShape, align_to_reference
from shapefill.registration.part_search import COARSE_TEMPLATE_COUNT

TEMPLATE_POINT_COUNT = 2500
SCAN_COUNT = 16


def simulate_visibility(example: Example, examples: ExampleGenerator) -> tuple[list[Points], Array]:
    """Return random scans, and the (scans, n) mask of the surface points that each one shows."""
    points, spacing = example.surface[0], example.sdf_grid.spacing
    scans = [examples.simulate_scan(example) for _ in range(SCAN_COUNT)]
    tree, masks = KDTree(points), np.zeros((SCAN_COUNT, len(points) + 1), bool)
    for mask, scan in zip(masks, scans, strict=True):
        sample = scan[:: 1 + len(scan) // len(points)]
        mask[tree.query(sample, distance_upper_bound=0.7 * spacing)[1]] = True
    return scans, masks[:, :-1]


def generate_template(
    networks: OctreeNetworks, examples: ExampleGenerator, reference: LabeledShape
) -> Array | None:
    """Complete a large scan of an augmented shape. Return None if the result lacks a part.

    A template is (points, 7) positions, normals and part indices, weighted by simulated scans.
    """
    example = examples.generate_example()
    scans, masks = simulate_visibility(example, examples)
    scan = scans[masks.sum(axis=1).argmax()]
    part_mask = example.compute_part_mask(scan, len(examples.labels))
    mean = predict_coarse_shape(networks, scan, part_mask, examples.is_symmetric)
    part_sdfs = predict_part_sdfs(networks, networks.encode_scan(scan, part_mask), mean)[1]
    if not set(part_sdfs) >= set(reference):
        return None
    shape = align_to_reference(labeled_shapes.build_labeled_shape(part_sdfs), reference)
    example = examples.build_example(shape)
    points, normals = example.surface
    weights = simulate_visibility(example, examples)[1].sum(axis=0) ** 1.5 + 1e-9
    count = TEMPLATE_POINT_COUNT
    indices = examples.rng.choice(len(points), count, len(points) < count, weights / weights.sum())
    part_indices = np.maximum(example.find_part_indices(points[indices]), 0)
    return np.column_stack([points[indices], normals[indices], part_indices])


def generate_templates(networks: OctreeNetworks, examples: ExampleGenerator, count: int) -> Array:
    """Return up to (count, points, 7) templates, the most typical first for coarse registration."""
    reference = labeled_shapes.select_reference_shape(examples.shapes)
    attempts = (generate_template(networks, examples, reference) for _ in range(2 * count))
    templates = list(islice((attempt for attempt in attempts if attempt is not None), count))
    if len(templates) < COARSE_TEMPLATE_COUNT:
        raise InputError("the prior cannot yet generate a complete shape; increase `minutes`")
    queries = np.concatenate([template[:100, :3] for template in templates])
    mean_distances = [KDTree(template[:, :3]).query(queries)[0].mean() for template in templates]
    return np.array(templates, np.float16)[np.argsort(mean_distances)]
