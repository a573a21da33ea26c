"""Linear maps of every spectrum: by one matrix, or band by band."""

from collections.abc import Callable
from typing import Any

import numpy as np
from array_api_compat import array_namespace

from .._dispatch.arrays import Array, Namespace, asarray_like, namespace_of, needs_gradient
from .._dispatch.drivers import accelerated
from .._dispatch.elementwise import in_slabs
from .._dispatch.resident import resident
from .._dispatch.scratch import empty_like
from .._dispatch.simd import lanes
from .._dispatch.simd.compiled import helper, loop
from .._dispatch.simd.tiles import (
    flush,
    load,
    locate,
    look_ahead,
    new_run,
    new_tile,
    nth,
    prefetch,
    prefetch_band,
    read_ahead,
    source_in,
    store,
    target_in,
    tiles_in,
)
from .._dispatch.simd.tiling import tiled
from .._dispatch.threads import in_spans

_FEW_CHANNELS = 6
_SPARSE = 3  # entries for each row and column of a matrix
_ONE_THREAD, _SAMPLES_PER_SPAN = 200_000, 1 << 19


def tile_formulas(xp: Namespace, vectorize: Callable[..., Any]) -> tuple[Any, Any]:
    """Return the matrix product and the dot product of compiled loops, which `vectorize` compiles."""

    @vectorize
    def mix_tile(matrix: np.ndarray, source: Any, target: Any) -> None:
        """Set ``target = matrix @ source``."""
        rows, bands = len(matrix), len(matrix[0])  # CuPy 14.2 cannot compile the shape of a matrix
        zero = xp.zeros_like(source[0])
        # Three rows at once share their loads and keep the multipliers busy.
        for row in range(0, rows, 3):
            next_row, last_row = min(row + 1, rows - 1), min(row + 2, rows - 1)
            first, second, third = zero, zero, zero
            for band in range(bands):
                first += matrix[row, band] * source[band]
                second += matrix[next_row, band] * source[band]
                third += matrix[last_row, band] * source[band]
            target[row], target[next_row], target[last_row] = first, second, third

    @vectorize
    def tile_dot(left: Any, right: Any) -> Any:
        total = xp.zeros_like(left[0])
        for index in range(left.size):
            total += left[index] * right[index]
        return total

    return mix_tile, tile_dot


mix_tile, tile_dot = tile_formulas(lanes, helper)


@loop
def mix_runs(first: int, last: int, spectra: np.ndarray, out: np.ndarray, matrix: np.ndarray, lowest: float) -> None:
    """Set ``out = maximum(spectra, lowest) @ matrix.T``. An empty matrix stands for the identity."""
    bands, real = spectra.shape[3], out.dtype
    source_run, target_run, spectrum = new_run(bands, real), new_run(out.shape[3], real), new_tile(bands, real)
    for index in range(first, last):
        place = locate(spectra, index)
        sources, targets = source_in(spectra, place, source_run), target_in(out, place, target_run)
        for tile in range(tiles_in(spectra, place)):
            source, target, ahead = nth(sources, tile), nth(targets, tile), read_ahead(spectra, place, tile)
            for band in range(bands):
                prefetch_band(ahead, band)
                sample = lanes.where(source[band] < lowest, lowest, source[band])
                if matrix.size:
                    spectrum[band] = sample
                else:
                    target[band] = sample
            mix_tile(matrix, spectrum, target)
        flush(target_run, out, place)


def product_by_blas(
    values: np.ndarray, matrix: np.ndarray, prepare: Callable[[np.ndarray], np.ndarray] = np.asarray
) -> np.ndarray:
    """Return ``prepare(values) @ matrix`` with each pixel's bands together, where `prepare` treats each pixel alone.

    It runs on our threads, in pieces too small for BLAS to start its own, which spin.
    """
    tiling, matrix = tiled([values]), np.array(matrix, values.dtype, order="C")
    pixels = tiling.stacks[0].reshape(-1, values.shape[-1])
    out = empty_like(pixels, shape=(len(pixels), matrix.shape[1]), order="C")
    piece = max(1, min(512, _ONE_THREAD // matrix.size))

    def fill(first: int, last: int) -> None:
        with np.errstate(all="ignore"):
            source, target, cut = prepare(pixels[first:last]), out[first:last], (last - first) // piece * piece
            sources, targets = (array[:cut].reshape(-1, piece, array.shape[1]) for array in (source, target))
            np.matmul(sources, matrix, out=targets)
            np.matmul(source[cut:], matrix, out=target[cut:])

    in_spans(fill, len(pixels), piece * max(1, _SAMPLES_PER_SPAN // (piece * max(matrix.shape))))
    return tiling.unfold(out)


def copy_spectra(source: np.ndarray, target: np.ndarray, *, non_negative: bool = False) -> None:
    """Copy one (y, x, bands) array to another; several times faster than NumPy if their layouts differ."""
    identity = np.empty((0, 0), source.dtype)
    tiled([source, target], copy=False).run(mix_runs, identity, 0.0 if non_negative else -np.inf)


def _mix_on_cpu(spectra: np.ndarray, matrix: np.ndarray, *, non_negative: bool = False) -> np.ndarray:
    # A few channels are worth packing, if they lie together as the many of the result then will.
    is_packed = spectra.flags.c_contiguous or (len(matrix) <= _FEW_CHANNELS and spectra.strides[-1] == spectra.itemsize)
    if matrix.shape[1] > _FEW_CHANNELS and is_packed and not non_negative:
        return product_by_blas(spectra, matrix)
    tiling = tiled([spectra])
    out = tiling.empty(matrix.shape[1])
    tiling.run(mix_runs, out, np.array(matrix.T, spectra.dtype, order="C"), 0.0 if non_negative else -np.inf)
    return tiling.unfold(out)


@loop
def _unmix_runs(
    first: int, last: int, spectra: np.ndarray, gradient: np.ndarray, out: np.ndarray, matrix: np.ndarray, clips: bool
) -> None:
    """Set ``out = gradient @ matrix.T``, and zero where the spectra are negative if it `clips`."""
    (bands, channels), real = (spectra.shape[3], gradient.shape[3]), spectra.dtype
    sample_run, slope_run = new_run(bands, real), new_run(channels, real)
    for index in range(first, last):
        place = locate(spectra, index)
        slopes, targets = source_in(gradient, place, slope_run), target_in(out, place, sample_run)
        samples = source_in(spectra, place, sample_run) if clips else targets
        for tile in range(tiles_in(spectra, place)):
            sample, slope, target = nth(samples, tile), nth(slopes, tile), nth(targets, tile)
            reading, writing = read_ahead(spectra if clips else out, place, tile), read_ahead(out, place, tile)
            red, green, blue = slope[0], slope[min(1, channels - 1)], slope[min(2, channels - 1)]
            for band in range(bands):
                prefetch_band(reading, band)
                prefetch_band(writing, band)
                if matrix.shape[1] == 3:  # as for most cameras, whose channels then stay in registers
                    total = matrix[band, 0] * red + matrix[band, 1] * green + matrix[band, 2] * blue
                else:
                    total = lanes.zeros_like(red) if matrix.size else slope[band]
                    for channel in range(matrix.shape[1]):
                        total += matrix[band, channel] * slope[channel]
                target[band] = lanes.where(sample[band] < 0, 0, total) if clips else total
        flush(sample_run, out, place)


def spectra_gradient(
    gradient: np.ndarray, spectra: np.ndarray, matrix: np.ndarray | None, non_negative: bool = False
) -> np.ndarray:
    """Return the gradient of the spectra in `mix`, laid out as they are. No matrix stands for the identity."""
    matrix = np.array(np.empty((0, 0)) if matrix is None else matrix, spectra.dtype, order="C")
    tiling = tiled([spectra, gradient])
    out = tiling.empty(spectra.shape[-1])
    tiling.run(_unmix_runs, out, matrix, non_negative)
    return tiling.unfold(out)


@loop
def _outer_runs(first: int, last: int, spectra: np.ndarray, gradient: np.ndarray, lowest: float) -> np.ndarray:
    """Return ``maximum(spectra, lowest).T @ gradient`` over the pixels that are not masked."""
    bands, channels = spectra.shape[3], gradient.shape[3]
    sample_run, slopes = new_run(bands, spectra.dtype), new_run(channels, spectra.dtype)
    clipped, sums = new_run(bands, spectra.dtype), np.zeros((bands, channels))
    for index in range(first, last):
        place = locate(spectra, index)
        samples, tiles = source_in(spectra, place, sample_run), load(gradient, place, slopes)
        for tile in range(tiles):
            sample, slope, ahead = nth(samples, tile), nth(slopes, tile), read_ahead(spectra, place, tile)
            unknown = lanes.zeros_like(sample[0])
            for band in range(bands):
                prefetch_band(ahead, band)
                unknown += sample[band]
                nth(clipped, tile)[band] = lanes.where(sample[band] >= lowest, sample[band], 0)
            for channel in range(channels):
                slope[channel] = lanes.where(unknown == unknown, slope[channel], 0)
        for band in range(bands):
            for channel in range(channels):
                total = lanes.zeros_like(clipped[0])
                for tile in range(tiles):
                    total += nth(clipped, tile)[band] * nth(slopes, tile)[channel]
                sums[band, channel] += lanes.sum(total)
    return sums


def _matrix_gradient(gradient: np.ndarray, spectra: np.ndarray, matrix: Any, non_negative: bool = False) -> Any:
    return sum(tiled([spectra, gradient]).run(_outer_runs, 0.0 if non_negative else -np.inf))


def without_negatives(values: Array) -> Array:
    """Return `values` with negative numbers raised to zero. NaN stays."""
    return namespace_of(values).where(values < 0, 0.0, values)


@accelerated(_mix_on_cpu, spectra=spectra_gradient, matrix=_matrix_gradient)
def mix(spectra: Array, matrix: Array, *, non_negative: bool = False) -> Array:
    """Return ``spectra @ matrix``; with `non_negative`, negative samples count as zero."""
    spectra, matrix = without_negatives(spectra) if non_negative else spectra, resident(matrix, spectra)
    if not needs_gradient(matrix):
        return spectra @ matrix
    xp = namespace_of(spectra)
    masked = xp.any(xp.isnan(spectra), axis=-1, keepdims=True)  # which must not reach the matrix's gradient
    return xp.where(masked, xp.nan, xp.where(masked, 0.0, spectra) @ matrix)


@loop
def _sparse_runs(
    first: int,
    last: int,
    spectra: np.ndarray,
    out: np.ndarray,
    ends: np.ndarray,
    bands: np.ndarray,
    weights: np.ndarray,
) -> None:
    """Do what `mix_runs` does, for a matrix in compressed rows."""
    sources, targets = new_run(spectra.shape[3], out.dtype), new_run(out.shape[3], out.dtype)
    for index in range(first, last):
        place = locate(spectra, index)
        for tile in range(load(spectra, place, sources)):
            source, target, ahead, entry = nth(sources, tile), nth(targets, tile), look_ahead(spectra, place), 0
            for band in range(source.size):
                prefetch(ahead, tile * source.size + band)
            for row in range(target.size):
                total = lanes.zeros_like(source[0])
                while entry < ends[row]:
                    total += weights[entry] * source[bands[entry]]
                    entry += 1
                target[row] = total
        store(targets, out, place)


def _mix_known_on_cpu(spectra: np.ndarray, *, matrix: np.ndarray) -> np.ndarray:
    if np.count_nonzero(matrix) > _SPARSE * sum(matrix.shape):
        return mix_known.__wrapped__(spectra, matrix=matrix)  # type: ignore[attr-defined]
    tiling, (rows, bands) = tiled([spectra]), np.nonzero(matrix.T)
    out, ends = tiling.empty(matrix.shape[1]), np.count_nonzero(matrix, axis=0).cumsum()
    tiling.run(_sparse_runs, out, ends, bands.copy(), matrix[bands, rows].astype(spectra.dtype))
    return tiling.unfold(out)


def _mix_known_gradient(gradient: np.ndarray, spectra: np.ndarray, matrix: np.ndarray) -> Any:
    if np.isnan(spectra.min()):
        return NotImplemented
    return _mix_known_on_cpu(gradient, matrix=matrix.T)


@accelerated(_mix_known_on_cpu, spectra=_mix_known_gradient)
def mix_known(spectra: Array, *, matrix: np.ndarray) -> Array:
    """Return ``spectra @ matrix``, where a NaN sample reaches only the outputs that draw on it."""
    xp = array_namespace(spectra)
    result = mix(spectra, matrix)
    if not xp.any(xp.isnan(result[..., 0])):
        return result
    missing = xp.isnan(spectra)
    spoiled = mix(xp.astype(missing, spectra.dtype), (matrix != 0).astype(float)) > 0
    return xp.where(spoiled, xp.nan, mix(xp.where(missing, 0.0, spectra), matrix))


def _scale_on_cpu(data: np.ndarray, factors: np.ndarray) -> np.ndarray:
    return in_slabs(np.multiply, data.dtype, data, asarray_like(factors, data))


@accelerated(_scale_on_cpu)
def scale(data: Array, factors: Array) -> Array:
    """Return `data` times `factors`, in the type of `data`."""
    return data * resident(factors, data)


@accelerated(lambda data, other: in_slabs(np.subtract, data.dtype, data, other))
def difference(data: Array, other: Array) -> Array:
    """Return ``data − other``."""
    return data - other


def _relative_on_cpu(data: np.ndarray, zero: np.ndarray, unit: np.ndarray) -> np.ndarray:
    def fill(data: np.ndarray, zero: np.ndarray, unit: np.ndarray, out: np.ndarray) -> None:
        np.divide(np.subtract(data, zero, out=out), unit, out=out)

    return in_slabs(fill, data.dtype, data, zero, np.where(unit > 0, unit, np.nan))


def _relative_gradient(gradient: np.ndarray, data: np.ndarray, zero: np.ndarray, unit: np.ndarray) -> Any:
    return _scale_on_cpu(gradient, 1 / unit) if (unit > 0).all() else NotImplemented


@accelerated(_relative_on_cpu, data=_relative_gradient)
def relative(data: Array, zero: Array, unit: Array) -> Array:
    """Return ``(data − zero) / unit``, and NaN where the unit is not positive."""
    xp = array_namespace(data)
    return xp.where(unit > 0, (data - zero) / xp.where(unit > 0, unit, 1.0), xp.nan)
