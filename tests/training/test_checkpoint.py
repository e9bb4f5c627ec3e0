import tarfile
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from training_runs import TINY_POINT_NETWORK, StepClock, run_train_command

from shapefill.errors import InputError
from shapefill.priors.registry import load_prior
from shapefill.training.config import TrainingConfig
from shapefill.training.trainer import Trainer

DATA_DIRECTORY = Path(__file__).parents[1] / "data/version-0.1"


def test_checkpoint_depends_on_shapes_and_options_but_not_on_minutes_or_rate(tmp_path):
    file, output = tmp_path / "a.xyz", tmp_path / "prior[1].safetensors"
    file.write_text("1 2 3")
    trainer = Trainer(1)
    trainer.checkpoint = first = TrainingConfig().locate_checkpoint(output, [file])
    assert trainer.load_stage("stage") == {}
    trainer.save_stage("stage", {"steps": np.array(3)})
    assert trainer.load_stage("stage") == {"steps": 3}
    assert TrainingConfig(minutes=3, rate=0.5).locate_checkpoint(output, [file]) == first
    for config in (TrainingConfig(seed=1), TrainingConfig(grid_size=16)):
        assert config.locate_checkpoint(output, [file]) != first
    file.write_text("1 2 4")
    assert TrainingConfig().locate_checkpoint(output, [file]) != first
    (first / "stage.safetensors").write_bytes(b"truncated")
    with pytest.raises(InputError, match="damaged"):
        trainer.load_stage("stage")


def test_config_key_is_that_of_version_0_1():
    config = TrainingConfig(kind="octree", start="none", up="-y", label=(1,), depth=7, rate=2)
    assert config.format_key() == (
        "Recipe(kind='octree', minutes=1.0, start='none', pose='auto', up='-y', label=(1,), "
        "widths=None, blocks=None, point_width=None, depth=7, rate=1.0, seed=0)"
    )


@pytest.mark.slow
def test_stored_checkpoint_is_found_and_resumed(tmp_path, monkeypatch, capsys):
    with tarfile.open(DATA_DIRECTORY / "interrupted-run.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    saved = safetensors.numpy.load_file(next(tmp_path.glob("*/training.safetensors")))
    shapes_path, output = tmp_path / "chairs.npy", tmp_path / "chairs.safetensors"
    (other_run := tmp_path / "chairs.safetensors.checkpoint-0").mkdir()
    clock = StepClock(monkeypatch)
    options = ["--minutes", "1", "--pose", "aligned", "--rate", "1e-9", *TINY_POINT_NETWORK]
    assert run_train_command(shapes_path, output, *options) == 0
    log = capsys.readouterr().err
    assert "training: continuing from 59%" in log
    assert log.count("is an unfinished run") == 1 and f"{other_run} is" in log
    prior, name = load_prior(output), "network.unet.stem.weight"
    assert prior.card["quality"]["training_steps"] == 3 + clock.step_count
    assert np.array_equal(prior.arrays[name], saved[name].astype(np.float16))
    assert set(tmp_path.iterdir()) == {shapes_path, output, other_run}
