"""Seeded outputs of each kind of prior, pinned so that a refactoring cannot change them unnoticed.

After an intended change, `python tests/test_reference_outputs.py [PATTERN...]` records the cases
whose names match, or all. Those that run `general` are `'volume-*' '*-mesh'`.
"""

import sys
import tempfile
from fnmatch import fnmatch
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import trimesh
from scipy.spatial import KDTree

import shapefill
from shapefill.cli.main import run

REFERENCE_PATH = Path(__file__).parent / "data/reference-outputs.npz"
CHAIR_SCAN = Path(__file__).parents[1] / "examples/chair-scan.ply"
STORED_POINT_COUNT = 300
TOLERANCE = 0.004  # of the diagonal; covers the rounding of other CPUs
# The pose search amplifies rounding: another CPU's pose moves a chair's points by up to 1%.
TOLERANCE_BY_CASE = {"points-complete": 0.015}


def read_columns(path):
    with np.load(path) as arrays:
        return arrays["points"]


def generate_shape(prior, directory):
    assert run(["generate", "--prior", prior, "-o", str(directory / "shape.npz")]) == 0
    return read_columns(directory / "shape.npz")


def append_uncertainty(result):
    return np.column_stack([result.points, result.uncertainty])


def get_generated_points(result):
    return append_uncertainty(result)[~result.observed]


def get_generated_vertices(result):
    mesh, fields = result.mesh, result.mesh.vertex_attributes
    assert mesh.is_volume
    return np.column_stack([mesh.vertices, fields["uncertainty"]])[fields["observed"] == 0]


@cache
def complete_chair(**options):
    return shapefill.complete(CHAIR_SCAN, "chair", **options)


@cache
def complete_mug():
    return shapefill.complete(CHAIR_SCAN.with_name("mug-scan.ply"), "general", up="z")


def complete_partial_mesh():
    mesh = trimesh.creation.icosphere(3).apply_scale([1.0, 0.7, 0.5])
    mesh.update_faces(mesh.triangles_center @ [1, 0.5, 1] > -0.3)
    mesh.remove_unreferenced_vertices()
    return shapefill.complete(mesh, "general", up="z")


def complete_spine(directory):
    spine, sweep = str(directory / "spine.ply"), str(directory / "sweep.ply")
    assert run(["generate", "--prior", "lumbar-spine", "-o", spine]) == 0
    assert run(["simulate", spine, "-o", sweep, "--mode", "ultrasound"]) == 0
    return append_uncertainty(shapefill.complete(sweep, "lumbar-spine", up="z"))


CASES = {
    "points-complete": lambda directory: get_generated_points(complete_chair()),
    "points-complete-resampled": lambda directory: get_generated_points(
        complete_chair(pose="aligned", points=2048)
    ),
    "points-mesh": lambda directory: get_generated_vertices(
        complete_chair(pose="aligned", points=2048)
    ),
    "points-generate": lambda directory: generate_shape("chair", directory),
    "octree-complete": complete_spine,
    "octree-generate": lambda directory: generate_shape("lumbar-spine", directory),
    "volume-complete": lambda directory: get_generated_points(complete_mug()),
    "volume-cloud-to-mesh": lambda directory: get_generated_vertices(complete_mug()),
    "volume-partial-mesh": lambda directory: get_generated_vertices(complete_partial_mesh()),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_output_matches_reference(name, tmp_path):
    actual = CASES[name](tmp_path)
    with np.load(REFERENCE_PATH) as references:
        expected, expected_count = references[name], references[f"{name}.count"]
    tolerance = TOLERANCE_BY_CASE.get(name, TOLERANCE)
    diagonal = np.linalg.norm(np.ptp(expected[:, :3], axis=0))
    assert len(actual) == pytest.approx(expected_count, rel=5 * tolerance)
    assert KDTree(actual).query(expected)[0].mean() < tolerance * diagonal


def record_references(patterns):
    with np.load(REFERENCE_PATH) as stored:
        references = dict(stored)
    for name in CASES:
        if not any(fnmatch(name, pattern) for pattern in patterns):
            continue
        with tempfile.TemporaryDirectory() as directory:
            output = CASES[name](Path(directory))
        indices = np.linspace(0, len(output) - 1, STORED_POINT_COUNT).astype(int)
        references |= {name: output[indices].astype(np.float32), f"{name}.count": len(output)}
    np.savez_compressed(REFERENCE_PATH, **references)


if __name__ == "__main__":
    record_references(sys.argv[1:] or ["*"])
