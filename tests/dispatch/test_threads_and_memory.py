import threading
import weakref

import numpy as np
import pytest

from spectra._dispatch import scratch, threads

LARGE = np.zeros((600, 500), np.float32)


def test_memory_is_recycled_only_after_its_last_view_has_died():
    with scratch.Recycler().in_use():
        first = scratch.empty_like(LARGE.T)
        assert first.strides == LARGE.T.strides
        address, view = first.ctypes.data, first[3:].T
        del first
        other = scratch.empty_like(LARGE)
        assert not np.shares_memory(other, view)
        del view
        assert scratch.empty_like(LARGE).ctypes.data == address


def test_spare_memory_is_bounded_and_ends_with_its_recycler(monkeypatch):
    monkeypatch.setattr(scratch, "_MOST_SPARE_BYTES", 2.5 * LARGE.nbytes)
    recycler = scratch.Recycler()
    loans = [recycler.lend(LARGE.nbytes) for _ in range(5)]
    buffers, survivor = [weakref.ref(loan.base.obj) for loan in loans], loans.pop()
    del loans
    assert sum(buffer() is not None for buffer in buffers) == 3
    del recycler
    assert [buffer() is not None for buffer in buffers] == [False] * 4 + [True]
    del survivor
    assert buffers[-1]() is None


def test_items_side_by_side_come_in_order_and_are_drawn_as_needed():
    def items():
        for item in range(12):
            drawn.append(item)
            yield item

    def work(item):
        if item in (0, 1):
            both.wait(30)
        return item, threading.current_thread() is main, threads.thread_count()

    drawn, both, main = [], threading.Barrier(2), threading.current_thread()
    token = threads._MOST_THREADS.set(6)
    try:
        for index, found in enumerate(threads.side_by_side(work, items(), lambda item: item != 7, 2)):
            assert found == ((7, True, 6) if index == 7 else (index, False, 3))
            assert len(drawn) <= index + 3
    finally:
        threads._MOST_THREADS.reset(token)
    assert index == 11


def test_an_error_side_by_side_ends_the_work(monkeypatch):
    monkeypatch.setattr(threads, "thread_count", lambda: 2)
    found, before = [], set(threading.enumerate())
    with pytest.raises(ZeroDivisionError):
        found.extend(threads.side_by_side(lambda item: 6 // item, [3, 2, 0, *[1] * 99], lambda _: True, 2))
    assert found == [2, 3]
    assert set(threading.enumerate()) <= before
