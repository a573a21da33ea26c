"""The GPU benchmark goes on whatever happens to one of its jobs."""

import os
import time

import pytest

from benchmarks.side_by_side import race


def sound():
    yield "sum", "ours", lambda: sum(range(100))


def faulty():
    yield "division", "ours", lambda: 1 / 0
    yield "product", "ours", lambda: 2 * 3
    raise MemoryError("no room for the next input")


def crashing():
    yield "crash", "ours", lambda: os._exit(7)


def hanging():
    calls = iter([0] * 4 + [600])  # once it is timed
    yield "sleep", "ours", lambda: time.sleep(next(calls))


@pytest.mark.slow
def test_jobs_fail_crash_and_hang_alone(monkeypatch):
    jobs, start = {job.__name__: job for job in (faulty, crashing, hanging, sound)}, time.monotonic()
    clock = time.monotonic

    def hurry():
        """Leave eight seconds for the timing, however long the processes took to start."""
        skipped = start + 92 - clock()
        monkeypatch.setattr(time, "monotonic", lambda: clock() + skipped)

    found = race(
        jobs, int, profiled=frozenset().__contains__, ready_by=start + 90, done_by=start + 100, before_timing=hurry
    )
    assert set(found.milliseconds) == {("sum", "ours"), ("product", "ours")}
    assert {key: reason.splitlines()[-1] for key, reason in found.failures.items()} == {
        ("division", "ours"): "ZeroDivisionError: division by zero",
        ("faulty", "preparing"): "MemoryError: no room for the next input",
        ("crashing", "job"): "Its process ended with status 7.",
        ("hanging", "job"): "It ran out of time.",
    }
