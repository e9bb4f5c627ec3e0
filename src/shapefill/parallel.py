"""Threads for independent array work, during which NumPy and SciPy release the GIL."""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor

from threadpoolctl import threadpool_limits

MAX_THREAD_COUNT = 4  # more contend for the GIL


def limit_blas_threads(is_enabled: bool = True) -> threadpool_limits:
    """Return a context with one BLAS thread. On small matrices, a second stalls on a busy core."""
    return threadpool_limits(1 if is_enabled else None, "blas")


def map_in_threads[T](function: Callable[..., T], *iterables: Iterable) -> Iterator[T]:
    """Yield the results of `map`, in order. An exception cancels the calls that have not begun."""
    with ThreadPoolExecutor(min(os.process_cpu_count() or 1, MAX_THREAD_COUNT)) as executor:
        yield from executor.map(function, *iterables)
