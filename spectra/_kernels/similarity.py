"""The sums behind SSIM, the structural similarity of Wang et al. (2004), band by band."""

import itertools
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
_ROWS_AT_ONCE, _COLUMNS_AT_ONCE = 128, 128
_SAMPLES_PER_SPAN = 1 << 17


def _similarity(total: Any, gap: Any, total_squared: Any, gap_squared: Any) -> Any:
    """Return a window's SSIM from its means of ``t + e``, of ``t − e`` and of their squares.

    This is the usual formula rearranged. It needs four means in place of five, and gives exactly 1 for equal cubes.
    """
    total, gap = total * total, gap * gap
    total_variance, gap_variance = total_squared - total, gap_squared - gap
    means, variances = total + gap + 2 * _C1, total_variance + gap_variance + 2 * _C2
    return (means - 2 * gap) * (variances - 2 * gap_variance) / (means * variances)


_compiled_similarity = helper(_similarity)


@loop
def _sum_windows(truth: np.ndarray, estimate: np.ndarray, image: int, band: int, top: int, sums: np.ndarray) -> None:
    """Add up the windows of one band that begin in some rows. A mask spreads as NaN to the windows that hold it."""
    width, columns = truth.shape[2], truth.shape[2] - SIDE + 1
    terms, means = np.empty((4, width)), np.empty((4, columns))
    smoothed = np.empty((4, SIDE, columns))  # the last few rows, smoothed along x
    totals, counts, failed = np.zeros(columns), np.zeros(columns), False
    for row in range(top, min(top + _ROWS_AT_ONCE + SIDE - 1, truth.shape[1])):
        for x in range(width):
            t, e = np.float64(truth[image, row, x, band]), np.float64(estimate[image, row, x, band])
            failed |= (t == t) & (0 * e != 0)
            terms[0, x], terms[1, x], terms[2, x], terms[3, x] = t + e, t - e, (t + e) * (t + e), (t - e) * (t - e)
        for term in range(4):
            source, target = terms[term], smoothed[term, row % SIDE]
            for x in range(columns):
                mean = 0.0
                for tap in range(SIDE):
                    mean += _TAPS[tap] * source[x + tap]
                target[x] = mean
        if row < top + SIDE - 1:
            continue
        weights = np.roll(_TAPS, row + 1)
        for term in range(4):
            rows, target = smoothed[term], means[term]
            for x in range(columns):
                mean = 0.0
                for tap in range(SIDE):
                    mean += weights[tap] * rows[tap, x]
                target[x] = mean
        for x in range(columns):
            value, is_whole = (
                _compiled_similarity(means[0, x], means[1, x], means[2, x], means[3, x]),
                means[0, x] == means[0, x],
            )
            totals[x] += value if is_whole else 0.0
            counts[x] += is_whole
    sums[0], sums[1] = np.nan if failed else totals.sum(), counts.sum()


def _similarity_sums_on_cpu(truth: np.ndarray, estimate: np.ndarray) -> np.ndarray:
    height, width, bands = truth.shape[-3:]
    stacks = [cube.reshape(-1, height, width, bands) for cube in (truth, estimate)]
    tops = range(0, height - SIDE + 1, _ROWS_AT_ONCE)
    strips = list(itertools.product(range(len(stacks[0])), tops, range(bands)))
    sums = np.empty((len(strips), 2))

    def work(first: int, last: int) -> None:
        for index in range(first, last):
            image, top, band = strips[index]
            _sum_windows(*stacks, image, band, top, sums[index])

    in_spans(work, len(strips), -(-_SAMPLES_PER_SPAN // (min(height, _ROWS_AT_ONCE) * width)))
    return sums.reshape(*truth.shape[:-3], -1, 2).sum(axis=-2)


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


@accelerated(_similarity_sums_on_cpu)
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
    values = _similarity(*map(_window_means, (total, gap, total * total, gap * gap)))
    whole = cast(_window_means(cast(~known, xp.float32)) == 0, xp.float64)
    # A product, unlike `where`, lets a NaN estimate through even if its windows are left out.
    return xp.stack([xp.sum(values * whole, axis=over_image), xp.sum(whole, axis=over_image)], axis=-1)
