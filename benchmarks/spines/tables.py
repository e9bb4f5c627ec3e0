"""The benchmark's tables for spines. Each function returns some fields of the pages."""

from pathlib import Path

from common.result_cache import ResultCache
from common.suite import Experiment
from common.tables import format_cell, format_claim, format_metrics_table, format_table

SWEEPS = ("robotic", "handheld", "shallow")
METHODS = ("zodiac", "zodiac-clean", "tp-odiac", "auto", "stand-in", "atlas")
ZODIAC_SWEEPS = ("robotic", "handheld", "unseen")
ZODIAC_CASE_COUNT = 2  # the paper's methods are slow


def build_experiment(
    data: Path, sweep: str, method: str, case_count: int | None = None, up: bool = False
) -> Experiment:
    suite = data / "suites" / f"spine-{'robotic' if sweep == 'unseen' else sweep}"
    options, training = {"up": "z"} if up else {}, data / "train" / "lumbar-spine"
    return Experiment(
        suite, "lumbar-spine", method, options, "spine", training, case_count, sweep == "unseen"
    )


def measure_spines(data: Path, cache: ResultCache) -> dict[str, str]:
    rows = {}
    for sweep in (*SWEEPS, "posed"):
        rows[sweep, "auto"] = cache.get_runs(build_experiment(data, sweep, "auto"))
        if sweep in SWEEPS:
            rows[sweep, "atlas"] = cache.get_runs(build_experiment(data, sweep, "atlas"), 1)
    rows["real", "auto"] = cache.get_runs(build_experiment(data, "real", "auto"))
    partial = {("partial",): cache.get_runs(build_experiment(data, "partial", "auto", up=True))}
    keys = ["label_accuracy", "coverage", "rank_correlation", "rejected"]
    return {
        "spine_accuracy": format_metrics_table(["Sweep", "Method"], ["hd95", "cd", *keys], rows),
        "spine_partial": format_metrics_table(["Sweep"], ["recall_5mm", *keys], partial),
    }


def measure_zodiac(data: Path, cache: ResultCache) -> dict[str, str]:
    rows = {
        (sweep, method): cache.get_runs(
            build_experiment(data, sweep, method, ZODIAC_CASE_COUNT, up=True)
        )
        for sweep in ZODIAC_SWEEPS
        for method in METHODS
    }
    claims = {
        "Blending a noised scan beats blending a clean one": ("robotic", "zodiac-clean"),
        "The whole spine at once beats each vertebra alone": ("robotic", "stand-in"),
        "On an unseen loss, zero-shot ZODIAC beats TP-ODIAC": ("unseen", "tp-odiac"),
    }
    table = [
        [
            f"`{method}`",
            *(format_cell(rows[sweep, method], "cd") for sweep in ZODIAC_SWEEPS),
            *(format_cell(rows["robotic", method], key) for key in ("f1", "hd95", "part_hd95")),
        ]
        for method in METHODS
    ]
    headers = [
        "Method",
        *(f"CD, {sweep}" for sweep in ZODIAC_SWEEPS),
        "F1",
        "HD95",
        "Vertebra HD95",
    ]
    return {
        "zodiac_methods": format_table(headers, table),
        "zodiac_claims": "\n".join(
            format_claim(claim, rows[sweep, "zodiac"], rows[sweep, baseline])
            for claim, (sweep, baseline) in claims.items()
        ),
    }
