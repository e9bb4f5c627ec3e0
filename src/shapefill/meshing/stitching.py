"""Replacing the scanned part of a closed surface with the scan's own triangles.

Points and lengths are in voxels.
"""

import numpy as np
from scipy.spatial import KDTree

from shapefill.geometry.arrays import Array, Points
from shapefill.geometry.triangles import compute_area_normals, normalize_vectors
from shapefill.meshing.fields import sample_field
from shapefill.meshing.holes import close_boundaries
from shapefill.meshing.repair import ScanMesh
from shapefill.meshing.resampling import VoxelSolid
from shapefill.meshing.topology import (
    compute_vertex_normals,
    get_half_edge_vertices,
    label_face_components,
    pair_half_edges,
    split_nonmanifold_vertices,
)

MIXED_FRACTION = 0.25  # with more of its area flipped, a component has no orientation of its own
SEAM_WIDTH = 0.5  # the least distance between the scan and a generated vertex
MAX_COVER_DISTANCE = 3.0
MAX_PATCH_DISTANCE = 1.5  # a patch that is mostly farther from the surface is not part of it
MIN_VOLUME_FRACTION = 0.02  # of the largest closed component


def compute_convexities(points: Points, faces: Array, normals: Points) -> Array:
    """Return (m,) integrals of mean curvature, which are positive where a mesh is convex."""
    first, second, _ = pair_half_edges(faces)
    starts, ends = get_half_edge_vertices(faces)
    edges = points[ends[first]] - points[starts[first]]
    bends = np.einsum("ij,ij->i", np.cross(normals[first // 3], normals[second // 3]), edges)
    return np.bincount(first // 3, bends / 2, len(faces))


def orient_patches(mesh: ScanMesh, solid: VoxelSolid) -> ScanMesh:
    """Return `mesh` with its faces outwards, if it is inside out or had no consistent orientation.

    A scan is inside out if it both faces into the predicted solid and is concave overall. Either
    alone can be true of a correct scan, and both can be of one component.
    """
    patches = label_face_components(mesh.faces)
    vectors = compute_area_normals(mesh.points[mesh.faces])
    centers, areas = mesh.points[mesh.faces].mean(axis=1), np.linalg.norm(vectors, axis=1)
    normals = normalize_vectors(vectors)
    slopes = solid.compute_slopes(centers, normals)
    convexities = compute_convexities(mesh.points, mesh.faces, normals)
    # Both are about +1 per unit of area on a sphere that fills the grid.
    votes = np.c_[slopes * areas, convexities * max(solid.prediction.shape) / 2]
    is_inverted = (votes.sum(axis=0) < -0.1 * areas.sum()).all()
    was_flipped = mesh.corners[:, 0] > mesh.corners[:, 2]
    is_mixed = np.bincount(patches, areas * (was_flipped - MIXED_FRACTION)) > 0
    is_reversed = np.where(is_mixed, np.bincount(patches, votes.sum(axis=1)) < 0, is_inverted)
    is_reversed = is_reversed[patches, None]
    return ScanMesh(
        mesh.points,
        np.where(is_reversed, mesh.faces[:, ::-1], mesh.faces),
        np.where(is_reversed, mesh.corners[:, ::-1], mesh.corners),
    )


def sample_boundary(points: Points, faces: Array, spacing: float) -> Points:
    """Return points on the boundary edges of a mesh, at most `spacing` apart."""
    is_boundary = pair_half_edges(faces)[2] == 1
    starts, ends = (points[vertices[is_boundary]] for vertices in get_half_edge_vertices(faces))
    counts = 1 + (np.linalg.norm(ends - starts, axis=1) / spacing).astype(int)
    edges = np.repeat(np.arange(len(counts)), counts)
    fractions = (np.arange(len(edges)) - (counts.cumsum() - counts)[edges]) / counts[edges]
    return starts[edges] + fractions[:, None] * (ends - starts)[edges]


def mask_covered_vertices(
    points: Points, faces: Array, scan_points: Points, scan_faces: Array
) -> Array:
    """Return (n,) True for the vertices of a closed mesh where the scan is the surface."""
    import igl

    squares, nearest_faces, nearest = igl.point_mesh_squared_distance(
        points, scan_points, scan_faces
    )
    distances = np.sqrt(squares)
    scan_normals = normalize_vectors(compute_area_normals(scan_points[scan_faces[nearest_faces]]))
    agreements = np.einsum("ij,ij->i", compute_vertex_normals(points, faces), scan_normals)
    heights = np.einsum("ij,ij->i", points - nearest, scan_normals)
    boundary = KDTree(sample_boundary(scan_points, scan_faces, 0.1))
    is_over_interior = boundary.query(nearest, distance_upper_bound=0.06)[0] > 0.06
    # The back of a thin part is near the scan too, but it is behind it and faces away.
    is_same_side = (agreements > -0.2) | (heights > 0)
    return (distances < SEAM_WIDTH) | (
        is_over_interior & is_same_side & (distances < MAX_COVER_DISTANCE)
    )


def stitch_scan(
    points: Points, faces: Array, field: Array, scan: ScanMesh
) -> tuple[Points, Array, Array]:
    """Join `scan` to the parts that it does not cover of a closed mesh, the zero level of `field`.

    Returns the (n, 3) vertices and (m, 3) faces of a closed manifold, and (m, 3) `scan.corners`,
    which are -1 for generated faces.
    """
    patches = label_face_components(scan.faces)
    areas = np.linalg.norm(compute_area_normals(scan.points[scan.faces]), axis=1)
    distances = np.abs(sample_field(field, scan.points[scan.faces].mean(axis=1)))
    votes = np.where(distances < MAX_PATCH_DISTANCE, areas, -areas)
    is_kept = np.bincount(patches, votes)[patches] > 0
    scan_faces = scan.faces[is_kept]
    if not len(scan_faces):
        return points, faces, np.full(faces.shape, -1)

    is_covered = mask_covered_vertices(points, faces, scan.points, scan_faces)
    points, faces = split_nonmanifold_vertices(points, faces[~is_covered[faces].any(axis=1)])
    points, faces = close_boundaries(
        np.vstack([scan.points, points]), np.vstack([scan_faces, faces + len(scan.points)])
    )
    corners = np.full(faces.shape, -1)
    corners[: len(scan_faces)] = scan.corners[is_kept]

    components = label_face_components(faces)
    moments = np.einsum("ij,ij->i", compute_area_normals(points[faces]), points[faces[:, 0]])
    volumes = np.bincount(components, moments)
    is_kept = volumes[components] >= min(MIN_VOLUME_FRACTION * volumes.max(), volumes.max())
    vertices, faces = np.unique(faces[is_kept], return_inverse=True)
    return points[vertices], faces, corners[is_kept]
