"""Detail beyond the grid's resolution, from a dense cloud. Points and lengths are in voxels.

The mesh is subdivided to the cloud's spacing and fitted to it by least squares. Points that are
held out of the fit choose its penalty on curvature.
"""

import numpy as np
from scipy.sparse import csr_array, eye_array
from scipy.sparse.linalg import LinearOperator, cg
from scipy.spatial import KDTree

from shapefill.geometry.arrays import Array, Points
from shapefill.geometry.sampling import compute_voxel_keys
from shapefill.geometry.triangles import normalize_vectors
from shapefill.meshing import topology
from shapefill.meshing.scan_surface import fit_planes

PENALTIES = (4, 1.5, 0.4)
MAX_ERROR_RATIO = 1.1  # of squared held-out errors that count as equal
MAX_DISPLACEMENT = 0.9  # less than half the least thickness, so that sheets keep their sides
POINTS_PER_VERTEX = 6  # further points add little to a fit
STANDARD_ERRORS = (0.02, 0.032)
"""The noise over the root of the points per voxel, between which detail fades out.

Beyond is a depth camera, whose noise is smooth, so that held-out points would confirm it.
"""


def estimate_detail(cloud: Points) -> tuple[float, float]:
    """Return the spacing of `cloud`, in random order, and the gain (0 to 1) of its fine detail."""
    tree = KDTree(cloud, balanced_tree=False, compact_nodes=False)
    distances, neighbors = tree.query(cloud[:500], range(1, min(len(cloud), 16) + 1))
    spacing = float(np.median(distances[:, -1]) * np.sqrt(np.pi / neighbors.shape[1]))
    noise = float(np.median(fit_planes(cloud[neighbors], np.ones(neighbors.shape))[2][:, 0]))
    noise = max(noise, 0.025)  # a sparse cloud has no fine detail, however exact it is
    return spacing, float(np.interp(noise * spacing, STANDARD_ERRORS, (1, 0)))


def locate_points(points: Points, faces: Array, cloud: Points) -> csr_array:
    """Return the matrix that interpolates vertex values at the projections of `cloud`."""
    import igl

    centers = sum(points[column] for column in faces.T) / 3
    tree = KDTree(centers, balanced_tree=False, compact_nodes=False)
    corners = faces[tree.query(cloud, eps=0.5, workers=-1)[1]]
    weights = igl.barycentric_coordinates(cloud, *(points[column] for column in corners.T))
    weights = np.nan_to_num(weights, nan=1).clip(-0.3, 1.6)
    weights /= weights.sum(axis=1, keepdims=True)
    indices = corners.astype(np.int32).ravel(), np.arange(0, corners.size + 1, 3, dtype=np.int32)
    return csr_array((weights.ravel(), *indices), (len(cloud), len(points)), np.float32)


def fit_vertices(
    points: Points, faces: Array, cloud: Points, penalties: tuple[float, ...], gain: float
) -> tuple[Points, Array]:
    """Return the vertices, moved by `gain` of the way to `cloud`, and True for those near it.

    The fit takes the last of the descending `penalties` that predicts held-out points about as
    well as any.
    """
    cloud = cloud[np.argsort(compute_voxel_keys(cloud, 2.0), kind="stable")]  # for the CPU's cache
    averaging = topology.build_averaging_matrix(faces, len(points))
    normals = topology.compute_vertex_normals(points, faces)
    normals = normalize_vectors(averaging @ (averaging @ normals))  # smooth directions do not cross
    basis = locate_points(points, faces, cloud)
    offsets = cloud - basis @ points
    heights = np.vecdot(offsets, basis @ normals).astype(np.float32)
    weights = np.clip(4 - 4 * np.linalg.norm(offsets, axis=1) / MAX_DISPLACEMENT, 0, 1, dtype="f4")
    is_scanned = basis.T @ weights > 0.1
    free = np.flatnonzero(averaging @ is_scanned + is_scanned)
    laplacian = (averaging - eye_array(len(points)))[free]
    curvatures = np.vecdot(laplacian @ points, normals[free]).astype(np.float32)
    basis, laplacian = basis[:, free], laplacian[:, free].astype(np.float32)

    def solve(weights: Array, penalty: float, start: Array) -> Array:
        def multiply(x: Array) -> Array:
            return (weights * (basis @ x)) @ basis + penalty * (laplacian @ x) @ laplacian

        target = (weights * heights) @ basis - penalty * curvatures @ laplacian
        matrix = LinearOperator(laplacian.shape, multiply, dtype=np.float32)
        return cg(matrix, target, start, maxiter=12)[0]

    held_out_weights = weights * (np.arange(len(cloud)) % 6 == 0)
    shifts, best_penalty, min_error = np.zeros(len(free), np.float32), penalties[0], np.inf
    for penalty in penalties:
        candidate = solve(weights - held_out_weights, penalty, shifts)
        error = (heights - basis @ candidate) ** 2 @ held_out_weights
        if error > MAX_ERROR_RATIO * min_error:
            break
        shifts, best_penalty, min_error = candidate, penalty, min(error, min_error)
    # Large residuals mark edges and creases, which need more weight against the penalty.
    residuals = np.abs(heights - basis @ shifts)
    weights *= np.clip(residuals / (1.5 * residuals.mean() + 1e-9), 1, 3)
    points = points.copy()
    points[free] += gain * solve(weights, best_penalty, shifts)[:, None] * normals[free]
    return points, is_scanned


def refine_to_cloud(
    points: Points, faces: Array, cloud: Points, spacing: float, gain: float
) -> tuple[Points, Array]:
    """Return a closed mesh with the detail of `cloud`, which is in random order."""
    for edge_length in (0.5, 0.25):
        if edge_length < 1.2 * spacing:
            break
        sample = cloud[: POINTS_PER_VERTEX * len(points) // 2]
        points, is_scanned = fit_vertices(points, faces, sample, PENALTIES[1:2], gain)
        starts, ends = topology.get_half_edge_vertices(faces)
        mask = is_scanned[starts] & is_scanned[ends]
        points, faces = topology.split_edges(points, faces, 1.3 * edge_length, mask)
    sample = cloud[: POINTS_PER_VERTEX * len(points)]
    return fit_vertices(points, faces, sample, PENALTIES, gain)[0], faces
