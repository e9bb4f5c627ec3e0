"""Scoring files of completions against files of ground truth."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from shapefill.errors import InputError
from shapefill.evaluation import scores
from shapefill.geometry.surfaces import convert_to_surface
from shapefill.io.files import list_shape_files, read_shape
from shapefill.io.registry import get_stem
from shapefill.io.tags import convert_to_space

MIN_RAS_ADVANTAGE = 2.0  # the ratio of Chamfer distances above which an untagged file is not LPS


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
    as_stored = completion
    if has_label_map or (completion.space and truth.space):
        completion = convert_to_space(completion, truth.space)
    points, true_points = map(scores.sample_evaluation_points, (completion, truth))
    if has_label_map and not (as_stored.space and truth.space):
        # An untagged file is LPS, as in 3D Slicer, so one that only coincides as RAS is an error.
        as_ras = scores.score_completion(scores.sample_evaluation_points(as_stored), true_points)
        if scores.score_completion(points, true_points)["cd"] > MIN_RAS_ADVANTAGE * as_ras["cd"]:
            raise InputError(
                f"{truth_path if as_stored.space else completion_path}: has no SPACE tag and so "
                "is LPS, but it matches the label map only as RAS; tag it, as with the PLY header "
                "line 'comment SPACE=RAS'"
            )
    row: dict = scores.score_completion(points, true_points, scores.PROTOCOLS[protocol], emd=True)
    dice_by_label: dict[int, float] = {}
    if overlap := scores.score_overlap(completion, truth):
        row["dice"], dice_by_label = overlap
    if protocol == "spine" and "label" in truth.fields:
        parts = scores.score_parts(completion, truth)
        for label in parts.keys() & dice_by_label.keys():
            parts[label]["dice"] = dice_by_label[label]
        means = average_scores(list(parts.values()))
        row |= {f"part_{key}": value for key, value in means.items()} | {"parts": parts}
    return row


def average_scores(rows: list[dict[str, Any]]) -> dict[str, float]:
    """Return the mean of each score over the `rows` that have it."""
    keys = dict.fromkeys(key for row in rows for key in row if key != "parts")
    return {key: float(np.mean([row[key] for row in rows if key in row])) for key in keys}
