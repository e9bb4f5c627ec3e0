"""The measurements and the prediction that judge a hypothesis, in the frame of the prior's grid."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator
from scipy import ndimage
from scipy.spatial import KDTree

from shapefill.completion.preprocessing import PreprocessedScan
from shapefill.completion.solid import SolidEstimate
from shapefill.geometry.arrays import Array, Points
from shapefill.geometry.planes import Plane
from shapefill.geometry.surfaces import ScalarGrid, sample_zero_level
from shapefill.geometry.transforms import transform_points
from shapefill.geometry.triangles import normalize_vectors
from shapefill.geometry.views import DEPTH_TOLERANCE, View, find_sensors, sample_image
from shapefill.meshing.attributes import sample_uncertainty
from shapefill.meshing.fields import sample_gradient

PATCH_COUNT, RAY_COUNT, FREE_COUNT, PRIOR_COUNT = 1000, 300, 200, 400
DENSE_COUNT, PATCH_SIZE = 2500, 40
SEARCH_STRIDE, MIN_SEARCH_COUNT = 4, 60
# A sensor's whole error over the part of it that one patch shows. A depth camera's is smoother.
NOISE_GAIN, DEPTH_NOISE_GAIN = 2.2, 3.8
MIN_NOISE, MAX_NOISE = 0.15, 0.55  # voxels; the patches of a rougher scan hold the shape's detail
PRIOR_VIOLATION = 0.7  # the weight of a surface outside the prediction
MAX_DEVIATION = 3.0  # voxels, of the prediction, where no view bounds a hypothesis
OCCLUDER_ANGLES = (0.005, 0.009, 0.014)  # radians from a contour; depth is often missing nearer
RAY_STEPS = [np.linspace(-end, end, n, dtype=np.float32) for end, n in ((1.4, 17), (0.14, 7))]
RING = np.exp(2j * np.pi * np.arange(8) / 8)


class Rays(NamedTuple):
    """Rays through the contours of the masks."""

    origins: Points  # the point of each that is nearest to the center of the grid
    directions: Points
    is_silhouette: Array  # False where an occluder or the image's border ends the mask

    def find_tangents(self, compute_sdf: Callable[[Points], Array]) -> Points:
        """Return the point of each ray that is deepest in a solid, or nearest to it."""
        points = self.origins
        for steps in RAY_STEPS:
            candidates = points + steps[:, None, None] * self.directions
            distances = compute_sdf(candidates.reshape(-1, 3)).reshape(len(steps), -1)
            points = candidates[distances.argmin(axis=0), np.arange(len(points))]
        return points


class Evidence(NamedTuple):
    points: Points  # measured, away from the masks' borders, in random order
    normals: Points  # outward, of the first of them
    rays_to_sensor: Points | None  # of the same points
    free_points: Points  # that a ray passed through
    rays: Rays
    prior_points: Points  # on the predicted surface
    prior_deviations: Array
    violations: ScalarGrid  # the residual of a surface that passes through each voxel
    plane: Plane | None  # that the prediction rests on
    scan_noise: float
    noise: float  # that and the error of any hypothesis
    voxel_size: float

    def subsample(self) -> Evidence:
        """Return every few probes, which suffice to compare starts and types."""

        def select_rows(rows: Array) -> Array:
            return rows[:: np.clip(len(rows) // MIN_SEARCH_COUNT, 1, SEARCH_STRIDE)].copy()

        points = select_rows(self.points[: len(self.normals)])
        names = ("normals", "free_points", "prior_points", "prior_deviations")
        arrays: dict[str, Any] = {name: select_rows(getattr(self, name)) for name in names}
        return self._replace(points=points, rays=Rays(*map(select_rows, self.rays)), **arrays)


def collect_evidence(solid: SolidEstimate, sdf: ScalarGrid, scan: PreprocessedScan) -> Evidence:
    """Return the evidence on `solid`, to which `sdf` is the signed distance."""
    to_grid, rng, voxel_size = np.linalg.inv(solid.pose), np.random.default_rng(0), sdf.spacing
    points, views = scan.segmentation.points[: 2 * DENSE_COUNT], scan.cloud.views
    sensors = find_sensors(views, points) if views else solid.sensor
    is_interior = mask_interior_points(points, sensors, views)
    local = transform_points(to_grid, points)[is_interior][:DENSE_COUNT]
    normals, roughness = fit_quadrics(local)
    if len(views) > 1:  # the distance between two views' surfaces is not the noise of either
        is_first = (sensors == np.asarray(sensors)[0]).all(axis=1)
        roughness = fit_quadrics(transform_points(to_grid, points[is_first])[:DENSE_COUNT])[1]
    gain = DEPTH_NOISE_GAIN if views else NOISE_GAIN
    scan_noise = min(gain * roughness, MAX_NOISE * voxel_size)
    noise = float(np.hypot(scan_noise, MIN_NOISE * voxel_size))
    free_points, measured = np.empty((0, 3)), local[: len(normals)]
    if sensors is None:
        outward = sample_gradient(sdf.values, (measured - sdf.origin) / voxel_size, 1.0)
    else:
        rays = (sensors - points)[is_interior][: len(normals)] @ to_grid[:3, :3].T
        outward = normalize_vectors(rays)
        lengths = 3 * noise + rng.exponential(4 * voxel_size, (len(rays), 1))
        free_points = (measured + lengths * outward)[:FREE_COUNT]
    normals *= np.copysign(1, np.einsum("ij,ij->i", normals, outward))[:, None]

    surface, directions = sample_zero_level(solid.sdf)
    surface = rng.permutation(surface - solid.dilation * directions)
    plane = scan.support_plane and scan.support_plane.transform(to_grid)
    is_resting = plane and len(surface) and plane.compute_heights(surface).min() < 2 * voxel_size
    # The uncertainty of a voxel includes its own distance from the predicted surface.
    heights = sdf.values.clip(0)
    max_deviation = np.inf if views else MAX_DEVIATION * voxel_size
    deviations = noise + (solid.uncertainty.values - heights).clip(voxel_size, max_deviation)
    violations = PRIOR_VIOLATION * heights / deviations
    if views:
        depths = ndimage.distance_transform_edt(mask_empty_voxels(solid, views, scan.support_plane))
        violations = np.maximum(violations, (depths - 1) * voxel_size / noise)
    return Evidence(
        local.astype(np.float32),
        normals.astype(np.float32),
        None if sensors is None else outward,
        free_points.astype(np.float32),
        collect_rays(points[is_interior], scan, to_grid, rng),
        surface[:PRIOR_COUNT],
        noise + 0.6 * sample_uncertainty(solid, surface[:PRIOR_COUNT]),
        replace(sdf, values=violations.astype(np.float32)),
        plane if is_resting else None,
        scan_noise,
        noise,
        voxel_size,
    )


def mask_empty_voxels(solid: SolidEstimate, views: Sequence[View], plane: Plane | None) -> Array:
    """Return True for the voxels of `solid`'s grid that are below `plane` or seen to be empty."""
    centers = transform_points(solid.pose, solid.sdf.list_centers())
    votes = np.zeros(len(centers), int)
    for view in views:
        pixels, is_inside, clearances = view.sample_rays(centers)
        tolerance = DEPTH_TOLERANCE * np.linalg.norm(solid.pose[:3, 3] - view.position)
        margins = 1 if view.mask is None else np.where(sample_image(view.mask, pixels), 2, -0.5)
        # Outside a mask, a pixel without depth counts as background.
        is_empty = np.nan_to_num(clearances, nan=0) > margins * tolerance
        votes += is_empty & is_inside
    is_below = plane.compute_heights(centers) < 0 if plane else False
    return ((votes > len(views) // 4) | is_below).reshape(solid.sdf.values.shape)


def mask_interior_points(points: Points, sensors: Array | None, views: Sequence[View]) -> Array:
    """Return False for the points near the border of their mask, where depths are unreliable."""
    is_interior = np.ones(len(points), bool)
    for view in views:
        if view.mask is not None:
            is_own = np.all(sensors == view.position, axis=1)
            pixels = view.sample_rays(points[is_own]).pixels
            is_interior[is_own] = view.sample_coverage(pixels, view.edge_width / 2) > 0.99
    return is_interior if is_interior.mean() > 0.3 else np.ones(len(points), bool)


def fit_quadrics(points: Points) -> tuple[Points, float]:
    """Return the normals of the first `points`, and their RMS distance from local quadrics."""
    count = int(np.clip(len(points) * PATCH_SIZE // DENSE_COUNT, min(len(points), 14), PATCH_SIZE))
    patches = points[KDTree(points).query(points[:PATCH_COUNT], range(1, count + 1))[1]]
    patches = patches - patches.mean(axis=1, keepdims=True)
    axes = np.linalg.eigh(patches.mT @ patches)[1]
    heights, u, v = np.moveaxis((patches @ axes)[:FREE_COUNT], 2, 0)
    basis = np.linalg.qr(np.stack([u * u, u * v, v * v, u, v, 1 + 0 * u], axis=2))[0]
    residuals = heights - (basis @ (basis.mT @ heights[..., None]))[..., 0]
    variance = np.median(np.square(residuals).sum(axis=1)) / max(count - 6, 1)
    return axes[..., 0], float(np.sqrt(variance))


def collect_rays(points: Points, scan: PreprocessedScan, to_grid: Array, rng: Generator) -> Rays:
    """Return about `RAY_COUNT` rays through the contours of the masks of the scan's views."""
    views, plane = scan.cloud.views, scan.support_plane
    rows = [(np.empty((0, 3)), np.empty((0, 3)), np.empty(0, bool))]
    for view in views:
        if view.mask is None or not view.mask.any() or view.mask.all():
            continue
        # Each contour point lies between a pixel of the mask and one outside it.
        contour = [np.argwhere(np.diff(view.mask, axis=a)) + np.eye(2)[a] / 2 for a in (0, 1)]
        pixels = rng.permutation(np.vstack(contour))[: RAY_COUNT // min(len(views), 2), ::-1]
        origin = transform_points(to_grid, view.position)
        directions = view.camera.compute_rays(pixels) @ (to_grid @ view.pose)[:3, :3].T
        directions /= np.linalg.norm(directions, axis=1, keepdims=True)
        origins = origin - (directions @ origin.T) * directions
        rows.append((origins, directions, ~mask_occluded_contour(pixels, points, view, plane)))
    origins, directions, is_silhouette = map(np.concatenate, zip(*rows, strict=True))
    return Rays(origins.astype(np.float32), directions.astype(np.float32), is_silhouette)


def mask_occluded_contour(pixels: Array, points: Points, view: View, plane: Plane | None) -> Array:
    """Return True for the (n, 2) contour `pixels` beyond which the object may continue.

    They are at the image's border, or beside a surface other than `plane` that is not farther.
    """
    projected, _, clearances = view.sample_rays(points)
    is_seen = np.abs(clearances) < DEPTH_TOLERANCE * np.linalg.norm(points[0] - view.position)
    if not is_seen.any():
        return np.ones(len(pixels), bool)
    nearest = KDTree(projected[is_seen]).query(pixels)[1]
    own_depths = sample_image(view.depths, projected[is_seen][nearest])[:, None]
    offsets = view.camera.focal_length * np.outer(OCCLUDER_ANGLES, RING).ravel()
    ring = pixels[:, None] + np.column_stack([offsets.real, offsets.imag])
    probes = ring.clip(0, np.array(view.depths.shape[::-1]) - 1)
    is_at_border = (probes != ring)[:, : len(RING)].any(axis=(1, 2))
    probes = probes.reshape(-1, 2)
    depths = sample_image(view.depths, probes)
    is_surface = depths > 0
    if plane:
        hits = transform_points(view.pose, view.camera.compute_rays(probes) * depths[:, None])
        is_surface &= plane.compute_heights(hits) > DEPTH_TOLERANCE * depths
    is_outside = ~sample_image(np.asarray(view.mask), probes).reshape(len(pixels), -1)
    # A probe's vote is 1 at the object's own depth, and 0 at two tolerances behind it.
    votes = 1 + (1 - depths.reshape(is_outside.shape) / own_depths) / (2 * DEPTH_TOLERANCE)
    votes = votes.clip(0, 3) * is_surface.reshape(is_outside.shape) * is_outside
    return is_at_border | (votes.sum(axis=1) > is_outside.sum(axis=1) / 2)
