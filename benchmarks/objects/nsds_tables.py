"""NSDS's experiments. Methods complete the same scans, so claims are decided by paired tests."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from common.methods import build_method
from common.result_cache import ResultCache
from common.suite import Experiment, Metrics, iterate_cases, score_shape
from common.tables import compute_mean, format_table
from objects.tables import ALIGNED_MODES, CATEGORIES, build_experiment
from scipy.stats import ttest_rel

METHODS = ("nsds", "auto", "retrieval", "scan")
OTHER_CATEGORY_CASE_COUNT = 4  # per suite
ABLATIONS = {
    "nsds-short-1": "Short Algorithm 1, N = 1",
    "nsds-short-5": "Short Algorithm 1, N = 5",
    "nsds-short-20": "Short Algorithm 1, N = 20",
    "nsds-short-20-random": "Short Algorithm 1, N = 20, `dynamic=False`",
    "nsds-one-run-dynamic": "`nsds`, `runs=1`, `dynamic=True`",
    "nsds-one-run-no-mirror": "`nsds`, `runs=1`, `mirror=False`",
    "nsds-one-run": "`nsds`, `runs=1`",
    "nsds": "`nsds`",
}
CLAIMS = {
    "Short Algorithm 1: the dynamic matrix beats a random one": (
        "nsds-short-20",
        "nsds-short-20-random",
    ),
    "One run of `nsds`: the dynamic matrix beats a random one": (
        "nsds-one-run-dynamic",
        "nsds-one-run",
    ),
    "Short Algorithm 1: 20 loops beat 1": ("nsds-short-20", "nsds-short-1"),
    "Short Algorithm 1: 20 loops beat 5": ("nsds-short-20", "nsds-short-5"),
    "`nsds` beats retrieval": ("nsds", "retrieval"),
}


def score_cases(experiment: Experiment) -> list[Metrics]:
    """Return each scan's scores. Its index is its seed, so that the scans are independent."""
    method = build_method(experiment.method, experiment.prior, experiment.training)
    return [
        score_shape(method(name, scan, experiment.options | {"seed": seed}).best, truth, "object")
        for seed, (name, scan, truth) in enumerate(iterate_cases(experiment))
    ]


def format_paired_claim(claim: str, candidate: list[Metrics], baseline: list[Metrics]) -> list[str]:
    """Return a table row with the 95% interval of the geometric mean of the CD ratios.

    CD is heavy-tailed, so the paired t-test is on its logarithm.
    """
    candidate_cds, baseline_cds = (np.array([s["cd"] for s in x]) for x in (candidate, baseline))
    low, high = np.exp(ttest_rel(np.log(candidate_cds), np.log(baseline_cds)).confidence_interval())
    conclusion = "holds" if high < 1 else "does not hold" if low > 1 else "unclear"
    win_count = f"{(candidate_cds < baseline_cds).sum()} of {len(candidate)}"
    return [claim, f"{low:.2f} to {high:.2f}", win_count, f"**{conclusion}**"]


def format_cd(scores: list[Metrics]) -> str:
    return f"{compute_mean(scores, 'cd'):.1f}"


def measure_nsds(data: Path, cache: ResultCache) -> dict[str, str]:
    def get_scores(
        method: str,
        category: str = "chair",
        modes: tuple[str, ...] = ALIGNED_MODES,
        case_count: int | None = None,
        is_damaged: bool = False,
    ) -> list[Metrics]:
        scores = []
        for mode in modes:
            experiment = build_experiment(data, category, mode, method)
            experiment = replace(experiment, case_count=case_count, is_damaged=is_damaged)
            compute = partial(score_cases, experiment)
            scores += cache.get_or_compute(f"{experiment} by scan", [category], compute)
        return scores

    get_unseen_scores = partial(get_scores, modes=("cut",), is_damaged=True)
    groups = {f"chair-{mode}": partial(get_scores, modes=(mode,)) for mode in ALIGNED_MODES}
    other_categories = {
        category: partial(get_scores, category=category, case_count=OTHER_CATEGORY_CASE_COUNT)
        for category in CATEGORIES
        if category != "chair"
    }
    groups |= {"chair, all three": get_scores, "chair, unseen damage": get_unseen_scores}
    groups |= other_categories

    def get_other_scores(method: str) -> list[Metrics]:
        return [scores for get_group in other_categories.values() for scores in get_group(method)]

    method_rows = [
        [name, str(len(get_group("scan"))), *(format_cd(get_group(m)) for m in METHODS)]
        for name, get_group in groups.items()
    ]
    setting_rows = [
        [name, format_cd(scores := get_scores(method)), f"{compute_mean(scores, 'f1'):.3f}"]
        for method, name in ABLATIONS.items()
    ]
    claim_rows = [
        format_paired_claim(claim, *map(get_scores, methods)) for claim, methods in CLAIMS.items()
    ]
    claim_rows += [
        format_paired_claim(
            "Short Algorithm 1, other categories: 20 loops beat 1",
            *map(get_other_scores, ("nsds-short-20", "nsds-short-1")),
        ),
        format_paired_claim(
            "On unseen damage, `nsds` beats a network trained on crops",
            *map(get_unseen_scores, ("nsds", "auto")),
        ),
    ]
    paper_rows = [
        [f"`{m}`", *(format_cd(get_scores(m, modes=(k,), case_count=1)) for k in ("view", "cut"))]
        for m in ("nsds-paper", "nsds-short-20", "nsds", "scan")
    ]
    return {
        "nsds_methods": format_table(["Scans", "Count", *METHODS], method_rows),
        "nsds_paper": format_table(["Method", "view", "cut"], paper_rows),
        "nsds": format_table(["Settings", "CD", "F1"], setting_rows),
        "nsds_claims": format_table(["Claim", "CD ratio", "Wins", "Here it"], claim_rows),
    }
