"""The GPU tests, and all timings beside plain CuPy, torch and torch.compile, within eight minutes."""

import functools
import importlib.util
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch

from .gpu_jobs import COPY, JOBS, OURS, RIVALS, Machine
from .side_by_side import race
from .timing import show

SECONDS_TO_PREPARE, SECONDS_IN_ALL = 340, 460
TARGETS = {
    # Milliseconds on an H100, and the least memory traffic in copies of the cubes.
    "four scores": (1.2, 1),
    "four scores, one cube": (0.25, 1 / 32),
    "clipped metamer": (0.9, 1),
    "exact metamer, α = 0": (2.0, 1),
    "capture, wrap": (7, 0.55),
    "capture, symmetric": (10, 0.55),
    "MST++ step": (17, 0),
    "MST++ step, simulated": (21, 0),
    "MST++ inference": (8, 0),
}
TEST_SHARES = [
    "test_backends and float32",
    "test_backends and not float32",
    "test_stays_on_the_gpu",
    "test_training",
    "not (test_backends or test_stays_on_the_gpu or test_training)",
]


def verdict(row, times):
    """Say why a row misses: it must meet its target, and be twice as fast as its rivals or near the memory's limit."""
    if (ours := times.get((row, OURS))) is None:
        return "failed"
    if row not in TARGETS:
        return ""
    target, copies = TARGETS[row]
    fastest = min((times[row, name] for name in RIVALS if (row, name) in times), default=float("inf"))
    is_near_limit = ours <= 1.5 * copies * times.get((COPY, RIVALS[0]), 0)
    misses = {
        "misses its target": ours > target,
        f"only {fastest / ours:.1f}×": fastest < 2 * ours and not is_near_limit,
    }
    return ", ".join(text for text, missed in misses.items() if missed)


def report(title, findings):
    times = findings.milliseconds
    rows = list(dict.fromkeys([*TARGETS, *(row for row, _ in times)]))
    verdicts = {row: "" if row == COPY else verdict(row, times) for row in rows}

    def cells(row):
        found = (f"{times[row, name]:.2f}" if (row, name) in times else "" for name in (OURS, *RIVALS))
        return row, f"{TARGETS[row][0]:g}" if row in TARGETS else "", *found, verdicts[row]

    show(title, ["Work", "Target", OURS, *RIVALS, "Verdict"], map(cells, rows))
    for (row, _), kernels in findings.kernels.items():
        if verdicts[row]:
            print(f"\n## The slowest kernels of {row}")
            print("\n".join(f"{spent:8.3f} ms {count:5} × {name[:110]}" for spent, count, name in kernels))
    for (row, part), reason in findings.failures.items():
        print(f"\n## Failed: {row}, {part}\n{reason}")


def start_tests(share):
    log = tempfile.TemporaryFile("w+")  # noqa: SIM115
    command = [sys.executable, "-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider", "-m", "gpu", "-k", share]
    return subprocess.Popen(command, cwd=Path(__file__).parents[1], stdout=log, stderr=subprocess.STDOUT), log


def finish_tests(tests, deadline):
    for share, (process, log) in tests.items():
        try:
            process.wait(max(0, deadline - time.monotonic()))
        except subprocess.TimeoutExpired:
            process.kill()
        log.seek(0)
        ending = log.read().splitlines()[-60 if process.wait() else -1 :]
        print(f"## Tests: {share}, status {process.returncode}", *ending, sep="\n")


def _is_profiled(key):
    return key[0] in TARGETS and key[1] == OURS


def run(machine, title):
    """Print all findings, and tell whether nothing failed."""
    start, tests = time.monotonic(), {share: start_tests(share) for share in TEST_SHARES}
    print("Testing and compiling side by side, for up to six minutes")
    findings = race(
        {job.__name__.replace("_", " "): functools.partial(job, machine) for job in JOBS},
        machine.wait,
        profiled=_is_profiled,
        ready_by=start + SECONDS_TO_PREPARE,
        done_by=start + SECONDS_IN_ALL,
        before_timing=lambda: finish_tests(tests, start + SECONDS_TO_PREPARE),
    )
    report(title, findings)
    return not findings.failures and not any(process.returncode for process, _ in tests.values())


def main():
    if not (importlib.util.find_spec("cupy") and torch.cuda.is_available()):
        sys.exit("This needs a GPU, CuPy and a CUDA build of torch.")
    sys.exit(not run(Machine(), f"Milliseconds on {torch.cuda.get_device_name()}"))
