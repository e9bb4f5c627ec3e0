"""The time budget of a calibration."""

import time
from collections.abc import Iterator, Sequence
from itertools import cycle, islice

from shapefill.progress import Progress


def iterate_trials[T](
    shapes: Sequence[T], seconds: float, min_count: int, max_count: int, progress: Progress
) -> Iterator[tuple[int, T]]:
    """Yield each trial's index and shape, cycling through `shapes` until `seconds` have passed."""
    start_time = time.monotonic()
    for index, shape in enumerate(islice(cycle(shapes), max_count)):
        fraction = max((time.monotonic() - start_time) / max(seconds, 1e-9), index / max_count)
        if fraction >= 1 and index >= min_count:
            return
        progress("calibrating", min(fraction, 1))
        yield index, shape
