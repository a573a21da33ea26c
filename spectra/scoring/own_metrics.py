"""Users' own metrics, beside ours: how they are asked for, called, and found again in results."""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import xarray as xr

from .._dispatch.arrays import to_host
from .scores import HIGHER_IS_BETTER, LABELS, METRICS, MetricName, metric_names

Metric = Callable[[xr.DataArray, xr.DataArray], Any]
"""A function from the labelled truth and estimate to one number."""
_Entry = MetricName | Metric | Mapping[str, Metric]
Metrics = _Entry | Sequence[_Entry]

_ATTRIBUTE = "own_metrics"
_TAKEN = {
    *METRICS,
    *("masked", "saturated", "black", "electrons_at_white", "near_zero", "mrae_above_floor", "sam_pair", "sam_bound"),
    *("separability", "trained_on", "model", "condition", "kind", "settings", "lens", "scene", "error", "metric"),
    *("variable", "scored", "training", "seed", "run", "checkpoint", "alpha", "channels", "channel", "wavelength"),
    *("interval_coverage", "interval_width", *(f"shipped_{name}" for name in METRICS)),
    *("response", "transmittance", "label", "npe", "vora_value"),
}
"""The variables and dimensions in the results of audits and studies."""


def _require_free(name: Any, own: Mapping[str, Metric]) -> None:
    if not isinstance(name, str) or not name.strip() or "/" in name:
        raise ValueError(f"a metric is named {name!r}; use a string with no slash, as netCDF requires")
    if name in _TAKEN or name in own or name.endswith("_left_out") or name.startswith(("curve_", "clipping_")):
        raise ValueError(f"a metric is named {name!r}, which the results already use; name it 'my_{name}', say")


def split_metrics(metrics: Metrics) -> tuple[list[str], dict[str, Metric]]:
    """Return the names of our metrics among those that were asked for, and the user's functions by name."""
    is_list = isinstance(metrics, Iterable) and not isinstance(metrics, str | Mapping)
    entries: list[Any] = list(metrics) if is_list else [metrics]  # type: ignore[arg-type]
    ours, own = [], dict[str, Metric]()
    for entry in entries:
        if callable(entry):
            entry = {getattr(entry, "__name__", type(entry).__name__): entry}
        if not isinstance(entry, Mapping):
            ours.append(entry)
            continue
        for name, function in entry.items():
            _require_free(name, own)
            if not callable(function):
                raise TypeError(f"the metric {name!r} is {function!r}; pass a function of the truth and the estimate")
            own[name] = function
    return metric_names(ours) if ours or not own else [], own


def own_score(name: str, metric: Metric, truth: xr.DataArray, estimate: xr.DataArray) -> float:
    """Return a user's score. The metric gets copies, since other scores are still to be made from the cubes."""
    value = metric(truth.copy(), estimate.copy())
    array = to_host(value.data if isinstance(value, xr.DataArray) else value)
    if array.size != 1 or array.dtype.kind not in "biuf":
        found = f"shape {array.shape}" if array.size != 1 else repr(value)
        raise ValueError(f"the metric {name!r} returned {found}; it must return one real number for a scene")
    return float(array.item())


def recorded(own: Mapping[str, Metric] | None) -> dict[str, str]:
    """Return the attribute by which results name any users' metrics, and say whether higher is better for each."""
    directions = {name: getattr(metric, "higher_is_better", None) for name, metric in (own or {}).items()}
    return {_ATTRIBUTE: json.dumps(directions, default=bool)} if own else {}


def record_in(results: xr.Dataset | xr.DataArray) -> dict[str, str]:
    """Return that attribute of some results, for what is derived from them."""
    return {_ATTRIBUTE: results.attrs[_ATTRIBUTE]} if _ATTRIBUTE in results.attrs else {}


def directions_in(results: xr.Dataset | xr.DataArray) -> dict[str, bool | None]:
    """Return, for each user's metric in some results, whether higher is better; None if it did not say."""
    return json.loads(results.attrs.get(_ATTRIBUTE, "{}"))


def metrics_in(results: xr.Dataset, first: Sequence[str] = ()) -> list[str]:
    """Return the names of all scores in some results, with the users' own last."""
    return [name for name in dict.fromkeys((*first, *METRICS, *directions_in(results))) if name in results]


def higher_is_better(metric: str, results: xr.Dataset | xr.DataArray) -> bool:
    """Tell which way a score improves. A user's metric is taken for an error unless it says otherwise."""
    return metric in HIGHER_IS_BETTER or bool(directions_in(results).get(metric))


def label_of(metric: str) -> str:
    """Return a metric's heading, with any unit."""
    return LABELS.get(metric, metric)
