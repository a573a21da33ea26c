"""The tables of audits and studies as text, for the page and the terminal alike."""

import math
from dataclasses import dataclass

import pandas as pd
import xarray as xr

from ..evaluation.near_zero import rules_mrae
from ..evaluation.summary import FEWEST_FOR_INTERVAL, metrics_of, reference_of, summarise
from ..scoring.own_metrics import higher_is_better, label_of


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


@dataclass(frozen=True)
class ScoreRow:
    """One condition."""

    name: str
    cells: list[Cell]
    saturated: str = ""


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
    text = f"{value:{sign}.{max(decimals, 0)}f}" if -3 <= decimals <= 6 else f"{value:{sign}.1e}"
    return text.replace("-", "−")


def percent(share: float) -> str:
    """Return a share in percent, without rounding a small one to nothing."""
    return (
        "<0.1\N{NO-BREAK SPACE}%" if 0 < share < 0.0005 else f"{100 * share:.1f}\N{NO-BREAK SPACE}%" if share else "0 %"
    )


def mean(table: xr.Dataset, name: str, condition: str) -> float:
    """Return a variable's mean over the scenes, which any NaN spoils."""
    return float(table[name].sel(condition=condition).values.mean())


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


def score_rows(table: xr.Dataset) -> list[ScoreRow]:
    """Return a row for each condition, with a cell for each of `metrics_of`."""
    summary, reference, doubtful = summarise(table), reference_of(table), unreliable_mrae(table)
    return [
        ScoreRow(
            name,
            [
                cell(
                    summary.sel(condition=name, metric=metric),
                    name == reference,
                    metric == "mrae" and name in doubtful,
                )
                for metric in metrics_of(table)
            ],
            percent(mean(table, "saturated", name)),
        )
        for name in table.condition.values.tolist()
    ]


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


def _with_margin(mean: str, margin: float) -> str:
    """Add half an interval, to the mean's own decimals."""
    if not math.isfinite(margin) or "e" in mean:
        return f"{mean} ± {figure(margin, digits=2)}"
    return f"{mean} ± {margin:.{len(mean.partition('.')[2])}f}"


def as_text(table: pd.DataFrame) -> tuple[list[str], list[list[str]], int]:
    """Return a study's table as headings and rows, and the number of columns that label the rows.

    A label that all rows share is left out, and one that repeats the row above is blank.
    """
    labels = table.index.to_frame(index=False)
    labels = labels[[name for name in labels if labels[name].nunique() > 1] or list(labels)[:1]]
    columns = {}
    for index, name in enumerate(labels):
        repeats = (labels.iloc[:, : index + 1] == labels.iloc[:, : index + 1].shift()).all(axis=1)
        texts = (f"{label:g}".replace("-", "−") if isinstance(label, float) else str(label) for label in labels[name])
        columns[str(name).capitalize()] = ["" if same else text for text, same in zip(texts, repeats, strict=True)]
    for name, values in table.items():
        if str(name).endswith(" ±") and (owner := str(name)[:-2]) in table:
            columns[owner] = [_with_margin(text, v) for text, v in zip(columns[owner], values, strict=True)]
        else:
            digits = {"GFC": 5, "SSIM": 4, label_of("psnr"): 4}.get(str(name), 3)
            columns[str(name)] = [str(v) if isinstance(v, int) else figure(v, digits=digits) for v in values]
    return list(columns), [list(row) for row in zip(*columns.values(), strict=True)], labels.shape[1]
