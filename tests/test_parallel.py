import threading

import pytest
from threadpoolctl import threadpool_info

from shapefill import parallel


def test_results_keep_the_input_order_when_a_later_call_finishes_first(monkeypatch):
    monkeypatch.setattr(parallel.os, "process_cpu_count", lambda: 2)
    second_finished = threading.Event()

    def square(value):
        if value == 1:
            assert second_finished.wait(timeout=60)
        second_finished.set()
        return value**2

    assert list(parallel.map_in_threads(square, [1, 2, 3])) == [1, 4, 9]


def test_an_exception_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        list(parallel.map_in_threads(divmod, [1, 1], [1, 0]))


def test_the_blas_limit_is_restored():
    import numpy  # noqa: F401 (it loads BLAS)

    def get_thread_counts():
        return [pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"]

    original = get_thread_counts()
    with parallel.limit_blas_threads():
        assert set(get_thread_counts()) == {1}
    assert get_thread_counts() == original
