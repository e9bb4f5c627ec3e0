"""The retrieval baseline for objects, which maps a scan to a cloud."""

from pathlib import Path

import numpy as np
from learning.generation import read_clouds
from scipy.spatial import KDTree

from shapefill.completion.assembly import SurfaceEstimate, fill_missing_surface
from shapefill.completion.options import Options
from shapefill.completion.preprocessing import preprocess_scan
from shapefill.geometry.arrays import Points
from shapefill.geometry.distances import compute_nearest_distances
from shapefill.geometry.shape import Shape
from shapefill.geometry.transforms import MIRROR, transform_points
from shapefill.priors.base import Prior
from shapefill.priors.points.backend import PointsBackend
from shapefill.registration.icp import build_bidirectional_matcher, run_icp

CANDIDATE_COUNT, COVERAGE_WEIGHT = 24, 0.15
MIN_FILL_DISTANCE = 0.04  # in object radii


class Retrieval:
    """Keeps the scan and its mirror image, and fills the rest from the best training shape."""

    def __init__(self, directory: Path, prior: Prior) -> None:
        self.prior, self.clouds = prior, read_clouds(directory).astype(np.float32)
        self.trees = [KDTree(cloud) for cloud in self.clouds]

    def fit_best_shape(self, scan: Points, is_pose_estimated: bool) -> Points:
        distances = [np.square(tree.query(scan[:96])[0]).mean() for tree in self.trees]
        candidates = self.clouds[np.argsort(distances)[:CANDIDATE_COUNT]]
        coverage_weight, step_count = (COVERAGE_WEIGHT, 8) if is_pose_estimated else (0, 0)
        matcher = build_bidirectional_matcher(candidates, scan[:512], coverage_weight, 256)
        poses = np.tile(np.eye(4), (len(candidates), 1, 1))
        poses, errors = run_icp(poses, matcher, step_count, upright=True)
        return transform_points(poses[errors.argmin()], candidates[errors.argmin()])

    def __call__(self, scan: Shape, options: Options) -> Shape:
        rng, pose = np.random.default_rng(options.seed), np.eye(4)
        if not options.aligned:
            backend = PointsBackend(self.prior)
            registration = backend.get_registration(preprocess_scan(scan, options))
            pose = np.linalg.solve(registration.cloud.frame, registration.hypotheses[0].pose)
        observed = transform_points(np.linalg.inv(pose), rng.permutation(scan.points))
        mirrored = np.concatenate([observed, observed * MIRROR])
        retrieved = self.fit_best_shape(observed, not options.aligned)
        is_missing = compute_nearest_distances(retrieved, mirrored) > MIN_FILL_DISTANCE
        surface = SurfaceEstimate(np.concatenate([mirrored, retrieved[is_missing]]))
        indices, generated = fill_missing_surface(
            observed, len(observed), surface, options.points, rng
        )
        return Shape(transform_points(pose, np.concatenate([observed[indices], generated])))
