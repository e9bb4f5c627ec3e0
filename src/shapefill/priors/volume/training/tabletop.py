"""Simulated depth images and masks of an object among neighbors, in the world frame."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from shapefill.priors.volume.model import encoding
from shapefill.priors.volume.model.encoding import NO_HIT, build_camera_axes, project_points
from shapefill.priors.volume.training import depth_sensor
from shapefill.priors.volume.training.augmentation import Surface
from shapefill.priors.volume.training.depth_sensor import UNIT, blur_images, dilate_images
from shapefill.priors.volume.training.distribution import LayoutParameters, ViewParameters

IMAGE_WIDTH, PIXELS_PER_VOXEL = 3.84, 3  # the width holds any shape; the voxels are of one side
SPLAT_BIAS = 0.35  # pixels by which a silhouette of splatted points is too wide
MIN_VISIBLE_FRACTION = 0.25


class DepthViews(NamedTuple):
    """Images are (batch, views, n, n). Each camera faces the origin."""

    depths: Tensor  # NaN where nothing was measured
    coverage: Tensor  # the mask, blurred as `encode_views` expects
    is_inside: Tensor  # of the sensor's field of view
    points: Tensor  # (batch, m, 3) of the pixels
    is_hit: Tensor  # (batch, m) the points that segmentation assigns to the object
    is_accurate: Tensor  # (batch, m) those of them that are near its surface
    floor_height: Tensor  # (batch,)


def simulate_views(
    target: Surface, layout: LayoutParameters, views: ViewParameters, grid_size: int
) -> DepthViews:
    """Return the views of each `target`, whose neighbors are other shapes of the batch."""
    size, view_count = PIXELS_PER_VOXEL * grid_size, views.positions.shape[1]
    neighbors, floor_height = arrange_neighbors(target, layout)
    axis = (torch.arange(size, device=floor_height.device) + 0.5 - size / 2) * (IMAGE_WIDTH / size)
    v, u = torch.meshgrid(axis, axis, indexing="ij")

    def expand(values: Tensor) -> Tensor:
        return values.view(len(values), -1, 1, 1)

    right, down, forward = (a[:, :, None, None] for a in build_camera_axes(views.positions))
    positions, ranges = views.positions[:, :, None, None], expand(views.positions.norm(dim=2))
    rays = forward + (u[..., None] * right + v[..., None] * down) / ranges[..., None]
    own, others = (render_surface(part, views.positions, size) for part in (target, neighbors))
    table = (expand(floor_height) - positions[..., 2]) / rays[..., 2].clamp(max=-1e-6)
    table_radii = (positions + table[..., None] * rays)[..., :2].norm(dim=4)
    is_table = (table > 0) & (table_radii < expand(layout.table_radius))
    background = torch.where(is_table, table, ranges + expand(layout.wall_distance))

    cosine, sine, offset = map(expand, views.border.unbind(2))
    is_inside = u * cosine + v * sine < offset
    visible_count = (is_inside & (own < others)).sum((1, 2, 3))
    is_cluttered = expand(visible_count > MIN_VISIBLE_FRACTION * (own < NO_HIT).sum((1, 2, 3)))
    others, is_inside = torch.where(is_cluttered, others, NO_HIT), is_inside | ~is_cluttered
    exact = torch.where(own < NO_HIT, own, background).minimum(others)

    def flatten(values: Tensor) -> Tensor:
        return values.expand(-1, view_count, -1, -1).flatten(0, 1)[:, None]

    scale, severity = UNIT * size / IMAGE_WIDTH, flatten(expand(views.sensor_severity))
    relative = flatten(((exact - ranges) / UNIT).clamp(max=400))
    depths = depth_sensor.distort_depths(relative, severity, scale).view_as(exact) * UNIT + ranges
    is_measured = depth_sensor.mask_measured_pixels(relative, severity, scale).view_as(exact)
    is_measured, mask_severity = is_measured & is_inside, flatten(expand(views.mask_severity))
    masks = depth_sensor.distort_masks(flatten(own < others), mask_severity, scale)

    points = positions + depths[..., None] * rays + views.pose_errors[:, :, None, None]
    radius = max(round(2 * scale), 1)
    nearest = -dilate_images(-own, radius)
    farthest = dilate_images(torch.where(own < NO_HIT, own, 0), radius)
    errors = torch.maximum(nearest - depths, depths - farthest)
    is_hit = masks.view_as(exact) & is_measured & (errors < expand(views.max_error))
    is_hit &= points[..., 2] > expand(floor_height + layout.clearance)
    is_hit |= is_measured & (exact == table) & (table_radii < expand(layout.floor_radius))
    is_hit &= torch.arange(size, device=u.device)[:, None] % expand(views.ring_spacing) == 0
    depths = torch.where(is_measured, depths, torch.nan)
    coverage, points = blur_images(masks.float()).view_as(exact), points.flatten(1, 3)
    is_hit, is_accurate = is_hit.flatten(1), (is_hit & (errors < 5 * UNIT)).flatten(1)
    return DepthViews(depths, coverage, is_inside, points, is_hit, is_accurate, floor_height)


def arrange_neighbors(target: Surface, layout: LayoutParameters) -> tuple[Surface, Tensor]:
    """Return the neighbors of each `target`, and the (batch,) height of the floor under them all.

    A plane separates each neighbor from the target. It stands beside it, under it or on it.
    """
    floor_height, neighbors, is_beside = target.points[..., 2].amin(1), [], []
    for index, direction in enumerate(layout.directions.unbind(1)):
        shape = Surface(*(tensor.roll(index + 1, 0) for tensor in target))
        rotation, is_present = layout.rotations[:, index], layout.is_present[:, index]
        points = shape.points @ rotation.mT * layout.scales[:, index, None, None]
        extent, near_side = (target.points @ direction[..., None]), points @ direction[..., None]
        distance = extent.amax(1) - near_side.amin(1) + layout.distances[:, index, None]
        points = points + (distance * direction)[:, None]
        is_under = is_present & (direction[:, 2] < -0.5)
        floor_height = torch.where(is_under, points[..., 2].amin(1), floor_height)
        is_beside.append(direction[:, 2] == 0)
        normals, is_drawn = shape.normals @ rotation.mT, shape.is_present & is_present[:, None]
        neighbors.append(Surface(points, normals, is_drawn, shape.is_two_sided))
    for neighbor, stands_on_floor in zip(neighbors, is_beside, strict=True):
        heights = neighbor.points[..., 2]
        heights += ((floor_height - heights.amin(1)) * stands_on_floor)[:, None]
    return Surface(*(torch.cat(parts, 1) for parts in zip(*neighbors, strict=True))), floor_height


def render_surface(surface: Surface, positions: Tensor, size: int) -> Tensor:
    """Return (batch, views, size, size) depths from (batch, views, 3) `positions`, or `NO_HIT`."""
    pixel_size, images = IMAGE_WIDTH / size, []
    for position in positions.unbind(1):
        rays = functional.normalize(position, dim=1)[:, None]
        cosines = surface.normals @ rays.mT
        outward = (surface.normals - cosines * rays) * ~surface.is_two_sided[..., None]
        points = surface.points - SPLAT_BIAS * pixel_size * outward
        projection = project_points(points, position, pixel_size, size)
        is_drawn = surface.is_present & ((cosines[..., 0] > -0.3) | surface.is_two_sided)
        is_drawn &= torch.maximum(projection.u.abs(), projection.v.abs()) < IMAGE_WIDTH / 2
        images.append(encoding.render_depth(projection, is_drawn, size).view(-1, size, size))
    return dilate_images(-dilate_images(-torch.stack(images, 1)))  # fills between the points


def sample_views(views: DepthViews, parameters: ViewParameters, points: Tensor) -> list[Tensor]:
    """Return the (batch, views, n) clearance, coverage and `is_inside` at (batch, n, 3) points."""
    size, samples = views.depths.shape[3], []
    for index, position in enumerate(parameters.positions.unbind(1)):
        moved = points - parameters.pose_errors[:, index, None]
        pixel, depth, u, v = project_points(moved, position, IMAGE_WIDTH / size, size)
        coordinates = torch.stack([u, v], 2)[:, None] * (2 / IMAGE_WIDTH)
        depths, masks, is_inside = (images[:, index] for images in views[:3])
        coverage = functional.grid_sample(masks[:, None], coordinates, align_corners=False)
        depths, is_inside = (image.flatten(1).gather(1, pixel) for image in (depths, is_inside))
        samples.append((depths - depth, coverage.flatten(1), is_inside))
    return [torch.stack(values, 1) for values in zip(*samples, strict=True)]
