"""The path from a predicted solid and its scan to a closed mesh.

The steps work in the voxel coordinates of a grid that is finer than the prior's.
"""

from dataclasses import replace

import numpy as np

from shapefill.completion.solid import SolidEstimate
from shapefill.geometry.arrays import Array, Points
from shapefill.geometry.planes import Plane
from shapefill.geometry.sampling import sample_rows
from shapefill.geometry.shape import Shape
from shapefill.geometry.transforms import get_rotation, get_scale, transform_points
from shapefill.geometry.triangles import normalize_vectors
from shapefill.geometry.views import find_sensors
from shapefill.io.colors import extract_colors
from shapefill.io.columns import NORMAL_FIELDS
from shapefill.meshing.attributes import sample_uncertainty, transfer_colors, transfer_texture
from shapefill.meshing.erosion import erode_solid
from shapefill.meshing.fitting import extract_smooth_surface, fit_to_cloud, fit_to_mesh
from shapefill.meshing.refinement import Detail, estimate_detail
from shapefill.meshing.repair import ScanMesh, is_closed_solid, mask_object_faces, repair_mesh
from shapefill.meshing.resampling import VoxelSolid, resample_solid
from shapefill.meshing.topology import label_face_components

# Voxels along the longest side of the prior's grid.
CLOUD_GRID_SIZE, MESH_GRID_SIZE = 96, 128
MIN_SPACING = 0.24  # voxels; a denser cloud gets a grid that is up to twice as fine
MAX_CLOUD_POINTS = 1_000_000


def extract_solid_surface(solid: SolidEstimate) -> Shape:
    """Return the closed surface of `solid` in the prior's frame, with its `uncertainty` field."""
    no_points = np.empty((0, 3))
    grid = resample_solid(solid, no_points, CLOUD_GRID_SIZE)
    field = erode_solid(grid.prediction, grid.dilation)
    vertices, faces = extract_smooth_surface(field, no_points, None)
    points = transform_points(grid.affine, vertices)
    return Shape(points, faces, {"uncertainty": sample_uncertainty(solid, points)})


def copy_closed_mesh(scan: Shape) -> Shape:
    """Return the mesh of a `scan` that `is_closed_solid`, with every vertex marked as observed."""
    observed = np.ones(len(scan.points), np.uint8)
    uncertainty = np.zeros(len(scan.points), np.float32)
    return replace(scan, fields={**scan.fields, "observed": observed, "uncertainty": uncertainty})


def build_mesh(
    solid: SolidEstimate,
    scan: Shape,
    is_inlier: Array,
    support_plane: Plane | None,
    up: Array | None = None,
) -> Shape:
    """Return a closed, manifold mesh that follows `scan` where it exists and `solid` elsewhere.

    Parameters
    ----------
    solid
        The prior's prediction.
    scan
        A cloud or a mesh of n points, in its own frame and units. A mesh keeps its triangles, and
        is returned unchanged if it is closed. A cloud's `sensor` or normals give its outer side.
    is_inlier
        (n,) nonzero for the points of `scan` that belong to the object.
    support_plane
        The plane that the object stands on, in the scan's frame. Nothing extends below it.
    up
        (3,) in the scan's frame. A vessel that opens this way stays open; by default, +Y or +Z.

    Returns
    -------
    Shape
        A mesh in the scan's frame with outward faces, the scan's colors and texture, and the
        vertex fields `observed` and `uncertainty`.
    """
    if is_closed_solid(scan):
        return copy_closed_mesh(scan)
    is_inlier = np.asarray(is_inlier, bool)
    points = transform_points(np.linalg.inv(solid.pose), scan.points)
    if scan_mesh := extract_scan_mesh(scan, points, is_inlier, support_plane):
        grid = resample_solid(solid, scan_mesh.points, MESH_GRID_SIZE)
    else:
        indices = sample_rows(np.flatnonzero(is_inlier), MAX_CLOUD_POINTS)
        has_sensor = scan.sensor is not None or bool(scan.views)
        grid, detail = resample_for_cloud(solid, points[indices], has_sensor)
    to_scan, to_grid = solid.pose @ grid.affine, np.linalg.inv(grid.affine)
    voxel_size, rotation = float(get_scale(to_scan)), get_rotation(to_scan)
    plane = support_plane and support_plane.transform(np.linalg.inv(to_scan))
    if scan_mesh:
        scan_mesh = replace(scan_mesh, points=transform_points(to_grid, scan_mesh.points))
        ups = (np.eye(3)[1:] if up is None else up[None]) @ rotation
        mesh = fit_to_mesh(grid, scan_mesh, np.asarray(scan.faces), plane, ups)
    else:
        outward = get_outward_directions(scan, indices) @ rotation
        cloud = transform_points(to_grid, points[indices])
        mesh = fit_to_cloud(grid, cloud, outward, has_sensor, plane, detail)
        mesh = replace(mesh, sources=indices[mesh.sources])

    predicted = sample_uncertainty(solid, transform_points(grid.affine, mesh.points))
    predicted /= get_scale(grid.affine)
    uncertainty = np.where(mesh.is_observed, mesh.errors, predicted)
    fields: dict[str, Array] = {
        "observed": mesh.is_observed.astype(np.uint8),
        "uncertainty": (uncertainty * voxel_size).astype(np.float32),
        **transfer_colors(scan, mesh.sources, mesh.faces, mesh.is_observed),
    }
    points = transform_points(to_scan, mesh.points)
    is_filled = ~mesh.is_observed[mesh.faces] if mesh.corners is None else mesh.corners < 0
    count = len(np.unique(label_face_components(mesh.faces[is_filled.all(axis=1)])))
    shape = Shape(points, mesh.faces, fields, space=scan.space, crs=scan.crs)
    shape = replace(shape, filled_hole_count=count)
    if scan.texture and mesh.corners is not None and (colors := extract_colors(shape)) is not None:
        face_colors = colors[mesh.faces, :3].mean(axis=1)
        return replace(shape, texture=transfer_texture(scan.texture, mesh.corners, face_colors))
    return shape


def extract_scan_mesh(
    scan: Shape, points: Points, is_inlier: Array, support_plane: Plane | None
) -> ScanMesh | None:
    """Return the object's sound triangles on the transformed `points`, or None if it has none."""
    if scan.faces is None:
        return None
    is_kept = mask_object_faces(scan.points, scan.faces, is_inlier, support_plane)
    mesh = repair_mesh(points, scan.faces, np.flatnonzero(is_kept)) if is_kept.any() else None
    return mesh if mesh and len(mesh.faces) else None


def resample_for_cloud(
    solid: SolidEstimate, cloud: Points, has_sensor: bool
) -> tuple[VoxelSolid, Detail]:
    """Return `solid` on the grid that suits a `cloud` in the prior's frame, and its detail."""
    voxel_size = solid.sdf.spacing * max(solid.sdf.values.shape) / CLOUD_GRID_SIZE
    spacing, gain = (1, 0) if solid.noise and has_sensor else estimate_detail(cloud / voxel_size)
    zoom = float(np.clip(gain * MIN_SPACING / (spacing + 1e-9), 1, 2))
    solid = replace(solid, noise=(1 - gain) * solid.noise)
    return resample_solid(solid, cloud, round(zoom * CLOUD_GRID_SIZE)), Detail(zoom * spacing, gain)


def get_outward_directions(scan: Shape, indices: Array) -> Points:
    """Return unit vectors on the outer side of `scan.points[indices]`, or zeros if unknown."""
    points = scan.points[indices]
    if scan.sensor is not None:
        return normalize_vectors(scan.sensor - points)
    if scan.views:
        return normalize_vectors(find_sensors(scan.views, points) - points)
    if all(name in scan.fields for name in NORMAL_FIELDS):
        normals = np.stack([scan.fields[name][indices] for name in NORMAL_FIELDS], 1, dtype=float)
        return normalize_vectors(np.nan_to_num(normals))
    return np.zeros((len(indices), 3))
