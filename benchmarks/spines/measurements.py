"""The errors of `result.measurements`, and how often their intervals hold the true value.

python benchmarks spines.measurements LABEL_MAP_DIRECTORY
"""

import sys
from collections import defaultdict
from pathlib import Path

import numpy as np
from common.tables import format_table
from fitting.spine_prior import VALIDATION_SUBJECTS, load_spine

import shapefill
from shapefill.io.files import read_shape
from shapefill.priors.octree.spine.morphometry import MEASUREMENT_EXPONENTS, measure_vertebra
from shapefill.simulation.ultrasound import simulate_ultrasound_scan

SWEEP_COUNT = 2  # of each subject


def main() -> None:
    rng, records = np.random.default_rng(2), defaultdict(list)
    for subject in VALIDATION_SUBJECTS:
        path = Path(sys.argv[1], f"{subject}.nii.gz")
        truth = {f"L{n}": measure_vertebra(part.sdf) for n, part in load_spine(path).items()}
        spine = read_shape(path)
        for _ in range(SWEEP_COUNT):
            scan = simulate_ultrasound_scan(spine, rng)
            try:
                measurements = shapefill.complete(scan, "lumbar-spine", up="z").measurements
            except (shapefill.NoFit, shapefill.InputError) as error:
                print(f"{subject}: {error}")
                continue
            for level in truth.keys() & measurements.keys():
                for name, expected in zip(MEASUREMENT_EXPONENTS, truth[level], strict=True):
                    if np.isfinite(expected) and (entry := measurements[level].get(name)):
                        records[name].append(np.r_[entry["value"], entry["interval"]] / expected)
    rows = []
    for name, ratios in records.items():
        value, low, high = np.array(ratios).T
        fractions = np.median(abs(value - 1)), np.median((high - low) / value) / 2
        fractions += (np.mean((low <= 1) & (high >= 1)),)
        rows.append([name, str(len(value)), *(f"{fraction:.1%}" for fraction in fractions)])
    headers = ["Measurement", "Vertebrae", "Median error", "Median half-width", "Within interval"]
    print(format_table(headers, rows))


if __name__ == "__main__":
    main()
