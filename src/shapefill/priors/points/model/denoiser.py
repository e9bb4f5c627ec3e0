"""The point denoiser.

A cloud's points are independent samples of one surface, so the UNet only predicts that surface's
density. Bayes' rule then moves each point, and a small MLP adds detail finer than a cell.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from shapefill.models.devices import autocast
from shapefill.models.unet_modules import (
    SIDE,
    GridUNet,
    depth_to_space,
    space_to_depth,
    zero_parameters,
)
from shapefill.priors.points.model.grid import (
    GRID_SIZE,
    compute_posterior_means,
    interpolate_grid,
    splat_points,
)

SIGMA_DATA = 0.33  # the standard deviation of a coordinate in a shape of radius 1
FEATURE_COUNT = 16
NOISE_FEATURE_COUNT = 9


class GridConditioning(NamedTuple):
    """The encoded scan that the denoiser is conditioned on."""

    grid: Tensor  # (batch, 1, 32, 32, 32) from `encode_scans`; zero for no scan
    is_pose_estimated: Tensor  # (batch,) 1 for an estimated pose, 0 for an exact one


class DensityPrediction(NamedTuple):
    """The surface density, given a cloud at one noise level."""

    log_density: Tensor  # (batch, 32, 32, 32)
    features: Tensor  # (batch, FEATURE_COUNT, 16, 16, 16)
    sigma: Tensor  # (batch,)


def compute_output_scale(sigma: Tensor) -> Tensor:
    """Return the expected error of a denoiser at `sigma`: EDM's c_out."""
    return sigma * SIGMA_DATA / (sigma.square() + SIGMA_DATA**2).sqrt()


def embed_sigma(sigma: Tensor) -> Tensor:
    level = (sigma.log()[:, None] + 1.5) / 3
    angles = level * 2 ** torch.arange(4, device=level.device)
    return torch.cat([level, angles.sin(), angles.cos()], dim=1)


def compute_moment_features(points: Tensor, sigma: Tensor) -> Tensor:
    """Return estimates of the clean cloud's mean and variance, the only signal at high σ."""
    count, noise = points.shape[1], sigma.square()[:, None]
    mean = points.mean(1) / (0.1**2 + noise / count).sqrt()
    excess = points.var(1, correction=0) - noise - SIGMA_DATA**2
    return torch.cat([mean, excess / (0.07**2 + 2 * noise.square() / count).sqrt()], dim=1)


class PointDenoiser(nn.Module):
    """Estimates clean points from x + σε, for shapes inside the box [-extent, extent]."""

    extent: Tensor

    def __init__(
        self, extent: Sequence[float], widths: Sequence[int], blocks: int, point_width: int
    ) -> None:
        super().__init__()
        self.register_buffer("extent", torch.tensor(extent), persistent=False)
        self.unet = GridUNet(32, 8 + FEATURE_COUNT, NOISE_FEATURE_COUNT + 9, tuple(widths), blocks)
        self.refine = nn.Sequential(
            nn.Linear(FEATURE_COUNT + NOISE_FEATURE_COUNT + 9, point_width),
            nn.SiLU(),
            nn.Linear(point_width, point_width),
            nn.SiLU(),
            zero_parameters(nn.Linear(point_width, 6)),
        )

    def encode_scans(
        self, scans: Tensor, is_pose_estimated: Tensor, weights: Tensor | None = None
    ) -> GridConditioning:
        """Encode (batch, n, 3) scans. The (batch, n) `weights` are 0 for padding."""
        counts = splat_points(scans / self.extent, weights)
        axes = (1, 2, 3, 4)
        typical_count = counts.square().sum(axes, True) / counts.sum(axes, True).clamp(min=1e-6)
        grid = (counts / typical_count.clamp(min=1e-6)).clamp(max=3).sqrt()
        return GridConditioning(grid, is_pose_estimated)

    def predict_density(
        self, points: Tensor, sigma: Tensor, conditioning: GridConditioning | None = None
    ) -> DensityPrediction:
        """Run the UNet on (batch, n, 3) noisy points at (batch,) noise levels."""
        batch, count = points.shape[:2]
        input_extent = (self.extent.square() + (2 * sigma[:, None]).square()).sqrt()
        cloud = (splat_points(points / input_extent[:, None]) * (1024 / count)).sqrt()
        scan, is_pose_estimated = conditioning or (torch.zeros_like(cloud), torch.zeros_like(sigma))
        grids = torch.cat([cloud, scan.expand_as(cloud)], dim=1)
        flags = [
            is_pose_estimated.expand(batch),
            scan.flatten(1).amax(1).sign().expand(batch),
            torch.full_like(sigma, math.log2(count / 1024)),
        ]
        conditions = [
            embed_sigma(sigma),
            compute_moment_features(points, sigma),
            torch.stack(flags, 1),
        ]
        with autocast(points.device):
            # The mirror image is an input too; the network learns how to weight it.
            output = self.unet(
                space_to_depth(torch.cat([grids, grids.flip(3)], 1)), torch.cat(conditions, 1)
            )
        logits = 4 * depth_to_space(output[:, :8]).float().flatten(1)
        log_density = logits.log_softmax(1).view(batch, GRID_SIZE, GRID_SIZE, GRID_SIZE)
        return DensityPrediction(log_density, output[:, 8:].float(), sigma)

    def denoise_points(self, points: Tensor, prediction: DensityPrediction) -> Tensor:
        """Denoise any (batch, n, 3) `points` at `prediction.sigma`, without the UNet."""
        sigma = prediction.sigma[:, None, None]
        blur = (sigma.square() + (self.extent / GRID_SIZE).square()).sqrt()
        density = prediction.log_density.exp()
        mean = self.extent * compute_posterior_means(
            points / self.extent, density, blur[:, 0] / self.extent
        )
        direction = (mean - points) / blur
        estimate = points + direction * sigma.square() / blur

        coordinates = estimate.detach() / self.extent
        phase = coordinates * (math.pi * SIDE)
        noise = embed_sigma(prediction.sigma)[:, None].expand(-1, points.shape[1], -1)
        inputs = [
            interpolate_grid(prediction.features, coordinates),
            direction,
            phase.sin(),
            phase.cos(),
            noise,
        ]
        offset, gain = self.refine(torch.cat(inputs, dim=2)).chunk(2, dim=2)
        return estimate + compute_output_scale(sigma) * (offset + gain * direction)

    def forward(
        self, points: Tensor, sigma: Tensor, conditioning: GridConditioning | None = None
    ) -> Tensor:
        return self.denoise_points(points, self.predict_density(points, sigma, conditioning))
