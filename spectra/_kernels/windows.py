"""Linear filters over a window of pixels, with other weights at each position in a repeating pattern."""

import itertools
from typing import Any

import numpy as np
from array_api_compat import array_namespace

from .._dispatch.arrays import Array, cast, is_on_gpu
from .._dispatch.drivers import accelerated
from .._dispatch.halos import Halo, without_halo
from .._dispatch.resident import resident
from .._dispatch.scratch import temporary
from .._dispatch.simd import lanes
from .._dispatch.simd.compiled import helper, loop
from .._dispatch.simd.lanes import WIDTH
from .._dispatch.simd.memory import read, write_some
from .._dispatch.threads import in_spans
from .mosaic import from_corner
from .padding import source_lines

Pair = tuple[int, int]

_BANDS_AT_ONCE, _PIXELS_AT_ONCE = 2 * WIDTH, 6  # twelve sums in registers keep the multipliers busy
_PRODUCTS_PER_SPAN = 1 << 26


def _lines(array: Array, axis: int, start: int, stop: int | None) -> Array:
    return array[(..., slice(start, stop), *[slice(None)] * (-1 - axis))]


def _mirrored(places: np.ndarray, size: int, period: int) -> np.ndarray:
    """Return the lines that stand at places beyond a border. Those of each phase are mirrored among themselves."""
    phases = places % period
    counts = np.maximum(-((phases - size) // period), 1)
    return np.minimum(source_lines(places // period, counts, "symmetric") * period + phases, size - 1)


def with_margins(block: Array, margins: Pair, periods: Pair, halo: Halo = ((0, 0), (0, 0))) -> Array:
    """Return a block's own pixels with margins around them: from its halo, or else mirrored in phase."""
    xp = array_namespace(block)
    for axis, margin, period, (before, after) in zip((-3, -2), margins, periods, halo, strict=True):
        size = block.shape[axis]
        beyond = np.arange(before - margin, 0), np.arange(size, size - after + margin)
        first, last = (
            xp.take(block, resident(_mirrored(places, size, period), block, xp.int64), axis=axis) for places in beyond
        )
        inside = _lines(block, axis, max(before - margin, 0), size - max(after - margin, 0))
        block = xp.concat([first, inside, last], axis=axis)
    return block


def _fill_reach(radius: int, periods: Pair) -> Pair:
    down, across = (-(-radius // period) * period for period in periods)
    return down, across


def reach_of(coefficients: np.ndarray) -> Pair:
    """Return the rows and columns on each side of a pixel on which its result may depend."""
    radius = coefficients.shape[2] // 2
    down, across = _fill_reach(radius, coefficients.shape[:2])
    return radius + down, radius + across


def _filled(padded: Array, reach: Pair, periods: Pair) -> Array:
    """Return an image without `reach` lines on each side, and with its masked samples taken from those around.

    They are the nearest of the same phase, and so of the same channel, or failing those the nearest of any.
    """
    xp, known = array_namespace(padded), array_namespace(padded).isfinite(padded)
    both = xp.stack([xp.where(known, padded, 0.0), cast(known, padded.dtype)])
    filled = without_halo(padded, ((reach[0],) * 2, (reach[1],) * 2))
    for steps in dict.fromkeys([periods, (1, 1)]):
        sums = both
        for axis, depth, step in zip((-3, -2), reach, steps, strict=True):
            size, shifts = filled.shape[axis], range(0, 2 * depth + 1, step)
            sums = sum((1 + abs(at - depth) // step) ** -4 * _lines(sums, axis, at, at + size) for at in shifts)
        total, weight = sums[0, ...], sums[1, ...]
        mean = xp.where(weight > 0, total / xp.where(weight > 0, weight, 1.0), xp.nan)
        filled = xp.where(xp.isfinite(filled), filled, mean)
    return xp.where(xp.isfinite(filled), filled, 0.0)


@helper
def _added(sums: Any, sample: Any, low: Any, high: Any) -> Any:
    return sums[0] + sample * low, sums[1] + sample * high


@loop
def _filter_rows(
    first: int, last: int, samples: np.ndarray, out: np.ndarray, weights: np.ndarray, offsets: np.ndarray, radius: int,
    channels: int,
) -> None:  # fmt: skip
    """Fill some rows of (image, y, x, bands) results, from flat padded images. The lanes hold bands, not pixels.

    The weights are (phase of y, phase of x, group of bands, tap, band), and `offsets` lead from a window's corner to
    its taps. Those of one phase stay in the nearest cache while they serve a whole row.
    """
    (_, height, width, bands), size = out.shape, out.itemsize
    periods, line = weights.shape[:2], (width + 2 * radius) * channels
    zero = lanes.zeros_like(read(weights, np.intp(weights.ctypes.data)))
    for row in range(first, last):
        image, y = row // height, row % height
        corner = (image * (height + 2 * radius) + y) * line
        for phase in range(min(periods[1], width)):
            end = width - 1 - (width - 1 - phase) % periods[1]
            for group in range(weights.shape[2]):
                table = np.intp(weights[y % periods[0], phase, group].ctypes.data)
                target = np.intp(out.ctypes.data) + (row * width * bands + group * _BANDS_AT_ONCE) * size
                left = bands - group * _BANDS_AT_ONCE
                for x in range(phase, width, _PIXELS_AT_ONCE * periods[1]):
                    step = periods[1]  # past the row's end, its last pixel is worked out again
                    xs = x, min(x + step, end), min(x + 2 * step, end), min(x + 3 * step, end)
                    columns = (*xs, min(x + 4 * step, end), min(x + 5 * step, end))
                    a = b = c = d = e = f = zero, zero
                    for tap in range(len(offsets)):
                        at, address = corner + offsets[tap], table + tap * _BANDS_AT_ONCE * size
                        low, high = read(weights, address), read(weights, address + WIDTH * size)
                        a = _added(a, samples[np.uintp(at + columns[0] * channels)], low, high)
                        b = _added(b, samples[np.uintp(at + columns[1] * channels)], low, high)
                        c = _added(c, samples[np.uintp(at + columns[2] * channels)], low, high)
                        d = _added(d, samples[np.uintp(at + columns[3] * channels)], low, high)
                        e = _added(e, samples[np.uintp(at + columns[4] * channels)], low, high)
                        f = _added(f, samples[np.uintp(at + columns[5] * channels)], low, high)
                    for index, sums in enumerate((a, b, c, d, e, f)):
                        address = target + columns[index] * bands * size
                        write_some(out, address, sums[0], left)
                        write_some(out, address + WIDTH * size, sums[1], left - WIDTH)


def tap_offsets(side: int, width: int, channels: int) -> np.ndarray:
    """Return how far each (row, column, channel) of a window lies from its corner, in a flat image of some width."""
    rows, columns, own = np.indices((side, side, channels))
    return (rows * width + columns) * channels + own


def _filter_on_cpu(padded: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
    down, across, side, _, channels, bands = coefficients.shape
    offsets, groups = tap_offsets(side, padded.shape[-2], channels).ravel(), -(-bands // _BANDS_AT_ONCE)
    spare = np.pad(coefficients.reshape(down, across, -1, bands), [(0, 0)] * 3 + [(0, -bands % _BANDS_AT_ONCE)])
    weights = temporary((down, across, groups, offsets.size, _BANDS_AT_ONCE), padded.dtype)
    weights[...] = spare.reshape(down, across, -1, groups, _BANDS_AT_ONCE).swapaxes(2, 3)
    height, width = padded.shape[-3] - side + 1, padded.shape[-2] - side + 1
    out = np.empty((*padded.shape[:-3], height, width, bands), padded.dtype)
    arguments = padded.ravel(), out.reshape(-1, height, width, bands), weights, offsets, side // 2, channels
    span = -(-_PRODUCTS_PER_SPAN // (width * weights[0, 0].size))
    in_spans(lambda first, last: _filter_rows(first, last, *arguments), out.size // (width * bands), span)
    return out


@accelerated(_filter_on_cpu)
def filter_windows(padded: Array, coefficients: np.ndarray) -> Array:
    """Return the bands at each pixel whose window lies within (..., y, x, channels) images.

    The coefficients are (phase of y, phase of x, row, column, channels, bands), and the first pixel has phase 0.
    """
    xp, (down, across, side, _, _, bands) = array_namespace(padded), coefficients.shape
    batch, height, width = padded.shape[:-3], padded.shape[-3] - side + 1, padded.shape[-2] - side + 1
    rows, columns = -(-height // down), -(-width // across)
    for axis, missing in ((-3, -height % down), (-2, -width % across)):  # so that each phase has as many pixels
        padded = xp.concat([padded, *[_lines(padded, axis, -1, None)] * missing], axis=axis)
    phases = []
    for top, left in itertools.product(range(down), range(across)):
        # A row of the window at a time, since all of it would take `side` times the memory.
        shifted = [padded[..., left + at : left + at + (columns - 1) * across + 1 : across, :] for at in range(side)]
        taps, weights = xp.concat(shifted, axis=-1), resident(coefficients[top, left].reshape(side, -1, bands), padded)
        lines = (taps[..., top + at : top + at + (rows - 1) * down + 1 : down, :, :] for at in range(side))
        phases.append(sum(line @ weights[at, ...] for at, line in enumerate(lines)))
    woven = xp.stack([xp.stack(phases[top * across : (top + 1) * across], axis=-2) for top in range(down)], axis=-4)
    return xp.reshape(woven, (*batch, rows * down, columns * across, bands))[..., :height, :width, :]


def filter_block(block: Array, *, coefficients: np.ndarray, halo: Halo, origin: Pair) -> Array:
    """Filter a block, as `map_neighbourhoods` asks. A masked pixel stays masked, and spoils no other."""
    xp, periods, radius = array_namespace(block), coefficients.shape[:2], coefficients.shape[2] // 2
    coefficients = from_corner(coefficients, origin)
    if not is_on_gpu(block) and xp.all(xp.isfinite(block)):  # looking would make the host wait for a GPU
        return filter_windows(with_margins(block, (radius, radius), periods, halo), coefficients)
    padded = _filled(with_margins(block, reach_of(coefficients), periods, halo), _fill_reach(radius, periods), periods)
    known = xp.all(xp.isfinite(without_halo(block, halo)), axis=-1, keepdims=True)
    return xp.where(known, filter_windows(padded, coefficients), xp.nan)
