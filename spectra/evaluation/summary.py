"""Comparing conditions by paired differences over scenes."""

import numpy as np
import scipy.special
import xarray as xr

from ..scoring import METRICS
from .conditions import BASELINE
from .run import FORMAT_VERSION

FEWEST_FOR_INTERVAL = 5


def as_table(results: xr.Dataset) -> xr.Dataset:
    """Return the results of `audit` or `evaluate` over (condition, scene)."""
    if not isinstance(results, xr.Dataset) or "camera_settings" not in results.attrs or "scene" not in results.coords:
        raise TypeError(f"results is a {type(results).__name__}; pass what audit or evaluate returned")
    if results.attrs["format_version"] > FORMAT_VERSION:
        raise ValueError(
            f"results have format version {results.attrs['format_version']}, too new for this spectra; upgrade it"
        )
    if "condition" not in results.coords:
        results = results.assign_coords(condition=BASELINE, kind=BASELINE, lens=False)
    if "condition" not in results.dims:
        along = {name: ("condition", [results[name].item()]) for name in ("kind", "lens")}
        results = results.expand_dims("condition").assign_coords(along)
    return (results if "scene" in results.dims else results.expand_dims("scene")).transpose("condition", "scene")


def reference_of(table: xr.Dataset) -> str:
    """Return the condition with which the others are compared."""
    return BASELINE if BASELINE in table.condition else table.condition.values[0].item()


def metrics_of(table: xr.Dataset) -> list[str]:
    """Return the names of the scores in a table, those that judge conditions best first."""
    return [name for name in dict.fromkeys(("sam", "si_rmse", "rmse", *METRICS)) if name in table]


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
        scenes the ends are NaN. ``changes`` has each scene's own. A NaN score makes its mean NaN.

    Examples
    --------
    >>> import spectra
    >>> camera = spectra.Camera(spectra.open_response("Nikon 5100"), npe=1000)
    >>> model = spectra.fit("wiener", spectra.datasets.generated_scenes(2, split="train"), camera)
    >>> summary = spectra.summarise(spectra.audit(model, spectra.datasets.generated_scenes(5, shape=(32, 32))))
    >>> bool(summary.low.sel(condition="npe 100", metric="sam") > 0)
    True
    """
    table = as_table(results)
    scores = table[metrics_of(table)].to_dataarray("metric").transpose("condition", "metric", "scene").drop_attrs()
    count = scores.sizes["scene"]
    with np.errstate(invalid="ignore"):  # a perfect estimate has an infinite PSNR
        changes = scores - scores.sel(condition=reference_of(table), drop=True)
        change = changes.mean("scene", skipna=False)
        margin = np.nan
        if count >= FEWEST_FOR_INTERVAL:
            margin = scipy.special.stdtrit(count - 1, 0.975) * changes.std("scene", ddof=1, skipna=False) / count**0.5
    mean = scores.mean("scene", skipna=False)
    return xr.Dataset(
        {"mean": mean, "change": change, "low": change - margin, "high": change + margin, "changes": changes}
    )
