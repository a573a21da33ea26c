"""Shot and read noise that depend only on a seed and on each sample's position.

A position is hashed to one uniform number, and the count is the Poisson quantile of that number. So chunking,
threads and back end change nothing, and a slightly different mean almost always gives the same count.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from array_api_compat import array_namespace

from .._dispatch.arrays import Array, Namespace, asarray_like, is_on_gpu
from .._dispatch.resident import TABLES, resident
from .._dispatch.simd.compiled import as_written

# SplitMix64 (Steele, Lea and Flood 2014), in signed integers because torch has no others.
_STEP, _FIRST_FACTOR, _SECOND_FACTOR = (
    constant - (1 << 64) for constant in (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB)
)

# Acklam's rational approximations to the normal quantile, good to 1.2e-9; highest power first.
_CENTRE_ABOVE = (
    -39.69683028665376,
    220.9460984245205,
    -275.9285104469687,
    138.357751867269,
    -30.66479806614716,
    2.506628277459239,
)
_CENTRE_BELOW = (
    -54.47609879822406,
    161.5858368580409,
    -155.6989798598866,
    66.80131188771972,
    -13.28068155288572,
    1.0,
)
_TAIL_ABOVE = (
    -0.007784894002430293,
    -0.3223964580411365,
    -2.400758277161838,
    -2.549732539343734,
    4.374664141464968,
    2.938163982698783,
)
_TAIL_BELOW = (0.0, 0.007784695709041462, 0.3224671290700398, 2.445134137142996, 3.754408661907416, 1.0)
_TAIL = 0.02425

_SMALL_MEAN = 24.0  # below it the distribution is summed term by term
_MOST_TERMS = 80


def scrambled(state: Any) -> Any:
    """Return SplitMix64's output for int64 states. The masks make the shifts unsigned."""
    state = (state ^ ((state >> 30) & ((1 << 34) - 1))) * _FIRST_FACTOR
    state = (state ^ ((state >> 27) & ((1 << 37) - 1))) * _SECOND_FACTOR
    return state ^ ((state >> 31) & ((1 << 33) - 1))


def uniforms(keys: Array, places: Array) -> Array:
    """Return the float64 numbers in [0, 1) at int64 places in the streams that int64 keys begin."""
    xp = array_namespace(keys)
    return xp.astype(scrambled(keys + places * _STEP) & ((1 << 52) - 1), xp.float64) * 2.0**-52


def _row_numbers(shape: tuple[int, ...], origin: tuple[int, ...]) -> np.ndarray:
    indices = [index + start for index, start in zip(np.indices(shape, np.int64, sparse=True), origin, strict=True)]
    del indices[-2]
    spacings = scrambled(np.arange(1, len(shape), dtype=np.int64) * _STEP) | 1
    return np.asarray(sum(index * spacing for index, spacing in zip(reversed(indices), spacings, strict=True)))


def stream_positions(image: Array, origin: tuple[int, ...]) -> tuple[Array, Array]:
    """Return small `rows` and `columns` beside a (..., y, x, channel) block whose position is `origin`.

    The generator's state at a sample is ``scrambled(rows + key) + columns``: every row of every channel is a stream
    of its own, and x counts along it. Neither array depends on the key, so a GPU can keep them.
    """
    shape, int64 = tuple(image.shape), array_namespace(image).int64
    columns = resident(2 * (np.arange(shape[-2], dtype=np.int64)[:, None] + origin[-2]) * _STEP, image, int64)

    def rows() -> Array:
        return asarray_like(_row_numbers(shape, origin), image, int64)

    return TABLES.get((_row_numbers, shape, origin), image, rows) if is_on_gpu(image) else rows(), columns


def quantile_formulas(xp: Namespace, vectorize: Callable[..., Any] = as_written) -> tuple[Any, Any]:
    """Return the normal and the Poisson quantile functions, for float64. `vectorize` compiles them."""

    def quintic(a: float, b: float, c: float, d: float, e: float, f: float) -> Any:
        @vectorize
        def polynomial(x: Any) -> Any:
            return ((((a * x + b) * x + c) * x + d) * x + e) * x + f

        return polynomial

    centre_above, centre_below = quintic(*_CENTRE_ABOVE), quintic(*_CENTRE_BELOW)
    tail_above, tail_below = quintic(*_TAIL_ABOVE), quintic(*_TAIL_BELOW)

    @vectorize
    def normal(uniform: Any) -> Any:
        centred = uniform - 0.5
        tail = xp.where(centred < 0, uniform, 1 - uniform)
        square, root = centred * centred, xp.sqrt(-2 * xp.log(tail))
        outer = tail_above(root)
        outer = xp.where(centred < 0, outer, 0 - outer)
        above = xp.where(tail < _TAIL, outer, centred * centre_above(square))
        return above / xp.where(tail < _TAIL, tail_below(root), centre_below(square))

    @vectorize
    def poisson(uniform: Any, mean: Any) -> Any:
        small = mean < _SMALL_MEAN
        # The inverse of the incomplete gamma function, in powers of 1/√mean about the normal quantile.
        w, spread = normal(uniform), xp.sqrt(xp.where(small, _SMALL_MEAN, mean))
        v, inverse = w * w, 1 / spread
        series = ((19 / 34020 * v + 5 / 3024) * v - 5189 / 408240) * v - 16 / 25515
        series = series * inverse + w * ((-23 / 17280 * v - 137 / 38880) * v + 671 / 38880)
        series = series * inverse + (1 / 270 * v + 7 / 810) * v - 8 / 405
        series = series * inverse - w * (1 / 72 * v + 1 / 36)
        count = xp.floor(mean + spread * w + (1 / 6 * v + 1 / 3) + series * inverse)
        count = xp.where(small | (count < 0), 0.0, count)
        if xp.any(small):
            rate = xp.where(small, mean, 0.0)
            term = xp.exp(0 - rate)
            left = uniform - term
            for k in range(1, _MOST_TERMS):
                if not xp.any(left > 0):
                    break
                count = xp.where(left > 0, count + 1, count)
                term = term * (rate * (1 / k))
                left = left - term
        return count

    return normal, poisson


def noise_formula(xp: Namespace, vectorize: Callable[..., Any] = as_written) -> Callable[..., Any]:
    """Return the formula from a sample and its generator state to the noisy sample, in float64."""
    normal, poisson = quantile_formulas(xp, vectorize)
    scramble = vectorize(scrambled)

    @vectorize
    def uniform(state: Any) -> Any:
        return (xp.astype(scramble(state) & ((1 << 52) - 1), xp.float64) + 0.5) * 2.0**-52

    @vectorize
    def noisy(sample: Any, state: Any, npe: float, read_noise: float) -> Any:
        mean = xp.astype(xp.where(sample < 0, 0.0, sample), xp.float64) * npe
        electrons = poisson(uniform(state), mean)
        if read_noise > 0:
            electrons = electrons + read_noise * normal(uniform(state + _STEP))
        return electrons / npe

    return noisy
