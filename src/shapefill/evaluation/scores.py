"""Distances and overlap, whole and for each part, of a completion in its ground truth's frame."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from shapefill.geometry.arrays import Array, Points
from shapefill.geometry.distances import compute_diagonal, compute_nearest_distances
from shapefill.geometry.sampling import sample_surface
from shapefill.geometry.shape import Shape
from shapefill.geometry.surfaces import convert_to_surface
from shapefill.geometry.transforms import compute_box_center
from shapefill.geometry.voxels import voxelize_mesh
from shapefill.io.faces import is_closed_mesh, weld_seams

MESH_SAMPLE_COUNT = 30_000
EMD_SAMPLE_COUNT = 2048
GRID_RESOLUTION = 256  # voxels along the longest side of the box around both solids


class ScoringProtocol(NamedTuple):
    sample_count: int  # points sampled from each shape
    threshold: float  # for F1, as a fraction of the truth's size
    normalizes_by_radius: bool = False  # the size is the truth's radius, not its box's diagonal
    uses_file_units: bool = False  # for HD95 and EMD, which are otherwise in % of the size


PROTOCOLS = {
    "object": ScoringProtocol(2048, 0.02),
    "spine": ScoringProtocol(8192, 0.01, uses_file_units=True),
    "nsds": ScoringProtocol(2048, 0.03, normalizes_by_radius=True),
}
PART_PROTOCOL = ScoringProtocol(4096, 0.01, uses_file_units=True)  # the ZODIAC paper's


def sample_evaluation_points(shape: Shape) -> Points:
    """Return (n, 3) float64 points on the surface of a cloud, a mesh or a label map."""
    shape = convert_to_surface(shape)
    if shape.faces is None or not len(shape.faces):
        return shape.points.astype(float)
    return sample_surface(shape, MESH_SAMPLE_COUNT, 0)[0].astype(float)


def score_completion(
    completion: Points,
    truth: Points,
    protocol: ScoringProtocol = PROTOCOLS["object"],
    emd: bool = False,
) -> dict[str, float]:
    """Return "cd", "f1" and "hd95" of two (n, 3) clouds and, with `emd`, the slower "emd"."""
    size = compute_diagonal(truth)
    if protocol.normalizes_by_radius:
        size = float(np.linalg.norm(truth - compute_box_center(truth), axis=1).max())
    rng = np.random.default_rng(0)
    points = completion[rng.permutation(len(completion))[: protocol.sample_count]] / size
    true_points = truth[rng.permutation(len(truth))[: protocol.sample_count]] / size
    to_truth = compute_nearest_distances(points, true_points)
    from_truth = compute_nearest_distances(true_points, points)
    unit = size if protocol.uses_file_units else 100
    precision, recall = (np.mean(side < protocol.threshold) for side in (to_truth, from_truth))
    scores = {
        "cd": compute_chamfer_distance(to_truth, from_truth),
        "f1": float(2 * precision * recall / max(precision + recall, 1e-12)),
        "hd95": unit * float(max(np.percentile(to_truth, 95), np.percentile(from_truth, 95))),
    }
    if emd:
        count = min(len(points), len(true_points), EMD_SAMPLE_COUNT)
        costs = cdist(points[:count], true_points[:count])
        scores["emd"] = unit * float(costs[linear_sum_assignment(costs)].mean())
    return scores


def compute_chamfer_distance(to_truth: Array, from_truth: Array) -> float:
    """Return the squared Chamfer distance × 10⁴, for distances in units of the truth's diagonal."""
    return float(1e4 * (np.mean(to_truth**2) + np.mean(from_truth**2)))


def score_parts(completion: Shape, truth: Shape) -> dict[int, dict[str, float]]:
    """Return the scores for each label of `truth`, which shares the frame of `completion`.

    Each completed point takes the label of the nearest true point, and distances are divided by
    that part's diagonal. If `completion` has labels, "level" is the fraction of the part whose
    nearest completed point has the correct label.
    """
    completion, truth = convert_to_surface(completion), convert_to_surface(truth)
    if "label" not in truth.fields:
        return {}
    points, rows = sample_surface(completion, MESH_SAMPLE_COUNT, 0)
    true_points, true_rows = sample_surface(truth, MESH_SAMPLE_COUNT, 0)
    points, true_points = points.astype(float), true_points.astype(float)
    labels, true_labels = completion.fields.get("label"), truth.fields["label"][true_rows]
    assigned_labels = true_labels[KDTree(true_points).query(points)[1]]
    nearest_indices = KDTree(points).query(true_points)[1]
    scores = {}
    for label in np.unique(true_labels[true_labels > 0]).tolist():
        is_in_part, is_assigned = true_labels == label, assigned_labels == label
        if not np.ptp(true_points[is_in_part], axis=0).any():
            continue
        # A part that the completion misses is scored against the nearest completed points.
        part_points = points[is_assigned if is_assigned.any() else nearest_indices[is_in_part]]
        part_scores = score_completion(part_points, true_points[is_in_part], PART_PROTOCOL)
        if labels is not None:
            nearest_rows = rows[nearest_indices[is_in_part]]
            part_scores["level"] = float((labels[nearest_rows] == label).mean())
        scores[int(label)] = part_scores
    return scores


def compute_dice(first: Array, second: Array) -> float:
    """Return the Dice coefficient of two boolean masks."""
    return float(2 * np.sum(first & second) / max(first.sum() + second.sum(), 1))


def score_overlap(completion: Shape, truth: Shape) -> tuple[float, dict[int, float]] | None:
    """Return the Dice coefficient of the solids and, if both are labeled, of each true label.

    Return None unless both are closed meshes.
    """
    if not all(is_closed_mesh(weld_seams(shape)) for shape in (completion, truth)):
        return None
    points = np.concatenate([completion.points, truth.points]).astype(float)
    spacing = np.ptp(points, axis=0).max() / GRID_RESOLUTION
    origin = points.min(axis=0) - 1.5 * spacing
    size = tuple((np.ptp(points, axis=0) / spacing + 4).astype(int).tolist())
    volumes = []
    for shape in (completion, truth):
        assert shape.faces is not None
        values = np.maximum(shape.fields.get("label", np.ones(len(shape.points))), 1).astype("i4")
        volumes.append(voxelize_mesh((shape.points - origin) / spacing, shape.faces, values, size))
    actual, expected = volumes
    is_labeled = "label" in completion.fields and "label" in truth.fields
    labels = np.unique(expected[expected > 0]).tolist() if is_labeled else []
    by_label = {label: compute_dice(actual == label, expected == label) for label in labels}
    return compute_dice(actual > 0, expected > 0), by_label
