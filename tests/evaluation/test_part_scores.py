import numpy as np
import pytest
import trimesh

from shapefill.evaluation.scores import score_parts
from shapefill.geometry.shape import Shape


def build_spheres(radii):
    """Return a mesh with one sphere for each label in `radii`, 20 units apart."""
    sphere = trimesh.creation.icosphere(3)
    count = len(sphere.vertices)
    points = [r * sphere.vertices + [0, 20 * index, 0] for index, r in enumerate(radii.values())]
    faces = [sphere.faces + count * index for index in range(len(radii))]
    return Shape(np.vstack(points), np.vstack(faces), {"label": np.repeat(list(radii), count)})


@pytest.mark.slow
def test_each_part_is_scored_separately():
    truth, prediction = build_spheres({1: 9, 2: 6}), build_spheres({1: 9, 3: 4})
    scores = score_parts(prediction, truth)
    assert scores[1]["hd95"] < 0.6 and scores[2]["hd95"] == pytest.approx(2, abs=0.15)
    assert scores[2]["cd"] == pytest.approx(1e4 * 2 * 2**2 / (3 * 12**2), rel=0.1)
    assert (scores[1]["level"], scores[2]["level"]) == (1, 0)
    assert score_parts(prediction, Shape(truth.points)) == {}
