"""An augmented shape, as oriented points in the world frame."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from shapefill.priors.volume.training.parameters import ShapeParameters


class Surface(NamedTuple):
    points: Tensor  # (batch, n, 3)
    normals: Tensor  # (batch, n, 3) unit vectors
    is_present: Tensor  # (batch, n)
    is_two_sided: Tensor  # (batch, n)


def warp_height(points: Tensor, half_height: Tensor, amount: Tensor) -> Tensor:
    """Move the middle of each shape along Z, keeping its ends. `-amount` gives the inverse."""
    z = points[..., 2] / half_height[:, None]
    inner = z.clamp(-1, 1)
    warped = (inner + amount[:, None]) / (1 + amount[:, None] * inner) + z - inner
    return torch.stack([points[..., 0], points[..., 1], warped * half_height[:, None]], 2)


def build_object(points: Tensor, normals: Tensor, shape: ShapeParameters) -> Surface:
    """Return the augmented shapes of the (batch, m, 3) `points` and `normals` of `ShapeTensors`."""
    points, normals = points.float(), normals.float()
    is_two_sided = normals.square().sum(2) < 0.5
    points = warp_height(points, shape.half_height, shape.height_warp) @ shape.to_world.mT
    normals = functional.normalize(normals @ shape.to_shape, dim=2)
    return Surface(points, normals, torch.ones_like(is_two_sided), is_two_sided)
