"""The posterior of a mixture of Student's t distributions, for pixels of which every channel was measured."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from array_api_compat import array_namespace, device

from .._dispatch.arrays import Array, is_on_gpu, safe_sqrt
from .._dispatch.drivers import accelerated
from .._dispatch.resident import resident
from .._dispatch.simd import lanes
from .._dispatch.simd.compiled import helper, loop
from .._dispatch.simd.tiles import flush, load, locate, new_run, new_tile, nth, target_in
from .._dispatch.simd.tiling import tiled
from .linear import without_negatives

FREEDOM = 5
"""The degrees of freedom of each component. Heavy tails widen the bars for a colour that the prior did not expect."""

_NEGLIGIBLE = 1e-15  # of the greatest weight; far smaller numbers would be subnormal, and slow
_BANDS_AT_ONCE = 4
_NUMBERS_AT_ONCE = {False: 1 << 19, True: 1 << 26}  # on a CPU and on a GPU


@dataclasses.dataclass(frozen=True, eq=False)
class Filters:
    """A Wiener filter for each component. A pixel is a row of its channels followed by a 1."""

    log_heights: np.ndarray
    """(components,): the logarithm of each one's weight over the root of its colours' determinant."""
    whitening: np.ndarray
    """(components, channels + 1, channels): from a pixel to its distance from the component's colour, in spreads."""
    estimators: np.ndarray
    """(components, channels + 1, bands): from a pixel to the component's estimate."""
    residuals: np.ndarray
    """(components, bands): the squared scale of what the colour leaves open."""


def with_ones(pixels: Array) -> Array:
    """Return pixels with a 1 behind their channels."""
    xp = array_namespace(pixels)
    return xp.concat([pixels, xp.ones((*pixels.shape[:-1], 1), dtype=pixels.dtype, device=device(pixels))], axis=-1)


def squared_distances(rows: Array, whitening: Array) -> Array:
    """Return the (components, pixels) squared Mahalanobis distances."""
    whitened = whitening.mT @ rows.mT  # with the pixels last, since sums along a short axis are slow
    return array_namespace(rows).sum(whitened * whitened, axis=-2)


def log_densities(distances: Array, log_heights: Array, channels: int) -> Array:
    """Return the logarithm of each component's weighted density, up to a constant."""
    return log_heights[:, None] - (FREEDOM + channels) / 2 * array_namespace(distances).log1p(distances / FREEDOM)


def normalised(log_weights: Array) -> Array:
    """Return weights that sum to 1 along the first axis."""
    xp = array_namespace(log_weights)
    weights = xp.exp(log_weights - xp.max(log_weights, axis=0))
    return weights / xp.sum(weights, axis=0)


def widening(distances: Array, channels: int) -> Array:
    """Return the factor from a component's squared scale to its variance, once it has seen a pixel."""
    return (FREEDOM + distances) / (FREEDOM + channels - 2)


def blended(weights: Array, estimates: Array) -> tuple[Array, Array]:
    """Return the mean of (components, pixels, bands) estimates, and the variance between them."""
    xp = array_namespace(estimates)
    rows, estimates = xp.permute_dims(weights, (1, 0))[:, None, :], xp.permute_dims(estimates, (1, 0, 2))
    mean = rows @ estimates
    return mean[:, 0, :], (rows @ (estimates - mean) ** 2)[:, 0, :]


@helper
def _spread(number: Any, zero: Any) -> Any:
    """Return a number in every lane. The compiler drops a subtraction of zero, but not an addition."""
    return number - zero


@helper
def _four(tables: np.ndarray, at: Any) -> tuple[Any, Any, Any, Any]:
    """Return four neighbouring numbers. Unsigned indices spare the checks for negative ones."""
    return tables[at], tables[at + np.uintp(1)], tables[at + np.uintp(2)], tables[at + np.uintp(3)]


@helper
def _add(sums: Any, factors: Any, values: Any) -> tuple[Any, Any, Any, Any]:
    (a, b, c, d), (e, f, g, h) = sums, factors
    return a + e * values, b + f * values, c + g * values, d + h * values


@helper
def _weigh(
    pixel: Any, channels: int, whitening: np.ndarray, heights: np.ndarray, least: Any, weights: Any, widened: Any
) -> None:
    """Fill in each component's weight, and its product with `widening`.

    The densities are powers of ratios, so that no exponential is needed.
    """
    top = total = zero = lanes.zeros_like(pixel[0])
    for component in range(len(heights)):
        distance = zero + FREEDOM
        for row in range(channels):
            whitened = _spread(whitening[component, np.uintp(channels), row], zero)
            for channel in range(row + 1):
                whitened += whitening[component, channel, row] * pixel[channel]
            distance += whitened * whitened
        ratio = heights[component] / distance
        weights[component], widened[component] = ratio, distance
        top = lanes.where(ratio > top, ratio, top)
    scale = 1 / top
    for component in range(len(heights)):
        ratio = weights[component] * scale
        ratio = lanes.where(ratio < least, least, ratio)
        weight = lanes.sqrt(ratio) * ratio if (FREEDOM + channels) % 2 else ratio
        for _ in range((FREEDOM + channels) // 2 - 1):
            weight *= ratio
        weights[component] = weight
        total += weight
    scale, per_distance = 1 / total, 1 / (zero + (FREEDOM + channels - 2))
    for component in range(len(heights)):
        weights[component] *= scale
        widened[component] *= weights[component] * per_distance


@helper
def _put(target: Any, band: int, bands: int, mean: Any, square: Any) -> None:
    if band < bands:
        target[band] = lanes.where(mean < 0, 0, mean)
        if target.size > bands:
            target[bands + band] = lanes.sqrt(lanes.abs(square - mean * mean))


@functools.cache
def _posterior_loop(usual: int) -> Callable[..., None]:
    """Return the loop for so many channels, which then stay in registers, or with 0 for any number."""

    @loop
    def posterior_runs(
        first: int, last: int, image: np.ndarray, out: np.ndarray, whitening: np.ndarray, heights: np.ndarray,
        limits: np.ndarray, tables: np.ndarray, bands: int,
    ) -> None:  # fmt: skip
        """`tables` has, for each four bands and each component, the estimator's rows and then the residual."""
        channels, real, with_std = usual or image.shape[3], out.dtype, out.shape[3] > bands
        sources, target_run, row = new_run(channels, real), new_run(out.shape[3], real), np.uintp(_BANDS_AT_ONCE)
        weights, widened = new_tile(len(heights), real), new_tile(len(heights), real)
        for index in range(first, last):
            place = locate(image, index)
            targets = target_in(out, place, target_run)
            for tile in range(load(image, place, sources)):
                pixel, target, at = nth(sources, tile), nth(targets, tile), np.uintp(0)
                _weigh(pixel, channels, whitening, heights, limits[0], weights, widened)
                zero = lanes.zeros_like(pixel[0])
                for band in range(0, bands, _BANDS_AT_ONCE):
                    means = squares = residuals = zero, zero, zero, zero
                    for component in range(len(heights)):
                        a, b, c, d = _four(tables, at + row * np.uintp(channels))
                        own, weight = (
                            (_spread(a, zero), _spread(b, zero), _spread(c, zero), _spread(d, zero)),
                            weights[component],
                        )
                        for channel in range(channels):
                            own, at = _add(own, _four(tables, at), pixel[channel]), at + row
                        means = _add(means, own, weight)
                        if with_std:
                            a, b, c, d = own
                            squares = _add(squares, (a * a, b * b, c * c, d * d), weight)
                            residuals = _add(residuals, _four(tables, at + row), widened[component])
                        at += row + row
                    for each in range(_BANDS_AT_ONCE):
                        _put(target, band + each, bands, means[each], squares[each] + residuals[each])
            flush(target_run, out, place)

    return posterior_runs


def _posterior_on_cpu(image: np.ndarray, *, filters: Filters, with_std: bool) -> np.ndarray:
    (components, bands), real, power = filters.residuals.shape, image.dtype, (FREEDOM + image.shape[-1]) / 2
    rows = np.concatenate([filters.estimators, filters.residuals[:, None]], axis=1, dtype=real)
    groups = np.pad(rows, [(0, 0), (0, 0), (0, -bands % _BANDS_AT_ONCE)]).reshape(*rows.shape[:2], -1, _BANDS_AT_ONCE)
    tables = groups.transpose(2, 0, 1, 3).flatten()
    heights = np.exp((filters.log_heights - filters.log_heights.max()) / power).astype(real)
    whitening, limits = np.array(filters.whitening, real, order="C"), np.array([_NEGLIGIBLE ** (1 / power)], real)
    tiling = tiled([image])
    out = tiling.empty(bands * (1 + with_std))
    tiling.run(
        _posterior_loop(3 if image.shape[-1] == 3 else 0),
        out,
        whitening,
        heights,
        limits,
        tables,
        bands,
        effort=components,
    )
    return tiling.unfold(out)


def piece_size(filters: Filters, image: Array) -> int:
    """Return how many pixels to take at once, where each needs an estimate from every component."""
    return max(1, _NUMBERS_AT_ONCE[is_on_gpu(image)] // filters.residuals.size)


@accelerated(_posterior_on_cpu)
def posterior(image: Array, *, filters: Filters, with_std: bool) -> Array:
    """Return each pixel's mean spectrum, raised to zero where it is negative, and then any standard deviations."""
    xp, channels, size = array_namespace(image), image.shape[-1], piece_size(filters, image)
    heights, whitening, estimators, residuals = (resident(table, image) for table in vars(filters).values())

    def of_piece(rows: Array) -> Array:
        distances = squared_distances(rows, whitening)
        weights = normalised(log_densities(distances, heights, channels))
        if not with_std:
            blends = xp.reshape(weights.mT @ xp.reshape(estimators, (len(filters.residuals), -1)), (*rows.shape, -1))
            return without_negatives((rows[:, None, :] @ blends)[:, 0, :])
        mean, between = blended(weights, rows @ estimators)
        within = xp.permute_dims(weights * widening(distances, channels), (1, 0)) @ residuals
        return xp.concat([without_negatives(mean), safe_sqrt(between + within)], axis=-1)

    rows, count = with_ones(xp.reshape(image, (-1, channels))), math.prod(image.shape[:-1])
    found = xp.concat([of_piece(rows[first : min(first + size, count), :]) for first in range(0, count, size)])
    return xp.reshape(found, (*image.shape[:-1], -1))
