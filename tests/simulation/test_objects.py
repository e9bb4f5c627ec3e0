"""Simulated object scans and their visibility masks."""

import numpy as np
import pytest
from point_clouds import CHAIR_MESH, CHAIR_TRUTH, sample_rectangle

from shapefill.geometry.distances import compute_nearest_distances
from shapefill.simulation.objects import simulate_object_scan
from shapefill.simulation.visibility import mask_ray_free_space


@pytest.mark.slow
def test_lidar_scan_records_its_sensor():
    scan = simulate_object_scan(CHAIR_MESH, "lidar", np.random.default_rng(0))
    assert 3 < np.linalg.norm(scan.sensor) < 11
    assert compute_nearest_distances(scan.points, CHAIR_TRUTH).max() < 0.03


def test_free_space_lies_only_between_the_sensor_and_its_returns():
    scan, sensor = sample_rectangle(np.random.default_rng(0), 4000), np.array([0, 0, 3.0])
    in_front, within_margin, behind, beside = [0, 0, 1], [0, 0, 0.01], [0, 0, -1], [2, 0, 1]
    points = np.array([in_front, within_margin, behind, beside])
    assert mask_ray_free_space(points, scan, sensor, 0.03).tolist() == [True, False, False, False]
