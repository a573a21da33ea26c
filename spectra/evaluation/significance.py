"""Intervals and tests for means over scenes and seeds, and the correction for making many tests."""

import functools
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import scipy.special
import xarray as xr

LEVEL = 0.05
"""How often equal things may be called different."""
_SMALLEST_P = 1e-12

_Source = tuple[np.ndarray, float]
"""A share of the mean's variance, and its degrees of freedom."""


def _between(values: np.ndarray, labels: np.ndarray) -> _Source:
    """Return the variance of the mean along the last axis, from leaving out the values of one label at a time."""
    _, index, counts = np.unique(labels, return_inverse=True, return_counts=True)
    shares, count = counts / counts.sum(), counts.size
    if count < 2:
        return np.full(values.shape[:-1], np.nan), 1
    centred = (values - values.mean(-1, keepdims=True))[..., np.argsort(index, kind="stable")]
    shifts = np.add.reduceat(centred, counts.cumsum() - counts, axis=-1) / (counts.sum() - counts)
    # A few large groups say less about the spread than their number suggests.
    return (shifts**2).sum(-1) * (count - 1) / count, max(1 / (shares**2).sum() - 1, 1)


def _sources(values: xr.DataArray) -> list[_Source]:
    """Return how uncertain the groups, the folds and the seeds make the mean of (..., seed, scene) values."""
    by_scene, by_seed = values.values.mean(-2), values.values.mean(-1)
    labels = {name: values[name].values for name in ("group", "fold") if name in values.coords}
    groups = _between(by_scene, labels.get("group", np.arange(values.sizes["scene"])))
    absent = np.zeros_like(groups[0]), 1
    folds = _between(by_scene, labels["fold"]) if np.unique(labels.get("fold", ())).size > 1 else absent
    return [groups, folds, _between(by_seed, np.arange(values.sizes["seed"])) if values.sizes["seed"] > 1 else absent]


def _margin(freedoms: Sequence[float], level: Any, *variances: np.ndarray) -> np.ndarray:
    """Return half the interval, by Banerjee's rule. Pooling degrees of freedom would be too bold with few seeds."""
    groups, folds, seeds = (
        scipy.special.stdtrit(freedom, level / 2) ** 2 * variance
        for freedom, variance in zip(freedoms, variances, strict=True)
    )
    return np.sqrt(np.maximum(groups, folds) + seeds)  # the spread between folds includes that between their scenes


def _p_value(size: np.ndarray, freedoms: Sequence[float], variances: Sequence[np.ndarray]) -> np.ndarray:
    """Return the level at which the interval just reaches zero."""
    from scipy.optimize.elementwise import find_root

    margin = functools.partial(_margin, freedoms)

    def excess(log_level: np.ndarray, size: np.ndarray, *variances: np.ndarray) -> np.ndarray:
        return np.arctan2(margin(np.exp(log_level), *variances), size) - np.pi / 4  # bounded, and so quick to solve

    root = find_root(excess, (np.log(_SMALLEST_P), 0.0), args=(size, *variances), tolerances={"xatol": 1e-9})
    p = np.where(margin(_SMALLEST_P, *variances) < size, _SMALLEST_P, np.nan_to_num(np.exp(root.x), nan=1))
    return np.where(np.isfinite(size + sum(variances)), p, np.nan)


def mean_with_interval(values: xr.DataArray) -> xr.Dataset:
    """Average over ``scene`` and any ``seed``, and test the mean against zero. For a paired test, pass differences.

    Scenes that share a value of the coordinate ``group`` count as one, and a coordinate ``fold`` says which were scored
    by the same trained model. Half the interval is ``√(max(h_scenes, h_folds)² + h_seeds²)``, where each ``h`` is half
    of Student's interval over those alone. With no groups, folds or seeds, this is the t-test.

    Returns
    -------
    Dataset
        Over the other dimensions: the ``mean``, the ends ``low`` and ``high`` of its 95 % interval, and the two-sided
        ``p``. The last three are NaN with one scene or group, or if any value is not finite.
    """
    values = (values if "seed" in values.dims else values.expand_dims("seed")).transpose(..., "seed", "scene")
    values = values.astype(float).drop_attrs()
    with np.errstate(invalid="ignore"):  # a perfect estimate has an infinite PSNR
        mean = values.mean(("seed", "scene"), skipna=False)
        variances, freedoms = zip(*_sources(values), strict=True)
        margin, p = _margin(freedoms, LEVEL, *variances), _p_value(np.abs(mean.values), freedoms, variances)
        return xr.Dataset({"mean": mean, "low": mean - margin, "high": mean + margin, "p": mean.copy(data=p)})


def holm(p: xr.DataArray, dims: Sequence[Hashable] | None = None) -> xr.DataArray:
    """Correct p-values for the number of tests along some dimensions, by default all, by Holm's method.

    The chance that any true equality among them then gets a value below `LEVEL` is at most `LEVEL`. NaN is no test.
    """
    dims = p.dims if dims is None else dims
    turned = p.transpose(..., *dims)
    flat = turned.values.reshape(*turned.shape[: p.ndim - len(dims)], -1)
    order = np.argsort(flat, axis=-1)  # NaN comes last
    remaining = np.isfinite(flat).sum(-1, keepdims=True) - np.arange(flat.shape[-1])
    ranked = np.maximum.accumulate(np.take_along_axis(flat, order, -1) * remaining, axis=-1).clip(max=1)
    return turned.copy(data=np.take_along_axis(ranked, order.argsort(-1), -1).reshape(turned.shape)).transpose(*p.dims)
