"""Compare kinds of prior on the same meshes, to choose the default kind for meshes.

    python benchmarks learning.default_kind meshes/ comparison/ --minutes 20

Each kind trains in turn, with default options, on the same mesh files. Each then completes the same
simulated views of held-out meshes, at random headings, with and without the sensor.

The shapes have +Z up; label maps are used through their surfaces. Use shapes that no default
initial prior was trained on. Priors that are already in the output directory are reused.
"""

import subprocess
import sys
from pathlib import Path

import cyclopts
import numpy as np
from numpy.random import Generator

import shapefill
from shapefill.evaluation.scores import sample_evaluation_points, score_completion
from shapefill.geometry.arrays import Array
from shapefill.geometry.shape import Shape
from shapefill.geometry.transforms import build_z_rotation
from shapefill.io.files import write_shape
from shapefill.simulation.objects import simulate_object_scan
from shapefill.training.sources import (
    extract_outer_surface,
    list_training_files,
    read_sources,
)

NOISE = 0.003  # in the object's radii


def read_meshes(path: Path, count: int, rng: Generator) -> list[Shape]:
    """Return up to `count` of the meshes in `path`, in random order."""
    solids = [
        source.solid
        for file in list_training_files(path)
        for source in read_sources(file, (), 128, sys.maxsize, rng)[0]
        if source.solid
    ]
    return [extract_outer_surface(solids[index]) for index in rng.permutation(len(solids))[:count]]


def simulate_case(mesh: Shape, rng: Generator) -> tuple[Shape, Array]:
    """Return a view of `mesh` at a random heading, and points on its whole surface."""
    rotation = build_z_rotation(rng.uniform(0, 2 * np.pi, ()))
    truth = Shape(mesh.points @ rotation.T, mesh.faces)
    return simulate_object_scan(truth, "view", rng, NOISE), sample_evaluation_points(truth)


def score_prior(prior_path: Path, cases: list[tuple[Shape, Array]], has_sensor: bool) -> Array:
    """Return the CD of each case. A scan that the prior cannot complete counts as it is."""
    prior, distances = shapefill.load_prior(prior_path), []
    for scan, truth in cases:
        hints = {"sensor": scan.sensor} if has_sensor else {}
        try:
            points = shapefill.complete(scan.points, prior, force=True, **hints).points
        except shapefill.NoFit, shapefill.InputError:
            print(f"{prior_path}: case {len(distances)} was not completed", file=sys.stderr)
            points = scan.points
        distances.append(score_completion(points, truth)["cd"])
    return np.array(distances)


def format_mean(values: Array) -> str:
    return f"{values.mean():.2f} ± {values.std(ddof=1) / np.sqrt(len(values)):.2f}"


def compare_kinds(
    meshes_path: Path,
    output_directory: Path,
    kinds: tuple[str, str] = ("points", "volume"),
    minutes: float = 20,
    training_count: int = 200,
    test_count: int = 40,
    seed: int = 0,
) -> None:
    """Print each kind's mean CD and their paired difference, with standard errors."""
    rng = np.random.default_rng(seed)
    meshes = read_meshes(meshes_path, test_count + training_count, rng)
    cases = [simulate_case(mesh, rng) for mesh in meshes[:test_count]]
    training_directory = output_directory / "train"
    for index, mesh in enumerate(meshes[test_count:]):
        write_shape(mesh, training_directory / f"{index:05}.ply", overwrite=True)
    prior_paths = [output_directory / f"{kind}.safetensors" for kind in kinds]
    for kind, path in zip(kinds, prior_paths, strict=True):
        if not path.exists():
            options = ["-o", path, "--kind", kind, "--minutes", str(minutes), "--seed", str(seed)]
            command = [sys.executable, "-m", "shapefill", "train", training_directory, *options]
            subprocess.run(command, check=True)

    scan_distances = np.array([score_completion(scan.points, truth)["cd"] for scan, truth in cases])
    print(f"CD over {len(cases)} scans; the scan alone {format_mean(scan_distances)}\n")
    print(f"| Hints | {kinds[0]} | {kinds[1]} | {kinds[1]} - {kinds[0]} |\n|---|---|---|---|")
    for hints, has_sensor in (("none", False), ("sensor", True)):
        first, second = (score_prior(path, cases, has_sensor) for path in prior_paths)
        print(f"| {hints} | {' | '.join(map(format_mean, (first, second, second - first)))} |")


if __name__ == "__main__":
    cyclopts.run(compare_kinds)
