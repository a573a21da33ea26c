"""Threads for compiled loops.

Each call starts its own threads. A lasting pool hangs in forked workers, and Numba's parallel layers abort
under Dask's threads or after a fork.
"""

import _thread
import collections
import itertools
import os
import queue
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from contextvars import ContextVar, copy_context
from typing import TypeVar

T = TypeVar("T")
U = TypeVar("U")

_MOST_THREADS = ContextVar("most_threads", default=0)  # 0 for no limit


@contextmanager
def single_threaded() -> Iterator[None]:
    """Keep to the calling thread, because something else already shares out the cores."""
    token = _MOST_THREADS.set(1)
    try:
        yield
    finally:
        _MOST_THREADS.reset(token)


def thread_count() -> int:
    """Return the number of cores this process may use, capped by ``OMP_NUM_THREADS``."""
    if most := _MOST_THREADS.get():
        return most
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


def _on_share(cores: int, work: Callable[[U], T], item: U) -> T:
    _MOST_THREADS.set(cores)
    return work(item)


def side_by_side(work: Callable[[U], T], items: Iterable[U], is_small: Callable[[U], bool], most: int) -> Generator[T]:
    """Yield ``work(item)`` in order. Up to `most` small items run at once, each on its share of the cores.

    The items are drawn on this thread, and only as they are needed. Large ones run here alone.
    """
    workers, waiting = min(most, thread_count()), collections.deque[Future[T]]()
    pool = ThreadPoolExecutor(workers)
    try:
        for item in items:
            if is_shared := workers > 1 and is_small(item):
                waiting.append(pool.submit(copy_context().run, _on_share, thread_count() // workers, work, item))
            while len(waiting) > workers * is_shared:
                yield waiting.popleft().result()
            if not is_shared:
                yield work(item)
            del item  # or it would still be in memory while the next is drawn
        while waiting:
            yield waiting.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
