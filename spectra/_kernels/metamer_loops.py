"""The CPU's loops for metamers, forwards and backwards."""

from typing import Any

import numpy as np

from .._dispatch.simd import lanes
from .._dispatch.simd.compiled import helper, loop
from .._dispatch.simd.tiles import (
    flush,
    load,
    locate,
    new_run,
    new_tile,
    nth,
    prefetch_band,
    read_ahead,
    source_in,
    target_in,
    tiles_in,
    view_of,
)
from .._dispatch.simd.tiling import tiled
from .linear import mix_tile
from .nearest import CANDIDATES, TARGETS, nearest_tile, new_workspace, outer_products, solve_tile
from .nearest_rgb import short_cut_for, try_whole_steps
from .subspace import Subspace

_IN_REGISTERS = 3  # all that an RGB camera needs


@helper
def _find_amounts(
    spectrum: Any, alpha: Any, analysis: np.ndarray, widths: np.ndarray, has_black: bool, amounts: Any
) -> None:
    """Find how much of each column of [Q, black] the candidate adds to α·S: 1 − α times S's coordinates, then ‖S‖."""
    mix_tile(analysis, spectrum, amounts)
    for k in range(len(analysis)):
        amounts[k] *= 1 - alpha
    if has_black:
        energy = lanes.zeros_like(spectrum[0])
        for band in range(spectrum.size):
            energy += widths[band] * spectrum[band] * spectrum[band]
        amounts[len(analysis)] = lanes.sqrt(energy)


@helper
def _spread(sample: Any, alpha: Any, matrix: np.ndarray, band: int, amounts: Any) -> Any:
    return alpha * sample + matrix[band, 0] * amounts[0] + matrix[band, 1] * amounts[1] + matrix[band, 2] * amounts[2]


@helper
def _candidate(sample: Any, alpha: Any, shapes: np.ndarray, band: int, leading: Any, amounts: Any) -> Any:
    value = _spread(sample, alpha, shapes, band, leading)
    for k in range(_IN_REGISTERS, shapes.shape[1]):
        value += shapes[band, k] * amounts[k]
    return value


@helper
def _with_own_black(spectrum: Any, alpha: Any, norm: Any, black: Any, out: Any) -> Any:
    """Put α·S + ‖S‖·black in `out`, and return the α with which that goes into `_candidate`."""
    for band in range(spectrum.size):
        out[band] = alpha * spectrum[band] + norm * black[band]
    return lanes.zeros_like(alpha) + 1


@loop
def _metamer_runs(
    first: int,
    last: int,
    spectra: np.ndarray,
    alphas: np.ndarray,
    uppers: np.ndarray,
    blacks: np.ndarray,
    out: np.ndarray,
    lowest: float,
    exact: bool,
    has_black: bool,
    analysis: np.ndarray,
    shapes: np.ndarray,
    wide_shapes: np.ndarray,
    space: Subspace,
    products: np.ndarray,
    table: np.ndarray,
    tolerance: float,
) -> int:
    """Fill `out` and return how many pixels did not converge. Only the full solver works in float64 throughout.

    `blacks` are those of each pixel, or a single number if there are none. One for all pixels is a column of `shapes`.
    """
    (channels, rank), (bands, terms), real = space.to_channels.shape, shapes.shape, spectra.dtype
    source_run, result_run = new_run(bands, real), new_run(bands, real)
    amounts, candidate = new_tile(terms, real), new_tile(bands, real)
    alpha_run, upper_run = new_run(1, real), new_run(1, real)
    wide, wide_amounts = new_tile(bands, np.float64), new_tile(terms, np.float64)
    work, unconverged = new_workspace(bands, rank, channels), 0.0
    has_own_blacks, black_run = has_black and blacks.shape[3] == bands, new_run(bands, real)
    for index in range(first, last):
        place = locate(spectra, index)
        load(alphas, place, alpha_run)
        load(uppers, place, upper_run)
        if has_own_blacks:
            load(blacks, place, black_run)
        sources, results = source_in(spectra, place, source_run), target_in(out, place, result_run)
        for tile in range(tiles_in(spectra, place)):
            alpha, upper = nth(alpha_run, tile)[0], nth(upper_run, tile)[0]
            spectrum, result = nth(sources, tile), nth(results, tile)
            reading, writing = read_ahead(spectra, place, tile), read_ahead(out, place, tile)
            if exact:
                given, spectrum = spectrum, nth(view_of(source_run), tile)
                for band in range(bands):
                    spectrum[band] = lanes.where(given[band] < 0, 0, given[band])
            _find_amounts(spectrum, alpha, analysis, space.widths, has_black, amounts)
            leading, clipped_off = (amounts[0], amounts[1], amounts[2]), lanes.zeros_like(alpha)
            black, start, factor = nth(black_run, tile), spectrum, alpha
            if has_own_blacks:
                start, factor = result, _with_own_black(spectrum, alpha, amounts[rank], black, result)
            for band in range(bands):
                prefetch_band(reading, band)
                prefetch_band(writing, band)
                value = _candidate(start[band], factor, shapes, band, leading, amounts)
                result[band] = inside = lanes.clip(value, lowest, upper)
                if exact:
                    candidate[band] = value
                    clipped_off += lanes.abs(value - inside)  # a sum is quicker to carry along than a mask
            outside = clipped_off > 0
            if exact and len(table) and lanes.any(outside):
                outside = try_whole_steps(outside, upper, spectrum, candidate, table, tolerance, result)
            if exact and lanes.any(outside):
                for band in range(bands):
                    wide[band], result[band] = (
                        spectrum[band],
                        lanes.where(outside, spectrum[band], result[band]),
                    )
                wide_alpha = lanes.astype(alpha, np.float64)
                _find_amounts(wide, wide_alpha, space.analysis, space.widths, has_black, wide_amounts)
                wide_leading = wide_amounts[0], wide_amounts[1], wide_amounts[2]
                mix_tile(space.analysis, wide, work[TARGETS])
                if has_own_blacks:
                    wide_alpha = _with_own_black(wide, wide_alpha, wide_amounts[rank], black, wide)
                for band in range(bands):
                    work[CANDIDATES][band] = _candidate(
                        wide[band], wide_alpha, wide_shapes, band, wide_leading, wide_amounts
                    )
                basis, wide_analysis, to_channels, widths = space
                failed = nearest_tile(
                    outside, upper, basis, wide_analysis, to_channels, widths, products, result, *work
                )
                unconverged += lanes.sum(failed)
        flush(result_run, out, place)
    return int(unconverged)


def _settings(real: np.dtype, space: Subspace, negatives: str, black: np.ndarray | None = None) -> tuple[Any, ...]:
    """Return the arguments that both loops take after their stacks."""
    columns = space.basis if black is None else np.column_stack([space.basis, black])
    shapes = np.zeros((len(columns), max(columns.shape[1], _IN_REGISTERS)))
    shapes[:, : columns.shape[1]] = columns
    modes = -np.inf if negatives == "keep" else 0.0, negatives == "project", black is not None
    matrices = space.analysis.astype(real), shapes.astype(real), shapes
    return *modes, *matrices, space, outer_products(space.basis, space.analysis)


def metamers_on_cpu(
    spectra: np.ndarray,
    alpha: np.ndarray,
    upper: np.ndarray,
    *,
    space: Subspace,
    negatives: str,
    black: np.ndarray | None = None,
) -> tuple[np.ndarray, int]:
    """Do what `metamers.metamers` does, for NumPy arrays."""
    blacks = np.zeros(1, spectra.dtype)
    if black is not None and black.ndim > 1:
        blacks, black = black.astype(spectra.dtype, copy=False), np.zeros(spectra.shape[-1])
    tiling = tiled([spectra, alpha, upper, blacks])
    out = tiling.empty(spectra.shape[-1])
    settings = *_settings(spectra.dtype, space, negatives, black), *short_cut_for(space, spectra.dtype)
    counts = tiling.run(_metamer_runs, out, *settings)
    return tiling.unfold(out), sum(counts)


@helper
def _gather(sample: Any, matrix: np.ndarray, band: int, sums: Any) -> Any:
    return sums[0] + matrix[band, 0] * sample, sums[1] + matrix[band, 1] * sample, sums[2] + matrix[band, 2] * sample


@helper
def _back_through_clipping(
    alpha: Any, lowest: float, upper: Any, shapes: np.ndarray, by_term: np.ndarray, ahead: Any,
    given: Any, gradient: Any, spectrum: Any, slope: Any, target: Any,
) -> None:  # fmt: skip
    """Put the gradient of a tile in `target`, for a camera of up to three channels, whose sums stay in registers."""
    zero, rest = lanes.zeros_like(alpha), 1 - alpha
    sums = zero, zero, zero
    for band in range(given.size):
        prefetch_band(ahead[0], band)
        spectrum[band] = sample = given[band]
        sums = _gather(sample, by_term, band, sums)
    amounts, sums = (rest * sums[0], rest * sums[1], rest * sums[2]), (zero, zero, zero)
    for band in range(given.size):
        prefetch_band(ahead[1], band)
        value = _spread(spectrum[band], alpha, shapes, band, amounts)
        slope[band] = passed = lanes.where(lanes.abs(value - lanes.clip(value, lowest, upper)) > 0, 0, gradient[band])
        sums = _gather(passed, shapes, band, sums)
    amounts = rest * sums[0], rest * sums[1], rest * sums[2]
    for band in range(given.size):
        prefetch_band(ahead[2], band)
        target[band] = _spread(slope[band], alpha, by_term, band, amounts)


@helper
def _back_through_solver(
    outside: Any, upper: Any, spectrum: Any, result: Any, space: Subspace, products: np.ndarray, slope: Any, work: Any
) -> None:
    """Turn the gradient of the nearest spectra into that of their candidates, and put that of S alone in `result`."""
    free, wide, multipliers, hessian = work
    unchanged = outside
    for band in range(spectrum.size):
        unchanged &= result[band] == spectrum[band]
        free[band] = lanes.logical_not(outside) | ((result[band] > 0) & (result[band] < upper))
        wide[band] = free[band] * slope[band] / space.widths[band]
    mix_tile(space.analysis, wide, multipliers)
    mix_tile(products, free, hessian)
    solve_tile(hessian, multipliers)
    mix_tile(space.basis, multipliers, wide)
    for band in range(spectrum.size):
        direct = lanes.where(unchanged, slope[band], lanes.where(outside, wide[band] * space.widths[band], 0))
        result[band], slope[band] = direct, free[band] * (slope[band] - direct)


@loop
def _gradient_runs(
    first: int,
    last: int,
    spectra: np.ndarray,
    alphas: np.ndarray,
    uppers: np.ndarray,
    gradient: np.ndarray,
    solved: np.ndarray,
    out: np.ndarray,
    lowest: float,
    exact: bool,
    has_black: bool,
    analysis: np.ndarray,
    shapes: np.ndarray,
    wide_shapes: np.ndarray,
    space: Subspace,
    products: np.ndarray,
) -> None:
    """Fill `out` with the gradient of the spectra. `solved` holds their metamers, and is read only if `exact`."""
    rank, (bands, terms), real = len(analysis), shapes.shape, spectra.dtype
    source_run, slope_run, results = new_run(bands, real), new_run(bands, real), new_run(bands, real)
    alpha_run, upper_run, amounts = new_run(1, real), new_run(1, real), new_tile(terms, real)
    spectrum, slope = new_tile(bands, real), new_tile(bands, real)
    by_shape, by_term, wide = shapes[:, : rank + has_black].T.copy(), np.zeros_like(shapes), np.float64
    work = new_tile(bands, wide), new_tile(bands, wide), new_tile(rank, wide), new_tile(len(products), wide)
    for band in range(bands):
        for k in range(rank):
            by_term[band, k] = analysis[k, band]
    for index in range(first, last):
        place = locate(spectra, index)
        load(alphas, place, alpha_run)
        load(uppers, place, upper_run)
        sources, slopes = source_in(spectra, place, source_run), source_in(gradient, place, slope_run)
        targets = target_in(out, place, slope_run)
        if exact:
            load(solved, place, results)
        for tile in range(tiles_in(spectra, place)):
            given, target, result = nth(sources, tile), nth(targets, tile), nth(results, tile)
            alpha, upper = nth(alpha_run, tile)[0], nth(upper_run, tile)[0]
            ahead = read_ahead(spectra, place, tile), read_ahead(gradient, place, tile), read_ahead(out, place, tile)
            if not (exact or has_black or rank > _IN_REGISTERS):
                tiles = given, nth(slopes, tile), spectrum, slope, target
                _back_through_clipping(alpha, lowest, upper, shapes, by_term, ahead, *tiles)
                continue
            for band in range(bands):
                prefetch_band(ahead[0], band)
                spectrum[band] = lanes.where(given[band] < 0, 0, given[band]) if exact else given[band]
            _find_amounts(spectrum, alpha, analysis, space.widths, has_black, amounts)
            leading, outside = (amounts[0], amounts[1], amounts[2]), lanes.zeros_like(alpha < 0)
            norm = amounts[rank if has_black else 0]
            for band in range(bands):
                prefetch_band(ahead[1], band)
                value = _candidate(spectrum[band], alpha, shapes, band, leading, amounts)
                beyond = (value < lowest) | (value > upper)
                outside |= beyond
                slope[band] = nth(slopes, tile)[band] if exact else lanes.where(beyond, 0, nth(slopes, tile)[band])
            if is_solved := exact and lanes.any(outside):
                _back_through_solver(outside, upper, spectrum, result, space, products, slope, work)
            mix_tile(by_shape, slope, amounts)
            along_black = lanes.where(norm > 0, amounts[rank if has_black else 0] / norm, 0)
            for k in range(rank):
                amounts[k] *= 1 - alpha
            leading = amounts[0], amounts[1], amounts[2]
            for band in range(bands):
                prefetch_band(ahead[2], band)
                value = _candidate(slope[band], alpha, by_term, band, leading, amounts)
                if has_black:
                    value += lanes.where(norm > 0, along_black * space.widths[band] * spectrum[band], 0)
                if is_solved:
                    value += result[band]
                target[band] = lanes.where(given[band] < 0, 0, value) if exact else value
        flush(slope_run, out, place)


def gradient_on_cpu(
    gradient: np.ndarray, spectra: np.ndarray, alpha: np.ndarray, upper: np.ndarray, **options: Any
) -> np.ndarray:
    """Return the gradient of the spectra, from that of their metamers."""
    if np.ndim(options.get("black", 0)) > 1:
        return NotImplemented
    solved = metamers_on_cpu(spectra, alpha, upper, **options)[0] if options["negatives"] == "project" else spectra
    tiling = tiled([spectra, alpha, upper, gradient, solved])
    out = tiling.empty(spectra.shape[-1])
    tiling.run(_gradient_runs, out, *_settings(spectra.dtype, **options))
    return tiling.unfold(out)
