"""From a scanned mesh as it was saved to an oriented manifold with boundary."""

from dataclasses import dataclass

import numpy as np

from shapefill.geometry.arrays import Array, Points
from shapefill.geometry.distances import compute_diagonal
from shapefill.geometry.planes import Plane
from shapefill.geometry.sampling import compute_voxel_keys
from shapefill.geometry.shape import Shape
from shapefill.geometry.triangles import compute_area_normals, normalize_vectors
from shapefill.io.faces import find_unique_rows
from shapefill.meshing.topology import label_sides, pair_half_edges, split_nonmanifold_vertices

WELD_TOLERANCE = 1e-6  # of the diagonal
CONTACT_FRACTION = 0.03  # of the diagonal: the height up to which a vertex may count as floor
MAX_CONTACT_COSINE = 0.8
CONTACT_RING_COUNT = 6


@dataclass(frozen=True, eq=False)
class ScanMesh:
    """An oriented manifold with boundary, made of a scan's triangles."""

    points: Points  # (n, 3)
    faces: Array  # (m, 3)
    corners: Array  # (m, 3) indices into the scan's flattened faces, or -1 for generated faces


def append_corners(points: Points, faces: Array, corners: Array) -> ScanMesh:
    """Return a mesh whose `faces` beyond those of `corners` are generated."""
    return ScanMesh(points, faces, np.vstack([corners, np.full_like(faces[len(corners) :], -1)]))


def weld_vertices(points: Points, faces: Array) -> tuple[Array, Array]:
    """Return (m, 3) `faces` with coincident vertices merged, and (m,) True where three remain."""
    vertices = np.flatnonzero(np.bincount(faces.ravel()))
    tolerance = WELD_TOLERANCE * compute_diagonal(points[vertices]) or 1.0
    keys = compute_voxel_keys(points[vertices], tolerance)
    _, first_indices, groups = np.unique(keys, return_index=True, return_inverse=True)
    representatives = np.empty(len(points), np.int64)
    representatives[vertices] = vertices[first_indices[groups]]
    faces = representatives[faces]
    return faces, (faces != np.roll(faces, 1, axis=1)).all(axis=1)


def is_closed_solid(scan: Shape) -> bool:
    """Return whether `scan` is a closed mesh with outward faces, once equal vertices are merged."""
    if scan.faces is None or len(scan.faces) < 4:
        return False
    faces, is_proper = weld_vertices(scan.points, scan.faces)
    if not is_closed_manifold(faces := faces[is_proper]):
        return False
    points = scan.points.astype(float) - scan.points[0]
    volume = np.vdot(compute_area_normals(points[faces]), points[faces[:, 0]]) / 3
    return bool(volume > 1e-9 * compute_diagonal(points) ** 3)


def is_closed_manifold(faces: Array) -> bool:
    """Return whether every edge has two faces, which are oriented consistently."""
    first, second, face_counts = pair_half_edges(faces)
    return bool((face_counts == 2).all() and (faces.flat[first] != faces.flat[second]).all())


def mask_object_faces(points: Points, faces: Array, is_inlier: Array, plane: Plane | None) -> Array:
    """Return (m,) True for the faces of inliers, and for steep faces from them down to `plane`.

    The vertices where an object meets its floor are on the floor too, and so are no inliers.
    """
    is_kept = is_inlier[faces].all(axis=1)
    if plane is None or not is_inlier.any():
        return is_kept
    heights = plane.compute_heights(points)
    is_low = np.abs(heights) < CONTACT_FRACTION * compute_diagonal(points[is_inlier])
    candidates = np.flatnonzero(~is_kept & (is_low | is_inlier)[faces].all(axis=1))
    normals = normalize_vectors(compute_area_normals(points[faces[candidates]]))
    is_steep = np.abs(normals @ plane.normal) < MAX_CONTACT_COSINE
    candidates = candidates[is_steep & (heights[faces[candidates]].mean(axis=1) > 0)]
    is_reached = is_inlier.copy()
    for _ in range(CONTACT_RING_COUNT):
        ring = candidates[is_reached[faces[candidates]].any(axis=1)]
        is_kept[ring], is_reached[faces[ring]] = True, True
    return is_kept


def repair_mesh(points: Points, faces: Array, indices: Array) -> ScanMesh:
    """Return the sound triangles among `faces[indices]`.

    Duplicate vertices and faces are merged, flipped faces are reversed, and the faces at
    non-manifold edges are removed.
    """
    faces, is_proper = weld_vertices(points, faces[indices])
    distinct = find_unique_rows(np.sort(faces, axis=1))[0]
    distinct = distinct[is_proper[distinct]]
    faces, corners = faces[distinct], 3 * indices[distinct, None] + np.arange(3)

    # A face is flipped if its orientation opposes most of its component's area.
    first, second, _ = pair_half_edges(faces)
    is_opposed = faces.flat[first] == faces.flat[second]
    kept, flipped = label_sides(first // 3, second // 3, is_opposed, len(faces))
    face_areas = np.linalg.norm(compute_area_normals(points[faces]), axis=1)
    areas = np.bincount(kept, face_areas, 2 * len(faces))
    is_flipped = (areas[flipped] > areas[kept]) | (areas[flipped] == areas[kept]) & (flipped < kept)
    faces[is_flipped], corners[is_flipped] = faces[is_flipped, ::-1], corners[is_flipped, ::-1]

    first, second, face_counts = pair_half_edges(faces)
    is_manifold = (face_counts <= 2).reshape(-1, 3).all(axis=1)
    is_manifold[first[faces.flat[first] == faces.flat[second]] // 3] = False  # as in a Möbius strip
    return ScanMesh(*split_nonmanifold_vertices(points, faces[is_manifold]), corners[is_manifold])
