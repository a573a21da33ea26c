"""Adding shot and read noise to an image."""

import numpy as np
from array_api_compat import array_namespace

from .._dispatch.arrays import Array, cast
from .._dispatch.drivers import accelerated
from .._dispatch.simd import lanes
from .._dispatch.simd.compiled import helper, loop
from .._dispatch.simd.tiles import load, locate, new_run, nth, store
from .._dispatch.simd.tiling import tiled
from . import cuda_loop
from .noise_formulas import noise_formula, scrambled, stream_positions

_noisy = noise_formula(lanes, helper)


@loop
def _noise_runs(
    first: int,
    last: int,
    image: np.ndarray,
    rows: np.ndarray,
    columns: np.ndarray,
    out: np.ndarray,
    npe: float,
    read_noise: float,
) -> None:
    channels = image.shape[3]
    samples, row_run, column_run = (
        new_run(channels, image.dtype),
        new_run(channels, np.int64),
        new_run(1, np.int64),
    )
    for index in range(first, last):
        place = locate(image, index)
        load(rows, place, row_run)
        load(columns, place, column_run)
        for tile in range(load(image, place, samples)):
            pixels = nth(samples, tile)
            for channel in range(channels):
                state = nth(row_run, tile)[channel] + nth(column_run, tile)[0]
                pixels[channel] = _noisy(pixels[channel], state, npe, read_noise)
        store(samples, out, place)


def _add_noise_on_cpu(
    image: np.ndarray, *, key: int, origin: tuple[int, ...], npe: float, read_noise: float
) -> np.ndarray:
    rows, columns = stream_positions(image, origin)
    tiling = tiled([image, scrambled(rows + key), columns])
    out = tiling.empty(image.shape[-1])
    tiling.run(_noise_runs, out, npe, read_noise, effort=8)
    return tiling.unfold(out)


@accelerated(_add_noise_on_cpu, cuda_loop("noise", "add_noise"))
def add_noise(image: Array, *, key: int, origin: tuple[int, ...], npe: float, read_noise: float) -> Array:
    """Return (Poisson(npe · image) + read noise) / npe for a (..., y, x, channel) block at `origin`."""
    rows, columns = stream_positions(image, origin)
    noisy = noise_formula(array_namespace(image))
    return cast(noisy(image, scrambled(rows + key) + columns, npe, read_noise), image.dtype)
