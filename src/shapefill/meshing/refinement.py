"""Detail beyond the grid's resolution, from a dense cloud. Points and lengths are in voxels."""

import numpy as np
from scipy.spatial import KDTree

from shapefill.geometry.arrays import Array, Points
from shapefill.meshing.scan_surface import average_by_voxel, fit_planes
from shapefill.meshing.topology import (
    build_averaging_matrix,
    compute_edge_keys,
    compute_vertex_normals,
    get_half_edge_vertices,
)

CELL_SIZES = (1.0, 0.5, 0.25, 0.125)
MIN_POINTS_PER_CELL = 3  # a finer level would have more cells than points
MAX_ROUGHNESS = 0.07  # a cloud that is rougher at some cell size is noise at that size
MAX_DISPLACEMENT = 0.9  # less than half the least thickness, so that sheets keep their sides
NEIGHBOR_COUNT = 6
MIN_DETAILED_POINTS = 100_000


def split_edges(points: Points, faces: Array, is_split: Array) -> tuple[Points, Array]:
    """Bisect the edges with a True in `is_split`, which has one entry for each half-edge."""
    starts, ends = get_half_edge_vertices(faces)
    keys, indices = np.unique(compute_edge_keys(starts, ends)[is_split], return_inverse=True)
    midpoints = np.full(faces.shape, -1)
    midpoints.flat[is_split] = len(points) + indices
    is_split = midpoints >= 0
    counts = is_split.sum(axis=1)
    # Rotate each face so that its first edge is split and, unless all are, its last is not.
    rotations = np.argmax(is_split & ~np.roll(is_split, 1, axis=1), axis=1)
    columns = (rotations[:, None] + np.arange(3)) % 3
    vertices = np.hstack([np.take_along_axis(part, columns, 1) for part in (faces, midpoints)])
    patterns = (
        [[0, 1, 2]],
        [[0, 3, 2], [3, 1, 2]],
        [[0, 3, 2], [3, 4, 2], [3, 1, 4]],
        [[0, 3, 5], [3, 1, 4], [5, 4, 2], [3, 4, 5]],
    )
    parts = [vertices[counts == n][:, pattern].reshape(-1, 3) for n, pattern in enumerate(patterns)]
    centers = (points[keys >> 32] + points[keys & 0xFFFFFFFF]) / 2
    return np.vstack([points, centers]), np.vstack(parts)


def estimate_roughness(tree: KDTree) -> float:
    """Return the median ratio of thickness to width of the neighborhoods of the tree's points."""
    neighbors = tree.query(tree.data[:: 1 + tree.n // 500], range(1, min(tree.n, 10) + 1))[1]
    deviations = fit_planes(tree.data[neighbors], np.ones(neighbors.shape))[2] + 1e-9
    return float(np.median(deviations[:, 0] / deviations[:, 1]))


def project_vertices(
    points: Points, faces: Array, tree: KDTree, cell_size: float
) -> tuple[Points, Array]:
    """Move vertices along their normals onto the cloud in `tree`. Also returns which ones moved."""
    search_radius = MAX_DISPLACEMENT + 2 * cell_size
    distances, neighbors = tree.query(points, NEIGHBOR_COUNT, distance_upper_bound=search_radius)
    near = np.flatnonzero(np.isfinite(distances[:, 0]))
    squares = distances[near] ** 2
    weights = np.exp((squares[:, :1] - squares) / cell_size**2)
    centers = np.einsum("nk,nki->ni", weights, tree.data[neighbors[near] % tree.n])
    offsets = centers / weights.sum(axis=1, keepdims=True) - points[near]
    normals = compute_vertex_normals(points, faces)
    averaging = build_averaging_matrix(faces, len(points))
    normals = (averaging @ (averaging @ normals))[near]  # smooth directions do not cross
    heights = np.einsum("ij,ij->i", offsets, normals)
    lateral_distances = np.linalg.norm(offsets - heights[:, None] * normals, axis=1)
    strengths = np.clip(2 - lateral_distances / cell_size, 0, 1)
    strengths *= np.clip(4 * (1 - np.abs(heights) / MAX_DISPLACEMENT), 0, 1)
    projected, is_projected = points.copy(), np.zeros(len(points), bool)
    projected[near] += (strengths * heights)[:, None] * normals
    is_projected[near] = strengths > 0
    return projected, is_projected


def is_detailed(cloud: Points) -> bool:
    """Return whether `cloud`, in random order, is dense and has no noise at half a voxel."""
    if len(cloud) < MIN_DETAILED_POINTS:
        return False
    cells = average_by_voxel(cloud[: 3 * MIN_DETAILED_POINTS], 0.5)
    return estimate_roughness(KDTree(cells, balanced_tree=False)) < MAX_ROUGHNESS


def build_levels(cloud: Points) -> list[tuple[float, KDTree]]:
    """Return cell sizes and the thinned clouds, down to the finest level that is not noise."""
    levels = []
    for cell_size in CELL_SIZES:
        cells = average_by_voxel(cloud, cell_size)
        levels.append((cell_size, KDTree(cells, balanced_tree=False)))
        if len(cloud) < MIN_POINTS_PER_CELL * len(cells):
            break
    while levels and estimate_roughness(levels[-1][1]) > MAX_ROUGHNESS:
        levels.pop()
    return levels


def refine_to_cloud(points: Points, faces: Array, cloud: Points) -> tuple[Points, Array]:
    """Subdivide a closed mesh and project it onto `cloud`, as far as density and noise allow."""
    is_scanned = np.zeros(len(points), bool)
    for cell_size, tree in build_levels(cloud):
        starts, ends = get_half_edge_vertices(faces)
        is_split = is_scanned[starts] & is_scanned[ends]
        if is_split.any():
            is_split &= np.linalg.norm(points[starts] - points[ends], axis=1) > 1.3 * cell_size
            points, faces = split_edges(points, faces, is_split)
        points, is_scanned = project_vertices(points, faces, tree, cell_size)
    return points, faces
