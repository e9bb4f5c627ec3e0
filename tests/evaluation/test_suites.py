"""A label map is scored by its surface, in the space of the other file."""

from dataclasses import replace

import numpy as np
import pytest
from file_fixtures import create_two_spheres

from shapefill.errors import InputError
from shapefill.evaluation import scores
from shapefill.evaluation.suites import pair_files, score_files
from shapefill.geometry.shape import LabelMap
from shapefill.io.files import write_shape


@pytest.fixture(autouse=True)
def reduce_resolution(monkeypatch):
    monkeypatch.setattr(scores, "EMD_SAMPLE_COUNT", 64)
    monkeypatch.setattr(scores, "GRID_RESOLUTION", 64)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("label_map_space", "mesh_space", "names"),
    [
        (None, None, ("a.nrrd", "a.ply")),
        ("RAS", "RAS", ("a.nrrd", "a.ply")),
        (None, None, ("a.ply", "a.nrrd")),
    ],
)
def test_label_map_matches_its_mesh(tmp_path, label_map_space, mesh_space, names):
    spheres = create_two_spheres(center=(12, 9, 0))
    grid = LabelMap(np.zeros((1, 1, 1), np.uint8), np.diag([0.5, 0.5, 0.5, 1]))
    write_shape(replace(spheres, image=grid, space=label_map_space), tmp_path / "a.nrrd")
    write_shape(replace(spheres, space=mesh_space), tmp_path / "a.ply")
    result = score_files(*(tmp_path / name for name in names), "spine")
    assert result["hd95"] < 0.7  # the interior voxels would give 5
    assert result["part_level"] == 1 and min(result["dice"], result["part_dice"]) > 0.95


@pytest.mark.slow
def test_untagged_mesh_that_matches_only_as_ras_is_an_error(tmp_path):
    spheres = create_two_spheres(center=(12, 9, 0))
    grid = LabelMap(np.zeros((1, 1, 1), np.uint8), np.eye(4))
    write_shape(replace(spheres, image=grid, space="RAS"), tmp_path / "a.nrrd")
    write_shape(spheres, tmp_path / "a.ply")
    with pytest.raises(InputError, match=r"a.ply: has no SPACE tag and so is LPS.*RAS"):
        score_files(tmp_path / "a.nrrd", tmp_path / "a.ply", "spine")


def test_every_truth_requires_exactly_one_completion(tmp_path):
    for name in ("truth/a.ply", "truth/b.ply", "results/a.pcd"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    with pytest.raises(InputError, match="has 0 files called b"):
        pair_files(tmp_path / "results", tmp_path)
    (tmp_path / "results/b.xyz").touch()
    expected = tmp_path / "results/b.xyz", tmp_path / "truth/b.ply"
    assert pair_files(tmp_path / "results", tmp_path)["b"] == expected
