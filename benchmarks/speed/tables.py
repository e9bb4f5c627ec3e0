"""The benchmark's timings. Run them on an idle machine."""

import os
import platform
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from common.result_cache import SEED_COUNT, ResultCache
from common.suite import Experiment, iterate_cases, score_shape
from common.tables import format_table
from objects import tables as object_tables
from spines import tables as spine_tables

import shapefill
from shapefill.priors.registry import list_shipped_priors

MUG_SCAN = Path(__file__).resolve().parents[2] / "examples/mug-scan.ply"
LARGE_SCAN = Path(__file__).with_name("large_scan.py")
RATIO_CASE_COUNT = 2  # `nsds-paper` takes minutes for each


def time_completions(experiment: Experiment) -> dict[str, list[float]]:
    """Time the suite's first scans, each with its own seed, after a warm-up call."""
    prior, rows = shapefill.load_prior(experiment.prior), []
    for seed, (_, scan, truth) in enumerate(iterate_cases(experiment)):
        if not seed:
            shapefill.complete(scan, prior, **experiment.options)
        options = experiment.options | {"method": experiment.method, "seed": seed}
        result = shapefill.complete(scan, prior, **options)
        cd = score_shape(result.shape, truth, experiment.protocol)["cd"]
        rows.append({"seconds": result.seconds, "cd": cd})
    return {key: [row[key] for row in rows] for key in rows[0]}


def format_seconds(values: list[float]) -> str:
    return f"{np.mean(values):.2f} ± {np.std(values, ddof=1):.2f}"


def measure_ratios(data: Path) -> str:
    chair, spine = (
        object_tables.build_experiment(data, "chair", "view"),
        spine_tables.build_experiment,
    )
    pairs = {
        "`nsds-paper`, `--pose aligned`": (chair, "nsds-paper"),
        "`nsds-paper`, no hint": (replace(chair, options={"points": 2048}), "nsds-paper"),
        "`zodiac`, `--up z`": (spine(data, "robotic", "auto", up=True), "zodiac"),
        "`zodiac`, no hint": (spine(data, "robotic", "auto"), "zodiac"),
    }
    rows = []
    for name, (experiment, method) in pairs.items():
        default, baseline = (
            time_completions(replace(experiment, method=m, case_count=RATIO_CASE_COUNT))
            for m in ("auto", method)
        )
        ratio = f"**{sum(baseline['seconds']) / sum(default['seconds']):.1f} ×**"
        seconds = [format_seconds(side["seconds"]) for side in (baseline, default)]
        cds = [f"{np.mean(side['cd']):.2f}" for side in (baseline, default)]
        rows.append([name, *seconds, ratio, *cds])
    headers = ["Against", "Its seconds", "The default's", "Ratio", "Its CD", "The default's"]
    return format_table(headers, rows)


def measure_latencies(data: Path) -> str:
    posed = object_tables.build_experiment(data, "chair", "posed")
    experiments = {
        "An object, `--pose aligned`": object_tables.build_experiment(data, "chair", "view"),
        "An object, `--up z`": posed,
        "An object, in any pose": replace(posed, options={}),
        "A spine, in any pose": spine_tables.build_experiment(data, "posed", "auto"),
    }
    rows = [
        [name, format_seconds(time_completions(replace(experiment, case_count=6))["seconds"])]
        for name, experiment in experiments.items()
    ]
    return format_table(["Once loaded", "Seconds"], rows)


def measure_command(*arguments: Any) -> tuple[float, float]:
    """Return seconds and peak GB, from a new parent: a child's peak is at least its parent's."""
    script = "import sys, large_scan; print(*large_scan.measure_command(sys.argv[1:]))"
    command = [sys.executable, "-c", script, *map(str, arguments)]
    output = subprocess.check_output(command, cwd=LARGE_SCAN.parent, text=True)
    seconds, gigabytes = map(float, output.split())
    return seconds, gigabytes


def measure_commands(data: Path) -> str:
    chair, spine = (
        min((data / "suites" / suite / "scans").resolve().iterdir())
        for suite in ("chair-posed", "spine-posed")
    )
    rows = []
    with tempfile.TemporaryDirectory() as directory:
        output = ["-o", Path(directory, "whole.ply"), "--overwrite"]
        for name, arguments in {
            "`--help`": ["--help"],
            "`info`, on a small file": ["info", chair],
            "`complete`, an object": ["complete", chair, *output, "--prior", "chair"],
            "`complete`, with no `--prior`": ["complete", chair, *output],
            "`complete`, to a mesh with `--prior general`": [
                "complete",
                chair,
                *output,
                "--mesh",
                "--prior=general",
            ],
            "`complete`, the example mug to a mesh": ["complete", MUG_SCAN, *output, "--mesh"],
            "`complete`, a spine": ["complete", spine, *output, "--prior", "lumbar-spine"],
            "`generate`, an object": ["generate", *output, "--prior", "chair"],
        }.items():
            seconds, gigabytes = zip(
                *(measure_command(*arguments) for _ in range(SEED_COUNT)), strict=True
            )
            rows.append([name, format_seconds(list(seconds)), f"{max(gigabytes):.2f}"])
    return format_table(["The whole command", "Seconds", "Peak GB"], rows)


def measure_memory_growth(data: Path) -> str:
    experiment, prior = (
        object_tables.build_experiment(data, "chair", "posed"),
        shapefill.load_prior("chair"),
    )
    scans, resident = [scan for _, scan, _ in iterate_cases(experiment)], []
    for call in range(112):
        shapefill.complete(scans[call % len(scans)], prior, **experiment.options, seed=call)
        pages = int(Path("/proc/self/statm").read_text().split()[1])
        resident.append(pages * os.sysconf("SC_PAGE_SIZE") / 1e6)
    return f"{np.median(resident[-12:]) - np.median(resident[:12]):+.0f} MB"


def describe_machine() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    model = next(line.split(": ")[1] for line in lines if line.startswith("model name"))
    versions = f"Python {platform.python_version()} and NumPy {np.__version__}"
    return f"{os.process_cpu_count()} cores of an {model}, {versions}"


def measure_speed(data: Path, cache: ResultCache) -> dict[str, str]:
    large_scan_command = [sys.executable, LARGE_SCAN, "--counts", "500000", "5000000"]
    measurements = {
        "machine": describe_machine,
        "latencies": lambda: measure_latencies(data),
        "commands": lambda: measure_commands(data),
        "ratios": lambda: measure_ratios(data),
        "memory_growth": lambda: measure_memory_growth(data),
        "large_scans": lambda: subprocess.check_output(large_scan_command, text=True).strip(),
    }
    return {
        name: cache.get_or_compute(name, list_shipped_priors(), compute)
        for name, compute in measurements.items()
    }
