"""Pictures of training runs."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

from ..models.protocol import describe
from ..scoring.scores import LABELS
from .drawing import colour, grid_of_axes, legend, tidy

_MOST_POINTS = 200


def _history_of(run: Any) -> xr.Dataset:
    found = run if isinstance(run, xr.Dataset) else describe(run).history
    if not isinstance(found, xr.Dataset) or "loss" not in found:
        raise TypeError(f"runs has a {type(run).__name__} with no history of training; pass what nn.train returned")
    return found


def history(runs: Any, *, figure: Figure | None = None) -> Figure:
    """Plot the loss and the validation scores of a trained network or its ``history``, or of several by name.

    Examples
    --------
    >>> import spectra
    >>> scenes = spectra.datasets.generated_scenes(1, shape=(16, 16))
    >>> model = spectra.nn.train(scenes, spectra.Camera(spectra.open_response("Nikon 5100")), steps=2, valid=scenes)
    >>> figure = spectra.plot.history(model.history)
    """
    given = runs if isinstance(runs, Mapping) and not isinstance(runs, xr.Dataset) else {"": runs}
    named = {label: _history_of(run) for label, run in given.items()}
    names = ["loss", *(name for name in ("sam", "rmse", "mrae") if all(name in run for run in named.values()))]
    side = 2 if len(names) > 1 else 1
    figure, axes = grid_of_axes(figure, side, side, 1.4 + 1.7 * side, sharex=True)
    for panel, name in zip(axes.flat, names, strict=False):
        for index, (label, run) in enumerate(named.items()):
            values = run[name].dropna(dim := run[name].dims[0])
            window = max(1, values.size // _MOST_POINTS)
            values = values.coarsen({dim: window}, boundary="trim").mean() if window > 1 else values
            style = {"marker": "." if name != "loss" and values.size < 30 else "", "color": colour(index), "lw": 1}
            panel.plot(values[dim], values, label=label if name == "loss" else None, **style)
        losses = ", ".join(dict.fromkeys(run.attrs["loss"].upper() for run in named.values()))
        tidy(panel, ylabel=f"training loss ({losses})" if name == "loss" else f"validation {LABELS[name]}")
        if panel.dataLim.ymin >= 0:  # a likelihood may be negative
            panel.set_ylim(bottom=np.clip(panel.get_ylim()[0], 0, None))
    figure.supxlabel("step", fontsize="medium")
    if any(named):
        legend(figure, loc="outside upper center", ncols=2)
    return figure
