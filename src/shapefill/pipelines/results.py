"""From a backend's `Completion` to a `Result` with both a cloud and a closed mesh."""

from collections.abc import Callable
from copy import copy
from dataclasses import replace
from functools import partial

import numpy as np

from shapefill.completion.assembly import MAX_GENERATED_POINTS, SurfaceEstimate, assemble_cloud
from shapefill.completion.options import Options
from shapefill.completion.preprocessing import PreprocessedScan, get_sensor, normalize_cloud
from shapefill.completion.result import Completion, Result
from shapefill.completion.solid import SolidEstimate
from shapefill.geometry.arrays import Array, Points
from shapefill.geometry.distances import find_approximate_nearest
from shapefill.geometry.sampling import downsample_by_voxel, sample_surface
from shapefill.geometry.shape import Shape
from shapefill.geometry.transforms import get_scale, transform_points
from shapefill.io.columns import NORMAL_FIELDS
from shapefill.meshing.checks import compute_checks
from shapefill.meshing.pipeline import build_mesh
from shapefill.meshing.simplification import simplify_mesh
from shapefill.priors.registry import get_general_backend
from shapefill.progress import ignore_progress

MIN_SURFACE_SAMPLES = 12_000
SURFACE_VOXEL_SIZE = 0.01  # in the object's radii


def build_object_mesh(completion: Completion, scan: PreprocessedScan) -> Shape:
    """Return the closed mesh of `completion`, from whichever representation it has."""
    if completion.solid is None and completion.surface_points is None:
        assert completion.shape
        return simplify_mesh(completion.shape, scan.options.max_faces)
    measured = replace(scan.shape, sensor=get_sensor(scan.shape, scan.options))
    solid = completion.solid or predict_interior(completion, scan)
    is_inlier = scan.segmentation.mask_inliers(measured.points)
    mesh = build_mesh(solid, measured, is_inlier, scan.support_plane, scan.options.up_vector)
    if not completion.solid:
        # The general prior took the generated points for measurements, so it is too confident
        # there. The generated vertices get the uncertainty of the completed cloud.
        cloud = completion.shape
        assert cloud
        inliers = np.flatnonzero(cloud.fields["inlier"])
        inliers = inliers[:: 1 + len(inliers) // MAX_GENERATED_POINTS]
        nearest = inliers[find_approximate_nearest(mesh.points, cloud.points[inliers])[1]]
        distances = np.linalg.norm(mesh.points - cloud.points[nearest], axis=1)
        uncertainty = np.hypot(cloud.fields["uncertainty"][nearest], distances, dtype=np.float32)
        is_observed = mesh.fields["observed"] > 0
        uncertainty[is_observed] = mesh.fields["uncertainty"][is_observed]
        mesh = replace(mesh, fields=mesh.fields | {"uncertainty": uncertainty})
    return simplify_mesh(mesh, scan.options.max_faces)


def build_result(
    completion: Completion, scan: PreprocessedScan, prior_name: str, mesh: Shape | None = None
) -> Result:
    """Return the public form of `completion`, deriving the cloud or the mesh that it lacks.

    `mesh`, if given, replaces that of `completion`, and the cloud is sampled from it.
    """
    shape: Shape | Callable[[], Shape] | None = completion.shape
    create_mesh: Callable[[], Shape] | None = None
    is_object = completion.solid is not None or completion.surface_points is not None
    if not is_object:
        shape = mesh or build_object_mesh(completion, scan)
    elif mesh or completion.solid:
        mesh = mesh or build_object_mesh(completion, scan)
        shape = partial(sample_cloud, mesh, completion.pose, detach_scan(scan))
        create_mesh = partial(replace, mesh)
    else:
        # A partial of plain values keeps the result picklable.
        create_mesh = partial(build_object_mesh, completion, detach_scan(scan))
        if completion.shape and has_normals(completion.shape):
            create_mesh = partial(replace, mesh := create_mesh())
            fill_normals(completion.shape, mesh)
    assert shape
    return Result(
        shape,
        replace(scan.shape, support_plane=scan.support_plane) if is_object else scan.shape,
        prior_name,
        completion.pose,
        completion.fit,
        samples=[build_result(sample, scan, prior_name) for sample in completion.samples],
        part_names=completion.part_names,
        notes=completion.notes + (scan.describe_clutter() if is_object else []),
        solid=completion.solid,
        create_mesh=create_mesh,
        length_unit=completion.length_unit,
        compute_measurements=completion.compute_measurements,
        compute_landmarks=completion.compute_landmarks,
        compute_checks=compute_checks,
    )


def detach_scan(scan: PreprocessedScan) -> PreprocessedScan:
    """Return a picklable copy of `scan` that keeps its segmentation and owns its points."""
    shape = replace(scan.shape, points=scan.shape.points.copy())  # a caller may reuse its buffer
    options, detached = replace(scan.options, progress=ignore_progress), copy(scan)
    vars(detached).update(shape=shape, options=options, registrations={})
    return detached


def sample_cloud(mesh: Shape, pose: Array, scan: PreprocessedScan) -> Shape:
    """Return the scan's points, followed by points on the parts of `mesh` that it lacks."""
    requested = scan.options.points or min(len(scan.shape.points), MAX_GENERATED_POINTS)
    points = sample_surface(mesh, max(3 * requested, MIN_SURFACE_SAMPLES), scan.options.seed)[0]
    surface = SurfaceEstimate(transform_points(np.linalg.inv(pose), points))
    uncertainty, is_observed = mesh.fields["uncertainty"] / get_scale(pose), mesh.fields["observed"]

    def interpolate_uncertainty(local: Points) -> Array:
        return uncertainty[find_approximate_nearest(transform_points(pose, local), mesh.points)[1]]

    observed = float(np.median(uncertainty[is_observed == is_observed.max()]))
    cloud = assemble_cloud(scan, surface, pose, observed, interpolate_uncertainty)
    if has_normals(cloud):
        fill_normals(cloud, mesh)
    return cloud


def predict_interior(completion: Completion, scan: PreprocessedScan) -> SolidEstimate:
    """Return the solid that the general prior infers for a completed cloud."""
    assert completion.surface_points is not None
    pose, points = completion.pose, np.vstack([completion.surface_points, scan.segmentation.points])
    indices = downsample_by_voxel(transform_points(np.linalg.inv(pose), points), SURFACE_VOXEL_SIZE)
    points = np.random.default_rng(0).permutation(points[indices])
    options = Options(up=pose[:3, 2], device=scan.options.device)
    normalized = normalize_cloud(points, Shape(points), options)
    solid = get_general_backend().complete_cloud(normalized, options).solid
    assert solid
    return solid


def has_normals(cloud: Shape) -> bool:
    return all(name in cloud.fields for name in NORMAL_FIELDS)


def fill_normals(cloud: Shape, mesh: Shape) -> None:
    """Give the generated points of `cloud` the unit normals of `mesh`, in place."""
    from trimesh import Trimesh

    is_generated = cloud.fields["observed"] == 0
    nearest = find_approximate_nearest(cloud.points[is_generated], mesh.points)[1]
    normals = Trimesh(mesh.points, mesh.faces, process=False).vertex_normals[nearest]
    for name, values in zip(NORMAL_FIELDS, normals.T, strict=True):
        cloud.fields[name][is_generated] = values
