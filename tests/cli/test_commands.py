"""The command around a completion: its options, messages, exit status and care for files."""

import io
import json
import subprocess
import sys
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from file_fixtures import (
    REJECTED_POINT_COUNT,
    complete_by_mirroring,
    create_cloud,
    create_two_spheres,
)

import shapefill
from shapefill.cli.console import show_progress
from shapefill.cli.main import main, run
from shapefill.io.files import read_shape, write_shape
from shapefill.priors.base import Prior
from shapefill.priors.storage import save_prior


@pytest.fixture
def calls(monkeypatch, tmp_path):
    """The options of each completion, in a directory that holds scan.ply."""
    recorded = []

    def complete(scan, **options):
        recorded.append(options)
        return complete_by_mirroring(scan, **options)

    monkeypatch.setattr(shapefill, "complete", complete, raising=False)
    monkeypatch.chdir(tmp_path)
    write_shape(create_cloud(), "scan.ply")
    save_prior(Prior("p", "points", {}, {}, {}, {"a": np.ones(9)}), tmp_path / "p.safetensors")
    return recorded


def test_options_reach_the_library_and_json_reaches_standard_output(calls, capsys):
    arguments = (
        "complete scan.ply -o out.pcd --up -y --sensor -1,2,3 --parts 3 4 --samples 2 --json"
    )
    assert run(arguments.split()) == 0
    assert [calls[0][key] for key in ("up", "sensor", "parts")] == ["-y", "-1,2,3", (3, 4)]
    out, err = capsys.readouterr()
    line = json.loads(out)
    assert line["version"] == version("shapefill")
    assert line["options"].items() >= {"seed": 0, "up": "-y", "samples": 2}.items()
    assert [line[key] for key in ("scan", "output", "points")] == ["scan.ply", "out.pcd", 100]
    assert "scan.ply: a <b>[bold]note</b>\n" in err
    results = [read_shape(f"out{tag}.pcd").points for tag in ("", ".sample-1", ".sample-2")]
    assert all(np.array_equal(points[:50], create_cloud().points) for points in results)
    assert len({points.tobytes() for points in results}) == 3


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("scan.ply", "--output"),
        ("-o out.ply", "at least one file"),
        ("scan.ply -o out.ply --bogus", "--bogus"),
        ("scan.ply -o out.ply --points many", "--points"),
        ("scan.ply -o out.ply --up sideways", "--up must be an axis"),
        ("missing.ply -o out.ply", "missing.ply: no such file"),
        ("scan.ply -o out.docx", "cannot write .docx"),
        ("scan.ply -o out --format e57", "cannot write .e57"),
        ("scan.ply -o out.ply --format pcd", "does not agree"),
        ("scan.ply -o out.ply --report out.pdf", "a report is .html or .png"),
        ("scan.ply -o out.csv --mesh", "cannot hold faces; with --mesh use"),
        ("scan.ply -o new/../scan.ply --overwrite", "is an input"),
        ("scan.ply -o out.ply --label 2", "has no label 2"),
        ("scan.ply -o ./scan.ply --overwrite", "is an input"),
        ("scan.ply -o link.ply --overwrite", "is an input"),
        (". -o . --overwrite", "is an input"),
        ("scan.ply -o old.ply", "--overwrite"),
        ("scan.ply -o old.ply/out.ply", "not a directory"),
        ("scan.ply old.ply -o out.ply", "must be a directory"),
        ("scan.ply -o out.ply --prior sofa", "no such file or prior"),
        ("scan.ply -o out.ply --prior cut.safetensors", "damaged"),
        ("scan.ply -o out.ply --prior flipped.safetensors", "damaged"),
        ("scan.ply -o out.ply --prior foreign.safetensors", "not a shapefill prior"),
        ("scan.ply -o out.ply --prior old.ply", "not safetensors"),
    ],
)
def test_bad_usage_is_one_line_before_any_work(calls, tmp_path, capsys, arguments, cause):
    (tmp_path / "old.ply").write_text("original")
    (tmp_path / "link.ply").symlink_to("scan.ply")
    prior = (tmp_path / "p.safetensors").read_bytes()
    (tmp_path / "cut.safetensors").write_bytes(prior[:-5])
    (tmp_path / "flipped.safetensors").write_bytes(prior[:-1] + b"\x01")
    safetensors.numpy.save_file({"weight": np.ones(3)}, "foreign.safetensors")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}

    assert run(["complete", *arguments.split()]) == 2
    out, err = capsys.readouterr()
    assert cause in err
    assert (out, err.count("\n"), calls) == ("", 1, [])
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_rejection_exits_3_names_the_scan_and_writes_nothing(calls, tmp_path, capsys):
    write_shape(create_cloud(REJECTED_POINT_COUNT), "[red]odd\n.ply")
    assert run(["complete", "[red]odd\n.ply", "-o", "out.ply"]) == 3
    assert capsys.readouterr().err == "shapefill: [red]odd\\n.ply: the prior does not explain it\n"
    assert not (tmp_path / "out.ply").exists()


def test_skipped_rows_are_counted_and_overwrite_replaces(calls, tmp_path, capsys):
    np.save("holes.npy", np.vstack([create_cloud().points, np.full((3, 3), np.nan)]))
    (tmp_path / "out.xyz").write_text("old")
    assert run(["complete", "holes.npy", "-o", "out.xyz", "--overwrite"]) == 0
    assert "holes.npy: skipped 3 rows" in capsys.readouterr().err
    assert np.loadtxt("out.xyz").shape == (100, 3)


@pytest.mark.parametrize(
    ("selected", "arguments", "expected"),
    [("chair", [], True), ("general", [], False), ("chair", ["--prior", "chair"], False)],
)
def test_selected_prior_states_its_non_commercial_terms(
    calls, monkeypatch, capsys, selected, arguments, expected
):
    result = replace(complete_by_mirroring(create_cloud()), prior=selected)
    monkeypatch.setattr(shapefill, "complete", lambda scan, **options: result)
    assert run(["complete", "scan.ply", "-o", "out.ply", "--json", *arguments]) == 0
    out, err = capsys.readouterr()
    assert ("Non-commercial" in err and "--prior general" in out) == expected


def test_info(tmp_path, capsys):
    write_shape(create_two_spheres(), tmp_path / "a.ply")
    assert run(["info", str(tmp_path / "a.ply"), "--json"]) == 0
    summary = json.loads(capsys.readouterr().out)
    assert [summary[key] for key in ("points", "triangles", "fields")] == [1284, 2560, ["label"]]
    assert summary["bounds"] == [[22, -48, 32], [38, -32, 68]]
    assert run(["info", str(tmp_path / "a.ply")]) == 0
    assert "bounds     (22, -48, 32) to (38, -32, 68)\n" in capsys.readouterr().out
    write_shape(create_cloud(0), tmp_path / "none.ply")
    assert run(["info", str(tmp_path / "none.ply"), "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["points"] == 0


@pytest.mark.slow
def test_help_and_info_import_no_large_library(tmp_path):
    write_shape(create_two_spheres(), tmp_path / "a.stl")
    script = (
        "import sys; from shapefill.cli.main import run;"
        "run(['--help']); run(['complete', '--help']); run(['info', 'a.stl']);"
        "sys.exit(sorted({'torch', 'trimesh', 'scipy', 'matplotlib'} & set(sys.modules)) or 0)"
    )
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")
    assert b"evaluate" in done.stdout


def test_progress_bar_does_not_interpret_markup(monkeypatch, capsys):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    with show_progress("[/red].ply") as progress:
        progress("registering", 0.5)
    out, err = capsys.readouterr()
    assert out == ""
    assert "[/red].ply registering" in err
    assert "50%" in err


@pytest.mark.parametrize(
    ("arguments", "is_mesh"),
    [("out.ply", False), ("out.ply --mesh", True), ("out.stl", True), ("out.glb", True)],
)
def test_mesh_output_applies_to_samples_and_json(calls, monkeypatch, capsys, arguments, is_mesh):
    spheres = create_two_spheres()
    spheres.fields["observed"] = np.ones(len(spheres.points), np.uint8)

    def complete(scan, **_):
        result = replace(complete_by_mirroring(scan), create_mesh=lambda: spheres)
        return replace(result, samples=[result], notes=["pass `up`"])

    monkeypatch.setattr(shapefill, "complete", complete)
    assert run(["complete", "scan.ply", "--json", "--samples", "1", "-o", *arguments.split()]) == 0
    summary, name = json.loads(capsys.readouterr().out), arguments.split()[0]
    assert ("volume" in summary, summary["notes"]) == (is_mesh, ["pass --up"])
    for path in (name, name.replace(".", ".sample-1.")):
        assert (read_shape(path).faces is not None) == is_mesh


def test_unreadable_directory_exits_2(calls, monkeypatch, capsys):
    def deny_access(path):
        raise PermissionError(13, "Permission denied")

    monkeypatch.setattr(Path, "iterdir", deny_access)
    assert run(["complete", ".", "-o", "out"]) == 2
    assert ".: cannot be read: Permission denied" in capsys.readouterr().err


def test_names_are_escaped_where_standard_output_cannot_encode_them(tmp_path, monkeypatch):
    write_shape(replace(create_cloud(), fields={"腰椎": np.ones(50)}), tmp_path / "a.ply")
    monkeypatch.setattr(sys, "argv", ["shapefill", "info", str(tmp_path / "a.ply")])
    monkeypatch.setattr(sys, "stdout", stdout := io.TextIOWrapper(io.BytesIO(), "cp1252"))
    monkeypatch.setattr("signal.signal", lambda *_: None)
    monkeypatch.setattr("gc.set_threshold", lambda _: None)
    with pytest.raises(SystemExit, match="0"):
        main()
    assert rb"\u8170\u690e" in stdout.buffer.getvalue()
