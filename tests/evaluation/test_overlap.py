"""Dice of spheres, whose overlap is known."""

from dataclasses import replace

import numpy as np
import pytest
from file_fixtures import create_two_spheres

from shapefill.evaluation import scores
from shapefill.geometry.shape import Shape


@pytest.fixture(autouse=True)
def use_coarse_grid(monkeypatch):
    monkeypatch.setattr(scores, "GRID_RESOLUTION", 64)


def test_dice_of_spheres_one_radius_apart():
    truth = create_two_spheres()
    dice, by_label = scores.score_overlap(create_two_spheres((38, -40, 50)), truth)
    assert [dice, by_label[1], by_label[2]] == pytest.approx([5 / 16] * 3, abs=0.01)


def test_swapped_labels_lower_only_the_part_scores():
    truth = create_two_spheres()
    swapped = replace(truth, fields={"label": 3 - truth.fields["label"]})
    assert scores.score_overlap(swapped, truth) == (1, {1: 0, 2: 0})


def test_dice_requires_closed_meshes_but_not_shared_vertices():
    truth = create_two_spheres()
    corners = truth.points[truth.faces].reshape(-1, 3)
    unwelded = Shape(corners, np.arange(len(corners)).reshape(-1, 3))
    assert scores.score_overlap(unwelded, truth) == (1, {})
    assert scores.score_overlap(replace(truth, faces=truth.faces[1:]), truth) is None
    assert scores.score_overlap(truth, Shape(truth.points)) is None
