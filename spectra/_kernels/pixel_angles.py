"""Each pixel's brightness and spectral angle, from one pass over two cubes."""

import numpy as np
from array_api_compat import array_namespace

from .._dispatch.arrays import Array, safe_sqrt
from .._dispatch.drivers import accelerated
from .._dispatch.simd import lanes
from .._dispatch.simd.compiled import helper, loop
from .._dispatch.simd.tiles import locate, new_run, nth, prefetch_band, read_ahead, source_in, store_planes, tiles_in
from .._dispatch.simd.tiling import tiled
from .error_loops import tile_terms
from .error_terms import pixel_terms, without_masks

_pixel_terms = helper(pixel_terms(lanes))


@loop
def _angle_runs(first: int, last: int, truth: np.ndarray, estimate: np.ndarray, out: np.ndarray) -> None:
    bands, real = truth.shape[3], truth.dtype
    truth_run, estimate_run, results = new_run(bands, real), new_run(bands, real), new_run(2, np.float64)
    for index in range(first, last):
        place = locate(truth, index)
        truths, estimates = source_in(truth, place, truth_run), source_in(estimate, place, estimate_run)
        for tile in range(tiles_in(truth, place)):
            ahead = read_ahead(truth, place, tile), read_ahead(estimate, place, tile)
            t, e, result = nth(truths, tile), nth(estimates, tile), nth(results, tile)
            tt = te = ee = lanes.astype(0, lanes.float64)
            for band in range(bands):
                prefetch_band(ahead[0], band)
                prefetch_band(ahead[1], band)
                terms = tile_terms(t[band], e[band], False, False, 0.0, 0.0)
                tt, te, ee = tt + terms[4], te + terms[5], ee + terms[6]
            result[0], result[1] = lanes.sqrt(tt), _pixel_terms(tt, te, ee, tt > 0, 0.0)[1]
        store_planes(results, out, place)


def _angles_on_cpu(truth: np.ndarray, estimate: np.ndarray) -> np.ndarray:
    tiling = tiled([truth, estimate])
    tiling.run(_angle_runs, out := tiling.empty_planes(2, np.float64))
    return tiling.unfold(out)


@accelerated(_angles_on_cpu)
def norms_and_angles(truth: Array, estimate: Array) -> Array:
    """Return in float64 (..., 2) each true spectrum's norm and its angle to the estimate, over its known bands."""
    xp = array_namespace(truth, estimate)
    t, e = (xp.astype(cube, xp.float64) for cube in without_masks(xp)(truth, estimate)[1:])
    tt, te, ee = (xp.sum(left * right, axis=-1) for left, right in ((t, t), (t, e), (e, e)))
    return xp.stack([safe_sqrt(tt), pixel_terms(xp)(tt, te, ee, tt > 0, 0.0)[1]], axis=-1)
