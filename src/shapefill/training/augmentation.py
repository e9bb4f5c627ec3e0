"""Random deformations and simulated partial scans of (n, 3) training clouds.

Clouds are in a prior's frame: +Z is up, the radius is about 1, and any mirror plane is y = 0.
"""

import numpy as np
from numpy.random import Generator
from scipy.spatial.transform import Rotation

from shapefill.geometry.arrays import Array, Points
from shapefill.geometry.transforms import MIRROR, build_similarity
from shapefill.simulation import visibility

SLICE_COUNT, SLICE_RESOLUTION = 8, 8


def normalize_to_unit_box(cloud: Points) -> Points:
    """Scale each axis of `cloud` so that its bounding box is [0, 1]³."""
    return (cloud - cloud.min(axis=0)) / np.maximum(np.ptp(cloud, axis=0), 1e-6)


def compute_cross_sections(cloud: Points) -> Array:
    """Return the (8, 64) boolean occupancy of the horizontal slices of `cloud`."""
    resolution = np.array([SLICE_RESOLUTION, SLICE_RESOLUTION, SLICE_COUNT])
    x, y, z = np.minimum(normalize_to_unit_box(cloud) * resolution, resolution - 1).astype(int).T
    occupancy = np.zeros((SLICE_COUNT, SLICE_RESOLUTION**2), dtype=bool)
    occupancy[z, x * SLICE_RESOLUTION + y] = True
    return occupancy


def splice_clouds(base: Points, top: Points, slice_index: int) -> Points:
    """Join `base`, below the middle of slice `slice_index`, to `top`, scaled to the same box."""
    lower, extents = base.min(axis=0), np.ptp(base, axis=0)
    height = lower[2] + extents[2] * (slice_index + 0.5) / SLICE_COUNT
    top = lower + normalize_to_unit_box(top) * extents
    is_below, is_above = base[:, 2] < height, top[:, 2] >= height
    return np.concatenate([base[is_below], top[is_above]])


def warp_cloud(cloud: Points, rng: Generator) -> Points:
    """Scale, taper and shear `cloud`, preserving its symmetry in y."""
    x, y, z = cloud.T
    scales = np.exp(rng.normal(0, 0.08, 3)).tolist()
    coefficients = rng.normal(0, 0.08, 5) * (rng.random(5) < 0.5)
    taper_z, taper_x, taper_y, taper_y_along_x, shear = coefficients.tolist()
    warped_x = x * scales[0] * (1 + taper_x * z) + shear * np.maximum(z, 0) ** 2
    warped_y = y * scales[1] * (1 + taper_y * z + taper_y_along_x * x)
    warped_z = z * scales[2] * (1 + 1.5 * taper_z * z)
    return np.stack([warped_x, warped_y, warped_z], axis=1)


def stretch_slabs(cloud: Points, rng: Generator) -> Points:
    """Warp each axis of `cloud` piecewise linearly, preserving its symmetry in y."""
    columns = []
    for axis, column in enumerate(cloud.T):
        offsets = np.abs(column) if axis == 1 else column - column.min()
        knots = np.sort([0, 1, *rng.random(2 if axis == 1 else 3)]) * offsets.max()
        lengths = np.diff(knots, prepend=0) * np.exp(rng.normal(0, 0.22, len(knots)))
        warped_knots = lengths.cumsum() * offsets.max() / (lengths.sum() + 1e-9)
        warped = np.interp(offsets, knots, warped_knots)
        columns.append(np.copysign(warped, column) if axis == 1 else warped + column.min())
    return np.stack(columns, axis=1)


def bend_cloud(cloud: Points, rng: Generator) -> Points:
    """Displace `cloud` by four low-frequency sinusoids, preserving its symmetry in y."""
    half_extents = np.abs(cloud).max(axis=0) + 1e-6
    frequencies = rng.normal(0, 1.6, (3, 4)) / half_extents[:, None]
    phases = rng.uniform(0, 2 * np.pi, 4)
    amplitudes = rng.normal(0, 0.014, (4, 3)) * half_extents
    displacement, mirrored_displacement = (
        np.sin((points @ frequencies + phases).astype(np.float32)) @ amplitudes
        for points in (cloud, cloud * MIRROR)
    )
    return cloud + displacement + mirrored_displacement * MIRROR


def sample_pose_error(rng: Generator) -> Array:
    """Return a (4, 4) similarity near the identity, like the residual error of registration."""
    magnitude = 2.0 if rng.random() < 0.25 else 1.0
    rotation = Rotation.from_rotvec(rng.normal(0, np.radians([0.8, 0.8, 1.5]) * magnitude**1.5))
    translation = rng.normal(0, [0.04, 0.02, 0.035]) * magnitude
    scale = np.exp(rng.normal(-0.01, 0.045 * magnitude))
    return build_similarity(rotation.as_matrix(), scale, translation)


def sample_partial_scan(dense: Points, rng: Generator) -> Points:
    """Return a noisy subset of `dense`, as a random sensor or crop would leave it."""
    mode = rng.choice(["view", "lidar", "cut", "hole"], p=[0.58, 0.12, 0.25, 0.05])
    if mode == "view":
        sensor = visibility.sample_direction(rng, -25, 65) * rng.uniform(2, 5)
        pixel_size, tolerance = rng.uniform([0.035, 0.02], [0.055, 0.05])
        dilation = 0 if rng.random() < 0.1 else 2  # with 0 the far side shows, as through glass
        scan = dense[visibility.mask_visible(dense, sensor, pixel_size, tolerance, dilation)]
        if rng.random() < 0.15:
            normal = visibility.sample_axis(rng)
            scan = scan[visibility.mask_below_plane(scan, normal, rng.uniform(0, 0.3))]
    elif mode == "lidar":
        sensor = visibility.sample_direction(rng, 0, 15) * rng.uniform(3, 12)
        scan = dense[visibility.mask_visible(dense, sensor, 0.045, 0.04)]
        scan = scan[visibility.mask_lidar_rings(scan, sensor, rng.uniform(0.04, 0.12), 0.02)]
    elif mode == "cut":
        normal = visibility.sample_axis(rng) + rng.normal(0, 0.5, 3) * (rng.random() < 0.25)
        scan = dense[visibility.mask_below_plane(dense, normal, rng.uniform(0.1, 0.65))]
    else:
        scan = dense[visibility.mask_outside_ball(dense, rng.choice(dense), rng.uniform(0, 0.4))]
    scan = scan[rng.permutation(len(scan))[: int(np.exp(rng.uniform(np.log(250), np.log(5000))))]]
    scan = scan + rng.normal(0, rng.uniform(0, 0.12) ** 2, scan.shape)
    outliers = rng.uniform(-0.9, 0.9, (rng.integers(1 + len(scan) // 100), 3))
    return np.concatenate([outliers, scan]) if rng.random() < 0.1 else scan
