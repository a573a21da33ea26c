"""All that a report says, in the order in which the page and the terminal show it."""

from dataclasses import dataclass

import xarray as xr

from ..evaluation.summary import metrics_of, reference_of, scores_of
from ..scoring.own_metrics import label_of
from . import tables, verdict


@dataclass(frozen=True)
class Section:
    """What is said of one model."""

    name: str
    verdict: list[str]
    cautions: list[str]
    headings: list[str]
    rows: list[tables.ScoreRow]
    bounds: list[tables.BoundRow]
    by_scene: dict[str, list[str]]


def section(table: xr.Dataset) -> Section:
    """Return one model's part of a report."""
    by_scene = scores_of(table).sel(condition=reference_of(table)).values.T
    return Section(
        table.model.item(),
        verdict.verdict(table),
        verdict.cautions(table),
        [label_of(metric) for metric in metrics_of(table)],
        tables.score_rows(table),
        tables.bound_rows(table),
        {str(name): list(map(tables.figure, row)) for name, row in zip(table.scene.values, by_scene, strict=True)},
    )
