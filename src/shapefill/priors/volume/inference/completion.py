"""From predicted occupancy to the solids that the pipeline meshes."""

from dataclasses import replace

import numpy as np
from scipy import ndimage

from shapefill.completion.preprocessing import NormalizedCloud
from shapefill.completion.result import Completion
from shapefill.completion.solid import SolidEstimate
from shapefill.geometry.arrays import Array
from shapefill.geometry.surfaces import ScalarGrid
from shapefill.geometry.transforms import build_similarity, compute_unit_frame, transform_points
from shapefill.priors.volume.config import SURFACE_OFFSET, VolumePrior
from shapefill.priors.volume.inference.frames import CUBE_ROTATIONS
from shapefill.priors.volume.inference.occupancy import Occupancy, sample_views

PEAK_WINDOW = 0.16  # of the grid's side
MIN_PEAK = 0.5
MIN_INLIER_PROBABILITY = 0.2
OCCUPANCY_RAMP = 2.0  # voxels over which the training target falls from 1 to 0
DEPTH_BIAS = 1.0  # from real depth frames, the hidden side is predicted too thin


def build_completion(
    prior: VolumePrior,
    cloud: NormalizedCloud,
    mean: Occupancy,
    probability: Array,
    samples: list[Completion],
) -> Completion:
    """Return the solid of `probability`, which is `mean`'s own or a sample in its frame."""
    if cloud.views and not prior.architecture.get("has_view_inputs"):
        # The solid is dilated, so it may reach a little way into free space.
        clearances = sample_views(cloud, mean.frame, len(probability))[0]
        is_free = (clearances > 1).any(axis=0).reshape(probability.shape)
        probability = np.where(ndimage.minimum_filter(is_free, 3), 0, probability)
    intercept, slope = prior.metadata.uncertainty_weights
    to_scan = np.linalg.inv(mean.frame.to_grid @ cloud.frame)
    uncertainty = np.exp(intercept) * mean.quantile**slope
    solid = build_solid(probability, uncertainty, to_scan, DEPTH_BIAS if cloud.views else 0)
    if cloud.hints.sensor is not None:
        sensor = transform_points(np.linalg.inv(cloud.frame), cloud.hints.sensor)[0]
        solid = replace(solid, sensor=sensor)
    centers = np.argwhere(solid.sdf.values <= 0) * solid.sdf.spacing + solid.sdf.origin
    pose = to_scan @ np.linalg.inv(compute_unit_frame(centers)) if len(centers) > 1 else to_scan
    if cloud.hints.initial_pose is not None:  # it names the axes, which then do not jump
        relative = np.linalg.solve(cloud.frame @ pose, cloud.hints.initial_pose)[:3, :3]
        pose = pose @ build_similarity(max(CUBE_ROTATIONS, key=lambda r: np.sum(r * relative)))
    return Completion(None, pose, compute_fit(cloud, mean), samples, solid=solid)


def normalize_peaks(probability: Array) -> Array:
    """Return `probability` over its local maximum.

    A thin part of uncertain position has a low probability everywhere, and would vanish at 0.5.
    """
    peaks = ndimage.maximum_filter(probability, round(PEAK_WINDOW * len(probability)) | 1)
    min_peak = np.clip(probability.max(), 1e-6, MIN_PEAK)
    return probability / np.maximum(ndimage.uniform_filter(peaks, 3), min_peak)


def build_solid(
    probability: Array, uncertainty: Array, pose: Array, bias: float = 0
) -> SolidEstimate:
    """Return the solid of an (n, n, n) `probability`, whose `uncertainty` is in voxels.

    `bias` is added to the logits, except where they are as steep as at a certain surface.
    """
    voxel_size, probability = 2 / len(probability), normalize_peaks(probability)
    flatness = (1 - OCCUPANCY_RAMP * np.linalg.norm(np.gradient(probability), axis=0)).clip(0)
    probability += bias * flatness * probability * (1 - probability)
    origin = np.full(3, voxel_size / 2 - 1)
    sdf = (0.5 - probability) * OCCUPANCY_RAMP
    sdf, uncertainty = ((grid * voxel_size).astype(np.float32) for grid in (sdf, uncertainty))
    return SolidEstimate(
        ScalarGrid(sdf, origin, voxel_size),
        SURFACE_OFFSET * voxel_size,
        ScalarGrid(uncertainty, origin, voxel_size),
        pose,
    )


def compute_fit(cloud: NormalizedCloud, mean: Occupancy) -> float:
    """Return the fraction of the scan that the solid holds, times the solid's expected IoU."""
    is_inlier = mean.sample(cloud.uniform_points) > MIN_INLIER_PROBABILITY
    return float(is_inlier.mean() * mean.expected_iou)
