"""The denoised surface of a scan, as points with normals. Points and lengths are in voxels."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from shapefill.geometry.arrays import Array, Points
from shapefill.geometry.sampling import compute_voxel_keys
from shapefill.geometry.triangles import compute_area_normals, normalize_vectors
from shapefill.meshing.fields import VoxelSolid
from shapefill.meshing.topology import label_sides

CELL_SIZE = 1.5
NEIGHBOR_COUNT = 14
SAMPLES_PER_AREA, MAX_MESH_SAMPLES = 5, 1_000_000
MIN_AGREEMENT = 0.3  # the correlation with the prior's votes below which the scan's are ignored
MIN_SMOOTH_COSINE, MAX_TANGENT_SINE = 0.95, 0.3


@dataclass(frozen=True, eq=False)
class ScanSurface:
    points: Points  # (n, 3)
    normals: Points  # (n, 3) of unit length
    confidences: Array  # (n,) from 0 to 1, that the normal is accurate and points outwards
    spacings: Array  # (n,) the distance between neighbors
    areas: Array  # (n,) the area that each point represents
    noise: float  # the RMS distance of the thinned scan from this surface


def average_by_voxel(rows: Array, cell_size: float) -> Array:
    """Return the mean of the (n, c) `rows` in each cell. Columns 0 to 2 are coordinates."""
    keys = compute_voxel_keys(rows[:, :3], cell_size)
    _, indices, counts = np.unique(keys, return_inverse=True, return_counts=True)
    return np.stack([np.bincount(indices, column) for column in rows.T], axis=1) / counts[:, None]


def fit_planes(neighborhoods: Points, weights: Array) -> tuple[Points, Points, Array]:
    """Return centers, normals and (n, 3) ascending deviations of (n, k, 3) `neighborhoods`."""
    weights = weights / weights.sum(axis=1, keepdims=True)
    centers = np.einsum("nk,nki->ni", weights, neighborhoods)
    offsets = (neighborhoods - centers[:, None]) * np.sqrt(weights)[..., None]
    variances, axes = np.linalg.eigh(offsets.mT @ offsets)
    return centers, axes[..., 0], np.sqrt(variances.clip(0))


def combine_votes(
    points: Points, normals: Points, neighbors: Array, outward: Points, slopes: Array
) -> Array:
    """Return (n,) votes from -1 to 1 for `normals`, which are positive if those point outwards.

    (n, 3) `outward` are the scan's own directions to its outer side, or zeros. They decide, unless
    they disagree overall with the (n,) `slopes` of the prediction, as unoriented normals do.
    """
    predicted = np.sign(slopes) * np.clip(2 * np.abs(slopes) - 1.2, 0, 1)
    measured = np.clip(3 * np.einsum("ij,ij->i", outward, normals), -1, 1)
    products = predicted * measured
    if measured.any() and products.sum() >= MIN_AGREEMENT * np.abs(products).sum():
        return np.clip(1.5 * measured + 0.5 * predicted, -1, 1)
    # Otherwise, average the predicted votes over each smooth patch of the (n, k) `neighbors` graph.
    starts, ends = np.repeat(np.arange(len(points)), neighbors.shape[1]), neighbors.ravel()
    cosines = np.einsum("ij,ij->i", normals[starts], normals[ends])
    sines = np.einsum("ij,ij->i", normals[starts], normalize_vectors(points[ends] - points[starts]))
    is_smooth = (np.abs(cosines) > MIN_SMOOTH_COSINE) & (np.abs(sines) < MAX_TANGENT_SINE)
    sides = label_sides(starts[is_smooth], ends[is_smooth], cosines[is_smooth] < 0, len(points))
    means = np.bincount(sides.ravel(), np.r_[predicted, -predicted]) / np.bincount(sides.ravel())
    return np.clip(predicted + 8 * means[sides[0]], -1, 1)


def fit_cloud_surface(points: Points, outward: Points, solid: VoxelSolid) -> ScanSurface:
    """Project (n, 3) `points`, thinned to `CELL_SIZE`, onto the planes of their neighbors.

    (n, 3) `outward` holds unit vectors on the outer side, or zeros where that is unknown. The
    predicted `solid` supplies the side there.
    """
    points, outward = np.hsplit(average_by_voxel(np.hstack([points, outward]), CELL_SIZE), 2)
    count = min(NEIGHBOR_COUNT, len(points))
    distances, neighbors = KDTree(points, balanced_tree=False).query(points, range(1, count + 1))
    spacings = distances[:, min(2, count - 1)]
    weights = np.exp(-0.5 * (distances / max(1.5 * np.median(spacings), 1e-6)) ** 2)
    weights *= np.einsum("ni,nki->nk", outward, outward[neighbors]) > -0.5  # a wall's other side
    centers, normals, deviations = fit_planes(points[neighbors], weights)
    points = points - np.einsum("ij,ij->i", points - centers, normals)[:, None] * normals

    slopes = solid.compute_slopes(points, normals)
    votes = combine_votes(points, normals, neighbors[:, :7], outward, slopes)
    planarities = np.clip(2.5 - 4 * deviations[:, 0] / (deviations[:, 1] + 1e-9), 0, 1)
    confidences = np.abs(votes) * planarities * (deviations[:, 1] > 0.5)
    normals = normals * np.copysign(1, votes)[:, None]
    areas = np.pi * distances[:, -1] ** 2 / count
    # The neighbors of a point at the edge are all on one side, and so farther away.
    areas = np.minimum(areas, 1.5 * np.median(areas))
    noise = float(np.median(deviations[:, 0]))
    return ScanSurface(points, normals, confidences, spacings, areas, noise)


def sample_mesh_surface(points: Points, faces: Array) -> ScanSurface:
    """Return one oriented point for each voxel that a mesh with outward `faces` intersects."""
    rng = np.random.default_rng(0)
    vectors = compute_area_normals(points[faces])
    cumulative_areas = np.linalg.norm(vectors, axis=1).cumsum()
    count = min(1 + int(SAMPLES_PER_AREA * cumulative_areas[-1]), MAX_MESH_SAMPLES)
    indices = np.searchsorted(cumulative_areas, np.arange(count) * cumulative_areas[-1] / count)
    samples = np.einsum("nk,nki->ni", rng.dirichlet(np.ones(3), count), points[faces[indices]])
    rows = average_by_voxel(np.hstack([samples, normalize_vectors(vectors[indices])]), 1.0)
    # The normals cancel in a voxel that holds both sides of a thin part.
    confidences = np.clip(3 * np.linalg.norm(rows[:, 3:], axis=1) - 1, 0, 1)
    normals = normalize_vectors(rows[:, 3:])
    areas = np.full(len(rows), cumulative_areas[-1] / len(rows))
    return ScanSurface(rows[:, :3], normals, confidences, np.ones(len(rows)), areas, 0.0)
