"""The sums behind MRAE, RMSE, PSNR, SAM and GFC, from one pass over two cubes."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from array_api_compat import array_namespace

from .._dispatch import lanes
from .._dispatch.arrays import Array, Namespace, accelerated, cast
from .._dispatch.compiled import helper, loop
from .._dispatch.stacks import tiled
from .._dispatch.tiles import load, locate, look_ahead, new_tile, nth, prefetch


class Rules(NamedTuple):
    """The points on which scoring protocols differ. The defaults are the library's own definitions."""

    clip: bool = False  # both cubes to [0, 1]
    signed: bool = False  # MRAE divides by the truth as it is, and leaves nothing out
    offset: float = 0.0  # added to MRAE's divisor
    floor: float = 0.0  # MRAE leaves out truths up to this size
    guard: float = 0.0  # added to SAM's divisor, which then leaves out masked pixels only


# The last axis of the sums: these totals, then each band's squared error, then each band's sample count.
RELATIVE, RELATIVE_COUNT, ANGLE, COSINE, ANGLE_COUNT, TRUTH_ENERGY, OVERLAP, ESTIMATE_ENERGY = range(8)
TOTALS = 8

_RUNS_PER_SUM = 8  # so few numbers add up in float32 without loss


def sample_terms(xp: Namespace) -> Callable[..., Any]:
    """Return the formula for what one sample adds to the sums."""

    def terms(truth: Any, estimate: Any, rules: Rules) -> Any:
        if rules.clip:
            truth, estimate = xp.clip(truth, 0.0, 1.0), xp.clip(estimate, 0.0, 1.0)
        known = truth == truth
        truth, estimate = xp.where(known, truth, 0.0), xp.where(known, estimate, 0.0)
        difference = estimate - truth
        size = truth if rules.signed else xp.abs(truth)
        counted = known if rules.signed else size > rules.floor
        # Dividing by infinity leaves a sample out, yet lets a NaN estimate through.
        ratio = xp.abs(difference) / xp.where(counted, size + rules.offset, xp.inf)
        # In float32, dark spectra would underflow and small angles drown in round-off.
        t, e = xp.astype(truth, xp.float64), xp.astype(estimate, xp.float64)
        return known, difference * difference, counted, ratio, t * t, t * e, e * e

    return terms


def pixel_terms(xp: Namespace) -> Callable[..., Any]:
    """Return the formula for what one pixel adds to the sums, from its dot products."""

    def terms(truth_energy: Any, overlap: Any, estimate_energy: Any, known: Any, rules: Rules) -> Any:
        counted = known if rules.guard > 0 else truth_energy > 0
        product = truth_energy * estimate_energy
        # The inner `where`s keep gradients finite for black and for parallel spectra.
        cosine = overlap / (xp.sqrt(xp.where(product == 0, 1.0, product)) + rules.guard)
        parallel = xp.abs(cosine) >= 1
        angle = xp.acos(xp.where(parallel, 0.0, cosine))
        angle = xp.where(parallel, xp.where(cosine > 0, 0.0, 2 * angle), angle)
        return counted, xp.where(counted, angle, cosine), xp.where(parallel, 1.0, xp.abs(cosine))

    return terms


_sample_terms = helper(sample_terms(lanes))
_pixel_terms = helper(pixel_terms(lanes))


@helper
def _add_tile(truth: Any, estimate: Any, rules: Rules, totals: Any, by_band: Any, ahead: Any) -> None:
    bands = truth.length
    relative = relative_count = samples = lanes.zeros_like(truth[0])
    truth_energy = overlap = estimate_energy = lanes.astype(0, lanes.float64)
    for band in range(bands):
        prefetch(ahead[0], band)
        prefetch(ahead[1], band)
        known, square, counted, ratio, tt, te, ee = _sample_terms(truth[band], estimate[band], rules)
        by_band[band] += square
        by_band[bands + band] = lanes.where(known, by_band[bands + band] + 1, by_band[bands + band])
        relative += ratio
        relative_count = lanes.where(counted, relative_count + 1, relative_count)
        samples = lanes.where(known, 1, samples)
        truth_energy += tt
        overlap += te
        estimate_energy += ee
    counted, angle, cosine = _pixel_terms(truth_energy, overlap, estimate_energy, samples > 0, rules)
    totals[RELATIVE] += relative
    totals[RELATIVE_COUNT] += relative_count
    totals[ANGLE] += angle
    totals[COSINE] += cosine
    totals[ANGLE_COUNT] += counted
    totals[TRUTH_ENERGY] += truth_energy
    totals[OVERLAP] += overlap
    totals[ESTIMATE_ENERGY] += estimate_energy


@loop
def _sum_runs(
    first: int, last: int, truth: np.ndarray, estimate: np.ndarray, rules: Rules, runs_per_image: int
) -> tuple[int, np.ndarray]:
    """Return the first image that these runs touch, and their sums, a row for each image."""
    bands, start = truth.shape[3], first // runs_per_image
    truths, estimates = new_tile(bands, truth.dtype), new_tile(bands, truth.dtype)
    totals, by_band = new_tile(TOTALS, np.float64), new_tile(2 * bands, truth.dtype)
    sums = np.zeros(((last - 1) // runs_per_image - start + 1, TOTALS + 2 * bands))
    for index in range(first, last):
        place = locate(truth, index)
        load(truth, place, truths)
        for tile in range(load(estimate, place, estimates)):
            ahead = look_ahead(truth, place, tile), look_ahead(estimate, place, tile)
            _add_tile(nth(truths, tile), nth(estimates, tile), rules, totals, by_band, ahead)
        if (index + 1) % _RUNS_PER_SUM == 0 or (index + 1) % runs_per_image == 0 or index + 1 == last:
            for slot in range(TOTALS):
                sums[place[0] - start, slot] += lanes.sum(totals[slot])
                totals[slot] = 0
            for slot in range(2 * bands):
                sums[place[0] - start, TOTALS + slot] += lanes.sum(by_band[slot])
                by_band[slot] = 0
    return start, sums


def _error_sums_on_cpu(truth: np.ndarray, estimate: np.ndarray, *, rules: Rules) -> np.ndarray:
    tiling = tiled([truth, estimate], per_image=True)
    images = tiling.stacks[0].shape[0]
    runs_per_image = tiling.count // max(images, 1)
    sums = np.zeros((images, TOTALS + 2 * truth.shape[-1]))
    for start, part in tiling.run(_sum_runs, rules, runs_per_image):
        sums[start : start + len(part)] += part
    return sums.reshape(*truth.shape[:-3], sums.shape[-1])


@accelerated(_error_sums_on_cpu)
def error_sums(truth: Array, estimate: Array, *, rules: Rules) -> Array:
    """Return the float64 sums (..., totals) over each image of two (..., y, x, bands) cubes of one type."""
    xp = array_namespace(truth, estimate)
    known, square, counted, ratio, *products = sample_terms(xp)(truth, estimate, rules)
    dots = [xp.sum(product, axis=-1, keepdims=True) for product in products]
    angled, angle, cosine = pixel_terms(xp)(*dots, xp.any(known, axis=-1, keepdims=True), rules)

    def over_pixels(values: Array) -> Array:
        return xp.sum(cast(values, xp.float64), axis=(-3, -2))

    totals = [over_pixels(values) for values in (ratio, counted, angle, cosine, angled, *dots)]
    totals = [xp.sum(total, axis=-1, keepdims=True) for total in totals]
    return xp.concat([*totals, over_pixels(square), over_pixels(known)], axis=-1)
