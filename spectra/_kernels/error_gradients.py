"""The CPU's backward pass through the sums behind the scores and the losses."""

from typing import Any

import numpy as np

from .._dispatch.simd import lanes
from .._dispatch.simd.compiled import helper, loop
from .._dispatch.simd.lanes import WIDTH
from .._dispatch.simd.memory import read, write
from .._dispatch.simd.tiles import (
    flush,
    locate,
    new_run,
    nth,
    prefetch_band,
    read_ahead,
    source_in,
    target_in,
    tiles_in,
)
from .._dispatch.simd.tiling import tiled
from .error_loops import PRODUCTS, as_lines, for_pieces, locate_piece, tile_terms
from .error_terms import (
    ABSOLUTE,
    ANGLE,
    COSINE,
    ESTIMATE_ENERGY,
    OVERLAP,
    RELATIVE,
    TOTALS,
    TRUTH_ENERGY,
    Rules,
    relative_terms,
)

_relative = helper(relative_terms(lanes))


@helper
def _wants_only_products(rules: Rules) -> bool:
    """Tell whether `PRODUCTS` serves. With those constant rules, the compiler leaves out all other terms."""
    return rules.products and not (rules.clip or rules.guard > 0 or rules.squares or rules.absolute or rules.relative)


@helper
def _signed(size: Any, like: Any) -> Any:
    return lanes.where(like > 0, size, lanes.where(like < 0, 0 - size, lanes.zeros_like(like)))


@helper
def _slopes_of_products(truth: Any, estimate: Any, rules: Rules, slopes: np.ndarray, of_truth: bool) -> Any:
    """Return the factors of the truth and of the estimate in a pixel's gradient through its dot products."""
    tt = te = ee = lanes.astype(0, lanes.float64)
    any_known = tt > 0
    for band in range(truth.size):
        terms = tile_terms(truth[band], estimate[band], rules.clip, rules.raw, rules.offset, rules.floor)
        any_known, tt, te, ee = any_known | terms[0], tt + terms[4], te + terms[5], ee + terms[6]
    inverse = 1 / (lanes.sqrt(lanes.where(tt * ee == 0, 1.0, tt * ee)) + rules.guard)
    cosine, counted = te * inverse, any_known if rules.guard > 0 else tt > 0
    by_cosine = _signed(slopes[COSINE], cosine) - slopes[ANGLE] / lanes.sqrt(1 - cosine * cosine)
    by_overlap = lanes.where(counted & (lanes.abs(cosine) < 1), by_cosine * inverse, 0.0)
    by_product = lanes.where(tt * ee == 0, 0.0, by_overlap * cosine / lanes.sqrt(tt * ee))
    if of_truth:
        return 2 * slopes[TRUTH_ENERGY] - by_product * ee, slopes[OVERLAP] + by_overlap
    return slopes[OVERLAP] + by_overlap, 2 * slopes[ESTIMATE_ENERGY] - by_product * tt


@helper
def _slope_of_sample(truth: Any, estimate: Any, rules: Rules, factors: Any, of_truth: bool) -> Any:
    """Return a known sample's gradient through its own terms, given those of its square, size and ratio."""
    by_square, by_absolute, by_relative = factors
    difference = truth - estimate if of_truth else estimate - truth
    slope = (by_square + by_square) * difference
    if rules.absolute:
        slope += _signed(by_absolute, difference)
    if rules.relative:
        inverse = _relative(truth == truth, truth, lanes.zeros_like(truth) + 1, rules.raw, rules.offset, rules.floor)[1]
        slope += _signed(by_relative, difference) * inverse
        if of_truth:
            through_divisor = by_relative * lanes.abs(difference) * inverse * inverse
            slope -= through_divisor if rules.raw else _signed(through_divisor, truth)
    return slope


@loop
def _gradient_pieces(
    first: int,
    last: int,
    truth: np.ndarray,
    estimate: np.ndarray,
    out: np.ndarray,
    slopes: np.ndarray,
    rules: Rules,
    of_truth: bool,
) -> None:
    real = truth.dtype.type
    for index in range(first, last):
        image, part, begin, end = locate_piece(truth, index)
        apart, to_out = locate_piece(estimate, index)[2] - begin, locate_piece(out, index)[2] - begin
        factors = real(slopes[image, TOTALS + part]), real(slopes[image, ABSOLUTE]), real(slopes[image, RELATIVE])
        for at in range(begin, end, WIDTH * truth.itemsize):
            sample = read(truth, at)
            slope = _slope_of_sample(sample, read(estimate, at + apart), rules, factors, of_truth)
            write(out, at + to_out, lanes.where(sample == sample, slope, 0))


@helper
def _differentiate(
    t: Any, e: Any, rules: Rules, slopes: np.ndarray, by_square: np.ndarray, of_truth: bool, ahead: Any, target: Any
) -> None:
    """Put the gradient of one tile of the truth or of the estimate in `target`."""
    real = by_square.dtype.type
    by_absolute, by_relative = real(slopes[ABSOLUTE]), real(slopes[RELATIVE])
    times_truth = times_estimate = lanes.astype(0, lanes.float64)
    if rules.products:
        times_truth, times_estimate = _slopes_of_products(t, e, rules, slopes, of_truth)
    for band in range(t.size):
        prefetch_band(ahead[0], band)
        prefetch_band(ahead[1], band)
        prefetch_band(ahead[2], band)
        truth, estimate, passes = t[band], e[band], t[band] == t[band]
        if rules.clip:
            own = truth if of_truth else estimate
            passes &= (own >= 0) & (own <= 1)
            truth, estimate = lanes.clip(truth, 0.0, 1.0), lanes.clip(estimate, 0.0, 1.0)
        slope = lanes.zeros_like(truth)
        if rules.products:  # in float64, since the two parts nearly cancel at small angles
            slope = lanes.astype(times_truth * truth + times_estimate * estimate, real)
        if rules.squares or rules.absolute or rules.relative:
            slope += _slope_of_sample(truth, estimate, rules, (by_square[band], by_absolute, by_relative), of_truth)
        target[band] = lanes.where(passes, slope, 0)


@loop
def _gradient_runs(
    first: int,
    last: int,
    truth: np.ndarray,
    estimate: np.ndarray,
    out: np.ndarray,
    all_slopes: np.ndarray,
    rules: Rules,
    of_truth: bool,
) -> None:
    """Fill `out` with the gradient of one cube, from the (image, totals) gradient of the sums."""
    bands, real, kept = truth.shape[3], truth.dtype, (all_slopes.shape[1] - TOTALS) // 2
    truth_run, estimate_run = new_run(bands, real), new_run(bands, real)
    by_square = np.empty(bands, real)
    for index in range(first, last):
        place = locate(truth, index)
        slopes = all_slopes[place[0]]
        truths, estimates = source_in(truth, place, truth_run), source_in(estimate, place, estimate_run)
        targets = target_in(out, place, estimate_run)
        for band in range(bands):
            by_square[band] = slopes[TOTALS + min(band, kept - 1)]
        for tile in range(tiles_in(truth, place)):
            t, e, target = nth(truths, tile), nth(estimates, tile), nth(targets, tile)
            ahead = read_ahead(truth, place, tile), read_ahead(estimate, place, tile), read_ahead(out, place, tile)
            if _wants_only_products(rules):
                _differentiate(t, e, PRODUCTS, slopes, by_square, of_truth, ahead, target)
            else:
                _differentiate(t, e, rules, slopes, by_square, of_truth, ahead, target)
        flush(estimate_run, out, place)


def gradient_on_cpu(
    gradient: np.ndarray, truth: np.ndarray, estimate: np.ndarray, rules: Rules, of_truth: bool = False
) -> np.ndarray:
    """Return the gradient of one cube, from that of the sums."""
    slopes = np.array(gradient, order="C").reshape(-1, gradient.shape[-1])
    if found := as_lines(truth, estimate, rules):
        (lines, order), out = found, np.empty(found[0][0].shape, truth.dtype)
        for_pieces(_gradient_pieces, [*lines, out], slopes, rules, of_truth)
        return out.reshape(truth.transpose(order).shape).transpose(np.argsort(np.mod(order, truth.ndim)))
    tiling = tiled([truth, estimate], per_image=True)
    out = tiling.empty(truth.shape[-1])
    tiling.run(_gradient_runs, out, slopes, rules, of_truth)
    return tiling.unfold(out)
