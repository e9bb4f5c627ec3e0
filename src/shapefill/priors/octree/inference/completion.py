"""Completion of a registered scan, by the posterior mean or by one of ZODIAC's samplers."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from shapefill.completion.result import Completion
from shapefill.geometry.arrays import Array, Points
from shapefill.geometry.shape import Shape
from shapefill.geometry.transforms import get_scale, transform_points
from shapefill.priors.octree.inference.normalization import METRIC_UNITS
from shapefill.priors.octree.inference.pose_scoring import ScoredPose, rank_poses, validate_poses
from shapefill.priors.octree.inference.registration import Registration, validate_registration
from shapefill.priors.octree.inference.uncertainty import UncertaintyField
from shapefill.priors.octree.model import stages
from shapefill.priors.octree.model.networks import get_networks
from shapefill.priors.octree.spine import anatomy
from shapefill.priors.octree.spine.measurements import SpineMeasurer

# In cells of the latent depth: 2 mm and 3 mm for the shipped spine prior.
OBSERVED_DISTANCE, INLIER_DISTANCE = 0.5, 0.75


class Inference(NamedTuple):
    """The networks' output, in the prior's frame."""

    scored_pose: ScoredPose
    mesh: Shape
    part_sdfs: stages.PartSdfs
    samples: list[Shape]
    uncertainty: UncertaintyField
    notes: list[str]


def complete_registered_scan(registration: Registration) -> Completion:
    """Return a closed, labeled mesh of the complete shape, in the scan's frame and units."""
    inference = run_inference(registration)
    meshes = [inference.mesh, *inference.samples]
    best, *samples = (build_completion(mesh, inference, registration) for mesh in meshes)
    if best.shape and registration.prior.metadata.is_spine:
        scanned_labels = anatomy.find_scanned_levels(inference.mesh, inference.scored_pose.scan)
        measurer = SpineMeasurer(best.shape, scanned_labels, inference.part_sdfs, best.pose)
        best = replace(best, compute_measurements=measurer.compute_measurements)
        best = replace(best, compute_landmarks=measurer.compute_landmarks)
    return replace(best, samples=samples, notes=inference.notes)


def run_inference(registration: Registration, validate: bool = True) -> Inference:
    """Select a pose and predict the shape. `validate=False` is for an uncalibrated prior."""
    validate_registration(registration)
    prior, options, metadata = registration.prior, registration.options, registration.prior.metadata
    networks, ranked = get_networks(prior, options.device), rank_poses(registration)
    notes = validate_poses(ranked, registration) if validate else []
    pose, rng = ranked[0], np.random.default_rng(options.seed)
    scan = networks.encode_scan(pose.scan, pose.part_mask)
    sample_sdfs = partial(stages.sample_part_sdfs, networks, scan, rng, options.method_name)

    options.progress("completing", 0)
    if options.method == "auto":
        second = stages.predict_coarse_shape(
            networks, pose.scan, pose.part_mask, metadata.is_mirror_symmetric, pair_index=1
        )
        mean = stages.average_coarse_shapes(pose.coarse, second)
        coarse, part_sdfs = stages.predict_part_sdfs(networks, scan, mean)
    else:
        coarse, part_sdfs = pose.coarse, sample_sdfs()
    mesh, samples = stages.extract_mesh(part_sdfs), []
    for index in range(options.samples):
        options.progress("sampling", index / options.samples)
        samples.append(stages.extract_mesh(sample_sdfs()))
    if metadata.is_spine:
        select_levels = partial(anatomy.select_whole_levels, points=pose.scan, metadata=metadata)
        mesh, *samples = map(select_levels, [mesh, *samples])
        notes += anatomy.describe_absent_levels(mesh, metadata)
    uncertainty = UncertaintyField(networks.box, coarse, pose.scan)
    return Inference(pose, mesh, part_sdfs, samples, uncertainty, notes)


def mask_near_points(queries: Points, points: Points, max_distance: float) -> Array:
    tree = KDTree(points, balanced_tree=False)
    return np.isfinite(tree.query(queries, distance_upper_bound=max_distance)[0])


def build_completion(mesh: Shape, inference: Inference, registration: Registration) -> Completion:
    """Return `mesh` in the scan's frame, with its vertex fields and the scan's image and CRS."""
    scan, metadata = registration.scan, registration.prior.metadata
    pose, local_scan = inference.scored_pose.pose, inference.scored_pose.scan
    cell_size = inference.uncertainty.cell_size
    is_observed = mask_near_points(mesh.points, local_scan, OBSERVED_DISTANCE * cell_size)
    errors = inference.uncertainty.predict_errors(mesh.points, metadata.calibration.weights)
    if metadata.is_spine:
        distance = inference.scored_pose.rejection_scores["distance"]
        errors *= anatomy.compute_widening(distance / metadata.calibration.limits["distance"])
    fields: dict[str, Array] = {
        "observed": is_observed.astype(np.uint8),
        "uncertainty": (errors * get_scale(pose)).astype(np.float32),
    }
    fit = mask_near_points(local_scan[:4000], mesh.points, INLIER_DISTANCE * cell_size).mean()
    points = transform_points(pose, mesh.points)
    # Far from the origin, float32 would not resolve the mesh.
    if scan.points.dtype == np.float32 and np.abs(points).max() < 100 * np.ptp(points[:, 0]):
        points = points.astype(np.float32)
    names, normalized = metadata.names_by_label, registration.normalized
    fields |= mesh.fields
    shape = replace(scan, points=points, faces=mesh.faces, fields=fields, part_names=names)
    is_metric = normalized.is_unit_exact and metadata.space  # label maps are in millimeters
    unit = METRIC_UNITS.get(round(normalized.unit, 6)) if is_metric else None
    return Completion(shape, pose, float(fit), part_names=names, length_unit=unit)
