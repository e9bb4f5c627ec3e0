"""Scoring files of completions against files of ground truth."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from shapefill.errors import InputError
from shapefill.evaluation.scores import (
    PROTOCOLS,
    sample_evaluation_points,
    score_completion,
    score_overlap,
    score_parts,
)
from shapefill.geometry.shape import Shape
from shapefill.geometry.surfaces import convert_to_surface
from shapefill.io.files import list_shape_files, read_shape
from shapefill.io.registry import get_stem
from shapefill.io.tags import convert_to_space

MIN_RAS_ADVANTAGE = 2.0
"""The ratio of Chamfer distances above which an untagged file is evidently RAS, and not LPS."""


def pair_files(completions: Path, truth: Path) -> dict[str, tuple[Path, Path]]:
    """Return (completion, truth) paths by stem. Each argument is a file or a directory."""
    if not completions.is_dir() and not truth.is_dir():
        return {get_stem(truth): (completions, truth)}
    truth_files = index_by_stem(truth / "truth" if (truth / "truth").is_dir() else truth)
    completion_files = index_by_stem(completions)
    names = truth_files if completions.is_dir() else completion_files
    for name in names:
        for files, directory in ((completion_files, completions), (truth_files, truth)):
            if (count := len(files.get(name, ()))) != 1:
                raise InputError(f"{directory}: has {count} files called {name}; expected 1")
    return {name: (completion_files[name][0], truth_files[name][0]) for name in names}


def index_by_stem(path: Path) -> dict[str, list[Path]]:
    """Return the readable files in the directory `path`, or that file itself, by stem."""
    files: dict[str, list[Path]] = {}
    for file in list_shape_files([path]):
        files.setdefault(get_stem(file), []).append(file)
    return files


def score_files(completion_path: Path, truth_path: Path, protocol: str) -> dict[str, Any]:
    """Return the scores under a key of `PROTOCOLS`; for a labeled spine, also of each part."""
    completion, truth = read_shape(completion_path), read_shape(truth_path)
    has_label_map = bool(completion.image or truth.image)
    completion, truth = (replace(convert_to_surface(s), space=s.space) for s in (completion, truth))
    if not len(completion.points):
        raise InputError(f"{completion_path}: has no points")
    if not len(truth.points) or not np.ptp(truth.points, axis=0).any():
        raise InputError(f"{truth_path}: has no extent to measure against")
    if completion.space and truth.space:
        completion = convert_to_space(completion, truth.space)
    elif has_label_map:
        untagged_path = truth_path if completion.space else completion_path
        completion = match_untagged_space(completion, truth, untagged_path)
    points, true_points = sample_evaluation_points(completion), sample_evaluation_points(truth)
    scores: dict[str, Any] = score_completion(points, true_points, PROTOCOLS[protocol], emd=True)
    dice_by_label: dict[int, float] = {}
    if overlap := score_overlap(completion, truth):
        scores["dice"], dice_by_label = overlap
    if protocol == "spine" and "label" in truth.fields:
        parts = score_parts(completion, truth)
        for label in parts.keys() & dice_by_label.keys():
            parts[label]["dice"] = dice_by_label[label]
        means = average_scores(list(parts.values()))
        scores |= {f"part_{key}": value for key, value in means.items()} | {"parts": parts}
    return scores


def match_untagged_space(completion: Shape, truth: Shape, untagged_path: Path) -> Shape:
    """Return `completion` in the space of `truth`, where one is a label map and one is untagged.

    An untagged file is LPS, as in 3D Slicer, so one that only coincides as RAS is an error.
    """
    as_lps, true_points = convert_to_space(completion, truth.space), sample_evaluation_points(truth)
    lps_distance, ras_distance = (
        score_completion(sample_evaluation_points(shape), true_points)["cd"]
        for shape in (as_lps, completion)
    )
    if lps_distance <= MIN_RAS_ADVANTAGE * ras_distance:
        return as_lps
    raise InputError(
        f"{untagged_path}: has no SPACE tag and so is LPS, but it matches the label map only as "
        "RAS; tag it, as with the PLY header line 'comment SPACE=RAS'"
    )


def average_scores(rows: list[dict[str, Any]]) -> dict[str, float]:
    """Return the mean of each score over the `rows` that have it."""
    keys = dict.fromkeys(key for row in rows for key in row if key != "parts")
    return {key: float(np.mean([row[key] for row in rows if key in row])) for key in keys}
