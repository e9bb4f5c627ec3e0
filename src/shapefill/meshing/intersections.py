"""Finding the self-intersections of a mesh, and smoothing them away."""

from collections.abc import Iterator

import numpy as np
from scipy.spatial import KDTree

from shapefill.geometry.arrays import Array, Points
from shapefill.geometry.triangles import compute_area_normals, normalize_vectors
from shapefill.meshing.topology import build_averaging_matrix, compute_vertex_normals

MAX_STEP = 0.15  # voxels, for one step of smoothing


def find_candidate_pairs(low: Array, high: Array) -> Iterator[Array]:
    """Yield the (2, k) faces whose boxes overlap and whose normals may differ by 45° or more.

    `low` and `high` are (6, m) bounds of their coordinates and their normals.
    """
    # A balanced KD-tree of 2ⁿ distinct points orders a hierarchy of boxes. Index m is padding.
    count, rng = low.shape[1], np.random.default_rng(0)
    centers = (low[:3] + high[:3]).T[np.arange(2 ** (count - 1).bit_length()) % count]
    centers *= 1 + 1e-9 * rng.random((len(centers), 1))
    order = KDTree(centers, 2, compact_nodes=False).indices.clip(max=count)
    bounds = np.pad(np.vstack([low, -high], dtype="f4"), [(0, 0), (0, 1)], constant_values=np.inf)
    levels = [bounds.take(order, axis=1)]
    while levels[-1].shape[1] > 1:
        levels.append(np.minimum(levels[-1][:, ::2], levels[-1][:, 1::2]))
    stack = [(len(levels) - 1, np.zeros((2, 1), int))]
    while stack:
        depth, pairs = stack.pop()
        lows, highs = levels[depth][:6], levels[depth][6:]  # the latter are negated
        for axis in range(3):
            distances = np.maximum(*lows[axis].take(pairs)) + np.maximum(*highs[axis].take(pairs))
            pairs = pairs.compress(distances <= 0, axis=1)
        spans = lows[3:].take(pairs, 1).min(axis=1) + highs[3:].take(pairs, 1).min(axis=1)
        pairs = pairs.compress(np.square(spans).sum(axis=0) > 0.6, axis=1)
        if depth == 0:
            yield order[pairs.compress(pairs[0] < pairs[1], axis=1)]
            continue
        pairs = np.hstack([2 * pairs + [[first], [second]] for first, second in np.ndindex(2, 2)])
        pairs = pairs.compress(pairs[0] <= pairs[1], axis=1)
        stack += [(depth - 1, part) for part in np.array_split(pairs, 1 + pairs.size // 100_000, 1)]


def mask_intersecting_faces(points: Points, faces: Array, is_suspect: Array | bool = True) -> Array:
    """Return (m,) True for the faces that cross another, lie on a neighbor or are degenerate.

    Two faces with similar normals are tested only if one `is_suspect`. That is much faster, and
    finds the folds of a smooth surface and its walls that pass through each other.
    """
    import igl

    points, faces = points.astype(float) - points[0], faces.astype(np.int64)
    # A perturbation resolves ties, such as an edge that passes exactly through another.
    points += np.random.default_rng(0).normal(0, 1e-10 * np.ptp(points), points.shape)
    corners = points[faces]
    area_normals = compute_area_normals(corners)
    normals = normalize_vectors(area_normals)
    # Two faces at a vertex can cross only if its fan winds twice, or turns away from its normal.
    cosines = np.einsum("nki,ni->nk", compute_vertex_normals(points, faces)[faces], normals)
    is_creased = igl.gaussian_curvature(points, faces) < -np.pi
    is_creased[faces[cosines < 0.3]] = True
    is_creased = is_creased[faces].any(axis=1)
    is_suspect = is_suspect | is_creased
    rows = np.moveaxis(corners, 0, -1).copy()  # so that the reductions are contiguous
    low, high = (
        np.r_[rows.min(0), normals.T - is_suspect],
        np.r_[rows.max(0), normals.T + is_suspect],
    )
    heights = np.vecdot(area_normals, normals) / (1e-30 + (high[:3] - low[:3]).max(axis=0))
    is_intersecting = heights < 1e-7 * np.ptp(points)  # in float32, such a face is a line
    for pairs in find_candidate_pairs(low, high):
        first, second = faces.take(pairs, axis=0)
        shared_counts = sum(first[:, i] == second[:, j] for i, j in np.ndindex(3, 3))
        cosines = np.einsum("ij,ij->i", *normals.take(pairs, axis=0))
        is_intersecting[pairs[:, (shared_counts > 1) & (cosines < -0.99999)]] = True
        pairs = pairs[:, shared_counts <= is_creased[pairs].all(axis=0)]
        for edge_faces, plane_faces in (pairs, pairs[::-1]):
            heights = corners[edge_faces] - corners[plane_faces, :1]
            heights = np.einsum("nki,ni->nk", heights, normals[plane_faces])
            heights[(faces[edge_faces, :, None] == faces[plane_faces, None]).any(axis=2)] = 0
            rows, starts = np.nonzero(heights * np.roll(heights, -1, axis=1) < 0)
            first, second, ends = edge_faces[rows], plane_faces[rows], (starts + 1) % 3
            fractions = heights[rows, starts] / (heights[rows, starts] - heights[rows, ends])
            edges = corners[first, ends] - corners[first, starts]
            crossings = corners[first, starts] + fractions[:, None] * edges
            spokes = corners[second] - crossings[:, None]
            areas = np.vecdot(np.cross(spokes, np.roll(spokes, -1, axis=1)), normals[second, None])
            is_intersecting[np.stack([first, second])[:, (areas > 0).all(axis=1)]] = True
    return is_intersecting


def smooth_intersections(
    points: Points, faces: Array, is_scanned: Array, is_suspect: Array | bool
) -> tuple[Points, Array]:
    """Smooth a closed mesh, in voxels, where it intersects. Also returns the faces that still do.

    The smoothing widens with each attempt. Vertices that are `is_scanned` join it late, and return
    where it fails, as it does for two bodies that overlap.
    """
    is_intersecting = mask_intersecting_faces(points, faces, is_suspect)
    if not is_intersecting.any():
        return points, is_intersecting
    smoothed, averaging = points.copy(), build_averaging_matrix(faces, len(points))
    radii = np.linalg.norm(points[faces] - points[faces[:, :1]], axis=2).max(axis=1)
    max_radius = 3 * np.median(radii)
    for attempt in range(16):
        is_moved = np.isin(np.arange(len(points)), faces[is_intersecting])
        for _ in range(attempt // 4):
            is_moved |= averaging @ is_moved > 0
        moved = np.flatnonzero(is_moved & ~(is_scanned & (attempt < 2)))
        for _ in range(1 + attempt // 2):
            steps = (averaging[moved] @ smoothed - smoothed[moved]) / 2
            smoothed[moved] += steps / (np.linalg.norm(steps, axis=1)[:, None] / MAX_STEP).clip(1)
        distances = KDTree(smoothed[is_moved]).query(smoothed, distance_upper_bound=max_radius)[0]
        is_near = np.isfinite(distances)[faces].any(axis=1) | (radii > max_radius)
        is_intersecting[is_near] = mask_intersecting_faces(smoothed, faces[is_near])
        if not is_intersecting.any():
            return smoothed, is_intersecting
        if (attempt + 1) * is_intersecting.sum() > 3000 + len(faces) / 20:  # these are not local
            break
    is_restored = np.isfinite(distances) & is_scanned
    return np.where(is_restored[:, None], points, smoothed), is_intersecting
