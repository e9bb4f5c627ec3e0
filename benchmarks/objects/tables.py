"""The benchmark's tables for objects. Each function returns some fields of the pages."""

from dataclasses import replace
from pathlib import Path

from common.result_cache import SEED_COUNT, ResultCache
from common.suite import Experiment, Metrics
from common.tables import COLUMNS, compute_mean, format_cell, format_metrics_table, format_table

from shapefill.evaluation.suites import average_scores

CATEGORIES = ("airplane", "car", "chair", "table")
ALIGNED_MODES = ("view", "sparse", "cut")
CALIBRATION_KEYS = ("coverage", "rank_correlation", "rejected")


def build_experiment(
    data: Path, category: str, mode: str, method: str = "auto", **options: object
) -> Experiment:
    hints = {"pose": "aligned"} if mode in ALIGNED_MODES else {} if mode == "real" else {"up": "z"}
    suite, training = data / "suites" / f"{category}-{mode}", data / "train" / category
    return Experiment(
        suite, category, method, hints | options | {"points": 2048}, training=training
    )


def pool_suites(suites: list[list[Metrics]]) -> list[Metrics]:
    """Return each seed's means over several suites."""
    return [average_scores(list(runs)) for runs in zip(*suites, strict=True)]


def measure_accuracy(data: Path, cache: ResultCache) -> dict[str, str]:
    rows = []
    for category in CATEGORIES:
        cells, suites = [], {}
        for modes in (ALIGNED_MODES, ("posed",)):
            for method, seed_count in (("auto", SEED_COUNT), ("retrieval", 1)):
                for mode in modes:
                    experiment = build_experiment(data, category, mode, method)
                    suites[method, mode] = cache.get_runs(experiment, seed_count)
                cells.append(format_cell(pool_suites([suites[method, m] for m in modes]), "cd"))
        pooled = pool_suites([runs for (method, _), runs in suites.items() if method == "auto"])
        rows.append([category, *cells, *(format_cell(pooled, key) for key in CALIBRATION_KEYS)])
    headers = ["Category", "CD, aligned", "Retrieval's", "CD, posed", "Retrieval's"]
    headers += [COLUMNS[key][0] for key in CALIBRATION_KEYS]
    return {"object_accuracy": format_table(headers, rows)}


def measure_hard_scans(data: Path, cache: ResultCache) -> dict[str, str]:
    experiments = {
        ("chair-real", "none"): build_experiment(data, "chair", "real"),
        ("table-real", "none"): build_experiment(data, "table", "real"),
        ("car-lidar", "`--up z`"): build_experiment(data, "car", "lidar"),
    }
    rows = {}
    for names, experiment in experiments.items():
        scan_cd = format_cell(cache.get_runs(replace(experiment, method="scan"), 1), "cd")
        rows[*names, scan_cd] = cache.get_runs(experiment)
    keys = ["cd", *CALIBRATION_KEYS]
    return {"hard_scans": format_metrics_table(["Suite", "Hints", "The scan's CD"], keys, rows)}


def measure_samples(data: Path, cache: ResultCache) -> dict[str, str]:
    sampled = cache.get_runs(build_experiment(data, "chair", "cut", samples=10), 1)
    gain = 1 - compute_mean(sampled, "best_sample_cd") / compute_mean(sampled, "mean_sample_cd")
    return {"best_of_ten": f"{gain:.0%}"}
