"""The errors of measurements and landmarks, how often their intervals hold, and the rejections.

python benchmarks spines.measurements LABEL_MAP_DIRECTORY
"""

import sys
from collections import defaultdict
from pathlib import Path

import numpy as np
from common.tables import format_table
from spines.validation import run_trials

from shapefill.morphometry.vertebra import MEASUREMENT_EXPONENTS

SWEEP_COUNTS = {"typical": 9, "small": 2, "shifted": 1}  # of each subject


def main() -> None:
    rng, cells = np.random.default_rng(2), defaultdict(list)
    for domain, sweep_count in SWEEP_COUNTS.items():
        records, rejections, ratios = defaultdict(list), [], []
        for trial in run_trials(Path(sys.argv[1]), domain, sweep_count, rng):
            if trial.rejection:
                rejections.append(trial.rejection)
                continue
            ratios.append(trial.compute_error_ratios())
            for kind, *pair in trial.iterate_errors():
                records[kind].append(pair)
        total, coverage = len(ratios) + len(rejections), np.mean(np.concatenate(ratios) <= 1)
        print(f"{domain}: {coverage:.1%} within uncertainty; {len(rejections)} of {total} rejected")
        print(*rejections, sep="\n", flush=True)
        for kind, pairs in records.items():
            errors, widths = np.transpose(pairs)
            template = "{:.1%}" if kind in MEASUREMENT_EXPONENTS else "{:.1f} mm"
            error, width = (template.format(np.median(values)) for values in (errors, widths))
            cells[kind].append(f"{error}; ±{width}; {np.mean(errors <= widths):.0%}")
    print(format_table(["Estimate", *SWEEP_COUNTS], [[kind, *row] for kind, row in cells.items()]))


if __name__ == "__main__":
    main()
