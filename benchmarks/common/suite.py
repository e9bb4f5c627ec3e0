"""One method on one suite: a directory with scans/NAME.ply and truth/NAME.ply in one frame."""

import re
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from common.methods import build_method
from scipy.spatial import KDTree
from scipy.stats import spearmanr

from shapefill.evaluation.scores import (
    PROTOCOLS,
    sample_evaluation_points,
    score_completion,
    score_parts,
)
from shapefill.evaluation.suites import average_scores, pair_files
from shapefill.geometry.arrays import Array
from shapefill.geometry.distances import compute_diagonal, compute_nearest_distances
from shapefill.geometry.shape import Shape
from shapefill.io.files import read_shape

type Metrics = dict[str, float]


@dataclass(frozen=True)
class Experiment:
    suite: Path
    prior: str
    method: str = "auto"
    options: dict[str, Any] = field(default_factory=dict)  # for `shapefill.complete`
    protocol: str = "object"
    training: Path | None = None  # the shapes that a baseline fits
    case_count: int | None = None  # None for every scan
    is_damaged: bool = False
    emd: bool = False


def remove_slab(scan: Shape) -> Shape:
    """Remove the middle third along an oblique direction, which no training scan lacks."""
    heights = scan.points @ [0.6, 0.3, 0.74]
    low, high = np.quantile(heights, [1 / 3, 2 / 3])
    return Shape(scan.points[(heights < low) | (heights > high)])


def iterate_cases(experiment: Experiment) -> Iterator[tuple[str, Shape, Shape]]:
    """Yield each case's name, scan and ground truth."""
    pairs = list(pair_files(experiment.suite / "scans", experiment.suite).items())
    for name, (scan_path, truth_path) in pairs[: experiment.case_count]:
        scan = read_shape(scan_path)
        yield name, remove_slab(scan) if experiment.is_damaged else scan, read_shape(truth_path)


def parse_hints(name: str) -> dict[str, Any]:
    """Return `parts` for a `name` with a suffix such as -L2-L4: a sweep of those levels."""
    match = re.search(r"-L(\d)-L(\d)$", name)
    return {"parts": range(int(match[1]), int(match[2]) + 1)} if match else {}


def score_shape(shape: Shape, truth: Shape, protocol: str, emd: bool = False) -> Metrics:
    points, truth_points = sample_evaluation_points(shape), sample_evaluation_points(truth)
    return score_completion(points, truth_points, PROTOCOLS[protocol], emd)


def score_labels(completion: Shape, truth: Shape) -> Metrics:
    part_scores = average_scores(list(score_parts(completion, truth).values()))
    distances, indices = KDTree(completion.points).query(truth.points)
    is_correct = completion.fields["label"][indices] == truth.fields["label"]
    metrics = {"label_accuracy": is_correct.mean(), "recall_5mm": np.mean(distances < 5)}
    return metrics | {f"part_{key}": value for key, value in part_scores.items()}


def compute_errors_and_uncertainties(completion: Shape, truth: Shape) -> Array:
    """Return (2, generated points), divided by the truth's diagonal so that shapes weigh alike."""
    is_generated, surface = completion.fields["observed"] == 0, sample_evaluation_points(truth)
    if "label" in completion.fields and "label" in truth.fields:
        is_generated &= np.isin(completion.fields["label"], truth.fields["label"])
    errors = compute_nearest_distances(completion.points[is_generated], surface)
    uncertainties = completion.fields["uncertainty"][is_generated]
    return np.stack([errors, uncertainties]) / compute_diagonal(surface)


def run_experiment(experiment: Experiment, seed: int) -> Metrics:
    """Return the means over the suite's scans."""
    method = build_method(experiment.method, experiment.prior, experiment.training)
    rows, calibration_pairs = [], []
    for name, scan, truth in iterate_cases(experiment):
        options = experiment.options | parse_hints(name) | {"seed": seed}
        start_time = time.perf_counter()
        best, samples, metrics = method(name, scan, options)
        row = metrics | {"seconds": time.perf_counter() - start_time}
        row |= score_shape(best, truth, experiment.protocol, experiment.emd)
        if "label" in best.fields and "label" in truth.fields:
            row |= score_labels(best, truth)
        if samples:
            cds = [score_shape(sample, truth, experiment.protocol)["cd"] for sample in samples]
            row |= {"mean_sample_cd": np.mean(cds), "best_sample_cd": min(cds)}
        if "uncertainty" in best.fields:
            calibration_pairs.append(compute_errors_and_uncertainties(best, truth))
        rows.append(row)
    if not calibration_pairs:
        return average_scores(rows)
    errors, uncertainties = np.concatenate(calibration_pairs, axis=1)
    return average_scores(rows) | {
        "coverage": float(np.mean(errors <= uncertainties)),
        "rank_correlation": float(spearmanr(errors, uncertainties).statistic),
    }
