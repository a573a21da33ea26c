"""CIELAB and the CIEDE2000 colour difference, after Sharma, Wu and Dalal (2005)."""

import math

import numpy as np
from array_api_compat import array_namespace

from .._dispatch.arrays import Array, accelerated, safe_sqrt
from .._dispatch.threads import in_spans
from .linear import mix

Triple = tuple[Array, Array, Array]

_DEGREE = math.pi / 180
_PIXELS_IN_CACHE = 1 << 15


def lab(relative: Triple) -> Triple:
    """Return L*, a* and b* from X/Xn, Y/Yn and Z/Zn."""
    xp = array_namespace(*relative)

    def compressed(value: Array) -> Array:
        dark = value <= (6 / 29) ** 3
        return xp.where(dark, value * (841 / 108) + 4 / 29, xp.where(dark, 1.0, value) ** (1 / 3))

    x, y, z = map(compressed, relative)
    return 116 * y - 16, 500 * (x - y), 200 * (y - z)


def ciede2000(first: Triple, second: Triple) -> Array:
    """Return ΔE00 between two CIELAB colours."""
    xp = array_namespace(*first)
    (l1, a1, b1), (l2, a2, b2) = first, second

    def vividness(chroma: Array) -> Array:
        ratio = xp.square(chroma * (1 / 25))
        seventh = ratio * ratio * ratio * (chroma * (1 / 25))
        return safe_sqrt(seventh / (seventh + 1))

    stretch = 1.5 - 0.5 * vividness((safe_sqrt(a1 * a1 + b1 * b1) + safe_sqrt(a2 * a2 + b2 * b2)) / 2)
    a1, a2 = a1 * stretch, a2 * stretch
    c1, c2 = safe_sqrt(a1 * a1 + b1 * b1), safe_sqrt(a2 * a2 + b2 * b2)

    # The turn is the shorter way round from one hue to the other. With a grey, hue has no weight.
    grey = xp.astype(c1 * c2 == 0, c1.dtype)
    h1, h2 = xp.atan2(b1, a1 + grey), xp.atan2(b2, a2 + grey)
    h1, h2 = (h - 2 * math.pi * xp.floor(h * (0.5 / math.pi)) for h in (h1, h2))
    turn = h2 - h1 - 2 * math.pi * xp.round((h2 - h1) / (2 * math.pi))
    hue = h1 + turn / 2
    hue = hue - 2 * math.pi * xp.floor(hue * (0.5 / math.pi))

    chroma, from_middle = (c1 + c2) / 2, xp.square((l1 + l2) / 2 - 50)
    ripple = 1 - 0.17 * xp.cos(hue - 30 * _DEGREE) + 0.24 * xp.cos(2 * hue)
    ripple = ripple + 0.32 * xp.cos(3 * hue + 6 * _DEGREE) - 0.20 * xp.cos(4 * hue - 63 * _DEGREE)
    by_lightness = (l2 - l1) / (1 + 0.015 * from_middle / xp.sqrt(20 + from_middle))
    by_chroma = (c2 - c1) / (1 + 0.045 * chroma)
    by_hue = 2 * safe_sqrt(c1 * c2) * xp.sin(turn / 2) / (1 + 0.015 * chroma * ripple)
    from_blue = xp.square((hue - 275 * _DEGREE) * (1 / (25 * _DEGREE)))
    # Far from blue the term is nothing, and would be a denormal number, which is slow.
    rotation = -2 * vividness(chroma) * xp.sin(60 * _DEGREE * xp.exp(-xp.minimum(from_blue, xp.full_like(hue, 40))))
    return safe_sqrt(xp.square(by_lightness) + xp.square(by_chroma) + by_hue * (by_hue + rotation * by_chroma))


def _differences(truth: Array, estimate: Array) -> Array:
    return ciede2000(*(lab((colours[0, ...], colours[1, ...], colours[2, ...])) for colours in (truth, estimate)))


def _differences_in_cache(truth: np.ndarray, estimate: np.ndarray) -> np.ndarray:
    out = np.empty(truth.shape[1:], truth.dtype)
    truth, estimate = truth.reshape(3, -1), estimate.reshape(3, -1)

    def work(first: int, last: int) -> None:
        with np.errstate(invalid="ignore"):
            pair = (np.ascontiguousarray(colours[:, first:last]) for colours in (truth, estimate))
            out.reshape(-1)[first:last] = _differences(*pair)

    in_spans(work, out.size, _PIXELS_IN_CACHE)
    return out


_fast_differences = accelerated(_differences_in_cache)(_differences)


def difference_sums(truth: Array, estimate: Array, *, to_relative_xyz: np.ndarray) -> Array:
    """Return each image's sum of ΔE00 and its number of pixels that are not masked, as (..., 2)."""
    xp = array_namespace(truth)
    truth, estimate = (xp.moveaxis(mix(cube, to_relative_xyz), -1, 0) for cube in (truth, estimate))
    known = ~xp.isnan(truth[0, ...])
    if not xp.all(known):
        truth, estimate = xp.where(known, truth, 0.0), xp.where(known, estimate, 0.0)
    total = xp.sum(_fast_differences(truth, estimate), axis=(-2, -1), dtype=xp.float64)
    return xp.stack([total, xp.astype(xp.count_nonzero(known, axis=(-2, -1)), xp.float64)], axis=-1)
