"""Sampling an image through a mosaic: each pixel keeps the one channel that a repeating pattern gives it."""

import numpy as np
from array_api_compat import array_namespace, device

from .._dispatch.arrays import Array
from .._dispatch.drivers import accelerated
from .._dispatch.resident import resident
from .._dispatch.simd import lanes
from .._dispatch.simd.compiled import loop
from .._dispatch.simd.lanes import WIDTH
from .._dispatch.simd.tiles import locate, new_run, nth, prefetch_band, read_ahead, source_in, store, tiles_in
from .._dispatch.simd.tiling import Tiling
from .linear import mix


def from_corner(pattern: np.ndarray, corner: tuple[int, ...]) -> np.ndarray:
    """Return the pattern as a block sees it whose first pixel is the row and column `corner` of the image."""
    return np.roll(pattern, (-corner[0], -corner[1]), axis=(0, 1))


def channel_map(pattern: np.ndarray, image: Array) -> Array:
    """Return the (y, x, 1) channel of each pixel of (..., y, x, depth) images, in their library and on their device."""
    xp = array_namespace(image)
    channels = resident(pattern, image, xp.int64)
    for axis, (size, period) in enumerate(zip(image.shape[-3:-1], pattern.shape, strict=True)):
        channels = xp.take(channels, xp.arange(size, device=device(image)) % period, axis=axis)
    return channels[..., None]


def _sampled_on_cpu(image: np.ndarray, *, pattern: np.ndarray) -> np.ndarray:
    raw, (height, width) = np.empty((*image.shape[:-1], 1), image.dtype), pattern.shape
    for (row, column), channel in np.ndenumerate(pattern):
        raw[..., row::height, column::width, 0] = image[..., row::height, column::width, channel]
    return raw


@accelerated(_sampled_on_cpu)
def sampled(image: Array, *, pattern: np.ndarray) -> Array:
    """Return the (..., y, x, 1) raw frames of images that have every channel at every pixel."""
    xp = array_namespace(image)
    return xp.take_along_axis(image, xp.broadcast_to(channel_map(pattern, image), (*image.shape[:-1], 1)), axis=-1)


@loop
def _collect_runs(first: int, last: int, spectra: np.ndarray, out: np.ndarray, weights: np.ndarray) -> None:
    """Give each pixel the sum of its spectrum under its own weights, which are a tile for each place in the pattern."""
    bands, real = spectra.shape[3], out.dtype
    source_run, weight_run, targets = new_run(bands, real), new_run(bands, real), new_run(1, real)
    for index in range(first, last):
        place = locate(spectra, index)
        sources, row = source_in(spectra, place, source_run), place[1] % weights.shape[0]
        for tile in range(tiles_in(spectra, place)):
            source, ahead = nth(sources, tile), read_ahead(spectra, place, tile)
            own = nth(source_in(weights, (row, (place[2] + tile * WIDTH) % weights.shape[1], 0), weight_run), 0)
            total = lanes.zeros_like(source[0])
            for band in range(bands):
                prefetch_band(ahead, band)
                total += own[band] * lanes.where(source[band] < 0, 0, source[band])
            nth(targets, tile)[0] = total
        store(targets, out, place)


def _collected_on_cpu(spectra: np.ndarray, matrix: np.ndarray, *, pattern: np.ndarray) -> np.ndarray:
    if abs(spectra.strides[-3]) < abs(spectra.strides[-2]):  # the loop runs along the axis that lies together
        return _collected_on_cpu(spectra.swapaxes(-3, -2), matrix, pattern=pattern.T).swapaxes(-3, -2)
    channels = pattern[:, np.add.outer(np.arange(pattern.shape[1]), np.arange(WIDTH)) % pattern.shape[1]]
    planes = np.array(matrix.T[channels].swapaxes(2, 3), spectra.dtype, order="C")
    stack = spectra.reshape(-1, *spectra.shape[-3:])
    out = np.empty((*stack.shape[:3], 1), spectra.dtype)
    Tiling([stack], stack.shape[:3], [0, 1, 2]).run(_collect_runs, out, planes.swapaxes(2, 3))
    return out.reshape(*spectra.shape[:-1], 1)


@accelerated(_collected_on_cpu)
def collected(spectra: Array, matrix: Array, *, pattern: np.ndarray) -> Array:
    """Return the raw frames of ``spectra @ matrix``, where negative samples count as zero."""
    return sampled(mix(spectra, matrix, non_negative=True), pattern=pattern)
