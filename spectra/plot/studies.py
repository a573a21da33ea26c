"""Pictures of studies."""

import math

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from .._base import _checks
from ..camera.camera import Camera
from ..camera.responses import channel_labels, checked_response
from ..evaluation import previews
from ..evaluation.judging import judging_first
from ..evaluation.study_tables import filters_of, study_of, summarise
from ..scoring.own_metrics import label_of, metrics_in
from .comparisons import ranks, scene_scores
from .cubes import bands, draw_scene, metamer_pair, spectra, telling_points
from .drawing import AS_TEXT, NARROW, WIDTH, colour, grid_of_axes, hues, legend, tidy
from .optics import separability
from .training import history


def study(results: xr.Dataset, metric: str | None = None, *, figure: Figure | None = None) -> Figure:
    """Plot one score of a study of Fu et al., by default the angle: a panel for each model, with intervals over seeds.

    Examples
    --------
    >>> import spectra
    >>> train, valid = (spectra.datasets.generated_scenes(2, split=s, shape=(20, 20)) for s in ("train", "valid"))
    >>> camera = spectra.Camera(spectra.open_response("Nikon 5100"))
    >>> figure = spectra.plot.study(spectra.studies.less_data(train, valid, camera, models="wiener"), "rmse")
    """
    if (name := study_of(results)) in ("channel_count", "natural_metamers", "compare"):
        raise ValueError(f"results are those of {name}, which has figures of its own; use plot.study_figures")
    summary, metric = summarise(results), metric or judging_first(results)[0]
    _checks.one_of(metric, summary.metric.values.tolist(), "metric")
    summary = summary.sel(metric=metric)
    rows, series = ("training", "condition") if summary.sizes["training"] > 1 else ("condition", "training")
    count, kinds, models = summary.sizes[rows], summary.sizes[series], summary.model.values.tolist()
    height = len(models) * (count * (0.18 + 0.05 * kinds) + 0.4) + 0.9
    figure, axes = grid_of_axes(figure, len(models), 1, height, sharex=True)
    figure.set_figwidth(NARROW)
    for panel, model in zip(axes[:, 0], models, strict=True):
        for index, label in enumerate(summary[series].values.tolist()):
            own, places = (
                summary.sel({"model": model, series: label}),
                np.arange(count) + 0.6 * ((index + 0.5) / kinds - 0.5),
            )
            panel.hlines(places, own.low, own.high, color=colour(index), linewidth=1)
            panel.plot(
                own["mean"],
                places,
                "osD^v"[index % 5],
                color=colour(index),
                ms=4,
                label=label if model == models[0] else None,
            )
        panel.set_yticks(range(count), summary[rows].values.tolist(), **AS_TEXT)
        panel.set_title(model, fontsize="medium", **AS_TEXT)
        panel.grid(axis="x", color="0.93")
        panel.hlines(
            np.arange(count - 1) + 0.5, 0, 1, transform=panel.get_yaxis_transform(), color="0.9", linewidth=0.6
        )
        tidy(panel, ylim=(count - 0.5, -0.5))
    axes[-1, 0].set_xlabel(label_of(metric), **AS_TEXT)
    axes[-1, 0].set_xlim(left=None if summary["mean"].min() < 0 else 0)
    if kinds > 1:
        legend(figure, loc="outside upper center", ncols=2, title="validated on")
    return figure


def _draw_response(axes: Axes, response: xr.DataArray) -> None:
    table, grid = checked_response(response)
    if grid is None:
        raise ValueError("response has no wavelengths; pass a DataArray over 'wavelength' and 'channel'")
    labels, order = channel_labels(response), np.argsort(grid)
    tints = hues(grid)[order[_middles(table[order])]]
    for index, curve in enumerate(table.T):
        axes.plot(grid, curve, color=0.8 * tints[index], label=str(index if labels is None else labels[index]))
    tidy(axes, ylim=(min(table.min(), 0), None))


def _middles(table: np.ndarray) -> np.ndarray:
    """Return the band that halves each curve's square, which for two lobes lies in the higher."""
    energy = (table**2).cumsum(axis=0)
    return (energy >= energy[-1] / 2).argmax(axis=0)


def _require_channel_study(results: xr.Dataset) -> None:
    if (name := study_of(results)) != "channel_count":
        raise ValueError(f"results are those of {name}, not of channel_count; use plot.study_figures")


def filters(found: xr.DataArray | Camera | xr.Dataset, *, figure: Figure | None = None) -> Figure:
    """Plot the curves of a response or a camera, or those of each camera of the channel study.

    Examples
    --------
    >>> import spectra
    >>> figure = spectra.plot.filters(spectra.open_response("Nikon 5100"))
    """
    found = found.response if isinstance(found, Camera) else found
    if not isinstance(found, xr.Dataset):
        figure, ((axes,),) = grid_of_axes(figure, 1, 1, 3)
        _draw_response(axes, found)
        axes.set(xlabel="wavelength (nm)", ylabel="response")
        legend(figure, loc="outside right center")
        return figure
    _require_channel_study(found)
    counts = found.channels.values.tolist()
    rows = math.ceil(len(counts) / 2)
    figure, axes = grid_of_axes(figure, rows, min(2, len(counts)), 1.5 * rows + 0.5, sharex=True)
    for panel, count in zip(axes.flat, counts, strict=False):
        _draw_response(panel, filters_of(found, count))
        panel.set_title(f"{count} channel{'s' * (count > 1)}", fontsize="medium")
    for unused in axes.flat[len(counts) :]:
        unused.set_visible(False)
    figure.supxlabel("wavelength (nm)", fontsize="medium")
    return figure


def channel_errors(results: xr.Dataset, *, figure: Figure | None = None) -> Figure:
    """Plot up to four scores of the channel study against the number of channels.

    Examples
    --------
    >>> import spectra
    >>> scenes = spectra.datasets.generated_scenes(3, shape=(30, 30))
    >>> figure = spectra.plot.channel_errors(spectra.studies.channel_count(scenes, channels=[2, 3]))
    """
    _require_channel_study(results)
    names = metrics_in(results, first=("rmse", "mrae", "gfc", "delta_e"))[:4]
    rows = math.ceil(len(names) / 2)
    figure, axes = grid_of_axes(figure, rows, min(2, len(names)), 2.2 * rows, sharex=True)
    for unused in axes.flat[len(names) :]:
        unused.set_visible(False)
    for panel, name in zip(axes.flat, names, strict=False):
        scores = results[name].transpose("channels", "scene")
        panel.plot(results.channels, scores, color=colour(2), alpha=0.35, linewidth=0.7)
        panel.plot(results.channels, scores.mean("scene", skipna=False), "o-", color=colour(0), ms=4)
        if (ideal := results.get(f"ideal_{name}")) is not None:
            panel.plot(results.channels, ideal.mean("scene", skipna=False), "s--", color=colour(1), ms=3, lw=1)
        if (rgb := results.get(f"rgb_{name}")) is not None:
            panel.axhline(float(rgb.mean(skipna=False)), color="0.3", linestyle=":", lw=1.2)
        panel.set_ylabel(label_of(name), **AS_TEXT)
        tidy(panel, ylim=(None, 1) if name == "gfc" else (None if scores.min() < 0 else 0, None))
        panel.locator_params(axis="x", integer=True)
    figure.supxlabel("channels", fontsize="medium")
    labels = ["mosaic"] * ("mosaic" in results) + ["ideal sensor"]
    labels += [f"{results.attrs['rgb']}, Bayer"] if "rgb" in results.attrs else []
    legend(figure, handles=axes[0, 0].lines[-len(labels) :], labels=labels, loc="outside upper center", ncols=3)
    return figure


def _twins(results: xr.Dataset, scene: xr.DataArray) -> Figure:
    found = results.sel(scene=results.preview_scene).dropna("pair", subset=["angle"]).isel(pair=slice(3), seed=0)
    figure, axes = grid_of_axes(None, 2, 2, 0.9 * WIDTH)
    places = np.stack([found.y.values.ravel(), found.x.values.ravel()], axis=1).astype(int) // results.preview_step
    draw_scene(axes[0, 0], scene, places.tolist(), results.preview_scene)
    for pair, panel in enumerate(axes.flat[1:]):
        panel.set_visible(pair < found.sizes["pair"])
        if pair < found.sizes["pair"]:
            own = found.isel(pair=pair)
            curves = {"truth": own.truth} | {name: own.estimate.sel(model=name) for name in own.model.values.tolist()}
            for index, (name, values) in enumerate(curves.items()):
                for member, style in enumerate(("-", "--")):
                    label = None if pair or member else name
                    panel.plot(
                        own.wavelength, values[member], style, color=colour(index), lw=1 if index else 1.8, label=label
                    )
            panel.set_title(
                f"{2 * pair + 1} and {2 * pair + 2} (dashed): {float(own.angle):.2f} rad", fontsize="medium"
            )
            tidy(panel, xlabel="wavelength (nm)")
    if found.sizes["pair"]:
        legend(figure, loc="outside upper center", ncols=3)
    return figure


def _curves(results: xr.Dataset) -> Figure:
    curves = results[[name for name in results if str(name).startswith("curve_")]].mean("seed", skipna=False)
    curves = curves.rename({name: str(name).removeprefix("curve_").removeprefix("mean_") for name in curves})
    models = [model for model in curves.model.values.tolist() if curves.loss.sel(model=model).notnull().any()]
    runs = {
        (f"{model}: " if len(models) > 1 else "") + variant: curves.sel(model=model, training=variant).assign_attrs(
            loss=results.attrs["loss"]
        )
        for model in models
        for variant in curves.training.values.tolist()
    }
    return history(runs)


def study_figures(results: xr.Dataset) -> dict[str, Figure]:
    """Return the figures of a study's report, by name.

    Examples
    --------
    >>> import spectra
    >>> results = spectra.studies.channel_count(spectra.datasets.generated_scenes(3, shape=(30, 30)), channels=[2, 3])
    >>> list(spectra.plot.study_figures(results))
    ['errors', 'filters']
    """
    if (name := study_of(results)) == "channel_count":
        return {"errors": channel_errors(results), "filters": filters(results)}
    if name == "compare":
        return {"ranks": ranks(results), "scenes": scene_scores(results)}
    carrier = xr.Dataset(coords={"model": ""}, attrs=results.attrs)
    cubes = previews.unpack(carrier)
    if name == "natural_metamers":
        return {"twins": _twins(results, cubes["scene"])}
    figures = {"scores": study(results)} | ({"curves": _curves(results)} if "curve_sam" in results else {})
    if cubes:
        points, other = telling_points(cubes["scene"]), list(cubes)[-1]
        figures["pair"] = metamer_pair(cubes["scene"], cubes[other], name=other, points=points)
        figures |= {"spectra": spectra(cubes, points), "bands": bands(cubes)} if name == "metamer_validation" else {}
    if name == "aberration_advantage" and (found := previews.unpack_separability(carrier)) is not None:
        figures["separability"] = separability(found)
    return figures
