"""Jobs that prepare side by side and are then timed one at a time, each in a process that may fail or hang alone.

A job is a function that yields ``(row, column, call)``. Preparing is calling each a few times, which compiles it.
"""

import contextlib
import dataclasses
import multiprocessing
import statistics
import time
import traceback

_WARM_CALLS, _MOST_CALLS_AT_ONCE, _SECONDS_PER_CALL = 4, 10, 0.2
_KERNELS_SHOWN = 8


@dataclasses.dataclass
class Findings:
    """By (row, column): the times, the slowest kernels as (ms, launches, name), and what went wrong."""

    milliseconds: dict = dataclasses.field(default_factory=dict)
    kernels: dict = dataclasses.field(default_factory=dict)
    failures: dict = dataclasses.field(default_factory=dict)


def _milliseconds(call, wait):
    """Return the median time of a call. Quick ones are queued a few at a time, as a program would queue them."""
    times, count, end = [], 1, time.perf_counter() + _SECONDS_PER_CALL
    while len(times) < 3 or time.perf_counter() < end:
        start = time.perf_counter()
        for _ in range(count):
            call()
        wait()
        times.append((time.perf_counter() - start) / count)
        count = max(1, min(_MOST_CALLS_AT_ONCE, int(_SECONDS_PER_CALL / 2 / times[-1])))
    return 1e3 * statistics.median(times)


def _slowest_kernels(call, wait):
    """The profiler sees all of a process's kernels, CuPy's too. Without a GPU it lists torch's operators."""
    import torch

    with torch.profiler.profile() as profile:
        call()
        wait()
    events = profile.key_averages()
    on_gpu = [(e.self_device_time_total, e) for e in events if e.device_type == torch.profiler.DeviceType.CUDA]
    times = on_gpu or [(event.self_cpu_time_total, event) for event in events]
    return sorted(((spent / 1e3, event.count, event.key) for spent, event in times), reverse=True)[:_KERNELS_SHOWN]


def _work(name, job, wait, profiled, pipe):
    @contextlib.contextmanager
    def reporting(key):
        try:
            yield
        except Exception:
            pipe.send(("failures", key, traceback.format_exc(-4)))

    calls = {}
    with reporting((name, "preparing")):
        for row, column, call in job():
            with reporting((row, column)):
                for _ in range(_WARM_CALLS):
                    call()
                wait()
                calls[row, column] = call
    pipe.send(None)
    pipe.recv()
    for key, call in calls.items():
        with reporting(key):
            pipe.send(("milliseconds", key, _milliseconds(call, wait)))
    for key in filter(profiled, calls):  # last, since launches stay slower once the profiler has run
        with reporting((key[0], "profile")):
            pipe.send(("kernels", key, _slowest_kernels(calls[key], wait)))
    pipe.send(None)


def _hear_out(name, process, pipe, deadline, findings):
    """Note what a job says until it ends a stage, and tell whether it did so in time."""
    try:
        while pipe.poll(max(0, deadline - time.monotonic())):
            if (message := pipe.recv()) is None:
                return True
            kind, key, value = message
            getattr(findings, kind)[key] = value
        reason = "It ran out of time."
    except (EOFError, ConnectionError):
        process.join(1)
        reason = f"Its process ended with status {process.exitcode}."
    findings.failures[name, "job"] = reason
    process.kill()
    return False


def race(jobs, wait, *, profiled, ready_by, done_by, before_timing=lambda: None, tell=print):
    """Return the `Findings` of named jobs. The deadlines are times of `time.monotonic`."""
    context, findings, workers = multiprocessing.get_context("spawn"), Findings(), {}
    try:
        for name, job in jobs.items():
            ours, theirs = context.Pipe()
            workers[name] = context.Process(target=_work, args=(name, job, wait, profiled, theirs)), ours
            workers[name][0].start()
            theirs.close()
        ready = [name for name in jobs if _hear_out(name, *workers[name], ready_by, findings)]
        before_timing()
        for index, name in enumerate(ready):
            tell(f"Timing {name}")
            process, pipe = workers[name]
            with contextlib.suppress(ConnectionError):  # `_hear_out` says why
                pipe.send("go")
            # A job that hangs must leave time for those after it.
            share = (done_by - time.monotonic()) * min(1, 3 / (len(ready) - index + 2))
            _hear_out(name, process, pipe, time.monotonic() + share, findings)
            process.kill()
    finally:
        for process, _ in workers.values():
            process.kill()
    return findings
