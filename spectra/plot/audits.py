"""Pictures of audits."""

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from .._base import _checks
from ..evaluation import band_errors, previews
from ..evaluation.error_bars import NOMINAL
from ..evaluation.judging import criteria, shipped_mean
from ..evaluation.summary import as_table, as_tables, metrics_of, reference_of, summarise
from ..evaluation.summary import error_by_wavelength as errors_in
from ..scoring.own_metrics import label_of
from .cubes import bands, error_maps, metamer_pair, spectra, telling_points
from .drawing import AS_TEXT, COLOURS, as_label, colour, grid_of_axes, legend, tidy
from .optics import separability

_NARROW = 4.4  # inches, so that the opening picture can be read on a phone
_ANGLES = ("sam", "sam_lit")
_TITLES = {"shape": "error in shape", "size": "error in size"}


def _draw_means(axes: Axes, tables: dict[str, xr.Dataset], rows: list[str], name: str, factor: float) -> None:
    """Draw a bar for each model's mean under each condition, and a tick for the default model's."""
    height, is_one = 0.72 / len(tables), len(tables) == 1
    for index, (model, table) in enumerate(tables.items()):
        own = table.condition.values.tolist()
        places = np.array([rows.index(row) for row in own]) + (index - (len(tables) - 1) / 2) * height
        means = factor * table[name].values.mean(axis=-1)
        means[~np.isfinite(means)] = np.nan
        axes.barh(places, means, height, color=COLOURS[6] if is_one else colour(index + 1), label=as_label(model))
        if is_one and name != "interval_coverage":
            axes.axvline(means[own.index(reference_of(table))], color=COLOURS[2], linewidth=0.8)
        if np.isfinite(shipped := [factor * shipped_mean(table, name, row) for row in own]).any():
            tick = {"marker": "|", "ms": 9 / len(tables) ** 0.5, "mew": 1.6, "ls": "", "color": COLOURS[0]}
            axes.plot(shipped, places, label="default model", **tick)


def scorecard(results: xr.Dataset, *, figure: Figure | None = None) -> Figure:
    """Plot each model's mean error in shape and in size under each condition, beside the default model's.

    If a model gives error bars, a third panel shows how much of the truth its 90 % intervals hold.

    Examples
    --------
    >>> import spectra
    >>> scenes = spectra.datasets.generated_scenes(2, shape=(32, 32))
    >>> model = spectra.fit("wiener", scenes, spectra.Camera(spectra.open_response("Nikon 5100")))
    >>> figure = spectra.plot.scorecard(spectra.audit(model, scenes))
    """
    tables = as_tables(results)
    rows = list(dict.fromkeys(row for table in tables.values() for row in table.condition.values.tolist()))
    panels = {metric: _TITLES.get(role, "") for role, metric in criteria(*tables.values()).items()}
    if any("interval_coverage" in table and table.interval_coverage.notnull().any() for table in tables.values()):
        panels["interval_coverage"] = "error bars"
    height = (0.13 + 0.06 * len(tables)) * len(rows) + 1.15
    figure, (axes,) = grid_of_axes(figure, 1, len(panels), height, sharey=True)
    figure.set_figwidth(_NARROW + 0.8 * (len(panels) > 2))
    for panel, (name, title) in zip(axes, panels.items(), strict=True):
        factor, label = (np.degrees(1), label_of(name).replace("rad", "°")) if name in _ANGLES else (1, label_of(name))
        if name == "interval_coverage":
            factor, label = 100, "truths inside (%)"
            panel.axvline(100 * NOMINAL, color=COLOURS[0], linewidth=0.8, ls="--")
            panel.set(xlim=(0, 100), xticks=(0, 50, 100 * NOMINAL))
        else:
            panel.locator_params("x", nbins=3)
        _draw_means(panel, tables, rows, name, factor)
        panel.set_title(title, fontsize="medium")
        panel.set_xlabel(label.replace("invariant ", "invariant\n"), **AS_TEXT)
        tidy(panel, ylim=(len(rows) - 0.4, -0.6))
    axes[0].set_yticks(range(len(rows)), rows, **AS_TEXT)
    keys = {label: handle for handle, label in zip(*axes[0].get_legend_handles_labels(), strict=True)}
    legend(figure, handles=list(keys.values()), loc="outside upper right", ncols=3)
    return figure


def error_by_wavelength(results: xr.Dataset, *, figure: Figure | None = None) -> Figure:
    """Plot the baseline's RMSE in each band, averaged over the scenes. Bands that a camera cannot see are shaded.

    For one model, each scene has a thin line too.

    Examples
    --------
    >>> import spectra
    >>> scenes = spectra.datasets.generated_scenes(2, shape=(32, 32))
    >>> model = spectra.fit("wiener", scenes, spectra.Camera(spectra.open_response("Nikon 5100")))
    >>> figure = spectra.plot.error_by_wavelength(spectra.evaluate(model, scenes))
    """
    tables, (figure, ((axes,),)) = as_tables(results), grid_of_axes(figure, 1, 1, 2.8)
    for index, (model, table) in enumerate(tables.items()):
        grid = (errors := errors_in(table)).wavelength.values
        if len(tables) == 1:
            axes.plot(grid, errors.values.T, color=COLOURS[2], alpha=0.3, linewidth=0.8)
        axes.plot(grid, errors.mean("scene").values, color=colour(index + (len(tables) > 1)), label=as_label(model))
    half = np.diff(grid).min() / 2 if grid.size > 1 else 1
    stretches = {(first, last) for table in tables.values() for first, last in band_errors.unseen_in(table)}
    for index, (first, last) in enumerate(stretches):
        axes.axvspan(first - half, last + half, color="0.9", zorder=0, label=None if index else "unseen by the camera")
    tidy(axes, xlabel="wavelength (nm)", ylabel="RMSE", ylim=(0, None))
    legend(figure, loc="outside upper right", ncols=3)
    return figure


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
    """Return the report's figures by name: ``scorecard``, ``changes``, ``wavelengths``, ``spectra`` and so on.

    With a lens there is also ``separability``. Those that the results have nothing for are left out.

    Examples
    --------
    >>> import spectra
    >>> scenes = spectra.datasets.generated_scenes(1, shape=(32, 32))
    >>> model = spectra.fit("wiener", scenes, spectra.Camera(spectra.open_response("Nikon 5100")))
    >>> list(spectra.plot.report_figures(spectra.evaluate(model, scenes)))
    ['scorecard', 'wavelengths', 'pair', 'spectra', 'errors', 'bands']
    """
    cubes = previews.unpack(table := as_table(results))
    figures = {"scorecard": scorecard(table)}
    if table.sizes["condition"] > 1:
        figures["changes"] = changes(table, next(iter(criteria(table).values())))
    if band_errors.unpack(table) is not None:
        figures["wavelengths"] = error_by_wavelength(table)
    if cubes:
        points, other = telling_points(cubes["scene"]), list(cubes)[-1]
        figures["pair"] = metamer_pair(cubes["scene"], cubes[other], name=other, points=points)
        figures["spectra"] = spectra(cubes, points)
        figures["errors"] = error_maps(cubes["scene"], cubes["estimate"])
        figures["bands"] = bands(cubes)
    if (found := previews.unpack_separability(table)) is not None:
        figures["separability"] = separability(found)
    return figures
