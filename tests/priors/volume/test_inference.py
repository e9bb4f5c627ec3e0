"""The frames, the ensemble's symmetries and the sensor estimate of a volume prior."""

import numpy as np
import pytest
from object_scans import SENSOR, sample_box_view
from scipy.spatial.transform import Rotation

from shapefill.completion.options import Options
from shapefill.completion.preprocessing import normalize_cloud
from shapefill.geometry.shape import Shape
from shapefill.priors.volume.inference import occupancy
from shapefill.priors.volume.inference.frames import MIRRORS, UP_ROTATIONS, find_dominant_axes
from shapefill.priors.volume.inference.posterior import infer_mean, permute_grid
from shapefill.priors.volume.inference.viewpoint import estimate_sensor
from shapefill.priors.volume.model.denoiser import VolumeDenoiser
from shapefill.priors.volume.model.encoding import build_voxel_centers

CENTERS = build_voxel_centers(32)


def rasterize_box(rotation, center=(0, 0, 0)):
    distances = (np.abs(CENTERS @ rotation.T - center) - [0.6, 0.4, 0.3]).max(axis=-1)
    return np.clip(0.5 - 8 * distances, 0, 1).astype(np.float32)


@pytest.mark.parametrize("matrix", [*MIRRORS, *UP_ROTATIONS])
def test_permuting_a_grid_moves_its_shape(matrix):
    grid = rasterize_box(np.eye(3), (0.2, 0.1, -0.3))
    expected = rasterize_box(matrix.T, (0.2, 0.1, -0.3))
    np.testing.assert_allclose(permute_grid(grid, matrix), expected, atol=1e-5)


@pytest.mark.parametrize(("vector", "keep_z"), [([0, 0, 0.4], True), ([0.3, -0.2, 0.25], False)])
def test_dominant_axes_are_those_of_a_box(vector, keep_z):
    rotation = Rotation.from_rotvec(vector).as_matrix()
    np.testing.assert_allclose(
        find_dominant_axes(rasterize_box(rotation), keep_z), rotation, atol=0.04
    )


@pytest.mark.parametrize(("up", "hypothesis_count"), [("z", 0), (None, len(UP_ROTATIONS))])
def test_large_network_runs_once_at_full_size_in_an_upright_frame(
    up, hypothesis_count, monkeypatch
):
    network, sizes, run_network = VolumeDenoiser(64, (8, 8, 32), 0), [], occupancy.run_network
    arrays = network.sample_weights(np.random.default_rng(0))
    arrays["unet.head.bias"] *= 0  # so that the predicted up is uncertain
    network.load_weights(arrays, "cpu")

    def record_sizes(network, features, *inputs):
        sizes.extend(map(len, features))
        return run_network(network, features, *inputs)

    monkeypatch.setattr(occupancy, "run_network", record_sizes)
    points = sample_box_view()
    _, mean = infer_mean(network, normalize_cloud(points, Shape(points), Options(up=up)))
    assert sizes == [32] * (2 + hypothesis_count) + [64]
    assert mean.probability.shape == mean.quantile.shape == (64, 64, 64)
    assert mean.frame.is_fitted and mean.frame.is_upright


def test_sensor_is_on_the_predicted_side_and_needs_a_single_view():
    view, direction = sample_box_view() / 0.7, SENSOR / np.linalg.norm(SENSOR)
    sensor = estimate_sensor(view, np.array([0.8, 0.0, 0.0]))
    assert sensor @ direction / np.linalg.norm(sensor) > 0.7 and (sensor > 0).all()
    assert estimate_sensor(view, 0.1 * direction) is None
    assert estimate_sensor(np.random.default_rng(0).permutation([*view, *-view]), direction) is None
