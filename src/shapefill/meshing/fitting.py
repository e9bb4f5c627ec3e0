"""Fitting a predicted solid to a cloud or a mesh. Points and lengths are in voxels."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.spatial import KDTree

from shapefill.geometry.arrays import Array, Points
from shapefill.geometry.distances import find_approximate_nearest
from shapefill.geometry.planes import Plane
from shapefill.geometry.transforms import build_basis
from shapefill.geometry.triangles import normalize_vectors
from shapefill.meshing import stitching
from shapefill.meshing.caps import fill_holes, find_base
from shapefill.meshing.erosion import erode_solid
from shapefill.meshing.extraction import extract_surface, smooth_surface
from shapefill.meshing.fields import sample_field, sample_gradient
from shapefill.meshing.fusion import correct_prediction, fuse_scan
from shapefill.meshing.intersections import smooth_intersections
from shapefill.meshing.refinement import Detail, refine_to_cloud
from shapefill.meshing.repair import ScanMesh
from shapefill.meshing.resampling import VoxelSolid
from shapefill.meshing.scan_surface import ScanSurface, fit_cloud_surface, sample_mesh_surface
from shapefill.meshing.topology import pair_half_edges

MAX_FUSED_POINTS = 200_000
PLANE_TOLERANCE = 0.05  # lower vertices are on the support plane
MIN_DISTANCE = 0.001  # between two vertices of the base
NOISE_DEVIATIONS = 3.0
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


def extract_smooth_surface(
    field: Array, scan_points: Points, plane: Plane | None
) -> tuple[Points, Array]:
    """Return the smoothed zero level of `field`, which stays flat where it touches `plane`."""
    points, faces = extract_surface(field, scan_points)
    heights = plane.compute_heights(points) if plane else np.full(len(points), np.inf)
    return smooth_surface(points, faces, heights > PLANE_TOLERANCE), faces


def flatten_base(points: Points, plane: Plane | None) -> Points:
    """Return `points`, with those that are below `plane` or very near it moved onto it."""
    if plane is None:
        return points
    heights = plane.compute_heights(points)
    base = np.flatnonzero(heights <= PLANE_TOLERANCE)
    points = points.copy()
    points[base] -= heights[base, None] * plane.normal
    # Vertices that were above each other now coincide, and a reader of STL would merge them.
    merged = base[np.unique(KDTree(points[base]).query_pairs(MIN_DISTANCE, output_type="ndarray"))]
    tangents = np.random.default_rng(0).normal(0, 10 * MIN_DISTANCE, (len(merged), 2))
    points[merged] += tangents @ build_basis(plane.normal)[:2]
    return points


def build_field(
    solid: VoxelSolid, surface: ScanSurface, plane: Plane | None, has_normals: bool
) -> Array:
    """Return the signed distance to `solid`, fused with the scan's `surface`."""
    if (field := solid.exact) is None:
        prediction = correct_prediction(solid, surface) if has_normals else solid.prediction
        field = erode_solid(prediction, solid.dilation)
    if solid.noise:  # only what exceeds the noise moves the surface, and only smoothly
        tolerance, normals = NOISE_DEVIATIONS * solid.noise, sample_gradient(field, surface.points)
        shifts = sample_field(field, surface.points).clip(-tolerance, tolerance)
        points = surface.points - shifts[:, None] * normalize_vectors(normals)
        surface = replace(surface, points=points, confidences=0 * shifts)
    return fuse_scan(field, surface, plane)


def fit_to_cloud(
    solid: VoxelSolid,
    cloud: Points,
    outward: Points,
    has_sensor: bool,
    plane: Plane | None,
    detail: Detail,
) -> FittedMesh:
    """Return the surface of `solid`, fitted to the (n, 3) `cloud`, which is in random order.

    (n, 3) `outward` are its normals, zeros or, with `has_sensor`, the directions to the sensor.
    """
    surface = fit_cloud_surface(cloud[:MAX_FUSED_POINTS], outward[:MAX_FUSED_POINTS], solid)
    if detail.gain:
        plane = plane or find_base(solid, surface, cloud, None)
    # The prior has used a sensor already.
    field = build_field(solid, surface, plane, has_normals=bool(outward.any()) and not has_sensor)
    anchors = surface.points[: 0 if solid.noise else None]  # they keep a small component
    points, faces = extract_smooth_surface(field, anchors, plane)
    if detail.gain:
        points, faces = refine_to_cloud(points, faces, cloud, detail)
    points = flatten_base(points, plane)
    points = smooth_intersections(points, faces, np.zeros(len(points), bool), False)[0]
    distances, sources = find_approximate_nearest(points, cloud)
    is_observed = (
        distances < max(1.3 * np.median(surface.spacings), 1) + surface.noise + solid.noise
    )
    errors = distances + 0.5 + 2 * surface.noise
    errors = 0.7 * (errors + solid.noise) if solid.noise else errors
    return FittedMesh(points, faces, sources, is_observed, errors)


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
        points, faces = extract_smooth_surface(field, surface.points, plane)
        scan = stitching.stitch_scan(points, faces, field, scan)
    scan = stitching.remove_fragments(replace(scan, points=flatten_base(scan.points, plane)))
    scan = stitching.remove_intersections(scan)
    points, faces, corners = scan.points, scan.faces, scan.corners

    sources = np.full(len(points), -1)
    sources[faces[corners >= 0]] = scan_faces.flat[corners[corners >= 0]]
    is_observed = sources >= 0
    sources[~is_observed] = scan_sources[
        find_approximate_nearest(points[~is_observed], scan_points)[1]
    ]
    errors = np.full(len(points), MESH_ERROR)
    return FittedMesh(points, faces, sources, is_observed, errors, corners)
