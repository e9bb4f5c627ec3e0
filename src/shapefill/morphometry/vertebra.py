"""The frame and the dimensions of one vertebra, from its SDF."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from shapefill.geometry.arrays import Array, Points
from shapefill.geometry.shape import Shape
from shapefill.geometry.surfaces import ScalarGrid, sample_zero_level
from shapefill.geometry.triangles import compute_area_normals

MEASUREMENT_EXPONENTS = {"volume": 3, "body_height": 1, "body_width": 1, "canal_width": 1}
"""The power of length in each measurement's unit."""

CORE_DEPTH_FRACTION = 0.65  # of the greatest depth below the surface; only the body is that deep
# Lengths are in cube roots of the vertebra's volume, about 39 mm.
RAY_DISTANCES = np.linspace(0, 0.9, 46)
RAY_OFFSETS = np.array([-0.08, 0, 0.08])  # of the parallel chords that are averaged
CANAL_DEPTHS = np.linspace(0.04, 0.28, 7)  # behind the body's posterior wall
CANAL_HEIGHTS = np.linspace(-0.15, 0.4, 12)  # above the body's center
MAX_CANAL_HALF_WIDTH = 0.6


@dataclass(frozen=True, eq=False)
class Vertebra:
    """One vertebra, with the frame of its body."""

    sdf: ScalarGrid
    volume: float
    surface: Points
    core: Points  # the body's deepest voxels
    axes: Array  # (3, 3) rows: anterior, left and superior

    @property
    def size(self) -> float:
        return float(np.cbrt(self.volume))

    @property
    def center(self) -> Array:
        return self.core.mean(axis=0)

    @property
    def local_surface(self) -> Points:
        """`surface` along `axes` from the body's center, in units of `size`."""
        return (self.surface - self.center) @ self.axes.T / self.size

    @property
    def wall_distance(self) -> float:
        """From the body's center to its posterior wall."""
        return float(np.nan_to_num(self.cast_rays(self.center[None], -self.axes[0])[0]))

    def sample_sdf(self, points: Points) -> Array:
        cells = np.moveaxis((points - self.sdf.origin) / self.sdf.spacing, -1, 0)
        return ndimage.map_coordinates(self.sdf.values, cells, order=1, cval=self.sdf.spacing)

    def cast_rays(self, origins: Points, direction: Array) -> Array:
        """Return the (...,) distances from (..., 3) `origins` to the first sign change, or NaN."""
        distances = self.size * RAY_DISTANCES
        values = self.sample_sdf(origins[..., None, :] + distances[:, None] * direction)
        has_crossed = (values < 0) != (values[..., :1] < 0)
        indices = has_crossed.argmax(axis=-1)[..., None]
        before, after = (np.take_along_axis(values, i, -1)[..., 0] for i in (indices - 1, indices))
        overshoot = distances[1] * np.abs(after) / (np.abs(after - before) + 1e-12)
        return np.where(has_crossed.any(axis=-1), distances[indices[..., 0]] - overshoot, np.nan)


def compute_part_volumes(shape: Shape) -> dict[int, float]:
    """Return the volume of each label's voxels, or of its closed surface."""
    labels = shape.fields["label"].astype(int)
    if shape.faces is None:
        assert shape.image
        volumes = np.bincount(labels) * np.linalg.det(shape.image.affine)
    else:
        corners = (shape.points - shape.points.mean(axis=0, dtype=float))[shape.faces]
        cones = (compute_area_normals(corners) * corners[:, 0]).sum(axis=1) / 3
        volumes = np.bincount(labels[shape.faces[:, 0]], cones)
    return {label: abs(float(volume)) for label, volume in enumerate(volumes) if volume}


def fit_vertebra(sdf: ScalarGrid, volume: float, up: Array) -> Vertebra:
    """Return the vertebra of a nonempty `sdf`. The unit vector `up` is roughly superior."""
    depths = ndimage.distance_transform_edt(np.pad(sdf.values < 0, 1))[1:-1, 1:-1, 1:-1]
    core = np.argwhere(depths > CORE_DEPTH_FRACTION * depths.max()) * sdf.spacing + sdf.origin
    points, normals = sample_zero_level(sdf)
    offsets, superior, size = points - core.mean(axis=0), up, np.cbrt(volume)
    for _ in range(3):  # the mean normal of the endplates
        cosines = normals @ superior
        is_endplate = np.linalg.norm(np.cross(offsets, superior), axis=1) < 0.4 * size
        superior = 1e-6 * superior + (np.sign(cosines) * is_endplate * (cosines**2 > 0.5)) @ normals
        superior /= np.linalg.norm(superior)
    left = np.cross(superior, [1e-6 * size, 0, 0] - offsets.mean(axis=0))
    left /= np.linalg.norm(left)
    return Vertebra(sdf, volume, points, core, np.array([np.cross(left, superior), left, superior]))


def measure_canal_width(vertebra: Vertebra) -> float:
    """Return the interpedicular distance: the canal's widest chord, at its narrowest height."""
    (anterior, left, superior), size = vertebra.axes, vertebra.size
    offsets = CANAL_HEIGHTS[:, None, None] * superior - CANAL_DEPTHS[:, None] * anterior
    origins = vertebra.center - vertebra.wall_distance * anterior + size * offsets
    sides = np.array([vertebra.cast_rays(origins, sign * left) for sign in (1, -1)])
    is_bounded = (sides < MAX_CANAL_HALF_WIDTH * size).all(axis=0)
    is_bounded &= vertebra.sample_sdf(origins) > 0
    counts = is_bounded.sum(axis=1)
    widths = np.where(is_bounded, sides.sum(axis=0), 0).max(axis=1)
    return float(widths[counts == counts.max()].min()) if counts.any() else np.nan


def measure_vertebra(vertebra: Vertebra) -> dict[str, float]:
    """Return those of the measurements in MEASUREMENT_EXPONENTS that are defined.

    The body's height and width are chords through its center: between the endplates, and from
    left to right.
    """
    anterior, left, superior = vertebra.axes
    origins = vertebra.center + vertebra.size * RAY_OFFSETS[:, None] * anterior
    height, width = (
        np.mean(vertebra.cast_rays(origins, axis) + vertebra.cast_rays(origins, -axis))
        for axis in (superior, left)
    )
    values = vertebra.volume, height, width, measure_canal_width(vertebra)
    return {k: float(v) for k, v in zip(MEASUREMENT_EXPONENTS, values, strict=True) if v > 0}
