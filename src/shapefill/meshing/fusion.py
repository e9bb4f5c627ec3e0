"""Fitting a solid's signed distance field to the scan. Points and lengths are in voxels."""

from dataclasses import replace

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from shapefill.geometry.arrays import Array
from shapefill.geometry.planes import Plane
from shapefill.geometry.triangles import normalize_vectors
from shapefill.meshing import fields
from shapefill.meshing.fields import MIN_HALF_THICKNESS, VoxelSolid, mask_voxels_near, sample_field
from shapefill.meshing.scan_surface import ScanSurface

NOISE_DEVIATIONS = 3.0
WARP_SIGMA = 2.2  # the distance over which the warp is smooth
MAX_WARP = 3.5  # the warp ignores scan points that are farther from the surface
MIN_PART_HEIGHT = MIN_HALF_THICKNESS + 0.3
NOISE_FACTOR = 15  # the largest errors of a scan over its local RMS noise
PART_BASE_RADIUS = 4  # of the scan points that connect a missing part to the solid
MAX_SPACING = 4.0  # sparser scan points add no material
MAX_CARVING_DEPTH = 6  # the space in front of a scanned surface is empty up to this distance
BLEND_WIDTH = 2.5  # beyond the edge of the scan
CONTACT_HEIGHT = 1.5  # an underside this close to the support plane rests on it
# What each winding number adds to a prediction that saturates at about ±1. None fills a cavity of
# which the prior is certain.
WINDING_NUMBERS, WINDING_OFFSETS = (-0.3, 0.0, 0.25, 0.6), (1.2, 0.2, 0.0, -0.85)


def build_field(
    solid: VoxelSolid, surface: ScanSurface, plane: Plane | None, has_normals: bool
) -> Array:
    """Return the signed distance to `solid`, fused with the scan's `surface` and cut at `plane`."""
    if (field := solid.exact) is None:
        prediction = correct_prediction(solid, surface) if has_normals else solid.prediction
        field = fields.erode_solid(prediction, solid.dilation)
    if solid.noise:  # only what exceeds the noise moves the surface, and only smoothly
        tolerance = NOISE_DEVIATIONS * solid.noise
        normals = fields.sample_gradient(field, surface.points)
        shifts = sample_field(field, surface.points).clip(-tolerance, tolerance)
        points = surface.points - shifts[:, None] * normalize_vectors(normals)
        surface = replace(surface, points=points, confidences=0 * shifts)
    field = warp_to_scan(field, surface)
    if plane is None:
        return add_missing_parts(impose_oriented_scan(field, surface), surface)

    # The section at `CONTACT_HEIGHT` is extruded down through the plane.
    (i, j, k), (x, y, z) = np.ix_(*map(np.arange, field.shape)), plane.normal
    heights = (x * i + y * j - plane.offset).astype(np.float32) + (z * k).astype(np.float32)
    band = (heights < CONTACT_HEIGHT) & (heights > -2)
    above = np.argwhere(band) + (CONTACT_HEIGHT - heights[band])[:, None] * plane.normal
    extended = field.copy()
    extended[band] = field[band].clip(max=sample_field(field, above))
    # A scanned surface at the plane, such as the bottom of a bowl, needs material under it.
    lifts = np.clip(MIN_HALF_THICKNESS + 0.5 - plane.compute_heights(surface.points), 0, None)
    lifted = replace(surface, points=surface.points + lifts[:, None] * plane.normal)
    return np.maximum(add_missing_parts(impose_oriented_scan(extended, lifted), lifted), -heights)


def correct_prediction(solid: VoxelSolid, surface: ScanSurface) -> Array:
    """Return `solid.prediction`, corrected by the scan's orientation where it is uncertain.

    The generalized winding number (Jacobson et al. 2013) of a partial scan is near 1 where the
    backs of its faces surround a point, near 0 far from it, and negative in front of it.
    """
    import igl

    shape, cell_size = solid.prediction.shape, 4.0
    cells = np.indices(np.array(shape) // int(cell_size) + 2) * cell_size
    points = surface.points + solid.dilation * surface.normals
    areas, queries = surface.confidences * surface.areas + 1e-9, cells.reshape(3, -1).T
    numbers = igl.fast_winding_number(points, surface.normals, areas, queries, 0, 1.5)
    offsets = np.interp(numbers, WINDING_NUMBERS, WINDING_OFFSETS).reshape(cells.shape[1:])
    offsets = fields.resample_field(offsets, [np.arange(size) / cell_size for size in shape])
    return solid.prediction + np.clip(solid.uncertainty / 2, 0, 1) * offsets


def warp_to_scan(field: Array, surface: ScanSurface) -> Array:
    """Return `field`, displaced towards the scan by a smooth vector field.

    A displacement moves both sides of a thin part, where an offset of the values would erase it.
    """
    residuals = sample_field(field, surface.points)
    is_near = np.abs(residuals) < MAX_WARP
    if not is_near.any():
        return field
    points, normals = surface.points[is_near], surface.normals[is_near]
    slopes = np.einsum("ij,ij->i", fields.sample_gradient(field, points), normals)
    displacements = (residuals[is_near] * np.clip(1.5 * slopes, -1, 1))[:, None] * normals
    warp = fields.extend_values(points, displacements, field.shape, WARP_SIGMA)
    band = (np.abs(field) < MAX_WARP + 1) & (np.abs(warp).sum(axis=0) > 0.01)
    warped = field.copy()
    warped[band] = sample_field(field, np.argwhere(band) - warp[:, band].T)
    return warped


def impose_oriented_scan(field: Array, surface: ScanSurface) -> Array:
    """Return `field` with its zero level on the scan: empty in front of it, and solid behind."""
    is_used = (surface.confidences > 0) & (surface.spacings < MAX_SPACING)
    if not is_used.any():
        return field
    band = mask_voxels_near(surface.points[is_used], field.shape, MAX_CARVING_DEPTH)
    seeds = fields.round_to_voxels(surface.points, field.shape)
    nearest = fields.find_nearest_seeds(seeds, field.shape)[band]
    offsets = (np.argwhere(band) - surface.points[nearest]).astype(np.float32)
    heights = np.einsum("ij,ij->i", offsets, surface.normals.astype(np.float32)[nearest])
    lateral_distances = np.sqrt((np.einsum("ij,ij->i", offsets, offsets) - heights**2).clip(0))
    excesses = lateral_distances - 0.8 * surface.spacings[nearest] - 0.3 * np.abs(heights)
    weights = np.clip(1 - excesses / BLEND_WIDTH, 0, 1) * (surface.confidences * is_used)[nearest]
    weights *= np.clip((MAX_CARVING_DEPTH - np.abs(heights)) / 2, 0, 1)
    values = field[band]
    target = np.maximum(heights, np.minimum(values, -heights - 2 * MIN_HALF_THICKNESS - 0.6))
    imposed = field.copy()
    imposed[band] = values + weights**2 * (3 - 2 * weights) * (target - values)
    return ndimage.gaussian_filter(imposed, 0.5, truncate=2)


def add_missing_parts(field: Array, surface: ScanSurface) -> Array:
    """Return the union of `field` and a thin shell around the scan points that lie outside it.

    A part's minimum height above `field` increases with `surface.noise`, to exclude outliers.
    """
    is_dense = surface.spacings < min(MAX_SPACING, 4 * np.median(surface.spacings))
    distances = sample_field(field, surface.points)
    min_height = min(MIN_PART_HEIGHT + NOISE_FACTOR * surface.noise, MAX_WARP)
    is_distant = is_dense & (distances > min_height)
    if not is_distant.any():
        return field
    is_near_part = mask_voxels_near(surface.points[is_distant], field.shape, PART_BASE_RADIUS)
    is_missing = is_dense & (distances > MIN_PART_HEIGHT)
    is_missing &= is_near_part[tuple(fields.round_to_voxels(surface.points, field.shape).T)]
    voxels = np.argwhere(mask_voxels_near(surface.points[is_missing], field.shape, 3))
    # The nearest point of the surface is interpolated between its samples.
    count = min(6, len(surface.points))
    distances, neighbors = KDTree(surface.points).query(voxels, range(1, count + 1))
    bandwidths = 0.7 * np.maximum(surface.spacings[neighbors[:, :1]], 1)
    weights = np.exp(-0.5 * (distances**2 - distances[:, :1] ** 2) / bandwidths**2)
    weights /= weights.sum(axis=1, keepdims=True)
    centers = np.einsum("nk,nki->ni", weights, surface.points[neighbors])
    shell = np.linalg.norm(voxels - centers, axis=1) - MIN_HALF_THICKNESS - 0.2
    merged = field.copy()
    merged[tuple(voxels.T)] = field[tuple(voxels.T)].clip(max=shell)
    return merged
