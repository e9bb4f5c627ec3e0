"""An augmented shape with its floor and wall, as oriented points in the world frame."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from shapefill.priors.volume.training.parameters import BackgroundParameters, ShapeParameters
from shapefill.priors.volume.training.surface_samples import rotate_about_z

WALL_OVERHANG = 0.4  # above the top of the shape


class Scene(NamedTuple):
    """The object's points, then the background's. The masks are (batch, n)."""

    points: Tensor  # (batch, n, 3)
    normals: Tensor  # (batch, n, 3) unit vectors
    is_present: Tensor  # false for the points of an absent floor or wall
    is_object: Tensor
    is_two_sided: Tensor


def apply_matrices(matrices: Tensor, points: Tensor) -> Tensor:
    """Multiply (batch, n, 3) `points` by (batch, 3, 3) `matrices`."""
    return points @ matrices.mT


def warp_height(points: Tensor, half_height: Tensor, amount: Tensor) -> Tensor:
    """Move the middle of each shape along Z, keeping its ends. `-amount` gives the inverse."""
    z = points[..., 2] / half_height[:, None]
    inner = z.clamp(-1, 1)
    warped = (inner + amount[:, None]) / (1 + amount[:, None] * inner) + z - inner
    return torch.stack([points[..., 0], points[..., 1], warped * half_height[:, None]], 2)


def build_object(points: Tensor, normals: Tensor, shape: ShapeParameters) -> Scene:
    """Return the augmented shapes of the (batch, m, 3) `points` and `normals` of `ShapeTensors`."""
    points, normals = points.float(), normals.float()
    is_two_sided = normals.square().sum(2) < 0.5
    points = apply_matrices(
        shape.to_world, warp_height(points, shape.half_height, shape.height_warp)
    )
    normals = functional.normalize(apply_matrices(shape.to_shape.mT, normals), dim=2)
    is_object = torch.ones_like(is_two_sided)
    return Scene(points, normals, is_object, is_object, is_two_sided)


def add_background(target: Scene, background: BackgroundParameters, point_count: int) -> Scene:
    half_height = -target.points[..., 2].amin(1, keepdim=True)
    points = sample_background_points(background, half_height, point_count)
    return Scene(*(torch.cat(pair, 1) for pair in zip(target, points, strict=True)))


def sample_background_points(
    background: BackgroundParameters, half_height: Tensor, count: int
) -> Scene:
    """Return `count` points under shapes of (batch, 1) `half_height`; a wall takes every other."""
    device = half_height.device
    square = 2 * torch.rand(len(half_height), count, 2, device=device) - 1
    is_in_outline = (square.square().sum(2) < 1) | ~background.is_floor_round[:, None]
    is_floor = background.has_floor[:, None] & is_in_outline
    floor_xy = square * background.floor_half_extents[:, None] + background.floor_center[:, None]
    floor = torch.cat([floor_xy, -half_height[:, None].expand(-1, count, 1)], 2)
    floor = rotate_about_z(floor, background.floor_yaw[:, None])
    floor_normals = functional.pad(torch.zeros_like(square), (0, 1), value=1.0)

    is_wall = background.has_wall[:, None] & (torch.arange(count, device=device) % 2 == 0)
    normal = background.wall_normal[:, None]
    offsets = square[..., :1] * background.floor_half_extents.amax(1)[:, None, None]
    wall_xy = normal.flip(2) * offsets - normal * background.wall_distance[:, None, None]
    wall_z = (square[..., 1] + 1) * (half_height + WALL_OVERHANG / 2) - half_height
    wall = torch.cat([wall_xy, wall_z[..., None]], 2)
    return Scene(
        points=torch.where(is_wall[..., None], wall, floor),
        normals=torch.where(is_wall[..., None], functional.pad(normal, (0, 1)), floor_normals),
        is_present=is_floor | is_wall,
        is_object=torch.zeros_like(is_wall),
        is_two_sided=torch.zeros_like(is_wall),
    )
