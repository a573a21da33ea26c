"""How far each pixel of one image misses that of another."""

from collections.abc import Callable
from typing import Any

import numpy as np
from array_api_compat import array_namespace

from .._dispatch.arrays import Array, Namespace
from .._dispatch.drivers import accelerated
from .._dispatch.simd import lanes
from .._dispatch.simd.compiled import helper, loop
from .._dispatch.simd.tiles import load, locate, new_run, nth, store_planes
from .._dispatch.simd.tiling import tiled

MISS, SQUARED, EXACT, COUNT = range(PARTS := 4)
_SAME_COLOUR = 1e-5  # of the pixel's largest channel


def miss_formula(xp: Namespace) -> Callable[..., Any]:
    """Return the formula from two lists of channels to what `pixel_errors` returns."""

    def parts(image: Any, twin: Any, channels: int) -> Any:
        largest = worst = squared = zero = xp.zeros_like(image[0])
        for channel in range(channels):
            size, change = xp.abs(image[channel]), xp.abs(twin[channel] - image[channel])
            largest, worst = xp.where(size > largest, size, largest), xp.where(change <= worst, worst, change)
            squared = squared + change * change
        counted = largest > 0
        miss, count = xp.where(counted, worst / xp.where(counted, largest, 1.0), 0.0), xp.where(counted, zero + 1, 0.0)
        return miss, xp.where(counted, squared / channels, 0.0), xp.where(miss <= _SAME_COLOUR, count, 0.0), count

    return parts


_parts = helper(miss_formula(lanes))


@loop
def _miss_runs(first: int, last: int, image: np.ndarray, twin: np.ndarray, out: np.ndarray) -> None:
    channels = image.shape[3]
    images, twins, results = new_run(channels, out.dtype), new_run(channels, out.dtype), new_run(PARTS, out.dtype)
    for index in range(first, last):
        place = locate(image, index)
        load(twin, place, twins)
        for tile in range(load(image, place, images)):
            result = nth(results, tile)
            result[0], result[1], result[2], result[3] = _parts(nth(images, tile), nth(twins, tile), channels)
        store_planes(results, out, place)


def _pixel_errors_on_cpu(image: np.ndarray, twin: np.ndarray) -> np.ndarray:
    tiling = tiled([image, twin])
    out = tiling.empty_planes(PARTS, image.dtype)
    tiling.run(_miss_runs, out)
    return tiling.unfold(out)


@accelerated(_pixel_errors_on_cpu)
def pixel_errors(image: Array, twin: Array) -> Array:
    """Return, for each pixel, ``max |ΔI| / max |I|``, the mean of ``ΔI²``, whether it is exact, and whether it counts.

    All four are zero for black and masked pixels.
    """
    xp = array_namespace(image)
    planes = (xp.unstack(array, axis=-1) for array in (image, twin))
    return xp.stack(miss_formula(xp)(*planes, image.shape[-1]), axis=-1)
