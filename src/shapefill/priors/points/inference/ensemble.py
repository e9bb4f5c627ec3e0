"""The consensus of several posterior samples."""

import numpy as np
from scipy.spatial import KDTree

from shapefill.completion.assembly import MIN_SCAN_DISTANCE
from shapefill.geometry.arrays import Array, Points
from shapefill.geometry.distances import compute_nearest_distances
from shapefill.geometry.sampling import downsample_jointly

# Lengths are in object radii.
MERGE_DISTANCE = 0.04  # points of other samples this near the medoid are added to it
MEAN_SHIFT_BANDWIDTH = 0.17
MIN_MIRROR_DISTANCE = 0.03  # a mirrored point nearer to the scan would duplicate it
MIN_MISSING_DISTANCE = 0.1
SUPPORT_DISTANCE = 0.07  # a sample supports the points this near to it
MIN_SYMMETRIC_FRACTION = 0.8  # a mirror image with this supported fraction is used entirely
VOTING_POINT_COUNT = 400  # per sample
MAX_MERGED_POINTS = 3000
CONTROL_POINT_COUNT = 2200  # about the density grid's resolution; other points are interpolated
INTERPOLATION_NEIGHBOR_COUNT, LLOYD_STEP_COUNT = 4, 4


class SampleEnsemble:
    """Equally probable complete shapes, as (k, n, 3) `clouds` in the prior's frame."""

    def __init__(self, clouds: Points) -> None:
        self.clouds = clouds
        self.trees = [KDTree(cloud, balanced_tree=False) for cloud in clouds]

    def find_nearest(self, points: Points) -> Points:
        """Return (k, m, 3): each sample's nearest point to each of (m, 3) `points`."""
        pairs = zip(self.clouds, self.trees, strict=True)
        return np.stack([cloud[tree.query(points)[1]] for cloud, tree in pairs])

    def compute_rms_distances(self, points: Points) -> Array:
        """Return the (m,) RMS distances from (m, 3) `points` to the samples."""
        return np.sqrt(np.square(self.find_nearest(points) - points).sum(axis=2).mean(axis=0))

    def compute_consensus(self) -> Points:
        """Return the medoid, with each point mean-shifted towards the nearby samples.

        The union of the samples would score about as well, but has every leg of every sample.
        """
        queries = self.clouds[:, :192]
        errors = np.array([np.square(tree.query(queries)[0]).mean(axis=1) for tree in self.trees])
        medoid = (errors + errors.T).sum(axis=1).argmin()  # by the Chamfer distance
        others = np.delete(self.clouds, medoid, axis=0).swapaxes(0, 1).reshape(-1, 3)
        others = others[:MAX_MERGED_POINTS]
        distances = self.trees[medoid].query(others, distance_upper_bound=MERGE_DISTANCE)[0]
        points = np.concatenate([self.clouds[medoid], others[distances < MERGE_DISTANCE]])
        for _ in range(2):
            nearest = self.find_nearest(points)
            squared = np.square(nearest - points).sum(axis=2, keepdims=True)
            weights = np.exp(-0.5 * squared / MEAN_SHIFT_BANDWIDTH**2) + 1e-9
            points = (weights * nearest).sum(axis=0) / weights.sum(axis=0)
        return np.concatenate([points, self.find_missing_points(points)])

    def find_missing_points(self, surface: Points) -> Points:
        """Return points on the parts that at least half the samples have and `surface` lacks."""
        points = self.clouds[:, :VOTING_POINT_COUNT].reshape(-1, 3)
        points = points[compute_nearest_distances(points, surface) > MIN_MISSING_DISTANCE]
        votes = np.linalg.norm(self.find_nearest(points) - points, axis=2) < SUPPORT_DISTANCE
        return points[votes.mean(axis=0) >= 0.5]

    def merge_mirror_images(self, surface: Points, scan: Points, symmetries: Array) -> Points:
        """Return `surface`, replaced by the scan's mirror images where the samples support them.

        `symmetries` holds the (s, 3) signs of the reflections.
        """
        covered = scan
        for signs in symmetries:
            image = scan * signs
            image = image[compute_nearest_distances(image, covered) > MIN_MIRROR_DISTANCE]
            is_supported = self.compute_rms_distances(image) < SUPPORT_DISTANCE
            if is_supported.sum() < MIN_SYMMETRIC_FRACTION * len(image):
                image = image[is_supported]
            remainder = surface[compute_nearest_distances(surface, image) > MIN_SCAN_DISTANCE]
            surface = np.concatenate([image, remainder])
            covered = np.concatenate([covered, image])
        return surface

    def refine_points(self, observed: Points, generated: Points, targets: Points) -> Points:
        """Return (n, 3) `generated`, moved towards the lowest expected Chamfer distance.

        Samples lose low-density parts, such as wheels, that the predicted density retains. So its
        points, `targets`, determine what must be covered, and the samples where a point may lie.
        """
        observed = observed[:: 1 + len(observed) // (2 * CONTROL_POINT_COUNT)]
        indices = np.arange(0, len(generated), 1 + len(generated) // (2 * CONTROL_POINT_COUNT))
        fixed, chosen = downsample_jointly(observed, generated[indices], CONTROL_POINT_COUNT)
        if not len(chosen) or not len(targets):
            return generated
        controls = initial = generated[indices[chosen]]
        for _ in range(LLOYD_STEP_COUNT):
            sites = np.concatenate([controls, observed[fixed]])
            site_indices = KDTree(sites, balanced_tree=False).query(targets)[1]
            totals = np.zeros((len(sites), 4))
            np.add.at(totals, site_indices, np.column_stack([targets, np.ones(len(targets))]))
            sums, weights = np.hsplit(totals[: len(controls)] * (len(sites) / len(targets)), [3])
            controls = (sums + self.find_nearest(controls).mean(axis=0)) / (weights + 1)
        neighbor_count = min(INTERPOLATION_NEIGHBOR_COUNT, len(controls))
        neighbors = KDTree(initial).query(generated, range(1, 1 + neighbor_count))[1]
        refined = generated + (controls - initial)[neighbors].mean(axis=1)
        refined[indices[chosen]] = controls
        return refined
