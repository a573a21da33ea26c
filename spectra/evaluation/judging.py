"""The scores by which a model is judged, and how much worse one score is than another."""

import json
import math
from typing import Any

import numpy as np
import xarray as xr

from ..scoring.own_metrics import directions_in, higher_is_better
from .shipped import PREFIX
from .summary import metrics_of

_ROUND_OFF = 1e-6  # errors below this are all alike


def criteria(*tables: xr.Dataset) -> dict[str, str]:
    """Return the metric for a spectrum's "shape" and that for its "size", or else the first two under their own names.

    An angle is blind to brightness, and RMSE to dark colours, so neither can judge alone.
    """
    cameras = [json.loads(table.attrs.get("camera_settings", "null")) for table in tables]  # a study has none
    knows_scale = all(camera and camera["exposure"] is None for camera in cameras)
    choices = {"shape": ("sam_lit", "sam"), "size": ("rmse", "si_rmse")[:: 1 if knows_scale else -1]}
    found = {role: own[0] for role, names in choices.items() if (own := [name for name in names if name in tables[0]])}
    others = [name for name in metrics_of(tables[0]) if not any(name in names for names in choices.values())]
    return found | {name: name for name in others[: 2 - len(found)]}


def judging_first(table: xr.Dataset) -> list[str]:
    """Return the names of all scores in a table, beginning with the `criteria`."""
    return list(dict.fromkeys([*criteria(table).values(), *metrics_of(table)]))


@np.errstate(all="ignore")
def worsening(after: Any, before: Any, metric: str, results: xr.Dataset | xr.DataArray) -> Any:
    """Return the logarithm of the factor by which an error has grown, or the like for a score that is no error."""
    if metric in directions_in(results):  # which may have either sign
        change = 2 * (after - before) / np.maximum(abs(after) + abs(before), np.finfo(float).tiny)
        return -change if higher_is_better(metric, results) else change
    if metric == "psnr":
        after, before = (10 ** (-decibels / 20) for decibels in (after, before))
    elif higher_is_better(metric, results):
        after, before = 1 - after, 1 - before
    return np.log(np.maximum(after, _ROUND_OFF) / np.maximum(before, _ROUND_OFF))


def mean(table: xr.Dataset, name: str, condition: str) -> float:
    """Return a variable's mean over the scenes, which any NaN spoils. A report asks a thousand times, so no `sel`."""
    variable, row = table.variables[name], table.variables["condition"].values.tolist().index(condition)
    return float(variable.values.take(row, variable.get_axis_num("condition")).mean())


def shipped_mean(table: xr.Dataset, metric: str, condition: str) -> float:
    """Return the default model's mean score, or NaN unless it has one for every scene."""
    name = PREFIX + metric
    return mean(table, name, condition) if name in table else math.nan
