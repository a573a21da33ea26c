"""All that a report says, in the order in which the page and the terminal show it."""

import math
from dataclasses import dataclass

import numpy as np
import xarray as xr

from ..evaluation.judging import criteria, mean
from ..evaluation.summary import metrics_of, reference_of, scores_of
from ..scoring.own_metrics import label_of
from . import verdict
from .conclusion import conclusion
from .tables import Cell, Table, bound_rows, figure, percent, score_table, shipped_score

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
    "metamer": (
        "Metamer",
        "a scene with other spectra, but the same colours for this camera. The fundamental metamer keeps only "
        "the part of each spectrum that the camera sees, and α multiplies the rest",
    ),
}


@dataclass(frozen=True)
class Section:
    """What is said of one model."""

    name: str
    conclusion: list[str]
    verdict: list[str]
    cautions: list[str]
    judging: list[str]
    """The headings of the scores by which the model is judged."""
    scores: Table
    by_scene: Table
    shipped: Table
    """This and the next two may have no rows."""
    bars: Table
    bounds: Table


def terms(table: xr.Dataset) -> dict[str, str]:
    """Return the meaning of each abbreviation in a report."""
    scores = [entry for name, entry in _TERMS.items() if name in table]
    return dict(scores + [entry for kind, entry in _KINDS.items() if kind in np.ravel(table.coords.get("kind", ()))])


def _shipped(table: xr.Dataset) -> Table:
    judged = criteria(table).values()
    rows = {
        f"“{row}”": [shipped_score(table, metric, row) for metric in judged] for row in table.condition.values.tolist()
    }
    return Table.of(
        "The default model under", list(map(label_of, judged)), rows if any(map(any, rows.values())) else {}
    )


def _bars(table: xr.Dataset) -> Table:
    rows = {}
    for row in table.condition.values.tolist():
        if math.isfinite(share := verdict.coverage(table, row)):
            is_wrong = verdict.is_confidently_wrong(table, row)
            inside = Cell(percent(share), trend="worse" * is_wrong, remark="confidently wrong" * is_wrong)
            rows[f"“{row}”"] = [inside, Cell(figure(mean(table, "interval_width", row)))]
    return Table.of("90 % intervals under", ["Hold the truth", "Mean width"], rows)


def _bounds(table: xr.Dataset) -> Table:
    rows = {
        row.name: [Cell(figure(row.pair)), Cell(figure(row.bound), remark="the limit without the lens" * row.lens)]
        for row in bound_rows(table)
    }
    limit = "Bound" if any(cells[1].remark for cells in rows.values()) else "No method is below"
    return Table.of("Scene and its", ["SAM, mean of the two", limit], rows)


def section(table: xr.Dataset) -> Section:
    """Return one model's part of a report."""
    by_scene = zip(table.scene.values, scores_of(table).sel(condition=reference_of(table)).values.T, strict=True)
    return Section(
        table.model.item(),
        conclusion(table),
        verdict.verdict(table),
        verdict.cautions(table),
        [label_of(metric) for metric in criteria(table).values()],
        score_table(table),
        Table.of(
            "Scene", list(map(label_of, metrics_of(table))), {str(name): map(figure, row) for name, row in by_scene}
        ),
        _shipped(table),
        _bars(table),
        _bounds(table),
    )
