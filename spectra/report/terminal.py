"""Audits, studies and scores on a terminal."""

import numpy as np
import rich.table
import xarray as xr
from rich import box
from rich.console import Console
from rich.text import Text

from ..evaluation.near_zero import rules_mrae
from ..evaluation.summary import as_tables
from ..scoring.scores import LABELS
from . import study_page
from .answers import answer
from .comparison import ONE_RUN, compare
from .sections import section, terms
from .tables import Cell, Row, Table, figure
from .verdict import setups

_MARKS = {"best": "* ", "tied": "= ", "": ""}
_STYLES = {"worse": "red", "better": "green", "": ""}
_WIDEST_NAME = 20


def _console() -> Console:
    return Console(highlight=False, markup=False, emoji=False)  # names are the user's, and may hold brackets


def _print_setup(facts: dict[str, str], console: Console) -> None:
    for label, text in facts.items():
        console.print(Text.assemble((f"{label}: ", "bold"), text))


def _text(cell: Cell) -> Text:
    return Text(f"{_MARKS[cell.standing]}{cell}{f' ({cell.remark})' if cell.remark else ''}", _STYLES[cell.trend])


def _print_table(table: Table, console: Console) -> None:
    """Print a table, if it has rows: in several parts, if its columns would not fit beside each other."""
    if not table.rows:
        return
    names = [table.labels[-1], *(row.names[-1] for row in table.rows)]
    first, parts, room = min(_WIDEST_NAME, max(map(len, names))), list[list[int]](), 0
    for index, heading in enumerate(table.headings):
        width = 3 + max([*map(len, heading.split()), *(len(_text(row.cells[index])) for row in table.rows)])
        if width > room:
            parts, room = [*parts, []], console.width - first - 2
        parts[-1].append(index)
        room -= width
    for part in parts:
        shown = rich.table.Table(box=box.SIMPLE_HEAD, pad_edge=False)
        shown.add_column(table.labels[-1], overflow="fold", min_width=first)
        for index in part:
            widest = max(len(_text(row.cells[index])) for row in table.rows)
            heading = table.headings[index].replace(" (", "\n(")
            shown.add_column(Text(heading), justify="right", overflow="fold", min_width=min(widest, _WIDEST_NAME))
        for title, rows in table.groups():
            if title:
                shown.add_row(Text(title, "bold"))
            for name, cells in rows:
                shown.add_row(Text(name), *(_text(cells[index]) for index in part))
        console.print(shown)


def _print_part(
    console: Console, title: str, opening: list[str], tables: list[Table], findings: list[str], cautions: list[str]
) -> None:
    console.print(Text(title, "bold"), *map(Text, opening), sep="\n")
    for table in tables:
        _print_table(table, console)
    console.print(*map(Text, findings), *(Text(note, "yellow") for note in cautions), "", sep="\n")


def print_results(results: xr.Dataset) -> None:
    """Print the conclusion, each model's tables and findings, and the circumstances."""
    tables, console = as_tables(results), _console()
    if comparison := compare(tables):
        _print_part(console, "The models compared", comparison.verdict, [], [], [ONE_RUN])
    for part in map(section, tables.values()):
        shown = [part.scores, part.shipped, part.bars, part.bounds]
        _print_part(console, f"Model: {part.name}", part.conclusion, shown, part.verdict, part.cautions)
    for label, table in list(comparison.tables.items())[: comparison.judging] if comparison else ():
        _print_part(console, f"{label} of each model", [], [table], [], [])
    _print_setup(setups(tables) | terms(next(iter(tables.values()))), console)


def print_study(results: xr.Dataset) -> None:
    """Print a study's answer, tables, cautions and circumstances."""
    console, study = _console(), results.attrs["study"]
    shown = [table for name, table in study_page.shown_tables(results).items() if name != "differences"]
    key = ["* marks the best mean, and = those that are not significantly worse."] * (study == "compare")
    _print_part(console, study_page.TOPICS[study][1], answer(results), shown, key, study_page.cautions(results))
    _print_setup(study_page.setup(results), console)


def print_scores(metrics: list[str], rows: dict[str, list[float]], near_zero: dict[str, dict[str, float]]) -> None:
    """Print each scene's scores, their means if there are several, and where truths near zero rule MRAE."""
    means = {"mean": np.mean(list(rows.values()), axis=0)} if len(rows) > 1 else {}
    shown = [
        Row([name], [Cell(figure(value, digits=4)) for value in own]) for name, own in [*rows.items(), *means.items()]
    ]
    _print_table(Table(["Scene"], [LABELS[metric] for metric in metrics], shown), console := _console())
    for name, facts in near_zero.items():
        if rules_mrae(rows[name][metrics.index("mrae")], **facts):
            note = (
                f"Do not trust MRAE for {name}. It divides by the truth, and {100 * facts['near_zero']:.3g} % of the "
                "true values are near zero: below 1 % of the scene's mean. "
                f"Without those it is {figure(facts['mrae_above_floor'], digits=4)}."
            )
            console.print(Text(note, "yellow"), soft_wrap=True)
