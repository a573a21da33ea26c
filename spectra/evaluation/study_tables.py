"""Averaging a study's results, and laying them out as tables."""

import numpy as np
import pandas as pd
import xarray as xr

from ..scoring.own_metrics import label_of, metrics_in
from .results import kind_of, require_known_format
from .summary import margin_of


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


def summarise(results: xr.Dataset) -> xr.Dataset:
    """Average a study's scores over its scenes and seeds.

    Returns
    -------
    Dataset
        Over ``metric`` and the study's other dimensions: the ``mean``, and the ends ``low`` and ``high`` of its 95 %
        interval by Student's t over the seeds, which are NaN with one seed. It shows the luck of training, and
        not that of the choice of scenes. A NaN score makes its mean NaN.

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
    scores = results[metrics_in(results)].to_dataarray("metric").drop_attrs()
    scored = results.get("scored", xr.ones_like(results.scene, bool)).astype(bool)
    means = scores.where(scored, 0).sum("scene", skipna=False) / scored.sum("scene")
    means = (means if "seed" in means.dims else means.expand_dims("seed")).transpose(..., "metric")
    mean, margin = means.mean("seed", skipna=False), margin_of(means, "seed") if means.sizes["seed"] > 1 else np.nan
    return xr.Dataset({"mean": mean, "low": mean - margin, "high": mean + margin})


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
    return {"natural_metamers": ["pairs", "shares"], "metamer_validation": ["scores", "clipping"]}.get(
        study, ["scores"]
    )


def tables(results: xr.Dataset) -> dict[str, pd.DataFrame]:
    """Return a study's tables by name. A column whose name ends in " ±" holds half the interval of the one before."""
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
    found = {"scores": _frame(xr.Dataset(columns), ["channels", "model", "training", "condition"])}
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
