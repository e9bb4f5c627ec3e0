"""Calls of the network on scans, with NumPy inputs and outputs."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from shapefill.completion.preprocessing import NormalizedCloud
from shapefill.diffusion.solver import Denoiser
from shapefill.geometry.arrays import Array, Points
from shapefill.geometry.transforms import get_scale, transform_points
from shapefill.geometry.views import compute_clearance
from shapefill.models.devices import autocast
from shapefill.priors.volume.inference.frames import GridFrame
from shapefill.priors.volume.model.denoiser import Prediction, VolumeDenoiser
from shapefill.priors.volume.model.encoding import build_voxel_centers, encode_scan

MAX_SCAN_POINTS = 12_000
MAX_BATCH_VOXELS = 8 * 32**3  # larger batches are no faster on a CPU
MIN_CLEARANCE = 1.0  # voxels in front of the measured depth from which space is free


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


def mask_free_space(cloud: NormalizedCloud, frame: GridFrame, grid_size: int) -> Array:
    """Return the (n, n, n) mask of the voxels that the rays of the cloud's depth image crossed."""
    if not cloud.views:
        return np.zeros((grid_size,) * 3, bool)
    to_scan = np.linalg.inv(frame.to_grid @ cloud.frame)
    centers = build_voxel_centers(grid_size).view(-1, 3).numpy()
    clearance = compute_clearance(cloud.views, transform_points(to_scan, centers))
    voxel_size = 2 / grid_size * get_scale(to_scan)
    return (clearance > MIN_CLEARANCE * voxel_size).reshape((grid_size,) * 3)


def encode_cloud(
    network: VolumeDenoiser, cloud: NormalizedCloud | None, frame: GridFrame, grid_size: int
) -> tuple[Tensor, Tensor]:
    """Return the features and the flags of a batch of one. With no `cloud`, the scan is empty."""
    device = network.unet.stem.weight.device

    def to_batch(values: object) -> Tensor:
        return torch.as_tensor(np.asarray(values), dtype=torch.float32, device=device)[None]

    points = np.empty((0, 3)) if cloud is None else cloud.points[:MAX_SCAN_POINTS]
    sensor = None if cloud is None else cloud.hints.sensor
    has_depth = cloud is not None and bool(cloud.views)
    is_free = mask_free_space(cloud, frame, grid_size) if cloud else np.zeros(grid_size**3)
    features = encode_scan(
        to_batch(transform_points(frame.to_grid, points)),
        to_batch(np.ones(len(points))) > 0,
        to_batch(transform_points(frame.to_grid, np.ones((1, 3)) if sensor is None else sensor)[0]),
        to_batch(sensor is not None),
        to_batch(is_free.ravel()),
        grid_size,
    )
    return features, to_batch([frame.is_fitted, frame.is_upright, sensor is not None, has_depth])


@torch.inference_mode()
def run_network(
    network: VolumeDenoiser, features: Tensor, noisy: Tensor, sigma: Tensor, flags: Tensor
) -> Prediction:
    with autocast(features.device):
        return network(features, noisy, sigma, flags)


def predict_means(
    network: VolumeDenoiser,
    clouds: Sequence[NormalizedCloud],
    frames: Sequence[GridFrame],
    grid_size: int,
) -> list[Occupancy]:
    """Return the posterior mean of each of `clouds` in its frame, in shared batches."""
    batch_size, predictions = max(MAX_BATCH_VOXELS // grid_size**3, 1), list[Occupancy]()
    for start in range(0, len(clouds), batch_size):
        batch = list(zip(clouds, frames, strict=True))[start : start + batch_size]
        encoded = [encode_cloud(network, cloud, frame, grid_size) for cloud, frame in batch]
        features, flags = map(torch.cat, zip(*encoded, strict=True))
        sigma = flags.new_zeros(len(batch))
        logits, log_quantile, *directions = run_network(
            network, features, features.new_zeros(features.shape[:4]), sigma, flags
        )
        outputs = logits.sigmoid(), (log_quantile.exp() - 0.25).clamp(min=0.01), *directions
        arrays = [output.cpu().numpy() for output in outputs]
        predictions += map(Occupancy, frames[start : start + batch_size], *arrays, strict=True)
    return predictions


def create_denoiser(
    network: VolumeDenoiser, cloud: NormalizedCloud | None, frame: GridFrame
) -> Denoiser:
    """Return the denoiser of (1, n, n, n) grids of 2 × occupancy, conditioned on `cloud`."""
    features, flags = encode_cloud(network, cloud, frame, network.grid_size)

    def denoise(noisy: Tensor, sigma: Tensor) -> Tensor:
        return 2 * run_network(network, features, noisy, sigma, flags).logits.sigmoid()

    return denoise
