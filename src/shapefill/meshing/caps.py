"""Closing the holes that need no prior: an open base, and small ones. Lengths are in voxels."""

import numpy as np
from scipy import ndimage
from scipy.sparse import csr_array, eye_array
from scipy.sparse.linalg import spsolve
from scipy.spatial import ConvexHull, KDTree

from shapefill.geometry.arrays import Array, Points
from shapefill.geometry.distances import compute_diagonal
from shapefill.geometry.planes import Plane
from shapefill.geometry.sampling import sample_rows
from shapefill.geometry.transforms import build_basis
from shapefill.geometry.triangles import compute_area_normals, normalize_vectors
from shapefill.meshing import holes, topology
from shapefill.meshing.fields import VoxelSolid, sample_field
from shapefill.meshing.repair import ScanMesh, append_corners
from shapefill.meshing.scan_surface import ScanSurface

RIM_HEIGHT = 2.5  # of a ragged rim above its plane
MAX_PROTRUSION = 0.3  # with more of the predicted volume beyond it, a rim is a cut or a silhouette
MAX_HOLE_SIZE = 40  # in a flat surface; less in a curved one


def find_base(
    solid: VoxelSolid, surface: ScanSurface, points: Points, mouth_directions: Points | None
) -> Plane | None:
    """Return the plane of a rim on which the scan's `points` could stand, if it has one.

    A rim that the prediction leaves hollow is a vessel's mouth if it opens along one of (k, 3)
    `mouth_directions`, or if those are None.
    """
    if len(sample := sample_rows(surface.points, 2000)) < 100:
        return None
    hull = ConvexHull(sample, qhull_options="QJ")
    corners = sample[hull.simplices]
    is_open = KDTree(sample).query(corners.mean(axis=1))[0] > RIM_HEIGHT
    areas = is_open * np.linalg.norm(compute_area_normals(corners), axis=1)
    interior = sample_rows(np.argwhere(solid.prediction <= max(solid.prediction.min(), 0)), 5000)
    best, best_score = None, 0.0
    for index in np.argsort(-areas)[: min(is_open.sum(), 12)]:
        plane = Plane(-hull.equations[index, :3], hull.equations[index, 3])
        heights, basis = plane.compute_heights(surface.points), build_basis(plane.normal)
        # The opening is what the rim encloses in an image of the plane.
        rim = surface.points[heights < RIM_HEIGHT]
        pixels = np.rint(rim @ basis[:2].T / RIM_HEIGHT).astype(int)
        origin = pixels.min(axis=0) - 1
        image = np.zeros(np.ptp(pixels, axis=0) + 3, bool)
        image[tuple((pixels - origin).T)] = True
        image = ndimage.binary_dilation(image)
        opening = (np.argwhere(ndimage.binary_fill_holes(image) & ~image) + origin) * RIM_HEIGHT
        protrusion = np.mean(plane.compute_heights(interior) < -solid.dilation - 1)
        if len(opening) < image.sum() / 10 or protrusion > MAX_PROTRUSION:
            continue
        opening = opening @ basis[:2] + plane.offset * plane.normal
        center, is_wall = opening.mean(axis=0), heights < 3 * RIM_HEIGHT
        # The normals of an outer wall point away from the center, and those of two walls cancel.
        radials = normalize_vectors(surface.points[is_wall] - center)
        is_outer_wall = np.vecdot(radials, surface.normals[is_wall]).mean() > 0.25
        solidity = np.mean(sample_field(solid.prediction, opening + RIM_HEIGHT * plane.normal) < 0)
        is_mouth = mouth_directions is None or (mouth_directions @ plane.normal).min() < -0.95
        score = len(opening) * (solidity + 0.01)
        if score > best_score and (solidity > 0.7 or (is_outer_wall and not is_mouth)):
            lowest = points[plane.compute_heights(points) < 2 * RIM_HEIGHT]
            lowest = np.vstack([lowest, center + 4 * RIM_HEIGHT * plane.normal])
            facets = ConvexHull(lowest, qhull_options="QJ").equations
            facet = facets[np.argmax(facets @ np.r_[center - RIM_HEIGHT * plane.normal, 1])]
            best, best_score = Plane(-facet[:3], facet[3]), score
    return best


def cap_base(points: Points, loops: list[Array], plane: Plane) -> tuple[Points, Array]:
    """Return `points` with new vertices, and faces that extend `loops` to `plane` and cap them."""
    bottoms, walls = [], []
    for loop in loops:
        rim, heights = points[loop], plane.compute_heights(points[loop])
        if heights.max() > 0.01:
            # Seen along the normal, a ragged rim can cross itself.
            rim = ndimage.gaussian_filter1d(rim, min(1.5, len(rim) / 50), axis=0, mode="wrap")
            rim -= (plane.compute_heights(rim) + 0.01)[:, None] * plane.normal
            top, loop = loop, len(points) + np.arange(len(loop))
            points, next_top = np.vstack([points, rim]), np.roll(top, -1)
            walls += [np.c_[top, next_top, loop], np.c_[loop, next_top, np.roll(loop, -1)]]
        bottoms.append(loop)
    return points, np.vstack([*walls, holes.triangulate_loops(points, bottoms, -plane.normal)])


def fair_patches(points: Points, faces: Array, patches: Array) -> tuple[Points, Array]:
    """Subdivide the `patches` of holes in `faces`, and give them the least bending energy."""
    import igl

    count, is_rim = len(points), np.isin(np.arange(len(points)), patches)
    faces = faces[np.isin(faces, faces[is_rim[faces].any(axis=1)]).any(axis=1)]
    lengths: Array = np.linalg.norm(points[faces[:, 0]] - points[faces[:, 1]], axis=1)
    max_length = 1.5 * np.median(lengths)
    for _ in range(6):
        is_interior = topology.pair_half_edges(patches)[2] > 1
        points, patches = topology.split_edges(points, patches, max(max_length, 0.7), is_interior)
    faces, rows = np.vstack([faces, patches]).astype(np.int64), np.unique(patches)
    # Uniform weights untangle the vertices, and cotangent weights then give the true curvature.
    laplacian = topology.build_averaging_matrix(faces, len(points)) - eye_array(len(points))
    for _ in range(2 * (len(points) > count)):
        free = laplacian[rows][:, count:]
        matrix = free.T @ free + 1e-9 * eye_array(free.shape[1])
        points[count:] -= spsolve(matrix, free.T @ (laplacian @ points)[rows]).reshape(-1, 3)
        proper = faces[igl.doublearea(points, faces) > 1e-6]
        areas = igl.massmatrix(points, proper, igl.MASSMATRIX_TYPE_BARYCENTRIC).diagonal() + 1e-6
        laplacian = csr_array(igl.cotmatrix(points, proper).multiply(areas[:, None] ** -0.5))
    return points, patches


def fill_holes(scan: ScanMesh, plane: Plane | None) -> ScanMesh:
    """Return `scan` with its loops on `plane` capped, and its small holes filled smoothly."""
    points, boundary = scan.points, holes.find_boundary(scan.points, scan.faces)
    rims, small_holes, rim_area = [], [], 0.0
    for polygon in holes.trace_polygons(boundary.successors, np.full(len(boundary.vertices), -1)):
        loop = points[boundary.vertices[polygon]]
        area_normal = holes.compute_loop_normal(loop)
        # This is 1 around a hole in a plane, 0 at the end of a tube and -1 around a fragment.
        flatness = boundary.normals[polygon].mean(axis=0) @ normalize_vectors(area_normal)
        max_size = MAX_HOLE_SIZE * max(flatness, 0) ** 2
        if plane and len(loop) > 3 and plane.compute_heights(loop).max() < RIM_HEIGHT:
            rims.append(boundary.vertices[polygon])
            rim_area -= area_normal @ plane.normal
        elif compute_diagonal(loop) < max_size or (len(loop) <= 4 and flatness > -0.2):
            small_holes.append(polygon)
    points, patches = holes.fill_polygons(points, boundary, small_holes)
    if small_holes:
        points, patches = fair_patches(points, scan.faces, patches)
    if plane and rim_area > 0:
        points, cap = cap_base(points, rims, plane)
        patches = np.vstack([patches, cap])
    return append_corners(points, np.vstack([scan.faces, patches]), scan.corners)
