"""The sums behind the coverage and the width of error bars, from one pass over three cubes."""

from collections.abc import Callable
from typing import Any

import numpy as np
from array_api_compat import array_namespace

from .._dispatch.arrays import Array, Namespace
from .._dispatch.drivers import accelerated
from .._dispatch.simd import lanes
from .._dispatch.simd.compiled import helper, loop
from .._dispatch.simd.tiles import locate, new_run, nth, source_in, tiles_in
from .._dispatch.simd.tiling import tiled


def _sample_terms(xp: Namespace) -> Callable[..., Any]:
    def terms(truth: Any, mean: Any, std: Any, reach: Any) -> Any:
        known, room = truth == truth, reach * std - xp.abs(mean - truth)
        # NaN in the estimate must spoil the coverage, and not just lower it.
        inside = xp.where(room >= 0, 1.0, xp.where(room < 0, 0.0, room))
        return xp.where(known, inside, 0.0), xp.where(known, std, 0.0), known

    return terms


_compiled_terms = helper(_sample_terms(lanes))


@loop
def _sum_runs(
    first: int, last: int, truth: np.ndarray, mean: np.ndarray, std: np.ndarray, reach: float, sums: np.ndarray
) -> None:
    bands, real, first_image = truth.shape[3], truth.dtype, locate(truth, first)[0]
    runs = new_run(bands, real), new_run(bands, real), new_run(bands, real)
    for index in range(first, last):
        place = locate(truth, index)
        truths, means = source_in(truth, place, runs[0]), source_in(mean, place, runs[1])
        stds = source_in(std, place, runs[2])
        inside = spread = count = lanes.zeros_like(nth(truths, 0)[0])
        for tile in range(tiles_in(truth, place)):
            t, m, s = nth(truths, tile), nth(means, tile), nth(stds, tile)
            for band in range(bands):
                terms = _compiled_terms(t[band], m[band], s[band], reach)
                inside, spread, count = inside + terms[0], spread + terms[1], count + terms[2]
        for slot, total in enumerate((inside, spread, count)):
            sums[place[0] - first_image, slot] += lanes.sum(total)


def _sums_on_cpu(truth: np.ndarray, mean: np.ndarray, std: np.ndarray, *, reach: float) -> np.ndarray:
    return tiled([truth, mean, std], per_image=True).sum_per_image(_sum_runs, 3, reach)


@accelerated(_sums_on_cpu)
def interval_sums(truth: Array, mean: Array, std: Array, *, reach: float) -> Array:
    """Return, for each image, the number of truths within `reach` stds, the sum of the stds, and the truths' number."""
    xp = array_namespace(truth, mean, std)
    terms = (xp.astype(term, truth.dtype, copy=False) for term in _sample_terms(xp)(truth, mean, std, reach))
    return xp.stack([xp.sum(xp.astype(xp.sum(term, axis=-1), xp.float64), axis=(-2, -1)) for term in terms], axis=-1)
