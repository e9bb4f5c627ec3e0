"""The errors of a depth camera and of a segmenter, on (batch, 1, n, n) images.

Depths and offsets are in `UNIT` lengths, and depths are relative to the object's center. The
argument `scale` is the number of pixels in one `UNIT`.
"""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

UNIT = 0.04  # in the world frame; 2 mm on an object of 10 cm


def dilate_images(images: Tensor, radius: int = 1) -> Tensor:
    rows = functional.pad(images, (radius,) * 4, "replicate").unfold(2, 2 * radius + 1, 1).amax(4)
    return rows.unfold(3, 2 * radius + 1, 1).amax(4)


def blur_images(images: Tensor, radius: int = 1) -> Tensor:
    padded = functional.pad(images, (radius,) * 4, "replicate")
    return functional.avg_pool2d(padded, 2 * radius + 1, 1)


@dataclass(frozen=True)
class ImageSampler:
    """Samples one value, or one field, for each of `images`."""

    images: Tensor

    def sample_uniform(self, low: float, high: float) -> Tensor:
        return low + (high - low) * torch.rand_like(self.images[..., :1, :1])

    def sample_normal(self) -> Tensor:
        return torch.randn_like(self.images[..., :1, :1])

    def sample_mask(self, probability: float) -> Tensor:
        return self.sample_uniform(0, 1) < probability

    def sample_field(self, cell_count: int, mode: str = "bilinear") -> Tensor:
        """Return Gaussian noise with `cell_count` cells along a side."""
        cells = self.images.new_empty(len(self.images), 1, cell_count, cell_count).normal_()
        gain = 1.35 if mode == "bilinear" else 1  # interpolation reduces the variance
        return gain * functional.interpolate(cells, self.images.shape[2:], mode=mode)

    def sample_offsets(self) -> Tensor:
        """Return the misregistration of two images along one axis."""
        return 0.9 * self.sample_normal() + 0.7 * self.sample_field(9) + 0.5 * self.sample_field(30)


def shift_images(images: Tensor, x: Tensor, y: Tensor) -> Tensor:
    """Return `images`, read at the offsets `x` and `y` in pixels."""
    size = images.shape[3]
    axis = torch.arange(size, device=images.device) + 0.5
    grid = torch.stack(torch.broadcast_tensors(axis + x, axis[:, None] + y), 4)[:, 0]
    return functional.grid_sample(images, grid * (2 / size) - 1, "nearest", "border", False)


def distort_depths(depths: Tensor, severity: Tensor, scale: float) -> Tensor:
    """Return `depths` with misregistration, moved and blurred edges, ripples and a bias."""
    sampler, radius = ImageSampler(depths), max(round(scale), 1)
    depths = shift_images(depths, *(scale * severity * sampler.sample_offsets() for _ in "xy"))
    # Window matching moves depth edges either way, and rounds creases.
    bias = severity * (sampler.sample_field(15) + sampler.sample_normal())
    for level in (0.6, 1.4):
        nearest, farthest = -dilate_images(-depths, radius), dilate_images(depths, radius)
        depths = torch.where(bias > level, nearest, torch.where(bias < -level, farthest, depths))
    max_change = sampler.sample_uniform(1.5, 3.6).exp()
    for _ in range(2):
        change = blur_images(depths, 2 * radius) - depths
        weight = severity.clamp(max=1) * sampler.sample_mask(0.7)
        depths = depths + change * (change.abs() < max_change) * weight
    errors = 0.5 * sampler.sample_normal()
    for cell_count, amplitude in ((6, 1.0), (13, 0.9), (30, 0.6), (96, 0.4)):
        errors = errors + sampler.sample_uniform(0, amplitude) * sampler.sample_field(cell_count)
    return depths + severity * errors


def mask_measured_pixels(depths: Tensor, severity: Tensor, scale: float) -> Tensor:
    """Return False at edges, steep slopes, the projector's shadow, and dark or shiny patches."""
    sampler, radius = ImageSampler(depths), max(round(scale), 1)
    spans = dilate_images(depths, radius) + dilate_images(-depths, radius)
    steepness = (spans / sampler.sample_uniform(1.2, 3.8).exp()).log1p().clamp(max=1.6)
    steepness = torch.where(sampler.sample_mask(0.5), dilate_images(steepness, radius), steepness)
    speckle = sampler.sample_field(32, "nearest")
    losses = blur_images(steepness, radius) + 0.22 * speckle + 0.25 * sampler.sample_field(9)
    is_lost = losses > 1.45 - 0.75 * severity
    baseline = sampler.sample_uniform(-6, 6) * severity * scale
    is_lost |= shift_images(depths, baseline, 0 * baseline) < depths - 25
    glare = sampler.sample_field(7) + 0.35 * speckle
    for slopes in torch.gradient(scale * depths, dim=(2, 3)):
        glare = glare + 1.2 * sampler.sample_normal() * slopes / (1 + slopes.square()).sqrt()
    is_lost |= glare > sampler.sample_uniform(0.3, 4) / severity.clamp(min=0.1)
    is_lost |= (depths > 60) & sampler.sample_mask(0.35)
    return ~is_lost | (severity == 0)


def distort_masks(is_visible: Tensor, severity: Tensor, scale: float) -> Tensor:
    """Return the masks that a segmenter gives for an object's visible pixels."""
    masks = is_visible.float()
    sampler = ImageSampler(masks)
    masks = shift_images(masks, *(0.7 * scale * severity * sampler.sample_offsets() for _ in "xy"))
    bias = 0.25 * severity * (0.6 * sampler.sample_field(12) + sampler.sample_normal())
    is_inside = blur_images(masks, max(round(1.6 * scale), 1)) > (0.45 + bias).clamp(0.05, 0.9)
    return torch.where(severity > 0.3, is_inside, masks > 0)
