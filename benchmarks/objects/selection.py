"""The benchmark's table of prior selection, and of rejection by a named category prior.

No scan is completed. Foreign objects are real scans and simulated scans of validation meshes.
"""

import json
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from common.result_cache import ResultCache
from common.tables import format_table
from fitting.recognizer_data import read_meshes

from shapefill.completion.options import Options
from shapefill.completion.preprocessing import PreprocessedScan, preprocess_scan
from shapefill.errors import InputError, NoFit
from shapefill.geometry.shape import Shape
from shapefill.io.files import read_shape
from shapefill.pipelines.selection import select_prior
from shapefill.priors.points.backend import PointsBackend
from shapefill.priors.registry import get_shipped_prior, list_shipped_priors
from shapefill.simulation.objects import simulate_object_scan

CATEGORIES = ("airplane", "car", "chair", "table")
UNIT_SCALES = (1, 100, 1000)
# Chairs, a table, a couch and a toy airplane: these are not foreign to every prior.
EXCLUDED_SCANS = {"05117", "05452", "09639", "06145", "07136", "a_toy_airplane"}
MESH_COUNT = 100
HINTS = ("with", "without")

type Outcomes = dict[str, dict[str, str]]  # by group, then by scan


def read_scans(suite: Path) -> Iterator[tuple[str, Shape]]:
    return ((path.stem, read_shape(path)) for path in sorted(suite.glob("scans/*.ply")))


def prepare_scan(shape: Shape, **hints: Any) -> PreprocessedScan:
    return preprocess_scan(shape, Options(**hints))


def select_prior_name(scan: PreprocessedScan) -> str:
    return select_prior(scan, None).name


def check_rejection(scan: PreprocessedScan, category: str) -> str:
    backend = PointsBackend(get_shipped_prior(category))
    try:
        return "rejected" if backend.find_rejection_reason(scan) else "accepted"
    except InputError, NoFit:
        return "rejected"


def iterate_foreign_scans(data: Path) -> Iterator[tuple[str, str, Shape, Any]]:
    """Yield the source, the name, the scan and the up vector of each foreign object."""
    for suite in ("ycb-video", "redwood", "mesh-scans"):
        path = data / "suites" / suite / "meta.json"
        metadata = json.loads(path.read_text())["scans"] if path.exists() else {}
        for name, shape in read_scans(path.parent):
            if name not in EXCLUDED_SCANS:
                yield "real", name, shape, metadata[name]["up"] if metadata else "z"
    meshes = [
        mesh
        for path in sorted(data.glob("train/general/*.npz"))
        for mesh in read_meshes(path)
        if mesh.is_validation and mesh.category == "other"
    ]
    rng = np.random.default_rng(0)
    for index in rng.permutation(len(meshes))[:MESH_COUNT]:
        scan = simulate_object_scan(meshes[index].shape, "view", rng, noise=0.005)
        yield "simulated", f"mesh-{index}", Shape(scan.points), "z"


def measure_foreign_scans(data: Path) -> Outcomes:
    outcomes: Outcomes = defaultdict(dict)
    for source, name, shape, up in iterate_foreign_scans(data):
        for hint, value in zip(HINTS, (up, None), strict=True):
            scan, group = prepare_scan(shape, up=value), f"foreign, {source}, {hint} up"
            outcomes[f"{group}, no prior"][name] = select_prior_name(scan)
            for category in CATEGORIES:
                outcomes[f"{group}, named"][f"{name} as {category}"] = check_rejection(
                    scan, category
                )
    return outcomes


def measure_category_scans(data: Path, category: str, outcomes: Outcomes) -> None:
    for name, shape in read_scans(data / "suites" / f"{category}-posed"):
        for hint, up in zip(HINTS, ("z", None), strict=True):
            rejection = check_rejection(prepare_scan(shape, up=up), category)
            outcomes[f"posed, {hint} up, named"][f"{category}/{name}"] = rejection
        for scale in UNIT_SCALES:
            for hint, up in zip(HINTS, ("z", None), strict=True):
                scaled = replace(shape, points=shape.points * scale)
                selected = select_prior_name(prepare_scan(scaled, up=up))
                outcome = "own" if selected == category else selected
                outcomes[f"posed, {hint} up, no prior"][f"{category}/{name} × {scale}"] = outcome


def measure_outcomes(data: Path) -> Outcomes:
    outcomes = measure_foreign_scans(data)
    for category in CATEGORIES:
        measure_category_scans(data, category, outcomes)
    return outcomes


def measure_selection(data: Path, cache: ResultCache) -> dict[str, str]:
    outcomes = cache.get_or_compute(
        "selection", list_shipped_priors(), lambda: measure_outcomes(data)
    )

    def format_row(title: str, group: str, outcome: str) -> list[str]:
        groups = (outcomes[group.format(hint)].values() for hint in HINTS)
        return [title, *(f"{np.mean([x == outcome for x in group]):.0%}" for group in groups)]

    rows = [
        format_row(f"Posed scans that get {title}", "posed, {} up, no prior", outcome)
        for title, outcome in (("their category's prior", "own"), ("`general`", "general"))
    ]
    rows.append(
        format_row("Posed scans that their prior rejects", "posed, {} up, named", "rejected")
    )
    for source in ("real", "simulated"):
        title, group = f"Foreign {source} scans that", f"foreign, {source}, {{}} up"
        rows += [
            format_row(f"{title} get `general`", f"{group}, no prior", "general"),
            format_row(f"{title} a named category prior rejects", f"{group}, named", "rejected"),
        ]
    return {"selection": format_table(["", "With `--up`", "Without"], rows)}
