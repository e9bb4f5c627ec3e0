"""Calls of the network on scans. Only the network runs on its device; the rest is NumPy."""

from typing import NamedTuple

import numpy as np
from scipy import ndimage
from scipy.special import expit

from shapefill.completion.preprocessing import NormalizedCloud
from shapefill.diffusion.solver import Denoiser
from shapefill.geometry.arrays import Array, Points
from shapefill.geometry.transforms import get_scale, transform_points
from shapefill.models.devices import to_device, to_numpy
from shapefill.priors.volume.inference.frames import GridFrame
from shapefill.priors.volume.model.denoiser import Prediction, VolumeDenoiser
from shapefill.priors.volume.model.encoding import (
    COVERAGE_WIDTH,
    build_voxel_centers,
    encode_scan,
    encode_views,
)

MAX_SCAN_POINTS = 20_000


class Occupancy(NamedTuple):
    """A prediction on the (n, n, n) grid of `frame`."""

    frame: GridFrame
    probability: Array
    quantile: Array  # the uncalibrated 90% distance to the true surface, in voxels
    up: Array  # (3,) in the grid's frame; shorter when uncertain
    sensor_direction: Array  # likewise

    @property
    def expected_iou(self) -> float:
        """The IoU that the most probable solid can expect with the true one."""
        inside = self.probability[self.probability > 0.5]
        return float(inside.sum() / max(self.probability.sum() + (1 - inside).sum(), 1e-6))

    def sample(self, points: Points) -> Array:
        """Return the (m,) probability at (m, 3) `points` in the cloud's frame."""
        grid_points = transform_points(self.frame.to_grid, points)
        voxels = (grid_points + 1) * (len(self.probability) / 2) - 0.5
        return ndimage.map_coordinates(self.probability, voxels.T, order=1)


def sample_views(cloud: NormalizedCloud, frame: GridFrame, grid_size: int) -> list[Array]:
    """Return the (views, n³) arguments of `encode_views` for the cloud's depth views."""
    to_scan = np.linalg.inv(frame.to_grid @ cloud.frame)
    centers = transform_points(to_scan, build_voxel_centers(grid_size).reshape(-1, 3))
    voxel_size, rows = 2 / grid_size * get_scale(to_scan), []
    for view in cloud.views:
        pixels, is_inside, clearances = view.sample_rays(centers)
        distance = np.linalg.norm(to_scan[:3, 3] - view.position)
        width = COVERAGE_WIDTH * voxel_size * view.camera.focal_length / distance
        coverage = view.sample_coverage(pixels, width)
        rows.append((clearances / voxel_size, coverage, is_inside & (view.mask is not None)))
    return [np.stack(values) for values in zip(*rows, strict=True)]


def encode_cloud(
    network: VolumeDenoiser, cloud: NormalizedCloud | None, frame: GridFrame, grid_size: int
) -> tuple[Array, Array]:
    """Return the features and the flags of a batch of one. With no `cloud`, the scan is empty."""

    def to_batch(values: object) -> Array:
        return np.asarray(values, np.float32)[None]

    points = np.empty((0, 3)) if cloud is None else cloud.points[:MAX_SCAN_POINTS]
    sensor, views = (cloud.hints.sensor, cloud.views) if cloud else (None, ())
    view_features = to_batch(np.zeros((grid_size**3, 3)))
    if cloud and views:
        clearances, coverage, is_inside = map(to_batch, sample_views(cloud, frame, grid_size))
        view_features = encode_views(clearances, coverage, is_inside > 0)
    heights = np.full(grid_size**3, np.inf)
    if cloud and cloud.support_plane:
        centers = build_voxel_centers(grid_size).reshape(-1, 3)
        heights = cloud.support_plane.transform(frame.to_grid).compute_heights(centers)
    scan = to_batch(transform_points(frame.to_grid, points))
    position = transform_points(frame.to_grid, np.ones((1, 3)) if sensor is None else sensor)[0]
    hints = to_batch(position), to_batch(sensor is not None)
    is_valid = to_batch(np.ones(len(points))) > 0
    features = encode_scan(scan, is_valid, *hints, view_features, to_batch(heights * grid_size / 2))
    # A network without view inputs knows free space only together with a single sensor.
    has_views = bool(views) and (network.has_view_inputs or sensor is not None)
    flags = [frame.is_fitted, frame.is_upright, sensor is not None, has_views]
    flags += [any(view.mask is not None for view in views), len(views) > 1]
    return features, to_batch(flags)


def run_network(network: VolumeDenoiser, *inputs: Array) -> Prediction:
    """Call `network` with NumPy inputs and outputs."""
    outputs = network(*(to_device(array, network.device) for array in inputs))
    return Prediction(*map(to_numpy, outputs))


def predict_mean(
    network: VolumeDenoiser, cloud: NormalizedCloud, frame: GridFrame, grid_size: int | None = None
) -> Occupancy:
    """Return the posterior mean in `frame`, by default on the network's framing grid."""
    features, flags = encode_cloud(network, cloud, frame, grid_size or network.framing_grid_size)
    outputs = run_network(network, features, 0 * features[..., 0], np.zeros(1), flags)
    logits, log_quantile, *directions = (output[0] for output in outputs)
    return Occupancy(frame, expit(logits), (np.exp(log_quantile) - 0.25).clip(0.01), *directions)


def create_denoiser(
    network: VolumeDenoiser, cloud: NormalizedCloud | None, frame: GridFrame
) -> Denoiser:
    """Return the denoiser of (1, n, n, n) grids of 2 × occupancy, conditioned on `cloud`."""
    features, flags = encode_cloud(network, cloud, frame, network.grid_size)
    return lambda *inputs: 2 * expit(run_network(network, features, *inputs, flags).logits)
