"""The sums behind SSIM, the structural similarity of Wang et al. (2004), band by band."""

import functools
import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
from array_api_compat import array_namespace

from .._dispatch.arrays import Array, asarray_like, cast
from .._dispatch.drivers import accelerated
from .._dispatch.simd.compiled import helper, loop
from .._dispatch.threads import in_spans

SIDE = 11
"""That of the window, in pixels."""
_TAPS = np.exp(-0.5 * ((np.arange(SIDE) - SIDE // 2) / 1.5) ** 2)
_TAPS /= _TAPS.sum()
_C1, _C2 = 0.01**2, 0.03**2  # for a peak of 1
_TILE_HEIGHT, _TILE_WIDTH = 48, 256  # in windows; a tile stays in the cache while its bands are taken in turn
_COLUMNS_AT_ONCE = 128
_SAMPLES_PER_SPAN = 1 << 17


def _factors(total: Any, gap: Any, total_squared: Any, gap_squared: Any) -> Any:
    """Return SSIM's two factors and twice their denominators, from a window's means of t + e, t − e and their squares.

    This is the usual formula rearranged. It needs four means in place of five, and gives exactly 1 for equal cubes.
    """
    total, gap = total * total, gap * gap
    means, variances = total + gap + 2 * _C1, (total_squared - total) + (gap_squared - gap) + 2 * _C2
    return 1 - 2 * gap / means, 1 - 2 * (gap_squared - gap) / variances, means, variances


_compiled_factors = helper(_factors)
_allocating = functools.partial(helper, inline=False, allocates=True)


@_allocating
def _smoothed(planes: np.ndarray) -> np.ndarray:
    """Return the Gaussian means of all whole windows in (plane, y, x) values."""
    count, height, width = planes.shape
    means, line = np.empty((count, height - SIDE + 1, width - SIDE + 1)), np.empty(width)
    for index in range(count):
        for y in range(height - SIDE + 1):
            rows, target = planes[index, y : y + SIDE], means[index, y]
            for x in range(width):
                mean = 0.0
                for tap in range(SIDE):
                    mean += _TAPS[tap] * rows[tap, x]
                line[x] = mean
            for x in range(width - SIDE + 1):
                mean = 0.0
                for tap in range(SIDE):
                    mean += _TAPS[tap] * line[x + tap]
                target[x] = mean
    return means


@_allocating
def _terms(truth: np.ndarray, estimate: np.ndarray) -> tuple[np.ndarray, bool]:
    """Return the four planes that `_factors` needs, NaN where masked, and whether the estimate fails elsewhere."""
    terms, failed = np.empty((4, truth.shape[0], truth.shape[1])), False
    for y in range(truth.shape[0]):
        for x in range(truth.shape[1]):
            t, e = np.float64(truth[y, x]), np.float64(estimate[y, x])
            failed |= (t == t) & (0 * e != 0)
            total, gap = t + e, t - e
            terms[0, y, x], terms[1, y, x], terms[2, y, x], terms[3, y, x] = total, gap, total * total, gap * gap
    return terms, failed


@loop
def _sum_tile(
    truth: np.ndarray, estimate: np.ndarray, image: int, top: int, left: int, band: int
) -> tuple[float, float]:
    """Return the sum and the number of one band's windows that begin in a tile, and hold no mask."""
    rows, columns = slice(top, top + _TILE_HEIGHT + SIDE - 1), slice(left, left + _TILE_WIDTH + SIDE - 1)
    terms, failed = _terms(truth[image, rows, columns, band], estimate[image, rows, columns, band])
    means = _smoothed(terms)
    totals, counts = np.zeros(means.shape[2]), np.zeros(means.shape[2])
    for y in range(means.shape[1]):
        for x in range(means.shape[2]):
            total = means[0, y, x]
            luminance, structure, _, _ = _compiled_factors(total, means[1, y, x], means[2, y, x], means[3, y, x])
            totals[x] += luminance * structure if total == total else 0.0
            counts[x] += total == total
    return np.nan if failed else totals.sum(), counts.sum()


@loop
def _band_gradient(
    truth: np.ndarray, estimate: np.ndarray, out: np.ndarray, image: int, band: int, scale: float
) -> None:
    """Write the derivative of one band's sum by the estimate, times `scale`."""
    terms, _ = _terms(truth[image, :, :, band], estimate[image, :, :, band])
    means, margin = _smoothed(terms), SIDE - 1
    # Each window's derivatives go back to its pixels through the same filter, and so have a margin of zeros.
    slopes = np.zeros((3, terms.shape[1] + margin, terms.shape[2] + margin))
    for y in range(means.shape[1]):
        for x in range(means.shape[2]):
            total, gap = means[0, y, x], means[1, y, x]
            luminance, structure, level, spread = _compiled_factors(total, gap, means[2, y, x], means[3, y, x])
            by_total_squared, by_gap_squared = (
                (1 - structure) * luminance / spread,
                -(1 + structure) * luminance / spread,
            )
            by_total = total * ((1 - luminance) * structure / level - by_total_squared)
            by_gap = gap * (-(1 + luminance) * structure / level - by_gap_squared)
            slopes[0, y + margin, x + margin] = by_total - by_gap if total == total else 0.0
            slopes[1, y + margin, x + margin] = by_total_squared if total == total else 0.0
            slopes[2, y + margin, x + margin] = by_gap_squared if total == total else 0.0
    slopes = _smoothed(slopes)
    for y in range(terms.shape[1]):
        for x in range(terms.shape[2]):
            slope = slopes[0, y, x] + terms[0, y, x] * slopes[1, y, x] - terms[1, y, x] * slopes[2, y, x]
            out[image, y, x, band] = 2 * scale * slope if truth[image, y, x, band] == truth[image, y, x, band] else 0.0


def _in_threads(work: Callable[..., Any], tasks: list[Any], samples_each: int) -> list[Any]:
    span = -(-_SAMPLES_PER_SPAN // samples_each)
    spans = in_spans(lambda first, last: [work(*task) for task in tasks[first:last]], len(tasks), span)
    return list(itertools.chain(*spans))


def _similarity_sums_on_cpu(truth: np.ndarray, estimate: np.ndarray) -> np.ndarray:
    height, width, bands = truth.shape[-3:]
    stacks = [cube.reshape(-1, height, width, bands) for cube in (truth, estimate)]
    tops, lefts = range(0, height - SIDE + 1, _TILE_HEIGHT), range(0, width - SIDE + 1, _TILE_WIDTH)
    tiles = list(itertools.product(range(len(stacks[0])), tops, lefts, range(bands)))
    samples_each = min(height, _TILE_HEIGHT) * min(width, _TILE_WIDTH)
    sums = _in_threads(functools.partial(_sum_tile, *stacks), tiles, samples_each)
    return np.reshape(sums, (*truth.shape[:-3], -1, 2)).sum(axis=-2)


def _gradient_on_cpu(gradient: np.ndarray, truth: np.ndarray, estimate: np.ndarray) -> np.ndarray:
    height, width, bands = truth.shape[-3:]
    stacks = [cube.reshape(-1, height, width, bands) for cube in (truth, estimate)]
    out, scales = np.empty_like(stacks[1]), gradient[..., 0].ravel().tolist()
    planes = [(image, band, scale) for image, scale in enumerate(scales) for band in range(bands)]
    _in_threads(functools.partial(_band_gradient, *stacks, out), planes, height * width)
    return out.reshape(estimate.shape)


def _window_means(planes: Array) -> Array:
    """Return the Gaussian means of all whole windows, as products with a banded matrix, whose gradient is quick."""
    xp = array_namespace(planes)
    banded = sum(tap * np.eye(_COLUMNS_AT_ONCE + SIDE - 1, _COLUMNS_AT_ONCE, -index) for index, tap in enumerate(_TAPS))
    matrix = asarray_like(banded, planes)
    for _axis in "xy":
        width = planes.shape[-1]
        starts = range(0, width - SIDE + 1, _COLUMNS_AT_ONCE)
        pieces = [planes[..., start : min(start + matrix.shape[0], width)] for start in starts]
        parts = [piece @ matrix[: piece.shape[-1], : piece.shape[-1] - SIDE + 1] for piece in pieces]
        planes = xp.matrix_transpose(parts[0] if len(parts) == 1 else xp.concat(parts, axis=-1))
    return planes


@accelerated(_similarity_sums_on_cpu, estimate=_gradient_on_cpu)
def similarity_sums(truth: Array, estimate: Array) -> Array:
    """Return, for each image, the float64 sum of SSIM over the windows without a mask, and their number.

    Both sides of the (..., y, x, bands) cubes are at least `SIDE`.
    """
    xp, over_image = array_namespace(truth, estimate), (-3, -2, -1)
    truth, estimate = (xp.moveaxis(cube, -1, -3) for cube in (truth, estimate))
    known = truth == truth
    # In float64, variances do not drown in round-off, and autocast leaves the products alone.
    truth, estimate = (cast(xp.where(known, cube, 0.0), xp.float64) for cube in (truth, estimate))
    total, gap = truth + estimate, truth - estimate
    luminance, structure, *_ = _factors(*map(_window_means, (total, gap, total * total, gap * gap)))
    whole = cast(_window_means(cast(~known, xp.float32)) == 0, xp.float64)
    # A product, unlike `where`, lets a NaN estimate through even if its windows are left out.
    return xp.stack([xp.sum(luminance * structure * whole, axis=over_image), xp.sum(whole, axis=over_image)], axis=-1)
