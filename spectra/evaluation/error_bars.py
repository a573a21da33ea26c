"""Asking a model for its error bars, and checking them against the truth."""

import warnings
from statistics import NormalDist

import numpy as np
import xarray as xr
from array_api_compat import array_namespace

from .._dispatch.arrays import Array, cast, to_host
from .._dispatch.blocks import run_kernel
from .._kernels.intervals import interval_sums
from ..models.protocol import Estimate, Model, NamedEstimate, describe, may_add_std, predict

NOMINAL = 0.9
"""The share of the truth that the intervals should hold."""
_REACH = NormalDist().inv_cdf((1 + NOMINAL) / 2)  # in standard deviations


def best_estimate(model: Model, image: xr.DataArray, grid: np.ndarray) -> Estimate:
    """Return a model's estimate, with its standard deviation if it has a way to give one.

    A callable's method ``predict`` may have another purpose, so it counts only if it returns a ``mean`` by name.
    """
    if not may_add_std(info := describe(model)):
        return predict(model, image, grid, ask_for_std=False)
    try:
        if isinstance(estimate := predict(model, image.copy(), grid), NamedEstimate):
            return estimate
    except Exception as error:
        failure = f"{type(error).__name__}: {error}"
    else:
        failure = ""
    estimate = predict(model, image, grid, ask_for_std=False)  # if this fails too, the fault is the model's own
    if failure:
        message = f"no error bars of the model {info.name} are checked, since its predict failed with {failure}"
        warnings.warn(message, RuntimeWarning, stacklevel=2)
    return estimate


def interval_scores(truth: Array, mean: Array, std: Array) -> dict[str, float]:
    """Return the share of a (y, x, bands) truth within ``mean ± 1.645 std``, and those intervals' mean width."""
    xp = array_namespace(truth)
    real = xp.result_type(truth, mean, std, xp.float32)
    cubes = (cast(cube, real) for cube in (truth, mean, std))
    inside, spread, count = to_host(run_kernel(interval_sums, *cubes, reach=_REACH)).tolist()
    count = count or np.nan
    return {"interval_coverage": inside / count, "interval_width": 2 * _REACH * spread / count}
