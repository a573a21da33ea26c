"""Timing rivals in turns, so that a change in the machine's mood hits all alike."""

import statistics
import time

from rich import box
from rich.console import Console
from rich.table import Table

ROUNDS, SECONDS_PER_TURN = 3, 0.25


def medians(rivals):
    """Return the median warm time of each named function, in seconds."""
    times = {name: [] for name in rivals}
    for _ in range(ROUNDS):
        for name, function in rivals.items():
            time.sleep(0.15)  # the last rival's BLAS or OpenMP threads spin for a while
            function()
            end = time.perf_counter() + SECONDS_PER_TURN
            while (start := time.perf_counter()) < end:
                function()
                times[name].append(time.perf_counter() - start)
    return {name: statistics.median(values) for name, values in times.items()}


def show(title, headings, rows):
    """Print a Markdown table, once all its rows have been measured."""
    console, table = Console(width=200), Table(*headings, box=box.MARKDOWN)
    with Console(stderr=True).status(title) as status:
        for row in rows:
            status.update(f"{title}: {row[0]} done")
            table.add_row(*row)
    console.print(f"## {title}", table)
