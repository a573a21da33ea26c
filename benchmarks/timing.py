"""Timing rivals in turns, so that a change in the machine's mood hits all alike."""

import statistics
import time

from rich import box
from rich.console import Console
from rich.table import Table

ROUNDS, SECONDS_PER_TURN = 3, 0.25
BLAS_REST = 0.15
"""Seconds for which the BLAS or OpenMP threads of a rival may go on spinning."""


def medians(rivals):
    """Return the median warm time of each named function, in seconds."""
    times = {name: [] for name in rivals}
    for _ in range(ROUNDS):
        for name, function in rivals.items():
            time.sleep(BLAS_REST)
            function()
            end = time.perf_counter() + SECONDS_PER_TURN
            while (start := time.perf_counter()) < end:
                function()
                times[name].append(time.perf_counter() - start)
    return {name: statistics.median(values) for name, values in times.items()}


def speed_over(ours, peer):
    """Return how many times faster our call is, as text."""
    times = medians({"ours": ours, "peer": peer})
    return f"{times['peer'] / times['ours']:.1f}×"


def best(call):
    """Return the shortest of the runs in a tenth of a second, and of at least two or four.

    After a rest, a virtual machine may keep all threads on one core for some tens of milliseconds.
    """
    times, end = [], time.perf_counter() + 0.1
    while len(times) < 2 or time.perf_counter() < end or (len(times) < 4 and min(times) < 0.1):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return min(times)


def show(title, headings, rows):
    """Print a Markdown table, once all its rows have been measured."""
    console, table = Console(width=200), Table(*headings, box=box.MARKDOWN)
    with Console(stderr=True).status(title) as status:
        for row in rows:
            status.update(f"{title}: {row[0]} done")
            table.add_row(*row)
    console.print(f"## {title}", table)
