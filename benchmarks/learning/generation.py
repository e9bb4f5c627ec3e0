"""Measure a point prior's generated shapes: 1-NNA, coverage, and whether they copy training shapes.

python benchmarks learning.generation chair --training TRAINING --reference REFERENCE.npy
"""

import json
from pathlib import Path

import cyclopts
import numpy as np
from scipy.spatial import KDTree

import shapefill
from shapefill.evaluation.scores import compute_chamfer_distance
from shapefill.geometry.arrays import Array, Points
from shapefill.geometry.sampling import sample_surface
from shapefill.geometry.shape import Shape
from shapefill.geometry.transforms import normalize_points
from shapefill.io.files import list_shape_files, read_shapes
from shapefill.priors.registry import create_backend
from shapefill.progress import ignore_progress
from shapefill.registration.histograms import compute_histograms

POINT_COUNT = 1024
CANDIDATE_COUNT = 8


def sample_clouds(shapes: list[Shape]) -> Points:
    return np.stack(
        [normalize_points(sample_surface(shape, POINT_COUNT, 0)[0]) for shape in shapes]
    )


def read_clouds(path: Path) -> Points:
    return sample_clouds(
        [shape for file in list_shape_files([path]) for shape in read_shapes(file)]
    )


def compute_chamfer_matrix(clouds: Points) -> Array:
    """Return the pairwise Chamfer distances, with infinity on the diagonal."""
    directed = np.stack(
        [np.square(KDTree(target).query(clouds)[0]).mean(axis=1) for target in clouds]
    )
    return directed + directed.T + np.diag(np.full(len(clouds), np.inf))


def compute_training_distances(clouds: Points, training: Points, skip: int = 0) -> Array:
    """Return each cloud's lowest CD to its most similar training shapes, after the first `skip`."""
    candidates = np.argsort(-compute_histograms(clouds) @ compute_histograms(training).T)[
        :, skip : skip + CANDIDATE_COUNT
    ]
    return np.array(
        [
            min(
                compute_chamfer_distance(
                    KDTree(other).query(cloud)[0], KDTree(cloud).query(other)[0]
                )
                for other in training[indices]
            )
            for cloud, indices in zip(clouds, candidates, strict=True)
        ]
    )


def main(prior: str, *, training: Path, reference: Path | None = None, seed: int = 0) -> None:
    """Print the metrics. A copy is nearer to a training shape than those are to each other."""
    training_clouds, reference_clouds = (
        read_clouds(training),
        None if reference is None else read_clouds(reference),
    )
    count = 50 if reference_clouds is None else len(reference_clouds)
    backend = create_backend(shapefill.load_prior(prior))
    generated = sample_clouds(backend.generate_shapes(count, seed, "auto", ignore_progress))
    distances = compute_training_distances(generated, training_clouds)
    subset = np.random.default_rng(seed).permutation(training_clouds)[:count]
    metrics = {
        "least_cd_to_training": distances.min(),
        "median_cd_to_training": np.median(distances),
        "median_cd_within_training": np.median(
            compute_training_distances(subset, training_clouds, skip=1)
        ),
    }
    if reference_clouds is not None:
        matrix, is_generated = (
            compute_chamfer_matrix(np.concatenate([generated, reference_clouds])),
            np.arange(2 * count) < count,
        )
        metrics["1_nna"] = 100 * np.mean(is_generated[matrix.argmin(axis=1)] == is_generated)
        metrics["coverage"] = 100 * len(set(matrix[:count, count:].argmin(axis=1))) / count
    print(json.dumps({name: round(float(value), 1) for name, value in metrics.items()}))


if __name__ == "__main__":
    cyclopts.run(main)
