"""The sums behind PSNR. Images of one pixel have a loop of their own, which spares most of the logarithms."""

import math

import numpy as np
from array_api_compat import array_namespace

from .._dispatch.arrays import Array
from .._dispatch.drivers import accelerated
from .._dispatch.simd import lanes
from .._dispatch.simd.compiled import loop
from .._dispatch.simd.tiles import load, locate, new_run, nth, prefetch_band, read_ahead, store_planes
from .._dispatch.simd.tiling import tiled
from .error_terms import TOTALS, Rules
from .errors import error_sums

_FACTORS = {4: 6, 8: 1}
"""By the size of a float, how many errors can be multiplied within the range of float64."""


def decibel_sums(sums: Array) -> tuple[Array, Array]:
    """Return from `error_sums` the total PSNR of the bands that are not wholly masked, and their number."""
    xp, middle = array_namespace(sums), (TOTALS + sums.shape[-1]) // 2
    squared, samples = sums[..., TOTALS:middle], sums[..., middle:]
    known, perfect = samples > 0, squared == 0
    decibels = -10 * xp.log10(xp.where(perfect, 1.0, squared) / xp.where(known, samples, 1.0))
    return xp.sum(xp.where(known & perfect, xp.inf, decibels), axis=-1), xp.sum(xp.astype(known, sums.dtype), axis=-1)


@loop
def _decibel_runs(
    first: int, last: int, truth: np.ndarray, estimate: np.ndarray, out: np.ndarray, factors: int
) -> None:
    bands = truth.shape[3]
    truths, estimates, results = new_run(bands, truth.dtype), new_run(bands, truth.dtype), new_run(2, np.float64)
    for index in range(first, last):
        place = locate(truth, index)
        load(truth, place, truths)
        for tile in range(load(estimate, place, estimates)):
            wanted, found = nth(truths, tile), nth(estimates, tile)
            ahead, count = (
                (read_ahead(truth, place, tile), read_ahead(estimate, place, tile)),
                lanes.zeros_like(found[0]),
            )
            total = zero = lanes.astype(count, np.float64)
            for begin in range(0, bands, factors):
                product = zero + 1
                for band in range(begin, min(begin + factors, bands)):
                    prefetch_band(ahead[0], band)
                    prefetch_band(ahead[1], band)
                    known = wanted[band] == wanted[band]
                    product *= lanes.where(known, lanes.abs(found[band] - wanted[band]), 1)
                    count += known
                total += lanes.where(product == 0, -np.inf, lanes.where(product < np.inf, lanes.log(product), product))
            nth(results, tile)[0], nth(results, tile)[1] = total * (-20 / math.log(10)), count
        store_planes(results, out, place)


def _on_cpu(truth: np.ndarray, estimate: np.ndarray) -> np.ndarray:
    tiling = tiled([truth[..., 0, 0, :], estimate[..., 0, 0, :]])
    tiling.run(_decibel_runs, out := tiling.empty_planes(2, np.float64), _FACTORS[truth.itemsize])
    return tiling.unfold(out)


@accelerated(_on_cpu)
def decibels_of_spectra(truth: Array, estimate: Array) -> Array:
    """Return as (..., 2) the `decibel_sums` of (..., 1, 1, bands) cubes."""
    sums = error_sums(truth, estimate, rules=Rules(absolute=False, relative=False, products=False, angles=False))
    return array_namespace(sums).stack(decibel_sums(sums), axis=-1)
