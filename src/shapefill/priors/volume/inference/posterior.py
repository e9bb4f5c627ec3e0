"""The posterior mean of a scan's occupancy, and samples from the posterior."""

from dataclasses import replace
from functools import partial

import numpy as np
from numpy.random import Generator
from scipy import ndimage
from scipy.special import softmax

from shapefill.completion.preprocessing import NormalizedCloud
from shapefill.diffusion.solver import build_karras_sigmas, sample_dpmpp_2m
from shapefill.geometry.arrays import Array
from shapefill.geometry.transforms import (
    build_similarity,
    get_rotation,
    get_scale,
    transform_points,
)
from shapefill.geometry.views import sample_image
from shapefill.parallel import map_in_threads
from shapefill.priors.volume.inference.frames import (
    MIRRORS,
    UP_ROTATIONS,
    GridFrame,
    build_initial_frame,
    fit_frame,
)
from shapefill.priors.volume.inference.occupancy import Occupancy, create_denoiser, predict_mean
from shapefill.priors.volume.inference.viewpoint import estimate_sensor
from shapefill.priors.volume.model.denoiser import VolumeDenoiser, get_sigma_scale

UP_TEMPERATURE = 0.05  # of the expected IoU, which weights the hypotheses of up
SHIFTS = np.array([[0, 0, 0], [1, 0, 1], [-1, 1, 0], [0, -1, -1], [0, 0, 0], [0, 0, 0]])  # voxels
MIN_FLOOR_GAIN = 0.03  # of the expected IoU, by which a plane's normal must beat each other up
MIN_CONTACT_FRACTION = 0.03  # of a scan's points, near a plane that it certainly stands on
PROBE_DEPTH = 0.4  # RMS radii
SAMPLE_STEPS, MAX_SIGMA, MIN_SIGMA = 8, 100.0, 2.0


def infer_mean(
    network: VolumeDenoiser, cloud: NormalizedCloud
) -> tuple[NormalizedCloud, Occupancy]:
    """Return `cloud` with the hints that conditioned it, and its posterior mean.

    The first pass runs on a grid around the scan. Each later pass runs on the axes and the box of
    the previous prediction.
    """
    has_support = network.has_view_inputs and is_near_support(cloud)
    cloud = cloud if has_support else replace(cloud, support_plane=None)
    frame = build_initial_frame(cloud.points, cloud.hints, cloud.support_plane)
    for _ in range(2):
        mean = predict_mean(network, cloud, frame)
        frame = refit_frame(cloud, mean)
    cloud, frame = drop_wall_hints(network, add_estimated_sensor(cloud, mean), frame)
    if not network.has_two_grids:
        return cloud, predict_ensemble(network, cloud, frame)
    if not frame.is_upright:
        frame = refit_frame(cloud, predict_ensemble(network, cloud, frame))
    return cloud, predict_mean(network, cloud, frame, network.grid_size)


def is_near_support(cloud: NormalizedCloud) -> bool:
    """Return False if `cloud` has no plane, or a mask shows that the object ends well above it."""
    if (plane := cloud.support_plane) is None:
        return False
    heights = plane.compute_heights(cloud.points)
    is_lowest = heights <= np.quantile(heights, 0.1)
    probes = cloud.points[is_lowest & (heights > 2 * PROBE_DEPTH)] - PROBE_DEPTH * plane.normal
    probes = transform_points(np.linalg.inv(cloud.frame), probes)
    for view in cloud.views:
        if view.mask is None:
            continue
        pixels, is_inside, clearances = view.sample_rays(probes)
        is_exposed = is_inside & (clearances * get_scale(cloud.frame) > -2 * PROBE_DEPTH)
        if np.sum(is_exposed & ~sample_image(view.mask, pixels)) > 0.5 * is_lowest.sum():
            return False
    return True


def drop_wall_hints(
    network: VolumeDenoiser, cloud: NormalizedCloud, frame: GridFrame
) -> tuple[NormalizedCloud, GridFrame]:
    """Return `cloud` and `frame` without an inferred up, if that is a wall's normal."""
    if not cloud.is_up_inferred or cloud.views:  # a camera's own up has chosen the plane
        return cloud, frame
    plane, unhinted = cloud.support_plane, replace(cloud, support_plane=None)
    near_fraction = np.mean(plane.compute_heights(cloud.points) < PROBE_DEPTH / 2) if plane else 0
    if near_fraction > MIN_CONTACT_FRACTION:
        return cloud, frame
    rotations = [np.eye(3), *UP_ROTATIONS[UP_ROTATIONS[:, 2, 2] == 0]]
    frames = [GridFrame(build_similarity(r) @ frame.to_grid, True, True) for r in rotations]
    members = map_in_threads(partial(predict_mean, network, unhinted), frames)
    scores = [member.expected_iou for member in members]
    if scores[0] > max(scores[1:]) + MIN_FLOOR_GAIN:
        return cloud, frame
    return unhinted, frames[1 + int(np.argmax(scores[1:]))]


def refit_frame(cloud: NormalizedCloud, mean: Occupancy) -> GridFrame:
    return fit_frame(mean.frame, mean.probability, mean.up, cloud.hints)


def add_estimated_sensor(cloud: NormalizedCloud, mean: Occupancy) -> NormalizedCloud:
    """Return `cloud` with a sensor, if it had none and one viewpoint explains it."""
    if cloud.hints.sensor is not None or cloud.views:
        return cloud
    direction = mean.sensor_direction @ get_rotation(mean.frame.to_grid)
    sensor = estimate_sensor(cloud.uniform_points, direction)
    return replace(cloud, hints=cloud.hints._replace(sensor=sensor))


def predict_ensemble(
    network: VolumeDenoiser, cloud: NormalizedCloud, frame: GridFrame
) -> Occupancy:
    """Average the predictions for mirror images of `frame` or, if up is unknown, for each axis up.

    The result is in the frame of the member that leaves the network most certain.
    """
    symmetries = MIRRORS if frame.is_upright else UP_ROTATIONS
    # The network works on blocks of voxels, whose borders leave ridges unless they move.
    pairs = list(zip(symmetries, SHIFTS * frame.is_upright, strict=False))
    motions = [build_similarity(m, 1.0, m @ s * 2 / network.framing_grid_size) for m, s in pairs]
    frames = [GridFrame(motion @ frame.to_grid, True, True) for motion in motions]
    members = list(map_in_threads(partial(predict_mean, network, cloud), frames))
    scores = np.array([member.expected_iou for member in members]) * (not frame.is_upright)
    weights, best = softmax(scores / UP_TEMPERATURE).astype(np.float32), int(scores.argmax())
    grids = []
    for member, (matrix, shift) in zip(members, pairs, strict=True):
        to_best = symmetries[best] @ matrix.T
        permuted = (permute_grid(grid, to_best) for grid in (member.probability, member.quantile))
        grids.append([ndimage.shift(grid, -shift, order=0, mode="nearest") for grid in permuted])
    probability, quantile = np.tensordot(weights, grids, 1)
    return members[best]._replace(probability=probability, quantile=quantile)


def permute_grid(grid: Array, matrix: Array) -> Array:
    """Return the (n, n, n) `grid` moved by a (3, 3) signed permutation about its center."""
    axes = np.abs(matrix).argmax(axis=1)
    return np.flip(grid.transpose(axes), tuple(np.flatnonzero(matrix.sum(axis=1) < 0)))


def sample_occupancy(
    network: VolumeDenoiser,
    cloud: NormalizedCloud | None,
    frame: GridFrame,
    mean: Array | float,
    rng: Generator,
) -> Array:
    """Return one (n, n, n) sample given `cloud`, starting from the posterior `mean` plus noise."""
    scale = get_sigma_scale(network.grid_size)
    sigmas = build_karras_sigmas(SAMPLE_STEPS, MAX_SIGMA * scale, MIN_SIGMA * scale)
    noise = rng.standard_normal((1, *(network.grid_size,) * 3))
    noisy = (2 * mean + sigmas[0] * noise).astype(np.float32)
    return sample_dpmpp_2m(create_denoiser(network, cloud, frame), noisy, sigmas)[0] / 2
