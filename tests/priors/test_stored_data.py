"""Users' files from earlier releases still work, and invalid prior files get a clear error.

Commit 2fb0cdf wrote everything in tests/data/version-0.1; never regenerate it with a later one.
The same holds for tests/data/commit-0ef8b4c.
The priors were trained briefly on `training_shapes`. The run was interrupted after three steps.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import safetensors
import safetensors.numpy
import trimesh
from scene_fixtures import make_scene
from training_shapes import build_chair, write_organs

import shapefill
from shapefill.errors import InputError
from shapefill.io.files import read_shape
from shapefill.priors.registry import load_prior
from shapefill.priors.storage import compute_checksum, save_prior
from shapefill.training.sources import extract_outer_surface

DATA_DIRECTORY = Path(__file__).parents[1] / "data/version-0.1"
LATER_DATA_DIRECTORY = DATA_DIRECTORY.with_name("commit-0ef8b4c")
STORED_KINDS = ("points", "octree")


def read_raw_prior(path):
    with safetensors.safe_open(path, "numpy") as file:
        header = json.loads(file.metadata()["shapefill"])
    return header, safetensors.numpy.load_file(path)


def write_raw_prior(path, header, arrays):
    header["checksum"] = compute_checksum(header["architecture"], header["facts"], arrays)
    safetensors.numpy.save_file(arrays, path, {"shapefill": json.dumps(header)})
    return path


@pytest.mark.parametrize("kind", [*STORED_KINDS, "volume"])
def test_stored_prior_loads_without_loss(kind, tmp_path):
    path = (LATER_DATA_DIRECTORY if kind == "volume" else DATA_DIRECTORY) / f"{kind}.safetensors"
    save_prior(load_prior(path), tmp_path / "copy.safetensors")
    np.testing.assert_equal(read_raw_prior(tmp_path / "copy.safetensors"), read_raw_prior(path))


@pytest.mark.slow
def test_stored_point_prior_completes_a_scan():
    cloud = build_chair(np.random.default_rng(9)).sample(2000, seed=0)
    scan = cloud[cloud[:, 2] > 0.2]
    result = shapefill.complete(scan, DATA_DIRECTORY / "points.safetensors", up="z", force=True)
    assert np.array_equal(result.points[result.observed], scan)
    assert len(result.points) > len(scan)
    assert np.isfinite(result.uncertainty).all()


@pytest.mark.slow
def test_stored_octree_prior_completes_a_scan(tmp_path):
    surface = extract_outer_surface(
        read_shape(write_organs(tmp_path, [np.eye(3)]) / "00.nii.gz")
    ).points
    scan = surface[surface[:, 0] < np.quantile(surface[:, 0], 0.7)]
    result = shapefill.complete(scan, DATA_DIRECTORY / "octree.safetensors", up="z", force=True)
    assert result.mesh.is_watertight
    assert result.mesh.extents.max() == pytest.approx(np.ptp(surface, axis=0).max(), rel=0.3)


@pytest.mark.slow
def test_stored_volume_prior_completes_a_scan():
    cloud = build_chair(np.random.default_rng(9)).sample(2000, seed=0)
    scan = cloud[cloud[:, 2] > 0.2]
    result = shapefill.complete(scan, LATER_DATA_DIRECTORY / "volume.safetensors", up="z")
    assert np.array_equal(result.points[result.observed], scan)
    assert result.mesh.is_watertight and np.isfinite(result.uncertainty).all()


def test_stored_scene_directory_is_replaced(tmp_path):
    directory = shutil.copytree(LATER_DATA_DIRECTORY / "scene", tmp_path / "scene")
    make_scene({3: trimesh.creation.box()}).save(directory, overwrite=True)
    assert sorted(path.name for path in directory.iterdir()) == ["object-3.ply", "scene.json"]


@pytest.mark.parametrize(
    ("change", "expected"),
    [({"kind": "hologram"}, "kind 'hologram' needs a newer"), ({"format": 2}, "2 needs a newer")],
)
def test_unknown_kind_or_format_needs_a_newer_version(tmp_path, change, expected):
    header, arrays = read_raw_prior(DATA_DIRECTORY / "points.safetensors")
    with pytest.raises(InputError, match=expected):
        load_prior(write_raw_prior(tmp_path / "new.safetensors", header | change, arrays))


@pytest.mark.parametrize("kind", STORED_KINDS)
@pytest.mark.parametrize(
    ("corrupt_prior", "expected"),
    [
        (lambda facts, arrays: arrays.pop("templates"), "'templates' is missing"),
        (lambda facts, arrays: facts.pop("mirrors"), "missing required field `mirrors`"),
        (lambda facts, arrays: facts.update(mirrors="yes"), r"\$.mirrors"),
        (
            lambda facts, arrays: arrays.update(templates=arrays["templates"].view(np.int16)),
            "'templates' is not 3-dimensional float16",
        ),
    ],
)
def test_invalid_content_raises_input_error(tmp_path, kind, corrupt_prior, expected):
    header, arrays = read_raw_prior(DATA_DIRECTORY / f"{kind}.safetensors")
    corrupt_prior(header["facts"], arrays)
    with pytest.raises(InputError, match=expected):
        load_prior(write_raw_prior(tmp_path / "invalid.safetensors", header, arrays))
