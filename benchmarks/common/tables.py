"""Markdown tables of metrics, with their standard deviation over seeds."""

from collections.abc import Iterable, Sequence

import numpy as np
from common.suite import Metrics

COLUMNS = {
    "cd": ("CD", ".2f"),
    "f1": ("F1", ".3f"),
    "hd95": ("HD95", ".2f"),
    "emd": ("EMD", ".2f"),
    "part_cd": ("Vertebra CD", ".1f"),
    "part_f1": ("Vertebra F1", ".3f"),
    "part_hd95": ("Vertebra HD95", ".2f"),
    "label_accuracy": ("Correct level", ".1%"),
    "recall_5mm": ("Within 5 mm", ".1%"),
    "mean_sample_cd": ("Samples' mean CD", ".2f"),
    "best_sample_cd": ("Best sample's CD", ".2f"),
    "coverage": ("Within uncertainty", ".1%"),
    "rank_correlation": ("Rank correlation", ".2f"),
    "selected": ("Correct prior", ".0%"),
    "rejected": ("Rejected", ".0%"),
    "seconds": ("Seconds", ".2f"),
}


def compute_mean(runs: Sequence[Metrics], key: str) -> float:
    return float(np.mean([run[key] for run in runs]))


def format_cell(runs: Sequence[Metrics], key: str) -> str:
    """Return the mean over seeds and, where they differ, the standard deviation."""
    if key not in runs[0]:
        return ""
    values, format_spec = [run[key] for run in runs], COLUMNS[key][1]
    deviation = f" ± {np.std(values, ddof=1):{format_spec}}" if np.ptp(values) else ""
    return f"{np.mean(values):{format_spec}}{deviation}"


def format_table(headers: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (headers, ["---"] * len(headers), *rows))


def format_metrics_table(
    headers: Sequence[str], keys: Sequence[str], rows: dict[tuple[str, ...], Sequence[Metrics]]
) -> str:
    """`rows` maps the cells under `headers` to each seed's metrics."""
    return format_table(
        [*headers, *(COLUMNS[key][0] for key in keys)],
        ([*names, *(format_cell(runs, key) for key in keys)] for names, runs in rows.items()),
    )


def format_claim(claim: str, candidate: Sequence[Metrics], baseline: Sequence[Metrics]) -> str:
    """Return a list item. A CD difference counts if it exceeds the sum of both deviations."""
    candidate_cds, baseline_cds = ([run["cd"] for run in runs] for runs in (candidate, baseline))
    difference, deviation = (
        np.mean(baseline_cds) - np.mean(candidate_cds),
        np.std(candidate_cds, ddof=1) + np.std(baseline_cds, ddof=1),
    )
    conclusion = (
        "unclear"
        if abs(difference) <= deviation
        else "holds"
        if difference > 0
        else "does not hold"
    )
    return f"- {claim}: **{conclusion}** here."
