"""Pictures of audits."""

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

from .._base import _checks
from ..evaluation import previews
from ..evaluation.summary import as_table, metrics_of, reference_of, summarise
from ..scoring.own_metrics import label_of
from .cubes import bands, error_maps, metamer_pair, spectra, telling_points
from .drawing import AS_TEXT, COLOURS, grid_of_axes, tidy
from .optics import separability


def changes(results: xr.Dataset, metric: str | None = None, *, figure: Figure | None = None) -> Figure:
    """Plot how each condition changes a score, by default SAM: every scene, their mean and its interval.

    Examples
    --------
    >>> import spectra
    >>> scenes = spectra.datasets.generated_scenes(2, shape=(32, 32))
    >>> model = spectra.fit("wiener", scenes, spectra.Camera(spectra.open_response("Nikon 5100")))
    >>> figure = spectra.plot.changes(spectra.audit(model, scenes), "rmse")
    """
    table = as_table(results)
    metric, reference = metric or metrics_of(table)[0], reference_of(table)
    _checks.one_of(metric, metrics_of(table), "metric")
    summary = summarise(table).sel(metric=metric).drop_sel(condition=reference)
    rows = np.arange(summary.sizes["condition"])
    figure, ((axes,),) = grid_of_axes(figure, 1, 1, 0.28 * rows.size + 0.8)
    axes.axvline(0, color="0.6", linewidth=1)
    axes.plot(
        summary.changes.values.ravel(),
        rows.repeat(summary.sizes["scene"]),
        "o",
        color=COLOURS[2],
        alpha=0.45,
        ms=5,
        mew=0,
    )
    axes.hlines(rows, summary.low.values, summary.high.values, color=COLOURS[0], zorder=3)
    axes.plot(summary.change.values, rows, "D", color=COLOURS[0], ms=4, zorder=3)
    axes.set_yticks(rows, summary.condition.values.tolist(), **AS_TEXT)
    axes.set_xlabel(f"change in {label_of(metric)} from {reference}", **AS_TEXT)
    axes.grid(axis="y", color="0.93")
    tidy(axes, ylim=(max(rows.size, 1) - 0.4, -0.6))
    return figure


def report_figures(results: xr.Dataset) -> dict[str, Figure]:
    """Return the report's figures by name: ``changes``, ``pair``, ``spectra``, ``errors``, ``bands`` and so on.

    With a lens there is also ``separability``. Those that the results have nothing for are left out.

    Examples
    --------
    >>> import spectra
    >>> scenes = spectra.datasets.generated_scenes(1, shape=(32, 32))
    >>> model = spectra.fit("wiener", scenes, spectra.Camera(spectra.open_response("Nikon 5100")))
    >>> list(spectra.plot.report_figures(spectra.evaluate(model, scenes)))
    ['pair', 'spectra', 'errors', 'bands']
    """
    cubes = previews.unpack(table := as_table(results))
    figures = {"changes": changes(table)} if table.sizes["condition"] > 1 else {}
    if cubes:
        points, other = telling_points(cubes["scene"]), list(cubes)[-1]
        figures["pair"] = metamer_pair(cubes["scene"], cubes[other], name=other, points=points)
        figures["spectra"] = spectra(cubes, points)
        figures["errors"] = error_maps(cubes["scene"], cubes["estimate"])
        figures["bands"] = bands(cubes)
    if (found := previews.unpack_separability(table)) is not None:
        figures["separability"] = separability(found)
    return figures
