"""Threads for compiled loops.

Each call starts its own threads. A lasting pool hangs in forked workers, and Numba's parallel layers abort
under Dask's threads or after a fork.
"""

import _thread
import collections
import itertools
import os
import queue
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from contextvars import ContextVar, copy_context
from typing import Any, TypeVar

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


def _next_or_none(own: collections.deque[int], shares: list[collections.deque[int]]) -> int | None:
    """Take a span from the front of a thread's own share, or else from the back of another's."""
    for take in (own.popleft, *(share.pop for share in shares)):
        with suppress(IndexError):
            return take()
    return None


def in_spans(work: Callable[[int, int], T], count: int, span: int) -> list[T]:
    """Return ``work(first, last)`` for consecutive spans that cover ``range(count)``, using all cores."""
    firsts = range(0, count, span)
    if count < 2 * span or (threads := min(thread_count(), count // span)) == 1:
        return [work(first, min(first + span, count)) for first in firsts]
    # Threads begin far apart. Side by side they would wait for the system to clear the same huge page.
    cuts = [len(firsts) * thread // threads for thread in range(threads + 1)]
    shares = [collections.deque(firsts[begin:end]) for begin, end in itertools.pairwise(cuts)]
    results: dict[int, T] = {}
    outcomes: queue.SimpleQueue[BaseException | None] = queue.SimpleQueue()

    def drain(own: collections.deque[int]) -> None:
        try:
            with single_threaded():
                while (first := _next_or_none(own, shares)) is not None:
                    results[first] = work(first, min(first + span, count))
        except BaseException as error:
            for share in shares:
                share.clear()
            outcomes.put(error)
        else:
            outcomes.put(None)

    for share in shares[1:]:
        _thread.start_new_thread(drain, (share,))  # threading.Thread would wait for it, a tenth of some whole calls
    drain(shares[0])
    for error in [outcomes.get() for _ in shares]:
        if error is not None:
            raise error
    return [results[first] for first in firsts]


@contextmanager
def worked_ahead(work: Callable[..., T], arguments: Iterable[tuple[Any, ...]], depth: int) -> Iterator[Iterator[T]]:
    """Give the results of ``work(*each)`` in order, while other threads make up to `depth` of the next ones."""
    if not depth or thread_count() == 1:
        yield itertools.starmap(work, arguments)
        return

    def results() -> Iterator[T]:
        waiting: collections.deque[Future[T]] = collections.deque()
        for each in arguments:
            waiting.append(pool.submit(copy_context().run, work, *each))
            if len(waiting) > depth:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()

    pool = ThreadPoolExecutor(min(depth, thread_count()))
    try:
        yield results()
    finally:
        pool.shutdown(cancel_futures=True)
