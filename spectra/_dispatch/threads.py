"""Threads for compiled loops.

Each call starts its own threads. A lasting pool hangs in forked workers, and Numba's parallel layers abort
under Dask's threads or after a fork.
"""

import _thread
import collections
import os
import queue
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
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


def _next_or_none(waiting: collections.deque[int]) -> int | None:
    try:
        return waiting.popleft()
    except IndexError:
        return None


def in_spans(work: Callable[[int, int], T], count: int, span: int) -> list[T]:
    """Return ``work(first, last)`` for consecutive spans that cover ``range(count)``, using all cores."""
    threads = min(thread_count(), count // span) if count >= 2 * span else 1
    waiting = collections.deque(range(0, count, span))
    results: dict[int, T] = {}
    outcomes: queue.SimpleQueue[BaseException | None] = queue.SimpleQueue()

    def drain() -> None:
        try:
            with single_threaded() if threads > 1 else nullcontext():
                while (first := _next_or_none(waiting)) is not None:
                    results[first] = work(first, min(first + span, count))
        except BaseException as error:
            waiting.clear()
            outcomes.put(error)
        else:
            outcomes.put(None)

    for _ in range(threads - 1):
        _thread.start_new_thread(drain, ())  # threading.Thread would wait for the thread, a tenth of some whole calls
    drain()
    for error in [outcomes.get() for _ in range(threads)]:
        if error is not None:
            raise error
    return [results[first] for first in sorted(results)]
