import subprocess
from pathlib import Path

import numpy as np
import pytest
from training_runs import (
    TINY_POINT_NETWORK,
    TINY_UNET,
    TORCHRUN_COMMAND,
    StepClock,
    run_train_command,
)
from training_shapes import build_chair, write_chairs

import shapefill
from shapefill.cli.main import run
from shapefill.cli.train import print_quality
from shapefill.geometry.transforms import build_z_rotation
from shapefill.priors.registry import KINDS, load_prior


@pytest.fixture
def chairs(tmp_path):
    return write_chairs(tmp_path / "my chairs", build_z_rotation(np.arange(6.0)))


@pytest.fixture
def clock(monkeypatch):
    return StepClock(monkeypatch)


@pytest.mark.slow
def test_interrupted_run_resumes_and_its_prior_completes_a_scan(chairs, tmp_path, clock, capsys):
    output, preview = tmp_path / "out" / "mine.safetensors", tmp_path / "aligned.png"
    options = [*TINY_POINT_NETWORK, "--minutes", "1", "--terms", "CC0", "--preview", str(preview)]
    clock.interrupted_step = 4
    assert run_train_command(chairs, output, *options) == 130
    assert not output.exists()
    assert preview.read_bytes().startswith(b"\x89PNG")
    assert "chose --kind points" in capsys.readouterr().err

    assert run_train_command(chairs, output, *options) == 0
    captured, prior = capsys.readouterr(), load_prior(output)
    quality = prior.card["quality"]
    assert "training: continuing from 59%" in captured.err
    assert (
        f"{quality['held_back_cd']:.1f}; the scan alone {quality['scan_alone_cd']:.1f}"
        in captured.out
    )
    assert (quality["training_steps"], clock.step_count) == (6, 7)
    assert list(output.parent.iterdir()) == [output]
    assert prior.card["terms"] == "CC0"
    assert prior.card["command"] == (
        "shapefill train 'my chairs' -o mine.safetensors --kind points --minutes 1 --from none "
        + " ".join(TINY_POINT_NETWORK)
    )
    assert prior.metadata.is_mirror_symmetric
    assert prior.metadata.size_range == pytest.approx([0.9, 1.1], abs=0.1)

    cloud = build_chair(np.random.default_rng(9)).sample(2000, seed=0)
    scan = cloud[cloud[:, 2] > 0.2]
    result = shapefill.complete(scan, prior=output, up="z", force=True)
    assert np.array_equal(result.points[result.observed], scan)
    assert len(result.points) > len(scan)


@pytest.mark.slow
def test_fine_tuning_copies_weights_and_recomputes_extent(tmp_path, clock):
    slabs, output = tmp_path / "slabs.npy", tmp_path / "slabs.safetensors"
    np.save(slabs, np.random.default_rng(0).random((5, 500, 3)) * [1, 1, 0.1])
    assert run_train_command(slabs, output, "--minutes", "0.1", "--rate", "1e-9") == 0
    prior, start = load_prior(output), load_prior("chair")
    assert prior.architecture["extent"][2] < 0.2
    assert prior.architecture | {"extent": 0} == start.architecture | {"extent": 0}
    name = "network.unet.stem.weight"
    assert prior.arrays[name] == pytest.approx(start.arrays[name], abs=1e-6)
    assert "Also those of chair" in prior.card["terms"]


@pytest.mark.slow
def test_diverged_run_never_replaces_a_file(chairs, tmp_path, clock, capsys):
    output = tmp_path / "existing.safetensors"
    output.write_bytes(b"original")
    options = [*TINY_POINT_NETWORK, "--rate", "1e12", "--overwrite"]
    assert run_train_command(chairs, output, *options) == 2
    assert capsys.readouterr().err.endswith("no prior was written; try a lower --rate\n")
    assert output.read_bytes() == b"original"


def test_four_usable_shapes_are_rejected(chairs, tmp_path, capsys):
    (chairs / "00.ply").unlink()
    (chairs / "01.ply").write_text("ply\n")
    assert run_train_command(chairs, tmp_path / "prior.safetensors") == 2
    warning, error = capsys.readouterr().err.splitlines()
    assert "01.ply" in warning
    assert error.endswith("has 4 usable shapes; training requires at least 5")
    assert list(tmp_path.iterdir()) == [chairs]


@pytest.mark.parametrize(
    ("output", "options", "cause"),
    [
        ("existing", [], "already exists"),
        ("my chairs/00.ply", ["--overwrite"], "has the suffix of a shape"),
        ("new", ["--minutes", "nan"], "--minutes must be above 0"),
        ("new", ["--kind", "voxels"], f"--kind must be one of {', '.join(KINDS)}, not 'voxels'"),
        ("new", ["--from", "sofa"], "no such file or prior"),
        ("new", ["--from", "chair", "--kind", "octree"], "--from (chair) has --kind points"),
        ("new", ["--from", "chair", "--blocks", "2"], "omit --blocks 2, or use --from none"),
        ("new", ["--widths", "8", "8", "40"], "--widths must be a multiple of 32"),
        ("new", ["--grid-size", "20"], "--grid-size must be a multiple of 8"),
        ("new", ["--depth", "9"], "--depth 9 is outside the range 6 to 8"),
        ("new", ["--depth", "7"], "--depth 7 is not a setting of --kind points"),
        ("new", ["--procedural-fraction", "1"], "--procedural-fraction must be from 0"),
        ("new", ["--up", "1,1,0"], "one of the files' axes"),
        ("new", ["--device", "abacus"], "not available"),
    ],
)
def test_bad_usage_exits_2_and_writes_nothing(chairs, tmp_path, capsys, output, options, cause):
    (tmp_path / "existing").touch()
    assert run_train_command(chairs, tmp_path / output, *options) == 2
    assert cause in capsys.readouterr().err.splitlines()[-1]
    assert {path.name for path in tmp_path.iterdir()} == {"existing", "my chairs"}


def test_help_lists_the_kinds_in_the_registry(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "500")
    assert run(["train", "--help"]) == 0
    help_text = capsys.readouterr().out
    assert all(f"{kind} trains on" in help_text for kind in KINDS)


def test_prior_that_does_not_improve_is_reported_even_with_few_scans(caplog):
    caplog.set_level("INFO", "shapefill")
    print_quality(Path("p"), {"held_back_cd": 9, "scan_alone_cd": 8, "held_back_scans": 2})
    assert "only 2 scans" in caplog.text and "does not improve on the scan" in caplog.text


@pytest.mark.slow
def test_same_command_runs_under_torchrun(chairs, tmp_path):
    output = tmp_path / "prior.safetensors"
    options = ["--kind", "volume", "--minutes", "0.1", "--grid-size", "16", *TINY_UNET]
    arguments = ["train", chairs, "-o", output, *options]
    command = [*TORCHRUN_COMMAND, "-m", "shapefill", *arguments]
    process = subprocess.run(command, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    assert process.stdout.count("CD on validation shapes") == 1
    assert process.stderr.count("training on 6 shapes") == 1
    assert load_prior(output).architecture["widths"] == [8, 8, 32]
    assert set(tmp_path.iterdir()) == {chairs, output}
