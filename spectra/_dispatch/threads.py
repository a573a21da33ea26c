"""Threads for compiled loops.

Each call starts its own threads. A lasting pool hangs in forked workers, and Numba's parallel layers abort
under Dask's threads or after a fork.
"""

import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

T = TypeVar("T")

_ALONE = ContextVar("alone", default=False)


@contextmanager
def single_threaded() -> Iterator[None]:
    """Keep to the calling thread, because something else already shares out the cores."""
    token = _ALONE.set(True)
    try:
        yield
    finally:
        _ALONE.reset(token)


def thread_count() -> int:
    """Return the number of cores this process may use, capped by ``OMP_NUM_THREADS``."""
    if _ALONE.get():
        return 1
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    cap = os.environ.get("OMP_NUM_THREADS", "")
    return max(1, min(cores, int(cap))) if cap.isdigit() else cores


def in_spans(work: Callable[[int, int], T], count: int, span: int) -> list[T]:
    """Return ``work(first, last)`` for consecutive spans that cover ``range(count)``, using all cores."""
    threads = min(thread_count(), count // span) if count >= 2 * span else 1
    starts = iter(range(0, count, span))
    results: dict[int, T] = {}
    lock = threading.Lock()

    def drain() -> None:
        with single_threaded():
            while True:
                with lock:
                    first = next(starts, None)
                if first is None:
                    return
                results[first] = work(first, min(first + span, count))

    if threads == 1:
        drain()
    else:
        with ThreadPoolExecutor(threads - 1) as pool:
            helpers = [pool.submit(drain) for _ in range(threads - 1)]
            drain()
            for helper in helpers:
                helper.result()
    return [results[first] for first in sorted(results)]
