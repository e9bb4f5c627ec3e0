"""The benchmark's tables for real scans of any object, and for scans with a floor or a wall."""

import json
from functools import partial
from pathlib import Path

import numpy as np
import trimesh
from common.clutter_scans import load_shapes, sample_dense_points, simulate_cluttered_scan
from common.overlap import compute_iou
from common.result_cache import ResultCache
from common.tables import format_table

import shapefill
from shapefill.evaluation.scores import score_completion
from shapefill.evaluation.suites import average_scores
from shapefill.geometry.arrays import Points
from shapefill.geometry.distances import compute_nearest_distances
from shapefill.geometry.sampling import downsample_evenly, sample_surface
from shapefill.io.files import list_shape_files, read_shape
from shapefill.priors.registry import list_shipped_priors

POINT_COUNT = 16_384
ROWS = [
    ("redwood", None, ()),
    ("redwood", None, ("up", "sensor")),
    ("redwood", "general", ()),
    ("redwood", "general", ("up", "sensor")),
    ("ycb-video", None, ()),
    ("ycb-video", None, ("up", "sensor")),
]
COLUMNS = {
    "cd_l1": ("CD-L1", ".2f"),
    "iou": ("IoU", ".2f"),
    "closed": ("Closed", ".0%"),
    "coverage": ("Vertices within uncertainty", ".0%"),
}
CLUTTER_SCAN_COUNT = 20
VALIDATION_STRIDE = 50  # every 50th mesh of train/general is excluded from `general`'s training


def select_evenly(points: Points) -> Points:
    return points[downsample_evenly(points, POINT_COUNT)]


def score_real_suite(suite: Path, prior: str | None, hints: tuple[str, ...]) -> dict[str, float]:
    """Return the mean scores of the meshes completed from `suite`, with `hints` from meta.json."""
    cases, rows = json.loads((suite / "meta.json").read_text())["scans"], []
    loaded = prior and shapefill.load_prior(prior)
    for path in list_shape_files([suite / "scans"]):
        scan, truth = read_shape(path), read_shape(suite / "truth" / path.name)
        result = shapefill.complete(scan, loaded, **{h: cases[path.stem][h] for h in hints})
        mesh = result.mesh
        dense, true_dense = (sample_surface(s, 50_000, 0)[0] for s in (result.mesh_shape, truth))
        points, true_points = select_evenly(dense), select_evenly(true_dense)
        directed = map(
            compute_nearest_distances, (points, true_points), (true_points, points), strict=True
        )
        errors = compute_nearest_distances(mesh.vertices, true_dense)
        row = {
            "cd_l1": 50 * sum(distances.mean() for distances in directed),
            "closed": float(mesh.is_volume),
            "coverage": np.mean(errors < mesh.vertex_attributes["uncertainty"]),
        }
        if truth.faces is not None:
            row["iou"] = compute_iou(mesh, trimesh.Trimesh(truth.points, truth.faces))
        rows.append(row)
    return average_scores(rows)


def score_clutter(directory: Path, clutter: str, up: str | None) -> list[float]:
    """Return the mean CD of simulated scans without and with their `clutter`."""
    shapes, rng = load_shapes(directory)[::VALIDATION_STRIDE], np.random.default_rng(1)
    prior, distances = shapefill.load_prior("general"), []
    for index in rng.choice(len(shapes), CLUTTER_SCAN_COUNT, replace=False):
        truth = sample_dense_points(shapes[index], rng)
        scan = simulate_cluttered_scan(truth, clutter, rng)
        results = [
            shapefill.complete(points, prior, up=up, points=2048, force=True)
            for points in (scan.points[~scan.is_background], scan.points)
        ]
        distances.append([score_completion(result.points, truth)["cd"] for result in results])
    return np.mean(distances, axis=0).tolist()


def measure_real_objects(data: Path, cache: ResultCache) -> dict[str, str]:
    rows, clutter_rows = [], []
    for suite, prior, hints in ROWS:
        compute = partial(score_real_suite, data / "suites" / suite, prior, hints)
        scores = cache.get_or_compute(f"{suite} {prior} {hints}", list_shipped_priors(), compute)
        options = [f"`--prior {prior}`"] * bool(prior) + [f"`--{hint}`" for hint in hints]
        cells = [format(scores[k], spec) if k in scores else "" for k, (_, spec) in COLUMNS.items()]
        rows.append([suite, ", ".join(options) or "none", *cells])
    for clutter in ("floor", "wall"):
        compute = partial(score_clutter, data / "train/general", clutter, "z")
        clean, cluttered = cache.get_or_compute(clutter, ["general"], compute)
        cells = [f"{clean:.1f}", f"{cluttered:.1f}", f"{cluttered / clean - 1:+.0%}"]
        clutter_rows.append([clutter, *cells])
    headers = ["Suite", "Options", *(title for title, _ in COLUMNS.values())]
    return {
        "real_objects": format_table(headers, rows),
        "clutter": format_table(["Clutter", "CD without", "CD with", "Change"], clutter_rows),
    }
