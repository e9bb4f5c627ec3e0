"""A scan as input channels on a grid that spans [-1, 1]³. Training and inference share it."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

COVERAGE_WIDTH = 1.5  # voxels over which a mask is blurred
NO_HIT = 1e4  # the depth of an empty pixel
RAY_PIXEL_VOXELS = 1.5  # the pixel size of the depth map behind the ray channel
RAY_MAP_RATIO = 1.25  # pixels for each voxel along a side


class Projection(NamedTuple):
    """Each field is (batch, n). `u` and `v` are lengths in the image plane through the origin."""

    pixel: Tensor
    depth: Tensor
    u: Tensor
    v: Tensor


def build_voxel_centers(grid_size: int, device: torch.device | None = None) -> Tensor:
    """Return the (grid_size, grid_size, grid_size, 3) voxel centers."""
    indices = torch.arange(grid_size, dtype=torch.float32, device=device)
    axis = (indices + 0.5) * (2 / grid_size) - 1
    return torch.stack(torch.meshgrid(axis, axis, axis, indexing="ij"), -1)


def build_camera_axes(sensor: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return right, down and forward for cameras at (..., 3) `sensor` that face the origin."""
    forward = -functional.normalize(sensor, dim=-1, eps=1e-6)
    x, y, z = forward.unbind(-1)
    right = functional.normalize(torch.stack([y, 1e-4 - x, 0 * z], -1), dim=-1)
    return right, torch.linalg.cross(forward, right), forward


def project_points(
    points: Tensor, sensor: Tensor, pixel_size: float | Tensor, map_size: int
) -> Projection:
    """Project (batch, n, 3) `points` into cameras at (batch, 3) `sensor` that face the origin."""
    distance = sensor.norm(dim=1, keepdim=True).clamp(min=1e-6)
    x, y, z = (torch.stack(build_camera_axes(sensor), 1) @ points.mT).unbind(1)
    depth = (z + distance).clamp(min=0.05)
    u, v = x * distance / depth, y * distance / depth
    column, row = ((w / pixel_size + map_size / 2).clamp(0, map_size - 1).long() for w in (u, v))
    return Projection(row * map_size + column, depth, u, v)


def render_depth(projection: Projection, is_valid: Tensor, map_size: int) -> Tensor:
    """Return the (batch, map_size²) least depth of the points in the (batch, n) mask `is_valid`."""
    empty = projection.depth.new_full((len(is_valid), map_size**2), NO_HIT)
    depth = torch.where(is_valid, projection.depth, NO_HIT)
    return empty.scatter_reduce(1, projection.pixel, depth, "amin")


def encode_hits(points: Tensor, is_valid: Tensor, grid_size: int) -> Tensor:
    """Return (batch, n, n, n, 6): hit, mean sub-voxel offset, and hit mirrored in x and in y."""
    position = (points + 1) * (grid_size / 2)
    cell = position.floor().clamp(0, grid_size - 1)
    weight = (is_valid & (points.abs().amax(2) < 1)).float()[..., None]
    x, y, z = cell.long().unbind(2)
    index = ((x * grid_size + y) * grid_size + z)[..., None].expand(-1, -1, 4)
    values = torch.cat([weight, weight * 3 * (position - cell - 0.5)], 2)
    sums = points.new_zeros(len(points), grid_size**3, 4).scatter_add(1, index, values)
    means = (sums / sums[..., :1].clamp(min=1)).unflatten(1, (grid_size,) * 3)
    hit = means[..., :1]
    return torch.cat([means, hit.flip(1), hit.flip(2)], 4)


def encode_rays(
    points: Tensor, is_valid: Tensor, sensor: Tensor, is_free: Tensor, grid_size: int
) -> Tensor:
    """Return (batch, n, n, n, 1): +0.5 in observed free space, -0.5 behind the scan, else 0."""
    pixel_size, map_size = RAY_PIXEL_VOXELS * 2 / grid_size, round(RAY_MAP_RATIO * grid_size)
    scan = project_points(points, sensor, pixel_size, map_size)
    centers = build_voxel_centers(grid_size, points.device).view(1, -1, 3)
    voxels = project_points(centers, sensor, pixel_size, map_size)
    hit_depth = render_depth(scan, is_valid, map_size).gather(1, voxels.pixel)
    clearance = ((hit_depth - voxels.depth) * (grid_size / 4)).clamp(-1, 1)
    state = 0.5 * torch.where(hit_depth < NO_HIT, clearance, is_free.float())
    return state.view(len(points), grid_size, grid_size, grid_size, 1)


def encode_scan(
    points: Tensor,
    is_valid: Tensor,
    sensor: Tensor,
    has_sensor: Tensor,
    views: Tensor,
    heights: Tensor,
) -> Tensor:
    """Return the (batch, n, n, n, 11) features: hits, rays, `views` and the support plane.

    `is_valid` masks the (batch, m, 3) `points`, and `has_sensor` the (batch, 3) `sensor`; both are
    in the grid's frame. `views` is from `encode_views`. `heights` are (batch, n³) voxels above the
    support plane, or infinity.
    """
    size = round(heights.shape[1] ** (1 / 3))
    is_free = views[..., 0] > 0.25  # by over one voxel
    rays = encode_rays(points, is_valid, sensor, is_free, size) * has_sensor.view(-1, 1, 1, 1, 1)
    support = 0.5 - 0.5 * heights.sign() * (1 - 2 / (heights.abs() + 2))
    context = torch.cat([views, support[..., None]], 2).unflatten(1, (size,) * 3)
    return torch.cat([encode_hits(points, is_valid, size), rays, context], 4)


def encode_views(clearances: Tensor, coverage: Tensor, is_inside: Tensor) -> Tensor:
    """Return (batch, n³, 3): free or hidden space, the masks' agreement, and what they exclude.

    Each argument is (batch, views, n³): the voxels in front of the measured depth, or NaN if there
    is none; the blurred mask; and True within the image of a view that has a mask.
    """
    is_missing, states = clearances.isnan(), (clearances / 2).clamp(-1, 1)
    state = torch.where(is_missing, -2, states).amax(1)
    # A pixel with no depth may show an occluder, behind which the object continues.
    visibility = torch.where(is_missing, 0.6, (2 * states + 0.5).clamp(0, 1))
    inside, outside = coverage * is_inside, (1 - coverage) * visibility * is_inside
    agreement = inside.sum(1) / (inside + outside).sum(1).clamp(min=1)
    return 0.5 * torch.stack([state * (state > -2), agreement, outside.amax(1)], 2)
