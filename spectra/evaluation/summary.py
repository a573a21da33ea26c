"""Comparing conditions by paired differences over scenes."""

import json
from typing import Any

import numpy as np
import scipy.special
import xarray as xr

from ..scoring.own_metrics import metrics_in, record_in
from . import band_errors
from .conditions import BASELINE, baseline_among
from .results import kind_of, require_known_format

FEWEST_FOR_INTERVAL = 5


def _with_own_camera(table: xr.Dataset) -> xr.Dataset:
    """Return a model's table with the record and the conditions of its own camera, if the audit had several."""
    if not (record := json.loads(table.attrs.get("cameras", "{}")).get(table.model.item())):
        return table
    lenses = record.pop("lenses")
    own = [name for name in table.condition.values.tolist() if name in lenses]
    if not own:
        raise ValueError(
            f"the camera of {table.model.item()!r} has none of these conditions; select from {list(lenses)}"
        )
    return table.sel(condition=own).assign_coords(lens=("condition", [lenses[n] for n in own])).assign_attrs(record)


def as_tables(results: xr.Dataset) -> dict[str, xr.Dataset]:
    """Return, for each model, the results of `audit` or `evaluate` over (condition, scene), failed scenes aside."""
    needed = {"scene", "model", "error", "saturated", "black", "electrons_at_white"}
    if isinstance(results, xr.Dataset) and "study" in results.attrs:
        raise TypeError(
            f"results are those of the study {results.attrs['study']}, not of an audit; "
            "use spectra.studies.summarise, or spectra.plot.study_figures"
        )
    if not isinstance(results, xr.Dataset) or "camera_settings" not in results.attrs or needed - set(results.variables):
        raise TypeError(f"results is {kind_of(results)}; pass what audit or evaluate returned")
    require_known_format(results)
    if "condition" not in results.coords:
        results = results.assign_coords(condition=BASELINE, kind=BASELINE, settings="", lens=False)
    for dim, labels in {"model": (), "condition": ("kind", "settings", "lens"), "scene": ("error",)}.items():
        if dim not in results.dims:
            results = results.expand_dims(dim).assign_coords({name: (dim, [results[name].item()]) for name in labels})
    failed = dict(zip(map(str, results.scene.values), results.error.values.tolist(), strict=True))
    scored = results.isel(scene=results.error.values == "").assign_attrs(
        failed={k: why for k, why in failed.items() if why}
    )
    if not scored.sizes["scene"]:
        raise ValueError(f"all scenes in these results failed: {failed}; select one that did not")
    return {
        name: _with_own_camera(scored.sel(model=name).transpose("condition", "scene"))
        for name in scored.model.values.tolist()
    }


def as_table(results: xr.Dataset) -> xr.Dataset:
    """Return the one table of results that are for one model."""
    tables = as_tables(results)
    if len(tables) > 1:
        raise ValueError(f"results are for the models {list(tables)}; choose one with results.sel(model=...)")
    return next(iter(tables.values()))


def margin_of(values: xr.DataArray, dim: str) -> Any:
    """Return half the 95 % interval of the mean along a dimension, by Student's t."""
    count = values.sizes[dim]
    with np.errstate(invalid="ignore"):  # a perfect estimate has an infinite PSNR
        return scipy.special.stdtrit(count - 1, 0.975) * values.std(dim, ddof=1, skipna=False) / count**0.5


def paired(scores: xr.DataArray, reference: xr.DataArray) -> xr.Dataset:
    """Return the means of scores over scenes, and how they differ from a reference's on the same scenes."""
    count, margin = scores.sizes["scene"], np.nan
    with np.errstate(invalid="ignore"):  # a perfect estimate has an infinite PSNR
        changes = scores - reference
        change = changes.mean("scene", skipna=False)
        if count >= FEWEST_FOR_INTERVAL:
            margin = margin_of(changes, "scene")
    mean = scores.mean("scene", skipna=False)
    variables = {"mean": mean, "change": change, "low": change - margin, "high": change + margin, "changes": changes}
    return xr.Dataset(variables, attrs=record_in(scores))


def scores_of(table: xr.Dataset) -> xr.DataArray:
    """Return a table's scores over (condition, metric, scene)."""
    scores = table[metrics_of(table)].to_dataarray("metric").transpose("condition", "metric", "scene")
    return scores.drop_attrs().assign_attrs(record_in(table))


def reference_of(table: xr.Dataset) -> str:
    """Return the condition with which the others are compared."""
    return baseline_among(table.condition.values.tolist())


def metrics_of(table: xr.Dataset) -> list[str]:
    """Return the names of the scores in a table, the main ones first."""
    return metrics_in(table, first=("sam", "si_rmse", "rmse", "sam_lit"))


def summarise(results: xr.Dataset) -> xr.Dataset:
    """Average results over scenes, and compare each condition with the baseline on the same scenes.

    Parameters
    ----------
    results : Dataset
        From `audit` or `evaluate`.

    Returns
    -------
    Dataset
        Over ``condition`` and ``metric``: the ``mean``, the mean ``change`` from the baseline, and the ends ``low``
        and ``high`` of that change's 95 % interval, ``change ± t · s / √n`` by Student's t. With fewer than five
        scenes the ends are NaN. ``changes`` has each scene's own. A NaN score makes its mean NaN. ``scenes``
        says how many the means are over, and ``failed_scenes`` how many others could not be read.

    Examples
    --------
    >>> import spectra
    >>> camera = spectra.Camera(spectra.open_response("Nikon 5100"), npe=1000)
    >>> model = spectra.fit("wiener", spectra.datasets.generated_scenes(2, split="train"), camera)
    >>> summary = spectra.summarise(spectra.audit(model, spectra.datasets.generated_scenes(5, shape=(32, 32))))
    >>> bool(summary.low.sel(condition="npe 100", metric="sam") > 0)
    True
    """
    tables = as_tables(results)
    summaries = [
        paired(scores := scores_of(t), scores.sel(condition=reference_of(t), drop=True)) for t in tables.values()
    ]
    if "cameras" in results.attrs and {"model", "condition"} <= set(results.dims):
        labels = results.condition.coords
        summaries = [
            each.drop_vars(["kind", "settings", "lens"])
            .reindex(condition=results.condition.values)
            .assign_coords(labels)
            for each in summaries
        ]
    summary = xr.concat(summaries, "model", data_vars="all") if "model" in results.dims else summaries[0]
    failed = next(iter(tables.values())).attrs["failed"]
    return summary.assign(scenes=summary.sizes["scene"], failed_scenes=len(failed))


def error_by_wavelength(results: xr.Dataset) -> xr.DataArray:
    """Return the root mean square error in each band under the baseline, ``sqrt(mean((e − t)²))`` over the pixels.

    Parameters
    ----------
    results : Dataset
        From `audit` or `evaluate`.

    Returns
    -------
    DataArray
        Over ``scene``, ``wavelength`` and any ``model``, in the cubes' units. It is of the whole image under every
        protocol. Scenes that failed are left out.

    Examples
    --------
    >>> import spectra
    >>> scenes = spectra.datasets.generated_scenes(2, shape=(32, 32))
    >>> model = spectra.fit("wiener", scenes, spectra.Camera(spectra.open_response("Nikon 5100")))
    >>> dict(spectra.error_by_wavelength(spectra.evaluate(model, scenes)).sizes)
    {'scene': 2, 'wavelength': 31}
    """
    found = [band_errors.unpack(table) for table in as_tables(results).values()]
    if any(errors is None for errors in found):
        raise ValueError(
            "results have no error by wavelength, since they were renamed or come from an older version or its store; "
            "audit again, with a new store"
        )
    whole = xr.concat([errors for errors in found if errors is not None], "model")
    return whole if "model" in results.dims else whole.isel(model=0)
