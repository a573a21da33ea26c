"""Convolution by cuFFT, with one pass before the transform and one between it and its inverse."""

import functools
from typing import Any

import numpy as np
from array_api_compat import array_namespace

from ..._dispatch import cuda
from ..._dispatch.arrays import Array
from ..._dispatch.cuda import block, shared_memory, synchronise, thread, threads
from ..._dispatch.resident import Residents, resident
from ..padding import transform_padding
from ..transfers import transfer_functions

_BLOCK_SIZE = 256


@functools.cache
def _padding_loop(real: type, bands: int, size: int, bands_adjacent: bool) -> Any:
    step, sample = bands | 1, cuda.tile_walker(bands, size, bands_adjacent)
    store = cuda.tile_mover(bands, size, False, loading=False)

    def padding_loop(cubes, rows, columns, lowest, out):  # type: ignore[no-untyped-def]
        """Each block fills one tile of the padded planes."""
        tile, height, width = shared_memory(real, size * step), np.int32(rows.size), np.int32(columns.size)
        parts = (width + size - 1) // size
        line, start = np.int32(block.x) // parts, np.int32(block.x) % parts * size
        image, row, pixels = line // height, line % height, min(size, width - start)
        for turn in range(bands):
            pixel, band = sample(turn)
            if pixel < pixels:
                value, column = real(0), columns[start + pixel]
                if rows[row] >= 0 and column >= 0:
                    value = cubes[image, rows[row], column, band]
                tile[pixel * step + band] = cuda.where(value < lowest, lowest, value)
        synchronise()
        store(out[image, row], start, pixels, tile)

    return cuda.loop(padding_loop, narrow=True)


@functools.cache
def _product_loop(bands: int, mixes: bool) -> Any:
    def product_loop(spectra, transfers, chosen, matrix, out):  # type: ignore[no-untyped-def]
        """Each thread takes one frequency of one result. Neighbouring blocks take the same frequencies."""
        results, channels = np.int32(out.shape[0]), np.int32(out.shape[1])
        result = np.int32(block.x) % results
        frequency = np.int32(block.x) // results * np.int32(threads.x) + np.int32(thread.x)
        image, node = result // (results // np.int32(spectra.shape[0])), chosen[result]
        if frequency < out.shape[2]:
            if mixes:
                for channel in range(0, channels, 3):  # three channels at once share their loads
                    next_channel, last_channel = min(channel + 1, channels - 1), min(channel + 2, channels - 1)
                    zero = cuda.zeros_like(spectra[image, 0, frequency])
                    first, second, third = zero, zero, zero
                    for band in range(bands):
                        product = spectra[image, band, frequency] * transfers[node, band, frequency]
                        first += matrix[band, channel] * product
                        second += matrix[band, next_channel] * product
                        third += matrix[band, last_channel] * product
                    out[result, channel, frequency] = first
                    out[result, next_channel, frequency] = second
                    out[result, last_channel, frequency] = third
            else:
                for band in range(bands):
                    out[result, band, frequency] = spectra[image, band, frequency] * transfers[node, band, frequency]

    return cuda.loop(product_loop, narrow=True)


def _padded_planes(cubes: Array, rows: np.ndarray, columns: np.ndarray, non_negative: bool, size: int) -> Array:
    """Return (image, y, x, band) cubes as padded (image, band, y, x) planes."""
    bands, real = cubes.shape[-1], cubes.dtype.type
    planes = np.empty_like(cubes, shape=(len(cubes), bands, len(rows), len(columns)), order="C")
    stack, sources = planes.transpose(0, 2, 3, 1), (resident(lines, cubes, np.int32) for lines in (rows, columns))
    kernel, lowest = _padding_loop(real, bands, size, cuda.has_bands_adjacent(cubes)), 0 if non_negative else -np.inf
    cuda.launch(kernel, len(stack) * cuda.tile_count(stack, size), size, cubes, *sources, real(lowest), stack)
    return planes


def _mixed_products(spectra: Array, transfers: Array, chosen: Array, matrix: Array | None) -> Array:
    """Return each image's spectra times the transfer functions of each of its chosen nodes, and times the matrix."""
    bands, frequencies = spectra.shape[1], spectra.shape[2] * spectra.shape[3]
    weights = resident(np.ones((1, bands)) if matrix is None else matrix, spectra, spectra.dtype.type(0).real.dtype)
    out = np.empty_like(spectra, shape=(chosen.size, weights.shape[1], *spectra.shape[2:]), order="C")
    spectra, transfers, flat = (array.reshape(*array.shape[:2], frequencies) for array in (spectra, transfers, out))
    kernel, block_count = _product_loop(bands, matrix is not None), len(out) * -(-frequencies // _BLOCK_SIZE)
    cuda.launch(kernel, block_count, _BLOCK_SIZE, spectra, transfers, chosen.reshape(-1), weights, flat)
    return out


def convolve_by_transforms(
    cube: Array,
    psf: Array,
    matrix: Array | None,
    *,
    rows: np.ndarray,
    columns: np.ndarray,
    non_negative: bool,
    transfers: Residents,
    chosen: Array | None = None,
) -> Array:
    """Do what `transforms.convolve_by_transforms` does."""
    xp, shape, radii = array_namespace(cube), cube.shape[-3:-1], (psf.shape[-2] // 2, psf.shape[-1] // 2)
    size = cuda.block_size_for((cube.shape[-1] | 1) * cube.itemsize)
    if size is None:
        return NotImplemented
    cubes, batch = cube.reshape(-1, *cube.shape[-3:]), cube.shape[:-3] if chosen is None else chosen.shape
    padding = transform_padding(shape, radii, rows, columns)
    crop = (slice(2 * radii[0], len(rows)), slice(2 * radii[1], len(columns))) if padding else (slice(None),) * 2
    # An image that wraps is shifted by the kernel's radius as it is copied, so that the result need not be.
    rows, columns = padding or (rows[2 * radii[0] :], columns[2 * radii[1] :])
    sizes, axes = (len(rows), len(columns)), (-2, -1)
    spectra = xp.fft.rfftn(_padded_planes(cubes, rows, columns, non_negative, size), axes=axes)
    chosen = resident(np.zeros(len(cubes), np.int64), cube, np.int64) if chosen is None else chosen
    spectra = _mixed_products(spectra, transfer_functions(psf, sizes, cube, transfers), chosen, matrix)
    planes = xp.fft.irfftn(spectra, s=sizes, axes=axes)
    return xp.moveaxis(planes.reshape(*batch, *planes.shape[1:])[..., *crop], -3, -1)
