"""`measure`, and the table and landmarks that `complete` writes for spines."""

import csv
import json
from dataclasses import replace
from pathlib import Path

import nibabel
import numpy as np
import pytest
from file_fixtures import REJECTED_POINT_COUNT, complete_by_mirroring, create_cloud
from scipy.spatial.transform import Rotation
from spine_fixtures import (
    BODY_HEIGHT,
    BODY_WIDTH,
    CANAL_WIDTH,
    LEVEL_SPACING,
    build_vertebra_sdf,
    compute_vertebra_sdf,
)

import shapefill
from shapefill.cli.main import run
from shapefill.geometry.surfaces import extract_labeled_mesh
from shapefill.geometry.transforms import build_similarity
from shapefill.io.files import write_shape
from shapefill.morphometry.landmarks import Landmark

ORIGIN, SPACING = np.array([-60, -30, -52]), 1.5


@pytest.fixture(autouse=True)
def change_directory(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def labels():
    points = SPACING * np.moveaxis(np.indices((56, 41, 48)), 0, 3) + ORIGIN
    upper, lower = (compute_vertebra_sdf(points + np.array([0, 0, z])) for z in (0, LEVEL_SPACING))
    return ((upper < 0) + 2 * (lower < 0)).astype(np.uint8)


def save_labels(values, name="ct.nii"):
    nibabel.Nifti1Image(values, build_similarity(np.eye(3), SPACING, ORIGIN)).to_filename(name)


def measure(capsys, *arguments):
    assert run(["measure", "--json", *arguments]) == 0
    return json.loads(capsys.readouterr().out)["measurements"]


def assert_lengths(entries, unit=1):
    lengths = [entries[name]["value"] for name in ("body_height", "body_width", "canal_width")]
    np.testing.assert_allclose(
        np.divide(lengths, unit), [BODY_HEIGHT, BODY_WIDTH, CANAL_WIDTH], atol=1.5
    )


def read_table(name):
    with Path(name).open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def read_control_points(name):
    (markup,) = json.loads(Path(name).read_text())["markups"]
    assert (markup["type"], markup["coordinateSystem"]) == ("Fiducial", "LPS")
    return {point["label"]: point for point in markup["controlPoints"]}


def test_label_map_is_measured_by_its_voxels(labels, capsys):
    save_labels(np.uint8([0, 22, 23])[labels], "=ct.nii")
    levels = measure(capsys, "=ct.nii", "-o", "a.csv", "--landmarks", "a.mrk.json")
    assert list(levels) == ["L3", "L4"]
    assert levels["L3"]["volume"] == {"value": pytest.approx((labels == 1).sum() * 3.375, abs=0.5)}
    assert_lengths(levels["L4"])
    row = read_table("a.csv")[1]
    assert (row["scan"], row["level"], row["length_unit"]) == ("'=ct.nii", "L4", "mm")
    assert float(row["body_width"]) == levels["L4"]["body_width"]["value"]
    points = read_control_points("a.mrk.json")
    np.testing.assert_allclose(points["L3 spinous tip"]["position"], [52, 0, -6], atol=2.5)
    assert points["L3-L4 left facet joint"]["position"][1] < 0
    assert run(["measure", "=ct.nii", "-o", "a.csv"]) == 2


def test_unlabeled_mesh_is_measured_in_any_rotation_and_unit(capsys):
    mesh = extract_labeled_mesh({n: build_vertebra_sdf(height=n * LEVEL_SPACING) for n in (1, 2)})
    rotation = Rotation.from_rotvec([2.5, 1, 0]).as_matrix()
    write_shape(replace(mesh, points=mesh.points @ rotation.T / 1000), "spine.stl")
    levels = measure(capsys, "spine.stl", "--landmarks", "a.mrk.json")
    assert_lengths(levels["part 2"], 0.001)
    center = read_control_points("a.mrk.json")["part 1 body center"]["position"]
    np.testing.assert_allclose(1000 * rotation.T @ center, [0, 0, 2 * LEVEL_SPACING], atol=1)


def test_vertebra_cut_by_the_field_of_view_is_omitted(labels, capsys):
    save_labels(labels[:, :, 12:])
    assert list(measure(capsys, "ct.nii")) == ["L1"]


def test_input_without_separate_vertebrae_is_rejected(labels, capsys):
    save_labels(np.minimum(labels, 1))
    save_labels(0 * labels, "empty.nii")
    write_shape(create_cloud(), "cloud.ply")
    causes = {"ct.nii": "not one vertebra", "empty.nii": "no labeled", "cloud.ply": "point cloud"}
    for name, cause in causes.items():
        assert run(["measure", name]) == 2 and cause in capsys.readouterr().err


@pytest.fixture
def completed_counts(monkeypatch):
    """The point count of each completed scan, which its stub reports as the volume of L1."""
    counts = []

    def complete(scan, **options):
        result = complete_by_mirroring(scan, **options)
        counts.append(count := len(scan.points))
        entries = {"volume": {"value": count, "interval": [1, 99]}, "is_scanned": False}
        landmarks = {"L1 body center": Landmark("body center", np.array([1, 2, count]), 2.5)}
        return replace(
            result,
            compute_measurements=lambda: {"L1": entries},
            compute_landmarks=lambda: landmarks,
        )

    monkeypatch.setattr(shapefill, "complete", complete, raising=False)
    for name, count in {"a": 20, "b": REJECTED_POINT_COUNT, "c": 22}.items():
        write_shape(replace(create_cloud(count), space="RAS"), f"scans/{name}.ply")
    return counts


def test_resumed_batch_has_one_table_of_all_its_scans(completed_counts):
    command = [
        "complete",
        "scans",
        "-o",
        "out",
        "--measurements",
        "a.csv",
        "--landmarks",
        "p.mrk.json",
        "--resume",
    ]
    assert run(command) == 3
    assert [row["volume"] for row in read_table("a.csv")] == ["20", "22"]
    write_shape(create_cloud(21), "scans/b.ply", overwrite=True)
    assert run(command) == 0 and completed_counts == [20, 22, 21]
    rows = read_table("a.csv")
    assert [row["volume"] for row in rows] == ["20", "21", "22"]
    assert (rows[0]["is_scanned"], rows[0]["volume_high"], rows[0]["body_width"]) == (
        "False",
        "99",
        "",
    )
    point = read_control_points("p.c.mrk.json")["L1 body center"]
    assert point["position"] == [-1, -2, 22] and point["uncertainty"] == 2.5


@pytest.mark.parametrize(
    "options",
    ["--measurements notes.csv", "--measurements notes.csv --resume", "--landmarks a.txt"],
)
def test_invalid_output_fails_before_any_work(completed_counts, options):
    Path("notes.csv").write_text("mine")
    assert run(f"complete scans/a.ply -o a.ply {options}".split()) == 2
    assert not completed_counts and Path("notes.csv").read_text() == "mine"


def test_prior_without_vertebrae_writes_nothing(completed_counts, monkeypatch, capsys):
    monkeypatch.setattr(shapefill, "complete", complete_by_mirroring)
    assert run(["complete", "scans/a.ply", "-o", "a.ply", "--measurements", "a.csv"]) == 2
    assert "--prior lumbar-spine" in capsys.readouterr().err and not list(Path().glob("a.*"))
