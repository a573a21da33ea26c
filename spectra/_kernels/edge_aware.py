"""Edge-aware demosaicking of Bayer frames: the gradient-based method of Pekkucuksen and Altunbasak (2010).

Differences between green and the other colours vary slowly along an edge. So each is estimated from four directions,
and a direction counts for less the more the difference varies along it. Each step uses up a margin of its frame.
"""

import numpy as np
from array_api_compat import array_namespace

from .._dispatch.arrays import Array, cast, detached, needs_gradient
from .._dispatch.drivers import accelerated
from .._dispatch.halos import Halo, without_halo
from .._dispatch.resident import resident
from .._dispatch.threads import in_spans
from .bilinear import bilinear_block
from .mosaic import channel_map, from_corner
from .padding import source_lines

REACH = 12
"""The pixels on each side that a pixel draws on, rounded up to whole cells of the pattern."""
RED, GREEN, BLUE = range(3)

_DIRECTIONS = ((0, 1), (1, 0))
_ALONG_A_RAY = (0.56, 0.35, 0.08, 0.01)  # half a Gaussian, as Kiku et al. (2013) have in place of a plain mean
_FLAT = 1e-4  # a variation that counts as none
_TILE = (104, 488)  # with its margins, a tile's steps stay in the cache


def _inner(frame: Array, margin: int, down: int = 0, across: int = 0) -> Array:
    """Return a (..., y, x, 1) frame without a margin, as seen from so many pixels further down and across."""
    height, width = frame.shape[-3:-1]
    return frame[..., margin + down : height - margin + down, margin + across : width - margin + across, :]


def _both_sides(frame: Array, margin: int, down: int, across: int) -> Array:
    return _inner(frame, margin, down, across) + _inner(frame, margin, -down, -across)


def _box_sums(frame: Array) -> Array:
    """Return the sums over 5×5 pixels, which use up a margin of 2."""
    pairs = frame[..., :-1, :, :] + frame[..., 1:, :, :]
    frame = pairs[..., :-3, :, :] + pairs[..., 2:-1, :, :] + frame[..., 4:, :, :]
    pairs = frame[..., :-1, :] + frame[..., 1:, :]
    return pairs[..., :-3, :] + pairs[..., 2:-1, :] + frame[..., 4:, :]


def _green_excess(raw: Array, sign: Array) -> Array:
    """Return green less the pixel's own colour, where that is red or blue. It uses up a margin of 7."""
    total, support, centre = 0.0, 0.0, _inner(raw, 2) * 0.5
    for down, across in _DIRECTIONS:
        # The other colour of this row or column is the neighbours' mean, corrected by the own colour's curvature.
        other = _both_sides(raw, 2, down, across) * 0.5 - _both_sides(raw, 2, 2 * down, 2 * across) * 0.25
        excess = (other - centre) * _inner(sign, 2)
        variation = _box_sums(abs(_inner(excess, 1, down, across) - _inner(excess, 1, -down, -across))) + _FLAT
        trust = 1 / (variation * variation)
        for y, x in (down, across), (-down, -across):
            ray = sum(share * _inner(excess, 5, step * y, step * x) for step, share in enumerate(_ALONG_A_RAY))
            weight = _inner(trust, 2, 2 * y, 2 * x)
            total, support = total + weight * ray, support + weight
    return total / support


def _in_range(image: Array, raw: Array) -> Array:
    """Clip overshoots to [0, 1], unless a sample nearby shows that the frame has another range."""
    xp, beyond = array_namespace(raw), (raw < 0) | (raw > 1)
    beyond = beyond[..., :-2, :, :] | beyond[..., 1:-1, :, :] | beyond[..., 2:, :, :]
    beyond = beyond[..., :-2, :] | beyond[..., 1:-1, :] | beyond[..., 2:, :]
    return xp.where(beyond, image, xp.where(image < 0, 0.0, xp.where(image > 1, 1.0, image)))


def _planes(padded: Array, colours: np.ndarray) -> list[Array]:
    """Return red, green and blue for frames that have `REACH` more pixels on each side."""
    xp, colour = array_namespace(padded), channel_map(colours, padded)
    is_green = colour == GREEN
    excess = _green_excess(padded, 1 - 2 * cast(is_green, padded.dtype))
    # Blue's excess at a red pixel, and red's at a blue one, from the diagonal neighbours and those behind them.
    corners = _both_sides(excess, 1, 1, 1) + _both_sides(excess, 1, 1, -1)
    opposite = _inner(corners, 2) * (12 / 32) - (_both_sides(corners, 2, 0, 2) + _both_sides(corners, 2, 2, 0)) / 32
    raw, is_green = _inner(padded, REACH), _inner(is_green, REACH)
    planes = {GREEN: xp.where(is_green, raw, raw + _inner(excess, REACH - 7))}
    for wanted in RED, BLUE:
        is_own = _inner(colour, 10) == wanted
        known = xp.where(is_own, _inner(excess, 3), opposite)
        between = (_both_sides(known, 2, 0, 1) + _both_sides(known, 2, 1, 0)) * 0.25
        estimate = planes[GREEN] - xp.where(is_green, between, _inner(known, 2))
        planes[wanted] = xp.where(_inner(is_own, 2), raw, estimate)
    return [_in_range(planes[each], _inner(padded, REACH - 1)) for each in (RED, GREEN, BLUE)]


def _colour_of_channels(pattern: np.ndarray, colours: np.ndarray) -> list[int]:
    return [int(colours[pattern == channel][0]) for channel in range(pattern.max() + 1)]


def _interpolated_on_cpu(padded: np.ndarray, *, pattern: np.ndarray, colours: np.ndarray) -> np.ndarray:
    (height, width), order = np.subtract(padded.shape[-3:-1], 2 * REACH), _colour_of_channels(pattern, colours)
    out = np.empty((*padded.shape[:-3], height, width, len(order)), padded.dtype)
    tiles = list(np.ndindex(*padded.shape[:-3], -(-height // _TILE[0]), -(-width // _TILE[1])))

    def fill(first: int, last: int) -> None:
        for *image, row, column in tiles[first:last]:
            top, left = row * _TILE[0], column * _TILE[1]
            rows, columns = slice(top, top + _TILE[0] + 2 * REACH), slice(left, left + _TILE[1] + 2 * REACH)
            with np.errstate(all="ignore"):
                planes = _planes(padded[(*image, rows, columns)], colours)
            target = out[(*image, slice(top, top + _TILE[0]), slice(left, left + _TILE[1]))]
            np.concatenate([planes[colour] for colour in order], axis=-1, out=target)

    in_spans(fill, len(tiles), 1)
    return out


@accelerated(_interpolated_on_cpu)
def _interpolated(padded: Array, *, pattern: np.ndarray, colours: np.ndarray) -> Array:
    planes = _planes(padded, colours)
    return array_namespace(padded).concat([planes[each] for each in _colour_of_channels(pattern, colours)], axis=-1)


def edge_aware_block(
    raw: Array, *, pattern: np.ndarray, colours: np.ndarray, halo: Halo, origin: tuple[int, int]
) -> Array:
    """Demosaic a block of a frame whose 2×2 `pattern` of channels has these `colours`, and drop its halo.

    Pixels that would draw on a masked one are interpolated bilinearly.
    """
    xp, padded = array_namespace(raw), raw
    for axis, (before, after) in zip((-3, -2), halo, strict=True):  # a reflection keeps the pattern
        lines = source_lines(np.arange(before - REACH, raw.shape[axis] + REACH - after), raw.shape[axis], "reflect")
        padded = xp.take(padded, resident(lines, raw, xp.int64), axis=raw.ndim + axis)
    cells = {"pattern": from_corner(pattern, origin), "colours": from_corner(colours, origin)}
    if xp.all(known := xp.isfinite(padded)):
        return _interpolated(padded, **cells)
    image = _interpolated(xp.where(known, detached(padded), xp.nan), **cells)
    spoiled = xp.any(xp.isnan(image), axis=-1, keepdims=True) | ~xp.isfinite(without_halo(raw, halo))
    if needs_gradient(raw):  # which NaN must not reach
        image = _interpolated(xp.where(known, padded, 0.0), **cells)
    return xp.where(spoiled, bilinear_block(raw, pattern=pattern, halo=halo, origin=origin), image)
