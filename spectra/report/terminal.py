"""An audit's results on a terminal."""

import xarray as xr
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from ..evaluation.summary import as_table, metrics_of
from ..scoring import LABELS
from .tables import bound_rows, figure, score_rows
from .verdict import cautions, setup, verdict

_STYLES = {"worse": "red", "better": "green", "": ""}


def _table(first: str, *others: str) -> Table:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False)
    table.add_column(first, overflow="fold")
    for heading in others:
        table.add_column(heading, justify="right", overflow="fold")
    return table


def print_results(results: xr.Dataset, console: Console) -> None:
    """Print the circumstances, the tables and the verdict."""
    table = as_table(results)
    for label, text in setup(table).items():
        console.print(Text.assemble((f"{label}: ", "bold"), text))
    scores = _table("Condition", *(LABELS[metric] for metric in metrics_of(table)), "Saturated")
    for row in score_rows(table):
        cells = (Text(cell.value + ("†" if cell.unreliable else " "), _STYLES[cell.trend]) for cell in row.cells)
        scores.add_row(Text(row.name), *cells, row.saturated)
    console.print(scores)
    if rows := bound_rows(table):
        limit = "Limit without the lens" if any(row.lens for row in rows) else "No method is below"
        bounds = _table("Scene and its", "SAM, mean of the two", limit)
        for pair in rows:
            bounds.add_row(Text(pair.name), figure(pair.pair), figure(pair.bound))
        console.print(bounds)
    for sentence in verdict(table):
        console.print(Text(sentence))
    for note in cautions(table):
        console.print(Text(note, "yellow"))
