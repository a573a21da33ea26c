"""The sums behind the scores and the losses, from one pass over two cubes."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from array_api_compat import array_namespace

from .._dispatch.arrays import Array, Namespace
from .._dispatch.drivers import accelerated
from .._dispatch.simd import lanes
from .._dispatch.simd.compiled import helper, loop
from .._dispatch.simd.tiles import load, locate, look_ahead, new_run, new_tile, nth, prefetch, store_planes
from .._dispatch.simd.tiling import tiled
from . import cuda_loop


class Rules(NamedTuple):
    """How to make the sums. The defaults are the library's own definitions, from which protocols differ."""

    clip: bool = False  # both cubes to [0, 1]
    raw: bool = False  # MRAE divides by the truth as it is, and leaves nothing out
    offset: float = 0.0  # added to MRAE's divisor
    floor: float = 0.0  # MRAE leaves out truths up to this size
    guard: float = 0.0  # added to SAM's divisor, which then leaves out masked pixels only
    # What may be left undone for speed. The sums concerned then mean nothing.
    squares: bool = True  # the squared errors
    absolute: bool = True  # the total of absolute errors
    relative: bool = True  # the totals of MRAE
    products: bool = True  # the dot products of the cubes, which the angles need
    angles: bool = True  # the totals of angles and cosines
    by_band: bool = True  # keeping the bands apart: `with_bands_as_asked` then pools them into one


# The last axis of the sums: these totals, then each band's squared error, then each band's sample count.
ABSOLUTE, RELATIVE, RELATIVE_COUNT, ANGLE, COSINE, ANGLE_COUNT, TRUTH_ENERGY, OVERLAP, ESTIMATE_ENERGY = range(9)
TOTALS = 9

_RUNS_PER_SUM = 4  # so few numbers add up in float32 without loss
_MANY_SPECTRA = 1024  # fewer are not worth compiling a loop for


def sum_count(bands: int, rules: Rules) -> int:
    """Return the length of the last axis of `with_bands_as_asked`."""
    return TOTALS + 2 * (bands if rules.by_band else 1)


def with_bands_as_asked(sums: Array, rules: Rules) -> Array:
    """Return the result of `error_sums` with its bands pooled, unless the rules keep them apart or that is done."""
    if rules.by_band or (bands := (sums.shape[-1] - TOTALS) // 2) == 1:
        return sums
    xp = array_namespace(sums)
    pooled = xp.sum(xp.reshape(sums[..., TOTALS:], (*sums.shape[:-1], 2, bands)), axis=-1)
    return xp.concat([sums[..., :TOTALS], pooled], axis=-1)


def squares_after_gain(xp: Namespace, sums: Array) -> Array:
    """Return each image's sum of squared errors, once the estimate has the gain of at least 0 that makes it least."""
    overlap, energy = sums[..., OVERLAP], sums[..., ESTIMATE_ENERGY]
    explained = xp.where(overlap < 0, 0.0, overlap) ** 2 / xp.where(energy == 0, 1.0, energy)
    return xp.abs(sums[..., TRUTH_ENERGY] - explained)


def without_masks(xp: Namespace) -> Callable[..., Any]:
    """Return the formula for which samples are known, and for the truth and the estimate with zeros elsewhere."""

    def known_samples(truth: Any, estimate: Any) -> Any:
        known = truth == truth
        return known, xp.where(known, truth, 0.0), xp.where(known, estimate, 0.0)

    return known_samples


def relative_terms(xp: Namespace) -> Callable[..., Any]:
    """Return the formula for whether a sample counts in MRAE, and for what it adds."""

    def relative(known: Any, truth: Any, difference: Any, raw: bool, offset: float, floor: float) -> Any:
        size = truth if raw else xp.abs(truth)
        counted = known if raw else size > floor
        # Dividing by infinity leaves a sample out, yet lets a NaN estimate through.
        return counted, xp.abs(difference) / xp.where(counted, size + offset, xp.inf)

    return relative


def sample_terms(xp: Namespace, vectorize: Callable[..., Any]) -> Callable[..., Any]:
    """Return the formula for all that one sample adds to the sums. `vectorize` compiles it."""
    known_samples, relative = vectorize(without_masks(xp)), vectorize(relative_terms(xp))

    @vectorize
    def terms(truth: Any, estimate: Any, clip: bool, raw: bool, offset: float, floor: float) -> Any:
        if clip:
            truth, estimate = xp.clip(truth, 0.0, 1.0), xp.clip(estimate, 0.0, 1.0)
        known, truth, estimate = known_samples(truth, estimate)
        difference = estimate - truth
        counted, ratio = relative(known, truth, difference, raw, offset, floor)
        # In float32, dark spectra would underflow and small angles drown in round-off.
        t, e = xp.astype(truth, xp.float64), xp.astype(estimate, xp.float64)
        return known, difference, counted, ratio, t * t, t * e, e * e

    return terms


def pixel_terms(xp: Namespace) -> Callable[..., Any]:
    """Return the formula for what one pixel adds to the sums, from its dot products."""

    def terms(truth_energy: Any, overlap: Any, estimate_energy: Any, known: Any, guard: float) -> Any:
        counted = known if guard > 0 else truth_energy > 0
        product = truth_energy * estimate_energy
        # The inner `where`s keep gradients finite for black and for parallel spectra.
        cosine = overlap / (xp.sqrt(xp.where(product == 0, 1.0, product)) + guard)
        parallel = xp.abs(cosine) >= 1
        angle = xp.acos(xp.where(parallel, 0.0, cosine))
        angle = xp.where(parallel, xp.where(cosine > 0, 0.0, 2 * angle), angle)
        return counted, xp.where(counted, angle, 0 * cosine), xp.where(parallel, 1.0, xp.abs(cosine))

    return terms


_sample_terms = sample_terms(lanes, helper)
_pixel_terms = helper(pixel_terms(lanes))


@helper
def _add_samples(truth: Any, estimate: Any, rules: Rules, ahead: Any, squares: Any, counts: Any, pixel: Any) -> bool:
    """Add a tile to the sums by band, and put its sums over the bands in `pixel`. Tell whether nothing is masked."""
    absolute = relative = relative_count = lanes.zeros_like(truth[0])
    truth_energy = overlap = estimate_energy = lanes.astype(0, lanes.float64)
    all_known = relative == 0
    for band in range(truth.size):
        prefetch(ahead[0], ahead[2] + band)
        prefetch(ahead[1], ahead[2] + band)
        terms = _sample_terms(truth[band], estimate[band], rules.clip, rules.raw, rules.offset, rules.floor)
        known, difference, counted, ratio, tt, te, ee = terms
        squares[band] += difference * difference
        absolute += lanes.abs(difference)
        if rules.relative:
            relative, relative_count = relative + ratio, lanes.where(counted, relative_count + 1, relative_count)
        if rules.products:
            truth_energy, overlap, estimate_energy = truth_energy + tt, overlap + te, estimate_energy + ee
        all_known &= known
    pixel[ABSOLUTE], pixel[RELATIVE], pixel[RELATIVE_COUNT], pixel[ANGLE_COUNT] = absolute, relative, relative_count, 1
    pixel[TRUTH_ENERGY], pixel[OVERLAP], pixel[ESTIMATE_ENERGY] = truth_energy, overlap, estimate_energy
    if not lanes.any(lanes.logical_not(all_known)):
        return True
    pixel[ANGLE_COUNT] = 0
    for band in range(truth.size):
        counts[band] += truth[band] == truth[band]
        pixel[ANGLE_COUNT] += truth[band] == truth[band]
    return False


@helper
def _add_angles(pixel: Any, rules: Rules) -> None:
    if rules.angles:
        pixel[ANGLE_COUNT], pixel[ANGLE], pixel[COSINE] = _pixel_terms(
            pixel[TRUTH_ENERGY], pixel[OVERLAP], pixel[ESTIMATE_ENERGY], pixel[ANGLE_COUNT] > 0, rules.guard
        )


@loop
def _sum_runs(first: int, last: int, truth: np.ndarray, estimate: np.ndarray, rules: Rules, sums: np.ndarray) -> None:
    bands, real, first_image, whole_tiles = truth.shape[3], truth.dtype, locate(truth, first)[0], 0
    truths, estimates = new_run(bands, real), new_run(bands, real)
    squares, counts = new_tile(bands, real), new_tile(bands, real)
    pixels, totals = new_run(TOTALS, np.float64), new_tile(TOTALS, np.float64)
    for index in range(first, last):
        place = locate(truth, index)
        load(truth, place, truths)
        tiles = load(estimate, place, estimates)
        for tile in range(tiles):
            ahead = look_ahead(truth, place), look_ahead(estimate, place), tile * bands
            pair = nth(truths, tile), nth(estimates, tile)
            whole_tiles += _add_samples(pair[0], pair[1], rules, ahead, squares, counts, nth(pixels, tile))
        # A loop of its own, so that the roots and divisions of several tiles overlap.
        for tile in range(tiles if rules.absolute or rules.relative or rules.products else 0):
            pixel = nth(pixels, tile)
            _add_angles(pixel, rules)
            for slot in range(TOTALS):
                totals[slot] += pixel[slot]
        if (index + 1) % _RUNS_PER_SUM == 0 or index + 1 == last or locate(truth, index + 1)[0] != place[0]:
            row = place[0] - first_image
            for slot in range(TOTALS):
                sums[row, slot] += lanes.sum(totals[slot])
                totals[slot] = 0
            for band in range(bands):
                sums[row, TOTALS + band] += lanes.sum(squares[band])
                sums[row, TOTALS + bands + band] += lanes.sum(counts[band] + whole_tiles)
                squares[band] = counts[band] = 0
            whole_tiles = 0


@loop
def _spectrum_runs(
    first: int, last: int, truth: np.ndarray, estimate: np.ndarray, out: np.ndarray, rules: Rules
) -> None:
    """Do what `_sum_runs` does for images of one pixel, 16 of them at a time. `out` may have room for one band only."""
    bands, real, kept = truth.shape[3], truth.dtype, (out.shape[3] - TOTALS) // 2
    truths, estimates, results = new_run(bands, real), new_run(bands, real), new_run(out.shape[3], np.float64)
    squares, counts = new_tile(bands, real), new_tile(bands, real)
    for index in range(first, last):
        place = locate(truth, index)
        load(truth, place, truths)
        for tile in range(load(estimate, place, estimates)):
            sums, ahead = nth(results, tile), (look_ahead(truth, place), look_ahead(estimate, place), tile * bands)
            for slot in range(sums.size):
                sums[slot] = 0
            is_whole = _add_samples(nth(truths, tile), nth(estimates, tile), rules, ahead, squares, counts, sums)
            _add_angles(sums, rules)
            for band in range(bands):
                sums[TOTALS + min(band, kept - 1)] += squares[band]
                sums[TOTALS + kept + min(band, kept - 1)] += counts[band] + is_whole
                squares[band] = counts[band] = 0
        store_planes(results, out, place)


def _error_sums_on_cpu(truth: np.ndarray, estimate: np.ndarray, *, rules: Rules) -> np.ndarray:
    if truth.shape[-3:-1] == (1, 1) and truth.size >= _MANY_SPECTRA * truth.shape[-1]:
        tiling = tiled([truth[..., 0, 0, :], estimate[..., 0, 0, :]])
        out = tiling.empty_planes(sum_count(truth.shape[-1], rules), np.float64)
        tiling.run(_spectrum_runs, out, rules, effort=2)
        return tiling.unfold(out)
    return tiled([truth, estimate], per_image=True).sum_per_image(_sum_runs, TOTALS + 2 * truth.shape[-1], rules)


def error_sums_in(xp: Namespace, truth: Array, estimate: Array, rules: Rules, wide: Any) -> Array:
    """Do what `error_sums` does with array functions alone, which torch.compile can trace. The sums are `wide`."""
    if rules.clip:
        truth, estimate = xp.clip(truth, 0.0, 1.0), xp.clip(estimate, 0.0, 1.0)
    known, truth, estimate = without_masks(xp)(truth, estimate)
    difference, terms = estimate - truth, {}
    if rules.absolute:
        terms[ABSOLUTE] = xp.abs(difference)
    if rules.relative:
        relative = relative_terms(xp)(known, truth, difference, rules.raw, rules.offset, rules.floor)
        terms[RELATIVE_COUNT], terms[RELATIVE] = relative
    if rules.products:
        t, e = xp.astype(truth, wide), xp.astype(estimate, wide)
        dots = [xp.sum(left * right, axis=-1, keepdims=True) for left, right in ((t, t), (t, e), (e, e))]
        terms[TRUTH_ENERGY], terms[OVERLAP], terms[ESTIMATE_ENERGY] = dots
        if rules.angles:
            angles = pixel_terms(xp)(*dots, xp.any(known, axis=-1, keepdims=True), rules.guard)
            terms[ANGLE_COUNT], terms[ANGLE], terms[COSINE] = angles

    def by_band(values: Array) -> Array:
        """Sum each row in the cubes' own type, so that no whole cube is widened."""
        rows = xp.sum(xp.astype(values, truth.dtype) if values.dtype == xp.bool else values, axis=-2)
        return xp.sum(xp.astype(rows, wide), axis=-2)

    samples = by_band(known)
    zeros = xp.zeros_like(samples)
    totals = [xp.sum(by_band(terms[at]) if at in terms else zeros, axis=-1, keepdims=True) for at in range(TOTALS)]
    return xp.concat([*totals, by_band(difference * difference) if rules.squares else zeros, samples], axis=-1)


@accelerated(_error_sums_on_cpu, cuda_loop("errors", "error_sums"))
def error_sums(truth: Array, estimate: Array, *, rules: Rules) -> Array:
    """Return the float64 sums (..., totals) over each image of two (..., y, x, bands) cubes of one type."""
    xp = array_namespace(truth, estimate)
    return error_sums_in(xp, truth, estimate, rules, xp.float64)
