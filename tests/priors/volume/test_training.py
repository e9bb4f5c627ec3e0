"""`train --kind volume`, end to end on a tiny grid."""

import numpy as np
import pytest
import torch
import trimesh
from training_runs import TINY_UNET, StepClock, run_train_command
from training_shapes import build_chair, write_chairs, write_organs

import shapefill
from shapefill.geometry.shape import Shape
from shapefill.geometry.transforms import build_z_rotation
from shapefill.priors.registry import load_prior
from shapefill.priors.volume.model.denoiser import VolumeDenoiser, add_view_inputs
from shapefill.priors.volume.training import store, train
from shapefill.priors.volume.training.carving import Resolution, SpaceCarver
from shapefill.training.state import TrainingState
from shapefill.training.trainer import Trainer

pytestmark = pytest.mark.slow


@pytest.fixture
def clock(monkeypatch):
    monkeypatch.setattr(train, "CPU_SETTINGS", (4, train.CPU_SETTINGS[1]))
    monkeypatch.setattr(store, "MIN_PROCEDURAL_COUNT", 1)
    return StepClock(monkeypatch)


def test_interrupted_run_resumes_and_its_prior_gives_a_closed_mesh(tmp_path, clock, capsys):
    chairs = write_chairs(tmp_path / "chairs", build_z_rotation(np.arange(6.0)))
    output = tmp_path / "chairs.safetensors"
    options = ["--kind", "volume", "--minutes", "2", "--from", "none", *TINY_UNET]
    options += ["--grid-size", "16", "--procedural-fraction", "0.3"]
    clock.interrupted_step = 4
    assert run_train_command(chairs, output, *options) == 130
    assert "up is z in 6" in capsys.readouterr().err
    assert run_train_command(chairs, output, *options) == 0
    assert "training: continuing from" in capsys.readouterr().err
    assert set(tmp_path.iterdir()) == {chairs, output}

    prior = load_prior(output)
    assert prior.architecture == {
        "grid_size": 16,
        "widths": [8, 8, 32],
        "blocks": 0,
        "has_view_inputs": True,
    }
    assert prior.card["command"].endswith(" ".join(options))
    assert clock.step_count - 3 <= prior.card["quality"]["training_steps"] < clock.step_count
    cloud = build_chair(np.random.default_rng(9)).sample(2000, seed=0)
    assert shapefill.complete(cloud[cloud[:, 2] > 0.2], prior, force=True).mesh.is_watertight


def test_label_maps_fine_tune_general_by_default(tmp_path, clock):
    organs = write_organs(tmp_path / "organs", [np.eye(3)] * 5)
    output = tmp_path / "organs.safetensors"
    options = ["--kind", "volume", "--minutes", "0.1", "--rate", "1e-9"]
    assert run_train_command(organs, output, *options) == 0
    prior, general = load_prior(output), load_prior("general")
    assert prior.architecture == general.architecture
    name = "network.unet.stem.weight"
    assert prior.arrays[name] == pytest.approx(general.arrays[name], abs=1e-6)
    assert "Also those of general" in prior.card["terms"]
    assert prior.card["quality"]["held_back_cd"] < 100
    assert not torch.backends.cudnn.benchmark


def create_network(grid_size):
    network = VolumeDenoiser(grid_size, (8, 8, 32), 0, has_view_inputs=True)
    arrays = network.sample_weights(np.random.default_rng(0))
    return Trainer(1).load_parameters(network, arrays)


def test_added_view_inputs_leave_the_outputs_unchanged():
    old, new = (VolumeDenoiser(16, (8, 8, 32), 0, has_views) for has_views in (False, True))
    rng = np.random.default_rng(0)
    arrays = old.sample_weights(rng)
    shapes = (1, 16, 16, 16, 11), (1, 16, 16, 16), (1,), (1, 6)
    inputs = [rng.random(shape, np.float32) for shape in shapes]
    expected = old.load_weights(arrays, "cpu")(*inputs).logits
    actual = new.load_weights(add_view_inputs(arrays), "cpu")(*inputs).logits
    np.testing.assert_allclose(actual, expected, atol=1e-5)


def test_training_reduces_the_loss_on_other_batches():
    box, resolution = trimesh.creation.box(), Resolution(16)
    tensors = SpaceCarver(resolution, torch.device("cpu")).convert_meshes(
        [Shape(box.vertices, box.faces)]
    )
    shapes = store.ShapeStore(tensors, np.ones(1), np.ones(1, bool), np.ones((1, 3)), 1)
    torch.manual_seed(0)
    network = create_network(16)
    state = TrainingState(network.weights, peak_rate=0.02)
    compute_loss = train.create_loss_function(network, shapes, 4, Trainer(1))
    state.statistics.steps, losses = 100, []  # past the warmup
    for _ in range(24):
        state.update_weights(loss := compute_loss())
        losses.append(loss.item())
    assert np.mean(losses[-6:]) < 0.5 * np.mean(losses[:2])


@pytest.mark.parametrize(("grid_size", "expected"), [(32, [32]), (64, [64, 32])])
def test_large_network_also_trains_on_its_framing_grid(grid_size, expected, monkeypatch):
    network, sizes, compute_total_loss = create_network(grid_size), [], train.compute_total_loss

    def record_size(prediction, batch):
        sizes.append(prediction.logits.shape[1])
        return compute_total_loss(prediction, batch)

    monkeypatch.setattr(train, "compute_total_loss", record_size)
    carver = SpaceCarver(Resolution(16), torch.device("cpu"))
    box = trimesh.creation.box()
    tensors = carver.convert_meshes([Shape(box.vertices, box.faces)])
    shapes = store.ShapeStore(tensors, np.ones(1), np.ones(1, bool), np.ones((1, 3)), 1)
    repeats = Resolution(grid_size).point_count // tensors.points.shape[1]
    tensors = tensors._replace(
        points=tensors.points.repeat(1, repeats, 1), normals=tensors.normals.repeat(1, repeats, 1)
    )
    loss = train.create_loss_function(network, shapes._replace(tensors=tensors), 4, Trainer(1))()
    loss.backward()
    assert sizes == expected and network.framing_grid_size == 32
    assert network.weights["unet"]["coarse_position"].grad.abs().sum(2).all()
