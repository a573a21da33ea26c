"""Bilinear demosaicking for any pattern: a missing sample is the mean of its channel's samples under a tent."""

import functools

import numpy as np
from array_api_compat import array_namespace

from .._dispatch.arrays import Array, cast
from .._dispatch.drivers import accelerated
from .._dispatch.halos import Halo, without_halo
from .._dispatch.resident import resident
from .._dispatch.simd.compiled import loop
from .._dispatch.threads import in_spans
from .mosaic import channel_map, from_corner

_SAMPLES_PER_SPAN = 1 << 17


def _spacing(sites: np.ndarray) -> list[int]:
    """Return the rows and columns between a channel's samples.

    That is the side of the smallest square that holds a sample wherever it lies, or the samples' period if shorter.
    """
    side, covered = 1, sites
    while not covered.all():
        covered = covered | np.roll(covered, 1, 0)
        side, covered = side + 1, covered | np.roll(covered, 1, 1)
    return [next((n for n in range(1, side) if (np.roll(sites, n, axis) == sites).all()), side) for axis in (0, 1)]


def tents(pattern: np.ndarray) -> list[np.ndarray]:
    """Return the (offset, channel) weights along y and along x, which fall to zero at the channel's next sample."""
    spacings = np.array([_spacing(pattern == channel) for channel in range(pattern.max() + 1)])
    return [(1 - abs(np.arange(1 - each.max(), each.max()))[:, None] / each).clip(0) for each in spacings.T]


def bilinear_reach(pattern: np.ndarray) -> tuple[int, int]:
    """Return the rows and columns on each side of a pixel that `bilinear` draws on."""
    down, across = tents(pattern)
    return len(down) // 2, len(across) // 2


@functools.lru_cache(32)
def _taps(cells: bytes, shape: tuple[int, int]) -> tuple[np.ndarray, ...]:
    """Return the rows, columns and weights that each channel draws on at each place, and where each list begins."""
    pattern = np.frombuffer(cells, np.int64).reshape(shape)
    (down, across), (above, before) = tents(pattern), bilinear_reach(pattern)
    rows, columns = np.indices((len(down), len(across))).reshape(2, -1)
    taps = []
    for (row, column), own in np.ndenumerate(pattern):
        channels = pattern[(row + rows - above) % shape[0], (column + columns - before) % shape[1]]
        weights = down[rows, channels] * across[columns, channels]
        weights[(channels == own) & ((rows != above) | (columns != before))] = 0
        used = np.flatnonzero(weights)[np.argsort(channels[weights > 0], kind="stable")]
        shares = weights[used] / np.bincount(channels, weights)[channels[used]]
        taps.append((rows[used], columns[used], shares, np.bincount(channels[used])))
    *lists, counts = map(np.concatenate, zip(*taps, strict=True))
    return *lists, np.append(0, counts.cumsum())


@loop
def _interpolate_rows(
    first: int,
    last: int,
    padded: np.ndarray,
    out: np.ndarray,
    offsets: np.ndarray,
    weights: np.ndarray,
    starts: np.ndarray,
    shape: np.ndarray,
) -> None:
    """Fill rows of one image from its flat frame, in which masked samples and the border are NaN."""
    height, width, stride, centre = shape
    channels = out.shape[2]
    for y in range(first, last):
        for x in range(out.shape[1]):
            corner, lists = y * stride + x, (y % height * width + x % width) * channels
            own = padded[corner + centre]
            for channel in range(channels):
                taps = range(starts[lists + channel], starts[lists + channel + 1])
                total = out.dtype.type(0)
                for tap in taps:
                    total += weights[np.uintp(tap)] * padded[np.uintp(corner + offsets[np.uintp(tap)])]
                if np.isnan(total):
                    total = support = out.dtype.type(0)
                    for tap in taps:
                        sample = padded[corner + offsets[tap]]
                        if not np.isnan(sample):
                            total += weights[tap] * sample
                            support += weights[tap]
                    total /= support
                out[y, x, channel] = own if np.isnan(own) else total


def _bilinear_on_cpu(raw: np.ndarray, *, pattern: np.ndarray) -> np.ndarray:
    rows, columns, weights, starts = _taps(pattern.astype(np.int64).tobytes(), pattern.shape)
    (above, before), (height, width) = bilinear_reach(pattern), raw.shape[-3:-1]
    out = np.empty((*raw.shape[:-1], pattern.max() + 1), raw.dtype)
    padded = np.full((height + 2 * above, stride := width + 2 * before), np.nan, raw.dtype)
    shape = np.array([*pattern.shape, stride, above * stride + before])
    tables = rows * stride + columns, weights.astype(raw.dtype), starts, shape
    for index in np.ndindex(raw.shape[:-3]):
        frame = raw[index][..., 0]
        padded[above : above + height, before : before + width] = np.where(np.isinf(frame), np.nan, frame)

        def fill(first: int, last: int, image: np.ndarray = out[index]) -> None:
            _interpolate_rows(first, last, padded.ravel(), image, *tables)

        in_spans(fill, height, max(1, _SAMPLES_PER_SPAN // (width * out.shape[-1])))
    return out


def _under_tents(values: Array, weights: list[np.ndarray]) -> Array:
    """Return the weighted sums along y and x of (..., y, x, channel) values, with zeros beyond the border."""
    xp = array_namespace(values)
    for axis, tent in zip((-3, -2), weights, strict=True):
        lines, tent = xp.moveaxis(values, axis, 0), resident(tent, values)
        size, radius = lines.shape[0], tent.shape[0] // 2
        lines = xp.concat([*(border := [xp.zeros_like(lines[:1, ...])] * radius), lines, *border])
        values = xp.moveaxis(sum(tent[n, :] * lines[n : n + size, ...] for n in range(2 * radius + 1)), 0, axis)
    return values


@accelerated(_bilinear_on_cpu)
def bilinear(raw: Array, *, pattern: np.ndarray) -> Array:
    """Return (..., y, x, 1) frames with all channels. Masked pixels stay NaN, and count for nothing in the others."""
    xp, weights = array_namespace(raw), tents(pattern)
    known = xp.isfinite(raw)
    own = known & (channel_map(pattern, raw) == resident(np.arange(pattern.max() + 1), raw, xp.int64))
    total, support = _under_tents(xp.where(own, raw, 0.0), weights), _under_tents(cast(own, raw.dtype), weights)
    usable = known & (support > 0)
    return xp.where(own, raw, xp.where(usable, total / xp.where(usable, support, 1.0), xp.nan))


def bilinear_block(raw: Array, *, pattern: np.ndarray, halo: Halo, origin: tuple[int, int]) -> Array:
    """Do what `bilinear` does for a block of a frame, and return it without its halo."""
    corner = origin[0] - halo[0][0], origin[1] - halo[1][0]
    return without_halo(bilinear(raw, pattern=from_corner(pattern, corner)), halo)
