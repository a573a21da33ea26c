"""Pictures of a comparison of methods."""

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

from ..evaluation.study_tables import differences, scores_in
from ..scoring.own_metrics import higher_is_better, label_of
from .drawing import AS_TEXT, NARROW, as_label, colour, grid_of_axes, legend, tidy

_MOST_NAMED = 40
_MARKERS = {
    "best": {"marker": "D", "color": colour(1)},
    "tied": {"marker": "o", "color": colour(0)},
    "": {"marker": "o", "color": colour(0), "markerfacecolor": "white"},
}


def ranks(results: xr.Dataset) -> Figure:
    """Plot each model's error in shape and in size under each condition, and whether it can be told from the best."""
    means = scores_in(results).mean(("seed", "scene"), skipna=False).isel(metric=slice(2))
    tests, models, count = differences(results), means.model.values.tolist(), means.sizes["condition"]
    height = count * (0.24 * len(models) + 0.45) + 0.75
    figure, axes = grid_of_axes(None, count, means.sizes["metric"], height, sharey=True)
    figure.set_figwidth(NARROW + 0.06 * max(0, max(map(len, models)) - 16))
    for row, condition in zip(axes, means.condition.values.tolist(), strict=True):
        for panel, metric in zip(row, means.metric.values.tolist(), strict=True):
            own, values = (part.sel(condition=condition, metric=metric) for part in (tests, means))
            if (best := np.flatnonzero(own.standing == "best")).size:
                half = (own.high - own["mean"]).isel(other=best[0])
                panel.axvline(float(values[best[0]]), color=colour(1), linewidth=0.6)
                panel.hlines(range(len(models)), values - half, values + half, color="0.55", linewidth=1.2)
            for standing, style in _MARKERS.items():
                places = np.flatnonzero(own.standing == standing)
                label = {"": "worse"}.get(standing, standing) if panel is axes[0, 0] else None
                panel.plot(values[places], places, linestyle="", markersize=5, label=label, **style)
            panel.locator_params(axis="x", nbins=2, min_n_ticks=2)
            tidy(panel, ylim=(len(models) - 0.5, -0.5))
            if panel in axes[-1]:
                side = "higher" if higher_is_better(metric, results) else "lower"
                panel.set_xlabel(f"{label_of(metric)}\n{side} is better", fontsize="small", **AS_TEXT)
        row[0].set_yticks(range(len(models)), models, **AS_TEXT)
        row[0].set_title(condition if count > 1 else "", fontsize="medium", loc="left", **AS_TEXT)
    legend(figure, loc="outside upper right", ncols=3)
    return figure


def scene_scores(results: xr.Dataset) -> Figure:
    """Plot the first score of each scene and model under the first condition, with the easiest scene on top."""
    scores = scores_in(results).isel(metric=0, condition=0).mean("seed", skipna=False)
    scores, count = scores.sortby(scores.mean("model", skipna=False)), scores.sizes["scene"]
    figure, ((axes,),) = grid_of_axes(None, 1, 1, 0.17 * min(count, _MOST_NAMED) + 0.1 * scores.sizes["model"] + 1)
    for index, model in enumerate(scores.model.values.tolist()):
        marker = "osD^v"[index % 5]
        axes.plot(scores.sel(model=model), range(count), marker, color=colour(index), ms=4, label=as_label(model))
    if count <= _MOST_NAMED:
        axes.set_yticks(range(count), scores.scene.values.tolist(), fontsize="small", **AS_TEXT)
        axes.grid(axis="y", color="0.93")
    axes.set_xlabel(label_of(scores.metric.item()), **AS_TEXT)
    tidy(axes, ylim=(count - 0.5, -0.5), ylabel="" if count <= _MOST_NAMED else "scenes")
    legend(figure, loc="outside upper center", ncols=2)
    return figure
