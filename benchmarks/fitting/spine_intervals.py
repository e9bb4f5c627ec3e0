"""Fit the constants that widen a spine's uncertainty, and that turn it into intervals.

python benchmarks fitting.spine_intervals LABEL_MAP_DIRECTORY

It prints WIDENING_ONSET and WIDENING_EXPONENT of `spine.anatomy`, and INTERVAL_SCALES of
`spine.measurements`.
"""

import sys
from collections import defaultdict
from pathlib import Path
from unittest.mock import patch

import numpy as np
from spines.validation import run_trials

from shapefill.completion.uncertainty import COVERAGE
from shapefill.priors.octree.spine import anatomy
from shapefill.priors.octree.spine.measurements import INTERVAL_SCALES

DOMAINS = [("typical", 2), ("small", 1), ("shifted", 5)]


def main() -> None:
    rng, distances, ratios, errors = np.random.default_rng(1), [], [], []
    with patch.object(anatomy, "compute_widening", return_value=1) as compute_widening:
        for domain, sweep_count in DOMAINS:
            for trial in run_trials(Path(sys.argv[1]), domain, sweep_count, rng):
                if trial.rejection:
                    print(f"{domain} {trial.rejection}", flush=True)
                else:
                    distances.append(compute_widening.call_args.args[0])
                    ratios.append(trial.compute_error_ratios())
                    errors.append(list(trial.iterate_errors()))
            if (
                domain == "typical"
            ):  # `uncertainty` is calibrated on these, so they need no widening
                onset = np.median(distances)
    logs = np.repeat(np.log(np.divide(distances, onset)).clip(0), list(map(len, ratios)))
    log_ratios = np.log(np.concatenate(ratios) + 1e-4)

    def compute_pinball_loss(exponent: float) -> float:
        residuals = log_ratios - exponent * logs
        return np.maximum(COVERAGE * residuals, (COVERAGE - 1) * residuals).mean()

    exponent = min(np.arange(0, 3, 0.05), key=compute_pinball_loss)
    print(f"WIDENING_ONSET, WIDENING_EXPONENT = {onset:.2f}, {exponent:.2f}")
    scales = defaultdict(list)
    for value, trial_errors in zip(distances, errors, strict=True):
        widening = max(value / onset, 1) ** exponent
        for kind, error, width in trial_errors:
            scales[kind].append(INTERVAL_SCALES[kind] * error / (widening * width))
    print({kind: round(float(np.quantile(values, COVERAGE)), 2) for kind, values in scales.items()})


if __name__ == "__main__":
    main()
