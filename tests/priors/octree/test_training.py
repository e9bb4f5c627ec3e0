"""`shapefill train --kind octree`, end to end on tiny label maps."""

import time

import numpy as np
import pytest
import torch
from training_shapes import write_organs

import shapefill
from shapefill.cli.main import run
from shapefill.geometry.distances import compute_nearest_distances
from shapefill.geometry.surfaces import compute_part_sdfs, extract_labeled_mesh
from shapefill.io.files import read_shape
from shapefill.priors.octree.training import losses
from shapefill.priors.octree.training.losses import compute_vae_loss

TINY_SIZES = ["--widths", "8", "8", "32", "--blocks", "0"]
SECONDS_PER_STEP = 0.4


@pytest.fixture
def step_clock(monkeypatch):
    """Advance `time.monotonic` only in backward passes, so that step counts are fixed."""
    clock, backward = {"seconds": 0.0}, torch.Tensor.backward

    def run_backward(loss):
        clock["seconds"] += SECONDS_PER_STEP
        backward(loss)

    def compute_fast_vae_loss(*arguments):
        """Give the VAE four times the steps. After ten, its output depends on the seed."""
        clock["seconds"] -= 0.75 * SECONDS_PER_STEP
        return compute_vae_loss(*arguments)

    monkeypatch.setattr(torch.Tensor, "backward", run_backward)
    monkeypatch.setattr(losses, "compute_vae_loss", compute_fast_vae_loss)
    monkeypatch.setattr(time, "monotonic", lambda: clock["seconds"])
    monkeypatch.setattr("shapefill.priors.octree.calibration.MAX_TRIALS", 2)
    monkeypatch.setattr(losses, "SDF_SAMPLE_COUNT", 1000)


@pytest.mark.slow
@pytest.mark.usefixtures("step_clock")
def test_trained_prior_completes_a_cropped_shape(tmp_path):
    directory = write_organs(tmp_path / "organs", [np.eye(3)] * 6)
    output = tmp_path / "organ.safetensors"
    options = ["--kind", "octree", "--minutes", "1", "--pose", "aligned", "--rate", "4"]
    assert run(["train", str(directory), "-o", str(output), *options, *TINY_SIZES]) == 0
    prior = shapefill.load_prior(output)
    assert not prior.metadata.is_spine and prior.card["quality"]["held_back_scans"] == 2

    sdfs = compute_part_sdfs(read_shape(directory / "00.nii.gz"), np.eye(4), 1.0)
    truth = extract_labeled_mesh(sdfs).points
    scan = truth[truth[:, 1] > np.quantile(truth[:, 1], 0.35)]
    result = shapefill.complete(scan, prior, force=True)
    assert result.mesh.is_watertight and set(result.labels) == {1, 2}
    assert result.part_names == {1: "part 1", 2: "part 2"}
    assert result.fit > 0.75 and compute_nearest_distances(result.points, truth).mean() < 2
