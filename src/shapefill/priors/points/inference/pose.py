"""Selection and refinement of a pose hypothesis by the network's predicted density."""

import numpy as np
from numpy.random import Generator

from shapefill.geometry.arrays import Array
from shapefill.geometry.transforms import build_similarity, build_z_rotation, transform_points
from shapefill.priors.points.inference.registration import Registration, get_templates
from shapefill.priors.points.model.denoiser import PointDenoiser
from shapefill.priors.points.model.density import Density
from shapefill.priors.points.model.sampling import CONDITIONING_POINT_COUNT, predict_surface_density
from shapefill.registration.search import PoseHypothesis, register_scan
from shapefill.registration.symmetry import find_mirror_heading, fit_canonical_frame

MAX_ERROR_RATIO = 1.12  # of a candidate's registration error to the lowest
ERROR_WEIGHT = 12
CORRECTION_COUNT, DENSITY_POINT_COUNT, DENSITY_SHARPNESS = 2, 3000, 1.3


def refine_pose(registration: Registration, network: PointDenoiser, rng: Generator) -> Array:
    """Return the (4, 4) pose from the prior's frame to that of `registration.cloud`."""
    cloud, metadata = registration.cloud, registration.prior.metadata

    def predict_for_pose(pose: Array) -> Density:
        scan = transform_points(np.linalg.inv(pose), cloud.uniform_points)[
            :CONDITIONING_POINT_COUNT
        ]
        return predict_surface_density(network, scan, np.empty((0, 3)), rng, is_pose_estimated=True)

    candidates = [
        (hypothesis, predict_for_pose(hypothesis.pose))
        for hypothesis in registration.hypotheses + find_mirror_hypotheses(registration)
        if hypothesis.error <= MAX_ERROR_RATIO * registration.error
    ]
    (pose, *_), density = min(candidates, key=lambda candidate: compute_pose_cost(*candidate))
    for step in range(CORRECTION_COUNT):
        density = predict_for_pose(pose) if step else density
        points = density.sample_points(DENSITY_POINT_COUNT, rng, DENSITY_SHARPNESS)
        correction = fit_canonical_frame(points, metadata.is_mirror_symmetric, cloud.hints.upright)
        pose = pose @ np.linalg.inv(correction)
    return pose


def compute_pose_cost(hypothesis: PoseHypothesis, density: Density) -> float:
    """Return `density.entropy + ERROR_WEIGHT * log(hypothesis.error)`; lower is better.

    The entropy is in the prior's units. In the scan's, a sparse scan would favor a small object.
    """
    return density.entropy + ERROR_WEIGHT * float(np.log(hypothesis.error + 1e-9))


def find_mirror_hypotheses(registration: Registration) -> list[PoseHypothesis]:
    """Return hypotheses at the scan's own mirror plane: round templates do not fix the heading."""
    if not registration.prior.metadata.is_mirror_symmetric:
        return []
    scan, hints = registration.cloud.uniform_points, registration.cloud.hints
    pose = registration.hypotheses[0].pose
    heading = find_mirror_heading(transform_points(np.linalg.inv(pose), scan))
    if heading is None:
        return []
    initial_poses = pose @ build_similarity(build_z_rotation(heading + np.array([0, np.pi])))
    templates = get_templates(registration.prior)
    return [
        register_scan(scan, templates, hints._replace(initial_pose=initial_pose))[0]
        for initial_pose in initial_poses
    ]
