"""The path from a predicted solid and its scan to a closed mesh.

The steps work in the voxel coordinates of a grid that is finer than the prior's.
"""

from dataclasses import dataclass, replace

import numpy as np

from shapefill.completion.solid import SolidEstimate
from shapefill.geometry.arrays import Array, Points
from shapefill.geometry.distances import find_approximate_nearest
from shapefill.geometry.planes import Plane
from shapefill.geometry.sampling import sample_rows
from shapefill.geometry.shape import Shape
from shapefill.geometry.transforms import get_rotation, get_scale, transform_points
from shapefill.geometry.triangles import normalize_vectors
from shapefill.geometry.views import find_sensors
from shapefill.io.colors import extract_colors
from shapefill.io.columns import NORMAL_FIELDS
from shapefill.meshing import stitching
from shapefill.meshing.attributes import sample_uncertainty, transfer_colors, transfer_texture
from shapefill.meshing.caps import fill_holes, find_base
from shapefill.meshing.extraction import extract_surface, flatten_base
from shapefill.meshing.fields import VoxelSolid, erode_solid, resample_solid
from shapefill.meshing.fusion import build_field
from shapefill.meshing.intersections import smooth_intersections
from shapefill.meshing.refinement import estimate_detail, refine_to_cloud
from shapefill.meshing.repair import ScanMesh, is_closed_solid, mask_object_faces, repair_mesh
from shapefill.meshing.scan_surface import fit_cloud_surface, sample_mesh_surface
from shapefill.meshing.topology import label_face_components, pair_half_edges

# Voxels along the longest side of the prior's grid.
CLOUD_GRID_SIZE, MESH_GRID_SIZE = 96, 128
MIN_SPACING = 0.24  # voxels; a denser cloud gets a grid that is up to twice as fine
MAX_CLOUD_POINTS, MAX_FUSED_POINTS = 1_000_000, 200_000
MESH_ERROR = 0.25  # the uncertainty of a scanned mesh's vertices


@dataclass(frozen=True, eq=False)
class FittedMesh:
    """A closed mesh in voxel coordinates, and its relation to the scan."""

    points: Points  # (n, 3)
    faces: Array  # (m, 3)
    sources: Array  # (n,) the index of the nearest scan point
    is_observed: Array  # (n,)
    errors: Array  # (n,) the uncertainty that the scan alone gives, in voxels
    corners: Array | None = None  # (m, 3) as in `ScanMesh`, and -1 for generated faces


def extract_solid_surface(solid: SolidEstimate) -> Shape:
    """Return the closed surface of `solid` in the prior's frame, with its `uncertainty` field."""
    no_points = np.empty((0, 3))
    grid = resample_solid(solid, no_points, CLOUD_GRID_SIZE)
    field = erode_solid(grid.prediction, grid.dilation)
    vertices, faces = extract_surface(field, no_points, None)
    points = transform_points(grid.affine, vertices)
    return Shape(points, faces, {"uncertainty": sample_uncertainty(solid, points)})


def build_mesh(
    solid: SolidEstimate,
    scan: Shape,
    is_inlier: Array,
    support_plane: Plane | None,
    up: Array | None = None,
) -> Shape:
    """Return a closed, manifold mesh that follows `scan` where it exists and `solid` elsewhere.

    `scan` is a cloud, whose `sensor` or normals give its outer side, or a mesh, which keeps its
    triangles and is unchanged if it is closed. (n,) `is_inlier` is nonzero for the object's points.
    Nothing extends below `support_plane`. A vessel that opens along (3,) `up`, by default +Y or +Z,
    stays open. Both are in the scan's frame, as is the result, which has outward faces, the scan's
    colors and texture, and the vertex fields `observed` and `uncertainty`.
    """
    if is_closed_solid(scan):
        observed, zeros = np.ones(len(scan.points), np.uint8), np.zeros(len(scan.points), "f4")
        return replace(scan, fields=scan.fields | {"observed": observed, "uncertainty": zeros})
    is_inlier = np.asarray(is_inlier, bool)
    points = transform_points(np.linalg.inv(solid.pose), scan.points)
    scan_mesh = None
    if scan.faces is not None:
        kept = np.flatnonzero(mask_object_faces(scan.points, scan.faces, is_inlier, support_plane))
        scan_mesh = repair_mesh(points, scan.faces, kept) if len(kept) else None
    if scan_mesh and len(scan_mesh.faces):
        grid = resample_solid(solid, scan_mesh.points, MESH_GRID_SIZE)
    else:
        indices = sample_rows(np.flatnonzero(is_inlier), MAX_CLOUD_POINTS)
        has_sensor = scan.sensor is not None or bool(scan.views)
        cloud = points[indices]
        size = solid.sdf.spacing * max(solid.sdf.values.shape) / CLOUD_GRID_SIZE  # of a voxel
        spacing, gain = (1, 0) if solid.noise and has_sensor else estimate_detail(cloud / size)
        zoom = float(np.clip(gain * MIN_SPACING / (spacing + 1e-9), 1, 2))
        solid = replace(solid, noise=(1 - gain) * solid.noise)
        grid = resample_solid(solid, cloud, round(zoom * CLOUD_GRID_SIZE))
    to_scan, to_grid = solid.pose @ grid.affine, np.linalg.inv(grid.affine)
    voxel_size, rotation = float(get_scale(to_scan)), get_rotation(to_scan)
    plane = support_plane and support_plane.transform(np.linalg.inv(to_scan))
    if scan_mesh and len(scan_mesh.faces):
        scan_mesh = replace(scan_mesh, points=transform_points(to_grid, scan_mesh.points))
        ups = (np.eye(3)[1:] if up is None else up[None]) @ rotation
        mesh = fit_to_mesh(grid, scan_mesh, np.asarray(scan.faces), plane, ups)
    else:
        outward = get_outward_directions(scan, indices) @ rotation
        cloud = transform_points(to_grid, cloud)
        mesh = fit_to_cloud(grid, cloud, outward, has_sensor, plane, zoom * spacing, gain)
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


def fit_to_cloud(
    solid: VoxelSolid,
    cloud: Points,
    outward: Points,
    has_sensor: bool,
    plane: Plane | None,
    spacing: float,
    gain: float,
) -> FittedMesh:
    """Return the surface of `solid`, fitted to the (n, 3) `cloud`, which is in random order.

    (n, 3) `outward` are its normals, zeros or, with `has_sensor`, the directions to the sensor.
    `spacing` and `gain` are as in `estimate_detail`.
    """
    surface = fit_cloud_surface(cloud[:MAX_FUSED_POINTS], outward[:MAX_FUSED_POINTS], solid)
    if gain:
        plane = plane or find_base(solid, surface, cloud, None)
    # The prior has used a sensor already.
    field = build_field(solid, surface, plane, has_normals=bool(outward.any()) and not has_sensor)
    anchors = surface.points[: 0 if solid.noise else None]  # they keep a small component
    points, faces = extract_surface(field, anchors, plane)
    if gain:
        points, faces = refine_to_cloud(points, faces, cloud, spacing, gain)
    points = flatten_base(points, plane)
    points = smooth_intersections(points, faces, np.zeros(len(points), bool), False)[0]
    distances, sources = find_approximate_nearest(points, cloud)
    max_distance = max(1.3 * np.median(surface.spacings), 1) + surface.noise + solid.noise
    errors = distances + 0.5 + 2 * surface.noise
    errors = 0.7 * (errors + solid.noise) if solid.noise else errors
    return FittedMesh(points, faces, sources, distances < max_distance, errors)


def fit_to_mesh(
    solid: VoxelSolid, scan: ScanMesh, scan_faces: Array, plane: Plane | None, up: Points
) -> FittedMesh:
    """Return the triangles of `scan`, closed with caps and with the surface of `solid`.

    `scan_faces` are the faces from before the repair, which `scan.corners` index. (k, 3) `up` are
    the directions that may be up.
    """
    scan = stitching.orient_patches(scan, solid)
    scan_points, scan_sources = scan.points, np.empty(len(scan.points), int)
    scan_sources[scan.faces] = scan_faces.flat[scan.corners]
    plane = plane or find_base(solid, sample_mesh_surface(scan.points, scan.faces), scan.points, up)
    scan = fill_holes(scan, plane)
    if (pair_half_edges(scan.faces)[2] == 1).any():
        surface = sample_mesh_surface(scan.points, scan.faces)
        field = build_field(replace(solid, noise=0), surface, plane, has_normals=True)
        points, faces = extract_surface(field, surface.points, plane)
        scan = stitching.stitch_scan(points, faces, field, scan)
    scan = stitching.remove_fragments(replace(scan, points=flatten_base(scan.points, plane)))
    scan = stitching.remove_intersections(scan)
    points, faces, corners = scan.points, scan.faces, scan.corners

    sources = np.full(len(points), -1)
    sources[faces[corners >= 0]] = scan_faces.flat[corners[corners >= 0]]
    is_observed = sources >= 0
    nearest = find_approximate_nearest(points[~is_observed], scan_points)[1]
    sources[~is_observed] = scan_sources[nearest]
    errors = np.full(len(points), MESH_ERROR)
    return FittedMesh(points, faces, sources, is_observed, errors, corners)
