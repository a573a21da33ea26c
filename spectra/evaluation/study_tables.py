"""Averaging a study's results, and laying them out as tables."""

import numpy as np
import pandas as pd
import xarray as xr

from ..scoring.own_metrics import higher_is_better, label_of, metrics_in
from .judging import judging_first
from .results import kind_of, require_known_format
from .significance import LEVEL, holm, mean_with_interval, paired_test
from .summary import margin_of

COSTS = {"parameters": "Parameters", "multiply_adds": "Multiply-adds", "steps": "Steps", "seconds": "Time (s)"}
"""The variables of a comparison that say what each model costs, and their headings."""


def study_of(results: xr.Dataset) -> str:
    """Return the name of the study that gave some results."""
    if isinstance(results, xr.Dataset) and "camera_settings" in results.attrs:
        raise TypeError(
            "results are those of an audit or an evaluation, not of a study; use spectra.write_report, "
            "spectra.summarise or spectra.plot.changes, or save them with results.to_netcdf"
        )
    if not isinstance(results, xr.Dataset) or "study" not in results.attrs:
        raise TypeError(f"results is {kind_of(results)}; pass what a study returned")
    require_known_format(results)
    return results.attrs["study"]


def scores_in(results: xr.Dataset) -> xr.DataArray:
    """Return a study's scores over ``metric``. Those of a comparison begin with the spectra's shape and size."""
    names = judging_first(results) if study_of(results) == "compare" else metrics_in(results)
    return results[names].to_dataarray("metric").drop_attrs().transpose(..., "metric")


def losses(scores: xr.DataArray, results: xr.Dataset) -> xr.DataArray:
    """Return scores, or differences between them, with the sign that makes higher worse."""
    signs = [-1 if higher_is_better(metric, results) else 1 for metric in scores.metric.values.tolist()]
    return scores * xr.DataArray(signs, dims="metric")


def summarise(results: xr.Dataset) -> xr.Dataset:
    """Average a study's scores over its scenes and seeds.

    Returns
    -------
    Dataset
        Over ``metric`` and the study's other dimensions: the ``mean``, and the ends ``low`` and ``high`` of its 95 %
        interval by Student's t over the seeds, which are NaN with one seed. It shows the luck of training, and
        not that of the choice of scenes. The intervals of `compare` count both. A NaN score makes its mean NaN.

    Examples
    --------
    >>> import spectra
    >>> train, valid = (spectra.datasets.generated_scenes(5, split=s, shape=(20, 20)) for s in ("train", "valid"))
    >>> camera = spectra.Camera(spectra.open_response("Nikon 5100"), npe=1000)
    >>> summary = spectra.studies.summarise(spectra.studies.less_data(train, valid, camera, models="wiener", seeds=3))
    >>> summary["mean"].dims
    ('model', 'training', 'condition', 'metric')
    """
    if study_of(results) == "natural_metamers":
        raise ValueError("natural_metamers gives pairs of pixels, which have no scores to average; read its variables")
    scores = scores_in(results)
    if study_of(results) == "compare":
        return mean_with_interval(scores).drop_vars("p")
    scored = results.get("scored", xr.ones_like(results.scene, bool)).astype(bool)
    means = scores.where(scored, 0).sum("scene", skipna=False) / scored.sum("scene")
    means = (means if "seed" in means.dims else means.expand_dims("seed")).transpose(..., "metric")
    mean, margin = means.mean("seed", skipna=False), margin_of(means, "seed") if means.sizes["seed"] > 1 else np.nan
    return xr.Dataset({"mean": mean, "low": mean - margin, "high": mean + margin})


def differences(results: xr.Dataset) -> xr.Dataset:
    """Test each pair of the models in the results of `compare`, on the same scenes.

    The tests count scenes, folds and seeds, as docs/comparison.md explains. Holm's method corrects them for the number
    of pairs, conditions and metrics, so the chance that any equal models are called different is at most 5 %.

    Returns
    -------
    Dataset
        Over ``model``, ``other``, ``condition`` and ``metric``: the ``mean`` of the model's score less the other's, in
        which a group weighs as one scene; the ends ``low`` and ``high`` of its own 95 % interval; and the corrected
        ``p``, which is 1 if the means over scenes and over groups favour different models. The variable ``standing`` is
        ``"best"`` for the best mean over all scenes, empty for a model that is worse than that with a ``p`` below
        0.05, and else ``"tied"``.

    Examples
    --------
    >>> import spectra
    >>> scenes = spectra.datasets.generated_scenes(4, shape=(20, 20))
    >>> camera = spectra.Camera(spectra.open_response("Nikon 5100"), npe=1000)
    >>> results = spectra.studies.compare(scenes, camera, models={"first": "wiener", "second": "wiener"})
    >>> spectra.studies.differences(results).standing.sel(condition="baseline", metric="rmse").values.tolist()
    ['best', 'best']
    """
    if (name := study_of(results)) != "compare":
        raise ValueError(f"results are those of {name}; pass what spectra.studies.compare returned")
    scores = scores_in(results).drop_vars("camera", errors="ignore")
    with np.errstate(invalid="ignore"):  # a perfect estimate has an infinite PSNR
        found = paired_test(scores - scores.rename(model="other")).transpose("model", "other", ...)
    once = holm(found.p.where(xr.DataArray(np.tri(results.sizes["model"], k=-1), dims=("model", "other"))))
    found["p"] = once.copy(data=np.fmin(once.values, once.values.swapaxes(0, 1)))
    means = losses(scores.mean(("seed", "scene"), skipna=False), results)
    with np.errstate(invalid="ignore"):
        is_disputed = losses(found["mean"], results) * (means - means.rename(model="other")) < 0
    found["p"] = found.p.where(~is_disputed | found.p.isnull(), 1)
    to_best = found.isel(other=means.fillna(np.inf).argmin("model")).drop_vars("other")
    is_tied = ~(to_best.p < LEVEL) & np.isfinite(means) & np.isfinite(means.min("model"))
    return found.assign(standing=xr.where(means == means.min("model"), "best", xr.where(is_tied, "tied", "")))


def _frame(values: xr.Dataset, rows: list[str]) -> pd.DataFrame:
    return values.reset_coords(drop=True).to_dataframe([dim for dim in rows if dim in values.dims])


def _pairs(results: xr.Dataset) -> pd.DataFrame:
    columns = {f"{axis} {member + 1}": results[axis].isel(member=member) for member in (0, 1) for axis in "yx"}
    columns |= {"Colours differ (%)": 100 * results.colour_difference, "True angle (rad)": results.angle}
    angles = results.estimated_angle.mean("seed", skipna=False)
    columns |= {f"Angle by {name}": angles.sel(model=name, drop=True) for name in results.model.values}
    frame = _frame(xr.Dataset(columns).assign_coords(pair=results.pair + 1), ["scene", "pair"]).dropna(subset="y 1")
    return frame.astype(dict.fromkeys(list(columns)[:4], int))


def table_names(study: str) -> list[str]:
    """Return the names of the `tables` that a study will have."""
    others = {"metamer_validation": ["clipping"], "compare": ["differences"]}.get(study, [])
    return ["pairs", "shares"] if study == "natural_metamers" else ["scores", *others]


def _comparison(results: xr.Dataset) -> dict[str, pd.DataFrame]:
    summary, tests, columns = summarise(results), differences(results), dict[str, xr.DataArray]()
    for metric in summary.metric.values.tolist():
        entry, label = summary.sel(metric=metric, drop=True), label_of(metric)
        columns |= {label: entry["mean"], f"{label} ±": entry.high - entry["mean"]}
        columns[f"{label} standing"] = tests.standing.sel(metric=metric, drop=True)
    columns |= {heading: results[name] for name, heading in COSTS.items()}
    gaps = xr.Dataset({"Difference": tests["mean"], "Difference ±": tests.high - tests["mean"], "p": tests.p})
    labels = list(map(label_of, tests.metric.values.tolist()))
    pairs = _frame(gaps.assign_coords(metric=labels), ["condition", "model", "other", "metric"])
    first, second = (results.indexes["model"].get_indexer(pairs.index.get_level_values(d)) for d in ("model", "other"))
    return {"scores": _frame(xr.Dataset(columns), ["condition", "model"]), "differences": pairs[first < second]}


def _sensors(results: xr.Dataset) -> dict[str, xr.DataArray]:
    """Return the channel study's columns for its sensor, and for the cameras that stand beside a mosaic."""
    if "mosaic" not in results:
        return {"Sensor": xr.DataArray(results.attrs["sensor"])} if "sensor" in results.attrs else {}
    metric = metrics_in(results, first=["rmse"])[0]
    return {
        f"{heading} {label_of(metric)}": results[name].mean("scene", skipna=False)
        for heading, name in (("Ideal", f"ideal_{metric}"), ("RGB", f"rgb_{metric}"))
        if name in results
    } | {"Mosaic": results.mosaic}


def tables(results: xr.Dataset) -> dict[str, pd.DataFrame]:
    """Return a study's tables by name. Beside a column X, "X ±" holds half its interval, and "X standing" its mark."""
    if study_of(results) == "compare":
        return _comparison(results)
    if study_of(results) == "natural_metamers":
        shares = xr.Dataset({"Places with a twin (%)": 100 * results.share})
        return {"pairs": _pairs(results), "shares": _frame(shares, ["scene"])}
    summary, columns = summarise(results), dict[str, xr.DataArray]()
    for metric in summary.metric.values.tolist():
        entry = summary.sel(metric=metric, drop=True)
        columns[label_of(metric)] = entry["mean"]
        if results.sizes.get("seed", 1) > 1:
            columns[f"{label_of(metric)} ±"] = entry.high - entry["mean"]
    columns |= {label: results[key] for key, label in (("vora_value", "Vora value"), ("npe", "npe")) if key in results}
    found = {"scores": _frame(xr.Dataset(columns | _sensors(results)), ["channels", "model", "training", "condition"])}
    if "clipping_mean" in results:
        errors = {
            "Mean miss (%)": 100 * results.clipping_mean.mean("scene"),
            "Worst miss (%)": 100 * results.clipping_worst.max("scene"),
            "Exact pixels (%)": 100 * results.clipping_exact.mean("scene"),
            "PSNR (dB)": results.clipping_psnr.mean("scene"),
        }
        found["clipping"] = _frame(xr.Dataset(errors), ["alpha"])
    return found


def filters_of(results: xr.Dataset, count: int, variable: str = "response") -> xr.DataArray:
    """Return one camera's curves from the results of the channel study."""
    own = results.sel(channels=count, drop=True)
    return own[variable].assign_coords(channel=own.label.values).dropna("channel").drop_attrs()
