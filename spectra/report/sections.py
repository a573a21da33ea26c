"""All that a report says, in the order in which the page and the terminal show it."""

import math
from dataclasses import dataclass

import xarray as xr

from ..evaluation.judging import criteria, shipped_mean
from ..evaluation.summary import metrics_of, reference_of, scores_of
from ..scoring.own_metrics import label_of
from . import tables, verdict
from .conclusion import conclusion

_TERMS = {
    "sam": ("SAM", "spectral angle mapper: the mean angle between the true and the estimated spectra"),
    "sam_lit": ("Lit SAM", "the same angle without the nearly black pixels, which hold little but noise"),
    "rmse": ("RMSE", "root mean square error, in the scenes' units"),
    "si_rmse": ("Scale-invariant RMSE", "the root mean square error after the best gain for each image"),
    "mrae": ("MRAE", "mean relative absolute error"),
    "psnr": ("PSNR", "peak signal-to-noise ratio, in decibels; higher is better"),
    "gfc": ("GFC", "goodness-of-fit coefficient; 1 is perfect"),
    "delta_e": ("ΔE00", "the colour difference CIEDE2000"),
    "ssim": ("SSIM", "structural similarity; 1 is perfect"),
    "ergas": ("ERGAS", "relative global error, in percent"),
}
_KINDS = {
    "noise": ("npe", "the number of photoelectrons for a unit of light; fewer mean more noise"),
    "metamer": ("Metamer", "a scene with other spectra, but the same colours for this camera"),
}


@dataclass(frozen=True)
class BarRow:
    """A model's 90 % intervals under one condition."""

    name: str
    coverage: str
    width: str
    is_confidently_wrong: bool


@dataclass(frozen=True)
class Section:
    """What is said of one model."""

    name: str
    conclusion: list[str]
    verdict: list[str]
    cautions: list[str]
    headings: list[str]
    judging: list[int]
    """The columns by which the model is judged."""
    rows: list[tables.ScoreRow]
    shipped: dict[str, list[str]]
    """For each row, the shipped model's score in each column, or "". It is empty if there is none at all."""
    bars: list[BarRow]
    bounds: list[tables.BoundRow]
    by_scene: dict[str, list[str]]

    @property
    def order(self) -> list[int]:
        """All columns, those that judge first."""
        return list(dict.fromkeys([*self.judging, *range(len(self.headings))]))


def terms(table: xr.Dataset) -> dict[str, str]:
    """Return the meaning of each abbreviation in a report."""
    scores = [entry for name, entry in _TERMS.items() if name in table]
    return dict(scores + [entry for kind, entry in _KINDS.items() if kind in table.kind.values])


def _shipped(table: xr.Dataset) -> dict[str, list[str]]:
    def text(metric: str, row: str) -> str:
        if math.isnan(value := shipped_mean(table, metric, row)):
            return ""
        return tables.figure(value) if row == reference_of(table) else f"≈{tables.figure(value, digits=2)}"

    found = {row: [text(metric, row) for metric in metrics_of(table)] for row in table.condition.values.tolist()}
    return found if any(map(any, found.values())) else {}


def _bars(table: xr.Dataset) -> list[BarRow]:
    return [
        BarRow(
            row,
            tables.percent(share),
            tables.figure(tables.mean(table, "interval_width", row)),
            verdict.is_confidently_wrong(table, row),
        )
        for row in table.condition.values.tolist()
        if math.isfinite(share := verdict.coverage(table, row))
    ]


def section(table: xr.Dataset) -> Section:
    """Return one model's part of a report."""
    by_scene, metrics = scores_of(table).sel(condition=reference_of(table)).values.T, metrics_of(table)
    return Section(
        table.model.item(),
        conclusion(table),
        verdict.verdict(table),
        verdict.cautions(table),
        [label_of(metric) for metric in metrics],
        [metrics.index(metric) for metric in criteria(table).values()],
        tables.score_rows(table),
        _shipped(table),
        _bars(table),
        tables.bound_rows(table),
        {str(name): list(map(tables.figure, row)) for name, row in zip(table.scene.values, by_scene, strict=True)},
    )
