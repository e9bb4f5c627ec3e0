import tarfile
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from training_runs import TINY_POINT_NETWORK, StepClock, run_train_command

from shapefill.errors import InputError
from shapefill.priors.registry import load_prior
from shapefill.training.checkpoint import format_config_key, locate_checkpoint
from shapefill.training.config import TrainingConfig

DATA_DIRECTORY = Path(__file__).parents[1] / "data/version-0.1"


def test_checkpoint_depends_on_shapes_and_options_but_not_on_minutes_or_rate(tmp_path):
    file, output = tmp_path / "a.xyz", tmp_path / "prior[1].safetensors"
    file.write_text("1 2 3")
    first = locate_checkpoint(output, [file], TrainingConfig())
    first.save_stage("stage", {"steps": np.array(3)})
    assert locate_checkpoint(output, [file], TrainingConfig(minutes=3, rate=0.5)) == first
    for config in (TrainingConfig(seed=1), TrainingConfig(grid_size=16)):
        assert locate_checkpoint(output, [file], config).list_siblings() == [first.directory]
    file.write_text("1 2 4")
    assert locate_checkpoint(output, [file], TrainingConfig()).load_stage("stage") == {}
    (first.directory / "stage.safetensors").write_bytes(b"truncated")
    with pytest.raises(InputError, match="damaged"):
        first.load_stage("stage")


def test_config_key_is_that_of_version_0_1():
    config = TrainingConfig(kind="octree", start="none", up="-y", label=(1,), depth=7, rate=2)
    assert format_config_key(config) == (
        "Recipe(kind='octree', minutes=1.0, start='none', pose='auto', up='-y', label=(1,), "
        "widths=None, blocks=None, point_width=None, depth=7, rate=1.0, seed=0)"
    )


@pytest.mark.slow
def test_stored_checkpoint_is_found_and_resumed(tmp_path, monkeypatch, capsys):
    with tarfile.open(DATA_DIRECTORY / "interrupted-run.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    saved = safetensors.numpy.load_file(next(tmp_path.glob("*/training.safetensors")))
    shapes_path, output = tmp_path / "chairs.npy", tmp_path / "chairs.safetensors"
    clock = StepClock(monkeypatch)
    options = ["--minutes", "1", "--pose", "aligned", "--rate", "1e-9", *TINY_POINT_NETWORK]
    assert run_train_command(shapes_path, output, *options) == 0
    assert "training: continuing from 59%" in capsys.readouterr().err
    prior, name = load_prior(output), "network.unet.stem.weight"
    assert prior.card["quality"]["training_steps"] == 3 + clock.step_count
    assert np.array_equal(prior.arrays[name], saved[name].astype(np.float16))
    assert set(tmp_path.iterdir()) == {shapes_path, output}
