"""The dimensions of one vertebra, from its SDF. +X is roughly anterior and +Z superior."""

import numpy as np
from scipy import ndimage

from shapefill.geometry.arrays import Array, Points
from shapefill.geometry.surfaces import ScalarGrid, sample_zero_level

MEASUREMENT_EXPONENTS = {"volume": 3, "body_height": 1, "body_width": 1, "canal_width": 1}
"""The power of length in each measurement's unit."""

CORE_DEPTH_FRACTION = 0.65  # of the greatest depth below the surface; only the body is that deep
# Lengths are in cube roots of the vertebra's volume, about 39 mm.
RAY_DISTANCES = np.linspace(0, 0.9, 46)
RAY_OFFSETS = np.array([-0.08, 0, 0.08])  # of the parallel chords that are averaged
CANAL_DEPTHS = np.linspace(0.04, 0.28, 7)  # behind the body's posterior wall
CANAL_HEIGHTS = np.linspace(-0.15, 0.4, 12)  # above the body's center
MAX_CANAL_HALF_WIDTH = 0.6


def cast_rays(sdf: ScalarGrid, origins: Points, direction: Array, size: float) -> Array:
    """Return the (...,) distances from (..., 3) `origins` to the first sign change, or NaN."""
    distances = size * RAY_DISTANCES
    cells = (origins[..., None, :] + distances[:, None] * direction - sdf.origin) / sdf.spacing
    values = ndimage.map_coordinates(
        sdf.values, np.moveaxis(cells, -1, 0), order=1, cval=sdf.spacing
    )
    has_crossed = (values < 0) != (values[..., :1] < 0)
    indices = has_crossed.argmax(axis=-1)[..., None]
    before, after = (np.take_along_axis(values, i, -1)[..., 0] for i in (indices - 1, indices))
    overshoot = distances[1] * np.abs(after) / (np.abs(after - before) + 1e-12)
    return np.where(has_crossed.any(axis=-1), distances[indices[..., 0]] - overshoot, np.nan)


def compute_body_frame(sdf: ScalarGrid, size: float) -> tuple[Array, Array]:
    """Return the body's (3,) center, and its anterior, left and superior axes as (3, 3) rows."""
    depths = ndimage.distance_transform_edt(sdf.values < 0)
    core = np.argwhere(depths > CORE_DEPTH_FRACTION * depths.max())
    center = core.mean(axis=0) * sdf.spacing + sdf.origin
    points, normals = sample_zero_level(sdf)
    offsets, superior = points - center, np.array([0.0, 0, 1])
    for _ in range(3):  # the mean normal of the endplates
        cosines = normals @ superior
        is_endplate = np.linalg.norm(np.cross(offsets, superior), axis=1) < 0.4 * size
        superior = 1e-6 * superior + (np.sign(cosines) * is_endplate * (cosines**2 > 0.5)) @ normals
        superior /= np.linalg.norm(superior)
    left = np.cross(superior, [1e-6 * size, 0, 0] - offsets.mean(axis=0))
    left /= np.linalg.norm(left)
    return center, np.array([np.cross(left, superior), left, superior])


def measure_canal_width(sdf: ScalarGrid, center: Array, axes: Array, size: float) -> float:
    """Return the interpedicular distance: the canal's widest chord, at its narrowest height."""
    anterior, left, superior = axes
    wall = center - anterior * np.nan_to_num(cast_rays(sdf, center[None], -anterior, size)[0])
    origins = wall + size * (
        CANAL_HEIGHTS[:, None, None] * superior - CANAL_DEPTHS[:, None] * anterior
    )
    sides = np.array([cast_rays(sdf, origins, sign * left, size) for sign in (1, -1)])
    is_bounded = (sides < MAX_CANAL_HALF_WIDTH * size).all(axis=0)
    cells = np.moveaxis((origins - sdf.origin) / sdf.spacing, -1, 0)
    is_bounded &= ndimage.map_coordinates(sdf.values, cells, order=1) > 0
    counts = is_bounded.sum(axis=1)
    widths = np.where(is_bounded, sides.sum(axis=0), 0).max(axis=1)
    return float(widths[counts == counts.max()].min()) if counts.any() else np.nan


def measure_vertebra(sdf: ScalarGrid | None) -> Array:
    """Return the (4,) measurements of MEASUREMENT_EXPONENTS; NaN for one that is undefined.

    The body's height and width are chords through its center: between the endplates, and from
    left to right.
    """
    if sdf is None or sdf.values.min() >= 0:
        return np.full(len(MEASUREMENT_EXPONENTS), np.nan)
    volume = np.clip(0.5 - sdf.values / sdf.spacing, 0, 1).sum(dtype=float) * sdf.spacing**3
    size = float(np.cbrt(volume))
    center, axes = compute_body_frame(sdf, size)
    origins = center + size * RAY_OFFSETS[:, None] * axes[0]
    height, width = (
        np.mean(cast_rays(sdf, origins, axis, size) + cast_rays(sdf, origins, -axis, size))
        for axis in (axes[2], axes[1])
    )
    return np.array([volume, height, width, measure_canal_width(sdf, center, axes, size)])
