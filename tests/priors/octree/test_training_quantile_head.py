"""The quantile head's loss, and its addition to a prior that has none."""

from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
import torch

import shapefill
from shapefill.priors.octree.training.losses import compute_quantile_loss
from shapefill.priors.octree.training.train import initialize_networks, is_resumed_without_head
from shapefill.training.trainer import Trainer

STORED_PRIOR = Path(__file__).parents[2] / "data/version-0.1/octree.safetensors"


def test_loss_is_lowest_at_the_error_of_the_predicted_surface():
    occupancy = torch.tensor([4.0, -4.0]).view(1, 2, 1, 1, 1).expand(1, 2, 1, 1, 8)
    distances = (torch.arange(4.0) - 1.5 + 0.45).view(1, 4, 1, 1).expand(1, 4, 2, 2)
    low, exact, high = (
        compute_quantile_loss(occupancy, torch.full_like(occupancy, np.log(0.5) + shift), distances)
        for shift in (-1, 0, 1)
    )
    assert [low, exact, high] == pytest.approx([0.9, 0, 0.1], abs=1e-5)


def test_fine_tuning_adds_the_head_and_keeps_the_other_outputs():
    start = shapefill.load_prior(STORED_PRIOR)
    networks = initialize_networks(
        start.architecture | {"has_quantile_head": True}, start, Trainer(1)
    )
    weights = networks.weights["coarse"]["unet"]["head"]["weight"].detach().numpy()
    np.testing.assert_array_equal(weights[:-8], start.arrays["network.coarse.unet.head.weight"])


@pytest.mark.parametrize(("output_count", "expected"), [(0, False), (25, True), (33, False)])
def test_checkpoint_without_the_head_is_detected(output_count, expected):
    saved = {"network.unet.head.bias": np.zeros(output_count)} if output_count else {}
    assert is_resumed_without_head(Mock(load_stage=lambda _: saved), 2) == expected
