"""The point denoiser.

A cloud's points are independent samples of one surface, so the UNet only predicts that surface's
density. Bayes' rule then moves each point, and a small MLP adds detail finer than a cell.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from einops import rearrange

from shapefill.models.devices import DeviceArray, autocast, get_namespace, to_device, to_float32
from shapefill.models.kernels import stop_gradient
from shapefill.models.network import Network, Specs, specify_mlp
from shapefill.models.unet import apply_mlp, embed_level, run_unet, specify_unet, split_blocks
from shapefill.priors.points.model.grid import (
    GRID_SIZE,
    compute_log_softmax,
    compute_posterior_means,
    interpolate_grid,
    splat_points,
)

SIGMA_DATA = 0.33  # the standard deviation of a coordinate in a shape of radius 1
FEATURE_COUNT = 16
NOISE_FEATURE_COUNT = 9


class GridConditioning(NamedTuple):
    """The encoded scan that the denoiser is conditioned on."""

    grid: DeviceArray  # (batch, 32, 32, 32) from `encode_scans`; zero for no scan
    is_pose_estimated: DeviceArray  # (batch,) 1 for an estimated pose, 0 for an exact one


class DensityPrediction(NamedTuple):
    """The surface density, given a cloud at one noise level."""

    log_density: DeviceArray  # (batch, 32, 32, 32)
    features: DeviceArray  # (batch, 16, 16, 16, FEATURE_COUNT)
    sigma: DeviceArray  # (batch,)


def compute_output_scale(sigma: DeviceArray) -> DeviceArray:
    """Return the expected error of a denoiser at `sigma`: EDM's c_out."""
    return sigma * SIGMA_DATA / (sigma**2 + SIGMA_DATA**2) ** 0.5


def embed_sigma(sigma: DeviceArray) -> DeviceArray:
    return embed_level((get_namespace(sigma.device).log(sigma)[:, None] + 1.5) / 3)


@dataclass(eq=False)
class PointDenoiser(Network):
    """Estimates clean points from x + σε, for shapes inside the box [-extent, extent]."""

    extent: Sequence[float]
    widths: Sequence[int]
    blocks: int
    point_width: int

    def specify_weights(self) -> Specs:
        conditions = NOISE_FEATURE_COUNT + 9
        sizes = self.widths, self.blocks, [GRID_SIZE // 2] * 3
        widths = FEATURE_COUNT + conditions, self.point_width, self.point_width, 6
        unet = specify_unet(32, 8 + FEATURE_COUNT, conditions, *sizes)
        return {"unet": unet, "refine": specify_mlp(*widths, output_gain=0)}

    def encode_scans(
        self, scans: DeviceArray, is_pose_estimated: DeviceArray, weights: DeviceArray | None = None
    ) -> GridConditioning:
        """Encode (batch, n, 3) scans. The (batch, n) `weights` are 0 for padding."""
        counts = splat_points(scans / to_device(self.extent, self.device), weights)
        typical_count = (counts**2).sum((1, 2, 3)) / counts.sum((1, 2, 3)).clip(min=1e-6)
        grid = (counts / typical_count[:, None, None, None].clip(min=1e-6)).clip(max=3) ** 0.5
        return GridConditioning(grid, is_pose_estimated)

    def predict_density(
        self, points: DeviceArray, sigma: DeviceArray, conditioning: GridConditioning | None = None
    ) -> DensityPrediction:
        """Run the UNet on (batch, n, 3) noisy points at (batch,) noise levels."""
        xp, count = get_namespace(self.device), points.shape[1]
        extent = xp.hypot(to_device(self.extent, self.device), 2 * sigma[:, None, None])
        cloud = xp.sqrt(splat_points(points / extent) * (1024 / count))
        scan, is_pose_estimated = conditioning or (xp.zeros_like(cloud), xp.zeros_like(sigma))
        grids = xp.broadcast_arrays(cloud, scan)
        # The mirror image is an input too; the network learns how to weight it.
        grids = [*grids, *(xp.flip(grid, axis=2) for grid in grids)]
        cells = rearrange(grids, "c b (x i) (y j) (z k) -> b x y z (c i j k)", i=2, j=2, k=2)
        has_scan = xp.sign(xp.max(scan, axis=(1, 2, 3)))
        flags = is_pose_estimated, has_scan, xp.full_like(sigma, math.log2(count / 1024))
        # Estimates of the clean cloud's mean and variance are the only signal at high σ.
        noise = sigma[:, None] ** 2
        mean = points.mean(1) / (0.1**2 + noise / count) ** 0.5
        excess = xp.var(points, axis=1) - noise - SIGMA_DATA**2
        conditions = [embed_sigma(sigma), mean, excess / (0.07**2 + 2 * noise**2 / count) ** 0.5]
        conditions.append(xp.stack(xp.broadcast_arrays(*flags), axis=1))
        with autocast(self.device):
            output = run_unet(cells, self.weights["unet"], xp.concat(conditions, axis=1))
        logits = 4 * to_float32(split_blocks(output[..., :8])[..., 0])
        log_density = compute_log_softmax(logits, (1, 2, 3))
        return DensityPrediction(log_density, to_float32(output[..., 8:]), sigma)

    def denoise_points(self, points: DeviceArray, prediction: DensityPrediction) -> DeviceArray:
        """Denoise any (batch, n, 3) `points` at `prediction.sigma`, without the UNet."""
        xp, extent = get_namespace(self.device), to_device(self.extent, self.device)
        sigma, density = prediction.sigma[:, None, None], xp.exp(prediction.log_density)
        blur = xp.hypot(sigma, extent / GRID_SIZE)
        mean = extent * compute_posterior_means(points / extent, density, blur[:, 0] / extent)
        direction = (mean - points) / blur
        estimate = points + direction * sigma**2 / blur

        coordinates = stop_gradient(estimate) / extent
        phase = coordinates * (math.pi * GRID_SIZE / 2)
        noise = embed_sigma(prediction.sigma)[:, None] + xp.zeros_like(phase[..., :1])
        features = interpolate_grid(prediction.features, coordinates)
        inputs = xp.concat([features, direction, xp.sin(phase), xp.cos(phase), noise], axis=2)
        output = apply_mlp(inputs, self.weights["refine"])
        offset, gain = output[..., :3], output[..., 3:]
        return estimate + compute_output_scale(sigma) * (offset + gain * direction)

    def __call__(self, points: DeviceArray, sigma: DeviceArray) -> DeviceArray:
        """The unconditional `Denoiser`."""
        return self.denoise_points(points, self.predict_density(points, sigma))
