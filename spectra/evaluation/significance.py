"""Intervals and tests for means over scenes and seeds, and the correction for making many tests."""

import functools
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import scipy.special
import xarray as xr

LEVEL = 0.05
"""How often equal things may be called different."""
FEWEST_FOLDS = 4
"""With fewer, only very large differences are found."""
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


def _between_seeds(values: np.ndarray, folds: np.ndarray) -> _Source:
    """Return the variance that its runs give the mean of (..., seed, scene) values. Each fold has runs of its own."""
    members, count = folds == np.unique(folds)[:, None], values.shape[-2]
    runs = values @ members.T / folds.size
    return runs.var(-2, ddof=1).sum(-1) / count, (count - 1) / (members.mean(1) ** 2).sum()


def _sources(values: xr.DataArray) -> list[_Source]:
    """Return how uncertain the groups, the folds and the seeds make the mean of (..., seed, scene) values."""
    by_scene, count = values.values.mean(-2), values.sizes["scene"]
    groups = _between(by_scene, values.group.values if "group" in values.coords else np.arange(count))
    labels = np.broadcast_to(values.fold.values if "fold" in values.coords else 0, count)
    absent = np.zeros_like(groups[0]), 1
    seeds = _between_seeds(values.values, labels) if values.sizes["seed"] > 1 else absent
    folds, freedom = _between(by_scene, labels) if (fold_count := np.unique(labels).size) > 1 else absent
    # The spread between folds rests on a few numbers, but up to the scenes' own it is known as well as that is.
    known = np.minimum(folds, groups[0]) * (fold_count >= FEWEST_FOLDS)
    return [(groups[0] + known, groups[1]), (folds - known, freedom), seeds]


def _margin(freedoms: Sequence[float], level: Any, *variances: np.ndarray) -> np.ndarray:
    """Return half the interval, by Banerjee's rule. Pooling degrees of freedom would be too bold with few seeds."""
    quantiles = (scipy.special.stdtrit(freedom, level / 2) for freedom in freedoms)
    return np.sqrt(sum(t**2 * variance for t, variance in zip(quantiles, variances, strict=True)))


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
    """Average over ``scene`` and any ``seed``, and test the mean against zero.

    Scenes that share a value of the coordinate ``group`` count as one draw. A coordinate ``fold`` says which were
    scored by the same runs, whose seeds no other fold has. Half the interval is ``√Σ t² v`` over scenes, folds and
    seeds, where ``v`` is the variance that each gives the mean, and ``t`` is Student's quantile for their number. With
    no groups, folds or seeds, this is the t-test. For differences between models, use `paired_test`.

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


def paired_test(differences: xr.DataArray) -> xr.Dataset:
    """Return the `mean_with_interval` of differences in which each group has the weight of one scene.

    At its full weight, one large group would leave the test with little more than that group to go by.
    """
    if "group" not in differences.coords:
        return mean_with_interval(differences)
    _, first, index = np.unique(differences.group.values, return_index=True, return_inverse=True)
    members, turned = index == np.arange(first.size)[:, None], differences.transpose(..., "scene")
    with np.errstate(invalid="ignore"):  # a perfect estimate has an infinite PSNR
        return mean_with_interval(turned.isel(scene=first).copy(data=turned.values @ (members.T / members.sum(1))))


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
