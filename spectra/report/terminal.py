"""Audits, studies and scores on a terminal."""

import numpy as np
import xarray as xr
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from ..evaluation import study_tables
from ..evaluation.near_zero import rules_mrae
from ..evaluation.summary import as_tables
from ..scoring.scores import LABELS
from . import study_page
from .comparison import ONE_RUN, compare
from .sections import Section, section, terms
from .tables import ScoreRow, as_text, figure
from .verdict import setups

_STYLES = {"worse": "red", "better": "green", "": ""}
_WIDEST_NAME = 20


def _console() -> Console:
    return Console(highlight=False, markup=False, emoji=False)  # names are the user's, and may hold brackets


def _print_setup(facts: dict[str, str], console: Console) -> None:
    for label, text in facts.items():
        console.print(Text.assemble((f"{label}: ", "bold"), text))


def _table(first: str, *others: str) -> Table:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False)
    table.add_column(first, overflow="fold")
    for heading in others:
        table.add_column(Text(heading), justify="right", overflow="fold")
    return table


def _scores(headings: list[str], rows: list[ScoreRow]) -> Table:
    table = _table("Condition", *headings)
    table.columns[0].min_width = min(_WIDEST_NAME, max(len(row.name) for row in rows))
    for row in rows:
        cells = [Text(cell.value + ("†" if cell.unreliable else " "), _STYLES[cell.trend]) for cell in row.cells]
        table.add_row(Text(row.name), *cells, *filter(None, [row.saturated]))
    return table


def _print_beside(part: Section, console: Console) -> None:
    """Print the shipped model's scores and the model's own error bars, if there are any."""
    if part.shipped:
        table = _table("The shipped model under", *(part.headings[column] for column in part.judging))
        for name, values in part.shipped.items():
            table.add_row(Text(f"“{name}”"), *(values[column] for column in part.judging))
        console.print(table)
    if part.bars:
        table = _table("90 % intervals under", "Hold the truth", "Mean width", "")
        for row in part.bars:
            remark = Text("confidently wrong" * row.is_confidently_wrong, _STYLES["worse"])
            table.add_row(Text(f"“{row.name}”"), row.coverage, row.width, remark)
        console.print(table)


def _print_section(part: Section, console: Console) -> None:
    console.print(Text(f"\nModel: {part.name}", "bold"))
    console.print(Text("\n".join(part.conclusion)))
    console.print(_scores([*(heading.replace(" (", "\n(") for heading in part.headings), "Saturated"], part.rows))
    _print_beside(part, console)
    if part.bounds:
        limit = "Limit without the lens" if any(row.lens for row in part.bounds) else "No method is below"
        bounds = _table("Scene and its", "SAM, mean of the two", limit)
        for pair in part.bounds:
            bounds.add_row(Text(pair.name), figure(pair.pair), figure(pair.bound))
        console.print(bounds)
    for sentence in part.verdict:
        console.print(Text(sentence))
    for note in part.cautions:
        console.print(Text(note, "yellow"))


def print_results(results: xr.Dataset) -> None:
    """Print the conclusion, each model's tables and findings, and the circumstances."""
    tables, console = as_tables(results), _console()
    if comparison := compare(tables):
        console.print(Text("The models compared", "bold"), Text("\n".join(comparison.verdict)), sep="\n")
    for table in tables.values():
        _print_section(section(table), console)
    if comparison:
        for label, rows in list(comparison.tables.items())[: comparison.judging]:
            console.print(Text(f"\n{label} of each model", "bold"), _scores(list(tables), rows))
        console.print(Text(ONE_RUN, "yellow"))
    console.print()
    _print_setup(setups(tables) | terms(next(iter(tables.values()))), console)


def print_scores(metrics: list[str], rows: dict[str, list[float]], near_zero: dict[str, dict[str, float]]) -> None:
    """Print each scene's scores, their means if there are several, and where truths near zero rule MRAE."""
    table = _table("Scene", *(LABELS[metric] for metric in metrics))
    means = [("mean", np.mean(list(rows.values()), axis=0))] if len(rows) > 1 else []
    for name, values in [*rows.items(), *means]:
        table.add_row(Text(name), *(figure(value, digits=4) for value in values))
    (console := _console()).print(table)
    for name, facts in near_zero.items():
        if rules_mrae(rows[name][metrics.index("mrae")], **facts):
            note = (
                f"Do not trust MRAE for {name}. It divides by the truth, and {100 * facts['near_zero']:.3g} % of the "
                "true values are near zero: below 1 % of the scene's mean. "
                f"Without those it is {figure(facts['mrae_above_floor'], digits=4)}."
            )
            console.print(Text(note, "yellow"), soft_wrap=True)


def print_study(results: xr.Dataset) -> None:
    """Print a study's circumstances, tables and cautions."""
    console = _console()
    _print_setup(study_page.setup(results), console)
    for headings, rows, labels in map(as_text, study_tables.tables(results).values()):
        table = _table(*headings)
        for column in table.columns[:labels]:
            column.justify = "left"
        for row in rows:
            table.add_row(*map(Text, row))
        console.print(table)
    for note in study_page.cautions(results):
        console.print(Text(note, "yellow"))
