"""How many scans `lumbar-spine` recognizes and rejects, and the CPU time of recognition.

python benchmarks spines.recognition SCAN_DIRECTORY...
"""

import sys
import time
from pathlib import Path

import numpy as np

import shapefill
from shapefill.completion.options import Options
from shapefill.completion.preprocessing import preprocess_scan
from shapefill.errors import InputError, NoFit
from shapefill.io.files import list_shape_files, read_shape
from shapefill.priors.registry import create_backend


def main() -> None:
    backend, options = create_backend(shapefill.load_prior("lumbar-spine")), Options()
    for directory in sys.argv[1:]:
        recognized_count, rejected_count, seconds = 0, 0, []
        for path in list_shape_files([Path(directory)]):
            scan = preprocess_scan(read_shape(path), options)
            start_time = time.process_time()
            is_recognized = backend.score_scan(scan, must_recognize=True) is not None
            seconds.append(time.process_time() - start_time)
            recognized_count += is_recognized
            if is_recognized:
                continue  # a recognized scan is never rejected
            try:
                backend.complete_scan(scan)
            except NoFit:
                rejected_count += 1
            except InputError as error:
                print(f"{path}: {error}")
        print(
            f"{directory}: {len(seconds)} scans, {recognized_count} recognized, {rejected_count} "
            f"rejected; median recognition time {1000 * np.median(seconds):.0f} ms",
            flush=True,
        )


if __name__ == "__main__":
    main()
