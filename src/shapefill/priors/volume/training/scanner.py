"""Simulated scans of a batch of scenes: visibility, crops, noise and outliers."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from shapefill.priors.volume.model.encoding import NO_HIT, Projection, project_points, render_depth
from shapefill.priors.volume.training.parameters import (
    CUT_SAMPLE_COUNT,
    HOLE_COUNT,
    MAX_OUTLIER_COUNT,
    VIEW_COUNT,
    CameraParameters,
    CloudBatchParameters,
    CropParameters,
    NoiseParameters,
)
from shapefill.priors.volume.training.resolution import Resolution
from shapefill.priors.volume.training.scene import Scene, apply_matrices

# The first two are at the reference grid.
DEPTH_TOLERANCE, RING_WIDTH = 0.012, 0.015
NEIGHBOR_DEPTH_TOLERANCE = 0.25  # hides the far side where a pixel has no near point
LATERAL_NOISE_RATIO = 0.4
MAX_OUTLIER_FRACTION = 0.04


class Scan(NamedTuple):
    """A noisy copy of each scene point, then `MAX_OUTLIER_COUNT` outliers, in the world frame."""

    points: Tensor  # (batch, n, 3)
    is_valid: Tensor  # (batch, n) the points that the scan contains


def simulate_scan(scene: Scene, parameters: CloudBatchParameters, resolution: Resolution) -> Scan:
    """Return the scan of each scene that `parameters` describe."""
    camera = parameters.camera
    is_in_first_view, depth_errors = simulate_first_view(scene, parameters, resolution)
    is_visible = is_in_first_view | ~camera.is_active[:, :1]
    for view in range(1, VIEW_COUNT):
        is_in_view = mask_visible(scene, camera, view, resolution)[0]
        is_visible = is_visible | (is_in_view & camera.is_active[:, view, None])
    is_valid = crop_scan(scene.points, scene.is_present & is_visible, parameters.crop)

    rays = functional.normalize(scene.points - camera.positions[:, :1], dim=2)
    points = scene.points + rays * depth_errors[..., None]
    scan = Scan(add_noise(points, rays, parameters.noise), is_valid)
    return append_outliers(scan, rays, is_in_first_view, parameters.noise)


def mask_visible(
    scene: Scene, camera: CameraParameters, view: int, resolution: Resolution
) -> tuple[Tensor, Projection]:
    """Return the (batch, n) mask of the points that face camera `view` and pass its depth test."""
    position, map_size = camera.positions[:, view], resolution.depth_map_size
    projection = project_points(scene.points, position, camera.pixel_size[:, None], map_size)
    depth_map = render_depth(projection, scene.is_present, map_size)
    eroded_map = -functional.max_pool2d(-depth_map.view(-1, 1, map_size, map_size), 3, 1, 1)
    directions = functional.normalize(position[:, None] - scene.points, dim=2)
    cosines = (directions * scene.normals).sum(2)
    is_facing = torch.where(scene.is_two_sided, cosines.abs(), cosines) > camera.min_cosine[:, None]
    max_depth = torch.minimum(
        depth_map + DEPTH_TOLERANCE * resolution.voxel_scale,
        eroded_map.flatten(1) + NEIGHBOR_DEPTH_TOLERANCE,
    )
    return is_facing & (projection.depth < max_depth.gather(1, projection.pixel)), projection


def simulate_first_view(
    scene: Scene, parameters: CloudBatchParameters, resolution: Resolution
) -> tuple[Tensor, Tensor]:
    """Return the first camera's `mask_visible`, within its occluder, mask and LiDAR rings.

    The second result is each point's (batch, n) depth error. It is negative where the pixel shows
    the occluder's rim instead, and positive where it mixes the object with its background.
    """
    camera, background = parameters.camera, parameters.background
    map_size = resolution.depth_map_size
    is_visible, projection = mask_visible(scene, camera, 0, resolution)
    shifted_points = scene.points + background.mask_shift[:, None]
    position, pixel_size = camera.positions[:, 0], camera.pixel_size[:, None]
    shifted = project_points(shifted_points, position, pixel_size, map_size)
    silhouette = render_depth(projection, scene.is_object, map_size) < NO_HIT
    is_in_mask = silhouette.gather(1, shifted.pixel) | ~background.has_mask_border[:, None]
    ring_offsets = projection.v.remainder(camera.ring_spacing[:, None])
    is_on_ring = (ring_offsets < RING_WIDTH * resolution.voxel_scale) | ~camera.is_lidar[:, None]
    is_hidden = mask_occluded(projection, camera.occluder, camera.leak_width[:, None])
    coverage = compute_coverage(silhouette, map_size).gather(1, projection.pixel)
    is_measured = (coverage >= camera.min_coverage[:, None]) | ~scene.is_object
    smear = (1 - coverage) * torch.rand_like(coverage) * camera.edge_smear[:, None]
    depth_errors = torch.where(
        mask_occluded(projection, camera.occluder),
        -camera.leak_distance[:, None],
        smear * scene.is_object,
    )
    return is_visible & is_in_mask & is_on_ring & is_measured & ~is_hidden, depth_errors


def compute_coverage(silhouette: Tensor, map_size: int) -> Tensor:
    """Return the fraction of each pixel's 3² neighborhood in the (batch, map_size²) `silhouette`.

    A depth camera matches windows of pixels, so it loses or blurs those with a low coverage.
    """
    dilated = functional.max_pool2d(silhouette.float().view(-1, 1, map_size, map_size), 3, 1, 1)
    closed = -functional.max_pool2d(-dilated, 3, 1, 1)  # sparse points leave empty pixels
    return functional.avg_pool2d(closed, 3, 1, 1).flatten(1)


def mask_occluded(projection: Projection, occluder: Tensor, inset: Tensor | float = 0.0) -> Tensor:
    """Return the (batch, n) mask of the points behind `occluder`, less a rim of width `inset`."""
    u, v, radius = occluder[:, None].unbind(2)
    return (projection.u - u).square() + (projection.v - v).square() < (
        radius - inset
    ).relu().square()


def crop_scan(points: Tensor, is_valid: Tensor, crop: CropParameters) -> Tensor:
    """Return `is_valid` without the cut and the holes, and subsampled to the point count."""
    heights = (points * crop.cut_normal[:, None]).sum(2)
    cut_height = heights[:, :CUT_SAMPLE_COUNT].sort(1).values.gather(1, crop.cut_rank[:, None])
    is_valid = is_valid & ((heights < cut_height) | ~crop.is_cut[:, None])
    for hole in range(HOLE_COUNT):
        squared_distances = (points - points[:, hole, None]).square().sum(2)
        is_valid = is_valid & (squared_distances >= crop.hole_radii[:, hole, None].square())
    ranks = torch.rand_like(heights) * is_valid.sum(1, keepdim=True)
    return is_valid & (ranks < crop.point_count[:, None])


def add_noise(points: Tensor, rays: Tensor, noise: NoiseParameters) -> Tensor:
    """Return `points` with drift, and with ripples and noise mostly along their unit `rays`."""
    phases = apply_matrices(noise.drift_frequencies, points) + noise.drift_phases[:, None]
    drift = phases.sin() * noise.drift_amplitude[:, None, None]
    ripples = (apply_matrices(noise.ripple_frequencies, points) + phases).sin().mean(2, True)
    lateral_errors = LATERAL_NOISE_RATIO * torch.randn_like(points)
    errors = noise.deviation[:, None, None] * (rays * torch.randn_like(ripples) + lateral_errors)
    return points + drift + noise.ripple_amplitude[:, None, None] * ripples * rays + errors


def append_outliers(scan: Scan, rays: Tensor, is_visible: Tensor, noise: NoiseParameters) -> Scan:
    """Add outliers, which alternate between flying pixels behind visible points and clutter."""
    first = slice(MAX_OUTLIER_COUNT)
    offsets = 1.5 * (2 * torch.rand_like(scan.points[:, first]) - 1)
    flying_pixels = scan.points[:, first] + rays[:, first] * 0.3 * offsets[..., :1].square()
    clutter = offsets * noise.outlier_spread[:, None] + noise.outlier_center[:, None]
    ranks = torch.arange(MAX_OUTLIER_COUNT, device=rays.device)
    is_clutter = ranks % 2 == 1
    counts = torch.minimum(noise.outlier_count, MAX_OUTLIER_FRACTION * scan.is_valid.sum(1))
    is_valid = (ranks < counts[:, None]) & (is_clutter | is_visible[:, first])
    outliers = torch.where(is_clutter[:, None], clutter, flying_pixels)
    return Scan(torch.cat([scan.points, outliers], 1), torch.cat([scan.is_valid, is_valid], 1))
