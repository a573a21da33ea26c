"""The sums behind ERGAS: each band's squared error, the sum of its truths, and their number."""

from collections.abc import Callable
from typing import Any

import numpy as np
from array_api_compat import array_namespace

from .._dispatch.arrays import Array, Namespace
from .._dispatch.drivers import accelerated
from .._dispatch.simd import lanes
from .._dispatch.simd.compiled import helper, loop
from .._dispatch.simd.tiles import load, locate, look_ahead, new_run, new_tile, nth, prefetch, store
from .._dispatch.simd.tiling import tiled

TERMS = 3
_RUNS_PER_SUM = 8  # so few numbers add up in float32 without loss


def _sample_terms(xp: Namespace) -> Callable[..., Any]:
    def terms(truth: Any, estimate: Any) -> Any:
        known = truth == truth
        difference = xp.where(known, estimate - truth, 0.0)
        return difference * difference, xp.where(known, truth, 0.0), known

    return terms


_compiled_terms = helper(_sample_terms(lanes))


@loop
def _sum_runs(first: int, last: int, truth: np.ndarray, estimate: np.ndarray, sums: np.ndarray) -> None:
    bands, real, first_image = truth.shape[3], truth.dtype, locate(truth, first)[0]
    truths, estimates, totals = new_run(bands, real), new_run(bands, real), new_tile(TERMS * bands, real)
    for index in range(first, last):
        place = locate(truth, index)
        load(truth, place, truths)
        ahead = look_ahead(truth, place), look_ahead(estimate, place)
        for tile in range(load(estimate, place, estimates)):
            for band in range(bands):
                prefetch(ahead[0], tile * bands + band)
                prefetch(ahead[1], tile * bands + band)
                square, level, known = _compiled_terms(nth(truths, tile)[band], nth(estimates, tile)[band])
                totals[band] += square
                totals[bands + band] += level
                totals[2 * bands + band] += known
        if (index + 1) % _RUNS_PER_SUM == 0 or index + 1 == last or locate(truth, index + 1)[0] != place[0]:
            for slot in range(TERMS * bands):
                sums[place[0] - first_image, slot] += lanes.sum(totals[slot])
                totals[slot] = 0


def _band_sums_on_cpu(truth: np.ndarray, estimate: np.ndarray) -> np.ndarray:
    return tiled([truth, estimate], per_image=True).sum_per_image(_sum_runs, TERMS * truth.shape[-1])


@loop
def _gradient_runs(
    first: int, last: int, truth: np.ndarray, estimate: np.ndarray, out: np.ndarray, slopes: np.ndarray
) -> None:
    truths, values = new_run(truth.shape[3], truth.dtype), new_run(truth.shape[3], truth.dtype)
    for index in range(first, last):
        place = locate(truth, index)
        load(truth, place, truths)
        for tile in range(load(estimate, place, values)):
            true, own = nth(truths, tile), nth(values, tile)
            for band in range(truth.shape[3]):
                slope = (own[band] - true[band]) * slopes[place[0], band]
                own[band] = lanes.where(true[band] == true[band], slope, 0.0)
        store(values, out, place)


def _gradient_on_cpu(gradient: np.ndarray, truth: np.ndarray, estimate: np.ndarray) -> np.ndarray:
    tiling, bands = tiled([truth, estimate], per_image=True), truth.shape[-1]
    slopes = np.ascontiguousarray(2 * gradient[..., :bands].reshape(-1, bands), truth.dtype)
    tiling.run(_gradient_runs, out := tiling.empty(bands), slopes)
    return tiling.unfold(out)


@accelerated(_band_sums_on_cpu, estimate=_gradient_on_cpu)
def band_sums(truth: Array, estimate: Array) -> Array:
    """Return the float64 sums (..., 3 · bands) over each image of two (..., y, x, bands) cubes of one type."""
    xp = array_namespace(truth, estimate)
    terms = (xp.astype(term, truth.dtype, copy=False) for term in _sample_terms(xp)(truth, estimate))
    return xp.concat([xp.sum(xp.astype(xp.sum(term, axis=-2), xp.float64), axis=-2) for term in terms], axis=-1)
