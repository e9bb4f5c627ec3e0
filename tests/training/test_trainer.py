import subprocess
import time
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file
from torch import nn
from training_runs import TORCHRUN_COMMAND

from shapefill.errors import InputError
from shapefill.training.distributed import initialize_distributed, select_backend
from shapefill.training.trainer import Trainer

pytestmark = pytest.mark.slow


class RegressionTask:
    """A small regression, in which every batch takes one second of a fake clock."""

    def __init__(self, monkeypatch, batch_index=0, corrupt_loss=lambda batch_index, loss: loss):
        with torch.random.fork_rng():
            torch.manual_seed(0)
            layers = nn.Conv3d(2, 32, 2), nn.Flatten(), nn.Linear(32, 32), nn.Linear(32, 1)
            self.network = nn.Sequential(*layers)
        weight = self.network[0].weight  # the memory format of the real UNet
        weight.data = weight.data.contiguous(memory_format=torch.channels_last_3d)
        self.batch_index, self.corrupt_loss = batch_index, corrupt_loss
        monkeypatch.setattr(time, "monotonic", lambda: float(self.batch_index))

    def compute_loss(self):
        self.batch_index += 1
        generator = torch.Generator().manual_seed(self.batch_index)
        inputs = torch.randn(16, 2, 2, 2, 2, generator=generator)
        error = self.network(inputs)[:, 0] - inputs[:, 0, 0, 1, 0]
        return self.corrupt_loss(self.batch_index, error.square().mean())

    def fit_network(self, directory, seconds=128):
        trainer = Trainer(seconds + 10)
        trainer.checkpoint = directory
        step_count = trainer.fit_network("stage", self.network, self.compute_loss, seconds)
        return step_count, trainer.get_remaining_seconds()


def interrupt_at_batch_70(batch_index, loss):
    if batch_index == 70:
        raise KeyboardInterrupt
    return loss


def test_training_converges_in_the_given_time(monkeypatch, tmp_path):
    task = RegressionTask(monkeypatch)
    assert task.fit_network(tmp_path, 200) == (200, 10)
    assert task.compute_loss() < 1e-3


def test_resumed_run_matches_uninterrupted_run(monkeypatch, tmp_path):
    uninterrupted = RegressionTask(monkeypatch)
    assert uninterrupted.fit_network(tmp_path / "a") == (128, 10)
    expected = uninterrupted.network.state_dict()
    with pytest.raises(KeyboardInterrupt):
        RegressionTask(monkeypatch, corrupt_loss=interrupt_at_batch_70).fit_network(tmp_path / "b")
    saved_step_count = int(load_file(tmp_path / "b/stage.safetensors")["steps"])
    assert 69 - 13 <= saved_step_count <= 69
    resumed = RegressionTask(monkeypatch, batch_index=saved_step_count)
    assert resumed.fit_network(tmp_path / "b") == (128, 10)
    torch.testing.assert_close(resumed.network.state_dict(), expected)

    finished = RegressionTask(monkeypatch)
    assert finished.fit_network(tmp_path / "b") == (128, 10)
    assert finished.batch_index == 0
    torch.testing.assert_close(finished.network.state_dict(), expected)


def test_denormals_are_flushed_only_during_training(monkeypatch, tmp_path):
    if not torch.set_flush_denormal(False):
        pytest.skip("this CPU cannot flush denormals")
    smallest_normal, halves = torch.tensor(torch.finfo().tiny), []

    def record_half(batch_index, loss):
        halves.append((smallest_normal / 2).item())
        return interrupt_at_batch_70(batch_index, loss)

    with pytest.raises(KeyboardInterrupt):
        RegressionTask(monkeypatch, corrupt_loss=record_half).fit_network(tmp_path)
    assert set(halves) == {0} and (smallest_normal / 2).item() > 0


def test_one_nonfinite_batch_is_skipped(monkeypatch, tmp_path):
    def corrupt_loss(batch_index, loss):
        return loss * (np.nan if batch_index == 50 else 1)

    task = RegressionTask(monkeypatch, corrupt_loss=corrupt_loss)
    assert task.fit_network(tmp_path, 200) == (199, 10)
    assert task.compute_loss() < 1e-3


@pytest.mark.parametrize("factor", [np.nan, 1e4, 10])
def test_divergence_is_reported_and_leaves_a_valid_checkpoint(monkeypatch, tmp_path, factor):
    def corrupt_loss(batch_index, loss):
        return loss if batch_index < 50 else (loss + 1) * factor

    with pytest.raises(InputError, match="diverged"):
        RegressionTask(monkeypatch, corrupt_loss=corrupt_loss).fit_network(tmp_path)
    saved = load_file(tmp_path / "stage.safetensors")
    assert saved["loss"] < 3 * saved["first_loss"]
    assert all(np.isfinite(array).all() for array in saved.values())


@pytest.mark.parametrize(("has_nccl", "expected"), [(True, "cpu:gloo,cuda:nccl"), (False, "gloo")])
def test_cuda_uses_nccl_only_where_it_exists(monkeypatch, has_nccl, expected):
    monkeypatch.setattr(torch.distributed, "is_nccl_available", lambda: has_nccl)
    assert select_backend(torch.device("cuda")) == expected
    assert select_backend(torch.device("cpu")) == "gloo"


def test_rank_tests_only_its_own_gpu(monkeypatch):
    for name, value in {"TORCHELASTIC_RUN_ID": "1", "WORLD_SIZE": "4", "LOCAL_RANK": "3"}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch, "zeros", Mock(side_effect=RuntimeError))
    with pytest.raises(InputError, match="cuda:3"), initialize_distributed("auto"):
        pass
    torch.zeros.assert_called_once_with(1, device="cuda:3")


def test_rank_variables_are_ignored_outside_torchrun(monkeypatch):
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    with initialize_distributed("cpu") as context:
        assert (context.rank, context.world_size) == (0, 1)


DISTRIBUTED_SCRIPT = """
import sys, time, torch
from pathlib import Path
from shapefill.training.distributed import initialize_distributed
from shapefill.training.trainer import Trainer

with initialize_distributed("cpu") as context:
    now = 0.0
    time.monotonic = lambda: now

    def compute_loss():
        global now
        now += 0.5 + context.rank  # the clocks disagree, and so do the targets
        return (network.bias - context.rank).square().sum()

    for attempt in range(2):
        network, trainer = torch.nn.Linear(1, 1), Trainer(1000, context=context)
        trainer.checkpoint = Path(sys.argv[1], f"checkpoint-{context.rank}")
        step_count = trainer.fit_network("stage", network, compute_loss, 200, learning_rate=0.1)
        with Path(sys.argv[1], f"{context.rank}.txt").open("a") as file:
            print(step_count, network.bias.item(), file=file)
"""


def test_two_processes_share_gradients_clock_and_checkpoint(tmp_path):
    (tmp_path / "script.py").write_text(DISTRIBUTED_SCRIPT)
    subprocess.run([*TORCHRUN_COMMAND, tmp_path / "script.py", tmp_path], check=True)
    first, second = (np.loadtxt(tmp_path / f"{rank}.txt") for rank in (0, 1))
    assert first.tolist() == second.tolist()
    assert first == pytest.approx(np.array([[200, 0.5], [200, 0.5]]), abs=0.02)
    assert not (tmp_path / "checkpoint-1").exists()
