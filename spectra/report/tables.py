"""The tables of audits and studies as text, for the page and the terminal alike."""

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
import xarray as xr

from ..evaluation.judging import mean, shipped_mean
from ..evaluation.near_zero import rules_mrae
from ..evaluation.significance import LEVEL
from ..evaluation.study_tables import COSTS
from ..evaluation.summary import FEWEST_FOR_INTERVAL, metrics_of, reference_of, summarise
from ..scoring.own_metrics import higher_is_better, label_of

_DIGITS = {"GFC": 5, "SSIM": 4, label_of("psnr"): 4}
_MOST_DECIMALS = 6


@dataclass(frozen=True)
class Cell:
    """A mean score, and how it differs from the reference's."""

    value: str
    change: str = ""
    spread: str = ""
    """The change's interval, or each scene's change."""
    trend: str = ""
    """"worse" or "better", if the interval, or every scene, says so."""
    unreliable: bool = False
    margin: str = ""
    """Half the value's own interval."""
    standing: str = ""
    """"best" or "tied", among models."""

    remark: str = ""
    """What must be read with the value."""
    note: str = ""
    """For the page, below the value."""

    def __str__(self) -> str:
        return self.value + "†" * self.unreliable + (f" ± {self.margin}" if self.margin else "")


class Row(NamedTuple):
    """Some cells, and what they are for."""

    names: list[str]
    cells: list[Cell]


@dataclass(frozen=True)
class Table:
    """Rows under headings, of an audit or a study, for the page, the terminal and LaTeX alike."""

    labels: list[str]
    """The headings of the columns that name the rows."""
    headings: list[str]
    rows: list[Row]

    @classmethod
    def of(cls, label: str, headings: list[str], rows: Mapping[str, Iterable[Cell | str]]) -> Self:
        """Return a table whose rows have one name each."""
        cells = {name: [Cell(each) if isinstance(each, str) else each for each in own] for name, own in rows.items()}
        return cls([label], headings, [Row([name], own) for name, own in cells.items()])

    def led_by(self, headings: Iterable[str]) -> "Table":
        """Return the table with some columns in front, where a narrow screen shows them."""
        first = [self.headings.index(name) for name in headings if name in self.headings]
        order = list(dict.fromkeys([*first, *range(len(self.headings))]))
        rows = [Row(names, [cells[index] for index in order]) for names, cells in self.rows]
        return Table(self.labels, [self.headings[index] for index in order], rows)

    def groups(self) -> Iterator[tuple[str, list[tuple[str, list[Cell]]]]]:
        """Yield the rows that share all names but the last, under one title. Narrow screens have room for one name."""
        for shared, rows in itertools.groupby(self.rows, lambda row: row.names[:-1]):
            yield " · ".join(shared), [(names[-1], cells) for names, cells in rows]


@dataclass(frozen=True)
class BoundRow:
    """One exact metamer, with the scene that it was made from."""

    name: str
    pair: float
    bound: float
    lens: bool


def figure(value: float, sign: str = "", digits: int = 3) -> str:
    """Return a number with a few significant digits and a true minus sign."""
    if not math.isfinite(value):
        return "NaN" if math.isnan(value) else "∞" if value > 0 else "−∞"
    if value == 0:
        return "0"
    decimals = digits - 1 - math.floor(math.log10(abs(value)))
    text = f"{value:{sign}.{max(decimals, 0)}f}" if -3 <= decimals <= _MOST_DECIMALS else f"{value:{sign}.1e}"
    return text.replace("-", "−")


def percent(share: float) -> str:
    """Return a share in percent, without rounding a small one to nothing."""
    return (
        "<0.1\N{NO-BREAK SPACE}%" if 0 < share < 0.0005 else f"{100 * share:.1f}\N{NO-BREAK SPACE}%" if share else "0 %"
    )


def unreliable_mrae(table: xr.Dataset) -> list[str]:
    """Return the conditions whose MRAE is ruled by truths near zero."""
    if "near_zero" not in table:
        return []
    return [
        name
        for name in table.condition.values.tolist()
        if rules_mrae(*(mean(table, variable, name) for variable in ("mrae", "near_zero", "mrae_above_floor")))
    ]


def trend(entry: xr.Dataset) -> str:
    """Return "worse" or "better" for one condition and metric of a summary, if the scenes agree on it."""
    few = entry.sizes["scene"] < FEWEST_FOR_INTERVAL
    low, high = (entry.changes.values.min(), entry.changes.values.max()) if few else (entry.low, entry.high)
    if not (low > 0 or high < 0):
        return ""
    return "better" if bool(low > 0) == higher_is_better(entry.metric.item(), entry) else "worse"


def cell(entry: xr.Dataset, is_reference: bool, unreliable: bool) -> Cell:
    """Return the cell for one condition and metric of a summary."""
    value = figure(float(entry["mean"]), digits=4 if higher_is_better(entry.metric.item(), entry) else 3)
    if is_reference:
        return Cell(value, unreliable=unreliable)
    if entry.sizes["scene"] < FEWEST_FOR_INTERVAL:
        spread = ", ".join(figure(change, "+", 2) for change in entry.changes.values)
    else:
        spread = " to ".join(figure(float(end), "+", 2) for end in (entry.low, entry.high))
    return Cell(value, figure(float(entry.change), "+", 2), spread, "" if unreliable else trend(entry), unreliable)


def score_table(table: xr.Dataset) -> Table:
    """Return a row for each condition of an audit, with a cell for each of `metrics_of`, and the saturated share."""
    summary, reference, doubtful = summarise(table), reference_of(table), unreliable_mrae(table)

    def score(name: str, metric: str) -> Cell:
        found = cell(
            summary.sel(condition=name, metric=metric), name == reference, metric == "mrae" and name in doubtful
        )
        return replace(found, note=(text := shipped_score(table, metric, name)) and f"default {text}")

    rows = {
        name: [*(score(name, metric) for metric in metrics_of(table)), Cell(percent(mean(table, "saturated", name)))]
        for name in table.condition.values.tolist()
    }
    return Table.of("Condition", [*map(label_of, metrics_of(table)), "Saturated"], rows)


def shipped_score(table: xr.Dataset, metric: str, condition: str) -> str:
    """Return the default model's score, if it has one. Beyond the reference, it is from a sample of the pixels."""
    if math.isnan(value := shipped_mean(table, metric, condition)):
        return ""
    return figure(value) if condition == reference_of(table) else f"≈{figure(value, digits=2)}"


def bound_rows(table: xr.Dataset) -> list[BoundRow]:
    """Return a row for each condition that has a bound."""
    if "sam_bound" not in table:
        return []
    return [
        BoundRow(
            name,
            mean(table, "sam_pair", name),
            mean(table, "sam_bound", name),
            bool(table.lens.sel(condition=name)),
        )
        for name in table.condition.values.tolist()
        if table.sam_bound.sel(condition=name).notnull().any()
    ]


def _count(value: float) -> str:
    """Return a cost with three digits at most, as in 93, 41.0 k or 1.62 M."""
    value = float(f"{value:.3g}")
    power = min(int(math.log10(max(value, 1))) // 3, 3)
    return f"{figure(value / 1000**power)} {' kMG'[power]}" if power else f"{value:.0f}"


def _decimals(values: np.ndarray, margins: np.ndarray, standings: np.ndarray, digits: int) -> int:
    """Return the decimals that give the least value three digits.

    There are more where the intervals are that narrow, or where a worse model would seem to equal the best.
    """

    def needed(numbers: np.ndarray, digits: int) -> int:
        sizes = abs(numbers[np.isfinite(numbers) & (numbers != 0)])
        return digits - 1 - math.floor(math.log10(sizes.min())) if sizes.size else 0

    def are_apart(decimals: int) -> bool:
        best, worse = ({f"{v:.{decimals}f}" for v in values[standings == mark]} for mark in ("best", ""))
        return best.isdisjoint(worse)

    least = max(0, needed(values, 3), min(needed(margins, 2), needed(values, digits)))
    return next(filter(are_apart, range(least, _MOST_DECIMALS + 1)), least)


def _is_ranking(frame: pd.DataFrame) -> bool:
    return any(str(name).endswith(" standing") for name in frame)


def _cells(frame: pd.DataFrame, name: str) -> list[Cell]:
    """Return a column. One in which models are ranked has the same decimals throughout."""
    values, margins, digits = frame[name], frame.get(f"{name} ±"), _DIGITS.get(name, 3)
    if name in COSTS.values() and _is_ranking(frame):
        form = {COSTS["seconds"]: lambda value: figure(value, digits=2), COSTS["steps"]: "{:,.0f}".format}.get(
            name, _count
        )
        return [Cell(form(value) if math.isfinite(value) else "–") for value in values]
    texts = [str(value) if isinstance(value, int | str) else figure(value, digits=digits) for value in values]
    if margins is None:
        return [
            Cell(_p_value(value) if name == "p" and "Difference" in frame else text)
            for value, text in zip(values, texts, strict=True)
        ]
    standings = np.asarray(frame.get(f"{name} standing", [""] * len(frame)))
    decimals = _decimals(values.to_numpy(), margins.to_numpy(), standings, digits)
    if _is_ranking(frame) and decimals <= _MOST_DECIMALS:
        texts = [f"{v:.{decimals}f}".replace("-", "−") if abs(v) < 1e6 else figure(v) for v in values]
    return [
        Cell(text, margin=_margin(text, margin), standing=standing)
        for text, margin, standing in zip(texts, margins, standings, strict=True)
    ]


def _p_value(value: float) -> str:
    if value < LEVEL <= round(value, 3):
        return f"<{LEVEL:.3f}"
    return "–" if math.isnan(value) else "<0.001" if value < 0.001 else f"{value:.3f}"


def _margin(mean: str, margin: float) -> str:
    """Return half an interval, to the mean's own decimals."""
    if not math.isfinite(margin):
        return ""
    return figure(margin, digits=2) if "e" in mean else f"{margin:.{len(mean.partition('.')[2])}f}"


def as_table(frame: pd.DataFrame) -> Table:
    """Return a study's table. A label that all rows share is left out, unless it says what is being compared."""
    labels = frame.index.to_frame(index=False)
    compared = ("model", "other", "metric") if _is_ranking(frame) or "other" in labels else ()
    labels = labels[[name for name in labels if name in compared or labels[name].nunique() > 1] or list(labels)[:1]]
    names = labels.map(lambda label: f"{label:g}".replace("-", "−") if isinstance(label, float) else str(label))
    beside = {f"{name} {ending}" for name in frame for ending in ("±", "standing")}
    headings = [name for name in frame if name not in beside]
    rows = zip(names.to_numpy().tolist(), zip(*(_cells(frame, name) for name in headings), strict=True), strict=True)
    return Table([str(name).capitalize() for name in labels], headings, [Row(own, list(cells)) for own, cells in rows])
