"""Global registration of a partial scan to partial views of templates, with any scale.

A scan of one side matches no complete shape, but it matches a view.
"""

from typing import NamedTuple

import numpy as np

from shapefill.geometry import transforms
from shapefill.geometry.arrays import Array, Points
from shapefill.geometry.distances import compute_nearest_distances
from shapefill.geometry.sampling import downsample_evenly
from shapefill.registration import icp
from shapefill.registration.histograms import BIN_COUNT, compute_histograms
from shapefill.simulation import visibility

TEMPLATE_POINT_COUNT = 768
HISTOGRAM_RADIUS = 2.1  # in RMS radii

# The order of the views (sensors, cuts, the complete shape) belongs to prior format 1.
SENSOR_DIRECTIONS = np.array(
    [
        visibility.build_direction((index + ring / 2) * 360 / count, elevation)
        for ring, (elevation, count) in enumerate([(4, 12), (28, 12), (58, 6), (-25, 6)])
        for index in range(count)
    ]
)
CUTS = [
    (sign * axis, fraction) for axis in np.eye(3) for sign in (1, -1) for fraction in (0.25, 0.5)
]
VIEW_DIRECTIONS = np.concatenate([SENSOR_DIRECTIONS, np.zeros((len(CUTS) + 1, 3))])  # 0: no sensor
VIEW_COUNT = len(VIEW_DIRECTIONS)

UPRIGHT_ROTATIONS = transforms.build_rotation_grid(np.eye(3)[2:], 48)
ALL_ROTATIONS = transforms.build_rotation_grid(transforms.sample_sphere_directions(110), 20)
FULL_SEARCH_TEMPLATE_COUNT = 24
SIZE_TOLERANCE = 0.15
COVERAGE_WEIGHT = 0.5
HUBER_DELTA = 0.15  # in the scan's RMS radii
INLIER_DISTANCE = 0.15  # in the scan's RMS radii
MAX_AVERAGED_DEGREES, MIN_DISTINCT_DEGREES = 15, 28


def build_template_arrays(dense_clouds: Points) -> dict[str, Array]:
    """Return the arrays that a prior stores for (t, n, 3) templates of radius 1.

    The clouds must be dense enough to occlude their far sides.
    """
    clouds, packed_masks = [], []
    for cloud in dense_clouds:
        masks = [
            visibility.mask_visible(cloud, 4 * direction, pixel_size=0.045, tolerance=0.05)
            for direction in SENSOR_DIRECTIONS
        ]
        masks += [visibility.mask_below_plane(cloud, *cut) for cut in CUTS]
        masks += [np.ones(len(cloud), dtype=bool)]
        indices = downsample_evenly(cloud[: 3 * TEMPLATE_POINT_COUNT], TEMPLATE_POINT_COUNT)
        clouds.append(cloud[indices])
        packed_masks.append(np.packbits(np.stack(masks)[:, indices], axis=-1))
    templates = np.stack(clouds).astype(np.float16)
    return {"templates": templates, "template_masks": np.stack(packed_masks)}


class PartialViewTemplates:
    """Templates, most typical first, and their views. View v is of template v // VIEW_COUNT."""

    def __init__(self, arrays: dict[str, Array]) -> None:
        """Unpack the result of `build_template_arrays`."""
        self.clouds = clouds = arrays["templates"].astype(np.float32)  # (t, m, 3)
        masks = np.unpackbits(arrays["template_masks"], axis=-1).reshape(-1, clouds.shape[1])
        masks[~masks.any(axis=1)] = 1
        # The other attributes have one row for each view.
        self.masks = masks
        self.directions = np.tile(VIEW_DIRECTIONS, (len(clouds), 1))  # towards the sensor, or zero
        self.lengths = np.ptp(clouds, axis=1).max(axis=1).repeat(VIEW_COUNT)  # of the template
        weights = masks / masks.sum(axis=1, keepdims=True, dtype=np.float32)
        weights = weights.reshape(len(clouds), VIEW_COUNT, -1)
        self.centroids = (weights @ clouds).reshape(-1, 3)
        variances = (weights @ np.square(clouds)).reshape(-1, 3) - self.centroids**2
        self.radii = np.sqrt(np.maximum(variances.sum(axis=1), 1e-4))  # RMS
        self.histograms = np.empty((len(masks), BIN_COUNT**3), np.float32)
        for cloud, views in zip(clouds, np.arange(len(masks)).reshape(-1, VIEW_COUNT), strict=True):
            scales = HISTOGRAM_RADIUS * self.radii[views, None, None]
            scaled = (cloud - self.centroids[views, None]) / scales
            self.histograms[views] = compute_histograms(scaled, masks[views])


class RegistrationHints(NamedTuple):
    """The user's constraints, in the frame of the normalized scan."""

    upright: bool = False  # +Z is up
    sensor: Array | None = None  # (3,) position
    size: float | None = None  # the longest side of the complete object
    initial_pose: Array | None = None  # (4, 4); its rotation replaces the search


class ViewSearch(NamedTuple):
    scan: Points
    templates: PartialViewTemplates
    hints: RegistrationHints

    def score_views(self, rotations: Array, template_count: int) -> Array:
        """Return (rotations, views) histogram similarities, up to 1, less penalties from `hints`.

        Only the views of the first `template_count` templates are scored.
        """
        scan, templates, hints = self
        views = slice(template_count * VIEW_COUNT)
        rotated = (scan[:512] / HISTOGRAM_RADIUS).astype(np.float32) @ rotations.astype(np.float32)
        scores = compute_histograms(rotated) @ templates.histograms[views].T
        if hints.sensor is not None:
            to_sensor = hints.sensor / max(float(np.linalg.norm(hints.sensor)), 1e-9) @ rotations
            directions = templates.directions[views]
            deviations = np.maximum(0.85 - to_sensor @ directions.T, 0)
            scores -= np.where(directions.any(axis=1), 0.5 * deviations, 0.03)
        if hints.size is not None:
            size_errors = np.abs(np.log((templates.lengths / templates.radii)[views] / hints.size))
            scores -= 0.5 * np.maximum(size_errors - SIZE_TOLERANCE, 0)
        return scores

    def fit_best_views(
        self, rotations: Array, scores: Array, fit_count: int, step_count: int
    ) -> tuple[Array, Array, Array]:
        """Run ICP on the best view of each rotation's `fit_count` best-scoring templates.

        Returns the poses, squared errors and template indices, each as (rotations, fits, ...).
        """
        scan, templates, hints = self
        scores = scores.reshape(len(scores), -1, VIEW_COUNT)
        template_indices = np.argsort(-scores.max(axis=2), axis=1)[:, :fit_count]
        best_views = np.take_along_axis(scores.argmax(axis=2), template_indices, axis=1)
        view_indices = (template_indices * VIEW_COUNT + best_views).ravel()
        centroids, radii = templates.centroids[view_indices], templates.radii[view_indices]
        shape = template_indices.shape
        poses = transforms.build_similarity(rotations.repeat(shape[1], axis=0), 1 / radii)
        poses[:, :3, 3] = -(poses[:, :3, :3] @ centroids[..., None])[..., 0]
        scales: icp.ScaleRange = icp.UNBOUNDED_SCALE
        if hints.size is not None:
            scale = hints.size / templates.lengths[view_indices]
            scales = (scale / (1 + SIZE_TOLERANCE), scale / (1 - SIZE_TOLERANCE))
        point_count = max(len(scan), 288)  # a view with fewer points repeats them
        rows = [np.resize(np.flatnonzero(m), point_count) for m in templates.masks[view_indices]]
        views = templates.clouds[template_indices.reshape(-1, 1), np.stack(rows)]
        matcher = icp.build_bidirectional_matcher(views, scan, COVERAGE_WEIGHT, point_count // 3)
        poses, errors = icp.run_icp(poses, matcher, step_count, HUBER_DELTA, hints.upright, scales)
        return poses.reshape(*shape, 4, 4), errors.reshape(shape), template_indices


class PoseHypothesis(NamedTuple):
    pose: Array  # (4, 4) from the prior's frame to the scan's
    error: float  # the RMS distance between the scan and its best views, in the scan's RMS radii
    inlier_fraction: float  # of the scan, within INLIER_DISTANCE of the best template


def register_scan(
    scan: Points, templates: PartialViewTemplates, hints: RegistrationHints, count: int = 3
) -> list[PoseHypothesis]:
    """Return up to `count` hypotheses with distinct rotations, lowest error first.

    The (n, 3) `scan` is evenly distributed, in random order, with mean 0 and RMS radius 1.
    """
    scan, template_count = scan[:640], len(templates.clouds)
    search = ViewSearch(scan, templates, hints)
    if hints.initial_pose is not None:
        rotations = transforms.get_rotation(hints.initial_pose)[None]
    else:  # the best-scoring rotations of a grid, coarsely refined
        grid, start_count = (UPRIGHT_ROTATIONS, 8) if hints.upright else (ALL_ROTATIONS, 28)
        scored_count = template_count if hints.upright else FULL_SEARCH_TEMPLATE_COUNT
        scores = search.score_views(grid, scored_count)
        starts = select_distinct_poses(grid, -scores.max(axis=1), start_count)
        subset, scores = search._replace(scan=scan[:288]), scores[starts]
        poses, errors, _ = subset.fit_best_views(grid[starts], scores, fit_count=3, step_count=6)
        poses, errors = poses[np.arange(len(poses)), errors.argmin(axis=1)], errors.min(axis=1)
        rotations = transforms.get_rotation(poses[select_distinct_poses(poses, errors, count + 1)])

    scores, hypotheses = search.score_views(rotations, template_count), []
    fits = search.fit_best_views(rotations, scores, fit_count=8, step_count=7)
    for poses, squared_errors, template_indices in zip(*fits, strict=True):
        # The average of a rotation's best fits is more accurate than any single template.
        best = np.argsort(squared_errors)[:4]
        best = best[compute_rotation_angles(poses[best], poses[best[0]]) < MAX_AVERAGED_DEGREES]
        weights, cloud = squared_errors[best] ** -2.0, templates.clouds[template_indices[best[0]]]
        pose = transforms.average_poses(poses[best], weights)
        error = float(np.average(squared_errors[best], weights=weights) ** 0.5)
        posed = transforms.transform_points(poses[best[0]], cloud)
        inlier_fraction = float(np.mean(compute_nearest_distances(scan, posed) < INLIER_DISTANCE))
        hypotheses.append(PoseHypothesis(pose, error, inlier_fraction))
    poses, errors, _ = map(np.array, zip(*hypotheses, strict=True))
    return [hypotheses[index] for index in select_distinct_poses(poses, errors, count)]


def compute_rotation_angles(poses: Array, reference: Array) -> Array:
    """Return the degrees between the rotations of `poses` and of `reference`."""
    trace = (transforms.get_rotation(poses) * transforms.get_rotation(reference)).sum(axis=(-2, -1))
    return np.degrees(np.arccos(np.clip((trace - 1) / 2, -1, 1)))


def select_distinct_poses(poses: Array, costs: Array, count: int) -> list[int]:
    """Return the indices of up to `count` lowest-cost poses, by non-maximum suppression."""
    costs, indices = costs.astype(float), list[int]()
    while len(indices) < count and np.isfinite(costs.min()):
        indices.append(int(costs.argmin()))
        costs[compute_rotation_angles(poses, poses[indices[-1]]) < MIN_DISTINCT_DEGREES] = np.inf
    return indices
