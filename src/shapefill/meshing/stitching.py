"""Replacing the scanned part of a closed surface with the scan's own triangles.

Points and lengths are in voxels.
"""

import numpy as np

from shapefill.geometry.arrays import Array, Points
from shapefill.geometry.triangles import compute_area_normals, normalize_vectors
from shapefill.meshing import topology
from shapefill.meshing.fields import VoxelSolid, sample_field
from shapefill.meshing.holes import close_boundaries
from shapefill.meshing.intersections import smooth_intersections
from shapefill.meshing.repair import ScanMesh, append_corners

MIXED_FRACTION = 0.25  # with more of its area flipped, a component has no orientation of its own
SEAM_WIDTH = 0.5  # the least distance between the scan and a generated vertex
MAX_COVER_DISTANCE = 3.0
MAX_PATCH_DISTANCE = 1.5  # a patch that is mostly farther from the surface is not part of it
MIN_VOLUME_FRACTION = 0.02  # of the largest closed component
MIN_AREA_FRACTION = 0.003  # of the scan, for a patch or a body that is kept wherever it lies


def orient_patches(mesh: ScanMesh, solid: VoxelSolid) -> ScanMesh:
    """Return `mesh` with its faces outwards, if it is inside out or had no consistent orientation.

    A scan is inside out if it both faces into the predicted solid and is concave overall. Either
    alone can be true of a correct scan, and both can be of one component.
    """
    patches = topology.label_face_components(mesh.faces)
    vectors = compute_area_normals(mesh.points[mesh.faces])
    centers, areas = mesh.points[mesh.faces].mean(axis=1), np.linalg.norm(vectors, axis=1)
    normals = normalize_vectors(vectors)
    slopes = solid.compute_slopes(centers, normals)
    convexities = np.vecdot(centers - np.average(centers, 0, areas), normals)
    # Both are about +1 per unit of area on a sphere that fills the grid.
    votes = areas[:, None] * np.c_[slopes, 2 * convexities / max(solid.prediction.shape)]
    is_inverted = (votes.sum(axis=0) < -0.1 * areas.sum()).all()
    was_flipped = mesh.corners[:, 0] > mesh.corners[:, 2]
    is_mixed = np.bincount(patches, areas * (was_flipped - MIXED_FRACTION)) > 0
    is_reversed = np.where(is_mixed, np.bincount(patches, votes.sum(axis=1)) < 0, is_inverted)
    faces = np.where(is_reversed[patches, None], mesh.faces[:, ::-1], mesh.faces)
    corners = np.where(is_reversed[patches, None], mesh.corners[:, ::-1], mesh.corners)
    return ScanMesh(mesh.points, faces, corners)


def mask_covered_vertices(points: Points, faces: Array, scan: ScanMesh) -> Array:
    """Return (n,) True for the vertices of a closed mesh where the scan is the surface."""
    import igl

    squares, indices, nearest = igl.point_mesh_squared_distance(points, scan.points, scan.faces)
    distances = np.sqrt(squares)
    scan_normals = normalize_vectors(compute_area_normals(scan.points[scan.faces[indices]]))
    agreements = np.einsum("ij,ij->i", topology.compute_vertex_normals(points, faces), scan_normals)
    heights = np.einsum("ij,ij->i", points - nearest, scan_normals)
    boundary = igl.boundary_facets(scan.faces)[0]
    is_over_interior = igl.point_mesh_squared_distance(nearest, scan.points, boundary)[0] > 0.05**2
    # The back of a thin part is near the scan too, but it is behind it and faces away.
    is_same_side = (agreements > -0.2) | (heights > 0)
    return distances < np.where(is_over_interior & is_same_side, MAX_COVER_DISTANCE, SEAM_WIDTH)


def stitch_scan(points: Points, faces: Array, field: Array, scan: ScanMesh) -> ScanMesh:
    """Return `scan`, closed with what it does not cover of a mesh of the zero level of `field`."""
    patches = topology.label_face_components(scan.faces)
    areas = np.linalg.norm(compute_area_normals(scan.points[scan.faces]), axis=1)
    distances = np.abs(sample_field(field, scan.points[scan.faces].mean(axis=1)))
    is_kept = np.bincount(patches, np.where(distances < MAX_PATCH_DISTANCE, areas, -areas)) > 0
    # An inner wall is far from the field's surface.
    is_kept |= np.bincount(patches, areas) > MIN_AREA_FRACTION * areas.sum()
    scan = ScanMesh(scan.points, scan.faces[is_kept[patches]], scan.corners[is_kept[patches]])
    if not len(scan.faces):
        return ScanMesh(points, faces, np.full(faces.shape, -1))

    faces = faces[~mask_covered_vertices(points, faces, scan)[faces].any(axis=1)]
    points, faces = topology.split_nonmanifold_vertices(points, faces)
    faces = np.vstack([scan.faces, faces + len(scan.points)])
    return append_corners(*close_boundaries(np.vstack([scan.points, points]), faces), scan.corners)


def remove_fragments(mesh: ScanMesh) -> ScanMesh:
    """Return a closed `mesh` without its small bodies, unless most of their area was scanned."""
    components = topology.label_face_components(mesh.faces)
    normals = compute_area_normals(mesh.points[mesh.faces])
    volumes = np.bincount(components, np.vecdot(normals, mesh.points[mesh.faces[:, 0]]))
    areas = np.linalg.norm(normals, axis=1)
    scanned_areas = np.bincount(components, np.where(mesh.corners[:, 0] < 0, -areas, areas))
    is_kept = volumes >= min(MIN_VOLUME_FRACTION * volumes.max(), volumes.max())
    is_kept = (is_kept | (scanned_areas > MIN_AREA_FRACTION * areas.sum()))[components]
    vertices, faces = np.unique(mesh.faces[is_kept], return_inverse=True)
    return ScanMesh(mesh.points[vertices], faces, mesh.corners[is_kept])


def remove_intersections(mesh: ScanMesh) -> ScanMesh:
    """Return a closed `mesh` after local smoothing, with new faces where that is not enough."""
    for is_last in (False, False, True):
        faces, is_generated = mesh.faces, mesh.corners[:, 0] < 0
        is_scanned = np.isin(np.arange(len(mesh.points)), faces[~is_generated])
        is_seam = is_generated & is_scanned[faces].any(axis=1)
        points, is_intersecting = smooth_intersections(mesh.points, faces, is_scanned, is_seam)
        is_kept = ~np.isin(faces, faces[is_intersecting & is_generated]).any(axis=1)
        if is_last or is_kept.all() or is_kept.mean() < 0.98:
            break
        points, faces = topology.split_nonmanifold_vertices(points, faces[is_kept])
        points, faces = close_boundaries(points, faces)
        mesh = remove_fragments(append_corners(points, faces, mesh.corners[is_kept]))
    return ScanMesh(points, faces, mesh.corners)
