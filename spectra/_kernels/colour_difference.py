"""CIELAB and the CIEDE2000 colour difference (CIE 142-2001), with hues as unit vectors and not angles."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from array_api_compat import array_namespace

from .._dispatch.arrays import Array, Namespace, cast
from .._dispatch.drivers import accelerated
from .._dispatch.simd import lanes
from .._dispatch.simd.compiled import as_written, helper, loop
from .._dispatch.simd.tiles import load, locate, look_ahead, new_run, new_tile, nth, prefetch
from .._dispatch.simd.tiling import tiled
from .linear import mix, mix_tile

(_COS_30, _SIN_30), (_COS_6, _SIN_6), (_COS_63, _SIN_63), (_COS_275, _SIN_275) = (
    (math.cos(math.radians(angle)), math.sin(math.radians(angle))) for angle in (30, 6, 63, 275)
)


def colour_formulas(xp: Namespace, cbrt: Any, vectorize: Callable[..., Any] = as_written) -> tuple[Any, Any]:
    """Return the formulas from (X/Xn, Y/Yn, Z/Zn) to CIELAB, and from two CIELAB colours to ΔE00."""

    @vectorize
    def root(value: Any) -> Any:  # with a finite gradient at zero
        return xp.where(value == 0, 0.0, xp.sqrt(xp.where(value == 0, 1.0, value)))

    @vectorize
    def compressed(value: Any) -> Any:
        bright = value > (6 / 29) ** 3
        return xp.where(bright, cbrt(xp.where(bright, value, 1.0)), value * (841 / 108) + 4 / 29)

    @vectorize
    def lab(x: Any, y: Any, z: Any) -> Any:
        middle = compressed(y)
        return 116 * middle - 16, 500 * (compressed(x) - middle), 200 * (middle - compressed(z))

    @vectorize
    def vividness(chroma: Any) -> Any:
        square = chroma * chroma
        seventh = square * square * (square * chroma)
        return root(seventh / (seventh + 25.0**7))

    @vectorize
    def ripple(cos: Any, sin: Any) -> Any:
        """Return the standard's T for a hue."""
        cos2, sin2 = cos * cos - sin * sin, 2 * sin * cos
        cos3, sin3 = cos2 * cos - sin2 * sin, sin2 * cos + cos2 * sin
        cos4, sin4 = cos2 * cos2 - sin2 * sin2, 2 * sin2 * cos2
        slow = 1 - 0.17 * (cos * _COS_30 + sin * _SIN_30) + 0.24 * cos2
        return slow + 0.32 * (cos3 * _COS_6 - sin3 * _SIN_6) - 0.20 * (cos4 * _COS_63 + sin4 * _SIN_63)

    @vectorize
    def blueness(cos: Any, sin: Any) -> Any:
        """Return exp(−((hue − 275°) / 25°)²), for a hue counted from 0° to 360°."""
        along = cos * _COS_275 + sin * _SIN_275
        angle = xp.acos(xp.where(xp.abs(along) < 1, along, 0.0)) * (1 / math.radians(25))
        nearness = xp.where(along >= 1, 1.0, xp.exp(0 - angle * angle))
        return xp.where((sin >= 0) & (along < 0.1) & (cos > -0.1), 0.0, nearness)

    @vectorize
    def ciede2000(first: Any, second: Any) -> Any:
        (l1, a1, b1), (l2, a2, b2) = first, second
        stretch = 1.5 - 0.5 * vividness(0.5 * (root(a1 * a1 + b1 * b1) + root(a2 * a2 + b2 * b2)))
        a1, a2 = a1 * stretch, a2 * stretch
        c1, c2 = root(a1 * a1 + b1 * b1), root(a2 * a2 + b2 * b2)

        # Both hues at length c1·c2. Their sum, and their difference turned a quarter, both point along the mean
        # hue, and they are never short together. With a grey all are zero, and hue has no weight.
        x1, y1, x2, y2 = a1 * c2, b1 * c2, a2 * c1, b2 * c1
        cross = a1 * b2 - a2 * b1
        anticlockwise = (cross > 0) | ((cross == 0) & ((b1 > 0) | ((b1 == 0) & (a1 > 0))))
        dx, dy = xp.where(anticlockwise, x2 - x1, x1 - x2), xp.where(anticlockwise, y2 - y1, y1 - y2)
        across, up = x1 + x2 + dy, y1 + y2 - dx
        grey = c1 * c2 == 0
        shrink = 1 / xp.sqrt(xp.where(grey, 1.0, across * across + up * up))
        cos, sin = across * shrink, up * shrink
        hue_step = root((dx * dx + dy * dy) / xp.where(grey, 1.0, c1 * c2))

        chroma, from_middle = 0.5 * (c1 + c2), 0.5 * (l1 + l2) - 50
        from_middle = from_middle * from_middle
        by_lightness = (l2 - l1) / (1 + 0.015 * from_middle / xp.sqrt(20 + from_middle))
        by_chroma = (c2 - c1) / (1 + 0.045 * chroma)
        by_hue = xp.where(anticlockwise, hue_step, 0 - hue_step) / (1 + 0.015 * chroma * ripple(cos, sin))
        rotation = -2 * vividness(chroma) * xp.sin(math.pi / 3 * blueness(cos, sin))
        return root(by_lightness * by_lightness + by_chroma * by_chroma + by_hue * (by_hue + rotation * by_chroma))

    return lab, ciede2000


_lab, _ciede2000 = colour_formulas(lanes, lanes.cbrt, helper)


@loop
def _difference_runs(
    first: int, last: int, truth: np.ndarray, estimate: np.ndarray, matrix: np.ndarray, sums: np.ndarray
) -> None:
    spectra, first_image = new_run(truth.shape[3], truth.dtype), locate(truth, first)[0]
    xyz, colours = new_tile(3, np.float64), (new_run(3, np.float64), new_run(3, np.float64))
    for index in range(first, last):
        place, tiles = locate(truth, index), 0
        for side, cube in enumerate((truth, estimate)):
            tiles = load(cube, place, spectra)
            for tile in range(tiles):
                for band in range(spectra.size):
                    prefetch(look_ahead(cube, place), tile * spectra.size + band)
                mix_tile(matrix, nth(spectra, tile), xyz)
                colour = nth(colours[side], tile)
                colour[0], colour[1], colour[2] = _lab(xyz[0], xyz[1], xyz[2])
        total = count = lanes.astype(0, np.float64)
        for tile in range(tiles):
            one, other = nth(colours[0], tile), nth(colours[1], tile)
            known = one[0] == one[0]
            total += lanes.where(known, _ciede2000((one[0], one[1], one[2]), (other[0], other[1], other[2])), 0)
            count += known
        sums[place[0] - first_image, 0] += lanes.sum(total)
        sums[place[0] - first_image, 1] += lanes.sum(count)


def _difference_sums_on_cpu(truth: np.ndarray, estimate: np.ndarray, *, to_relative_xyz: np.ndarray) -> np.ndarray:
    matrix = np.array(to_relative_xyz.T, truth.dtype, order="C")
    return tiled([truth, estimate], per_image=True).sum_per_image(_difference_runs, 2, matrix, effort=2)


@accelerated(_difference_sums_on_cpu)
def difference_sums(truth: Array, estimate: Array, *, to_relative_xyz: np.ndarray) -> Array:
    """Return each image's sum of ΔE00 and its number of pixels that are not masked, as float64 (..., 2)."""
    xp = array_namespace(truth)
    lab, ciede2000 = colour_formulas(xp, lambda value: value ** (1 / 3))
    colours = [cast(mix(cube, to_relative_xyz), xp.float64) for cube in (truth, estimate)]
    known = ~xp.isnan(colours[0][..., 0])
    difference = ciede2000(*(lab(*(xp.where(known, xyz[..., i], 0.0) for i in range(3))) for xyz in colours))
    return xp.stack([xp.sum(values, axis=(-2, -1)) for values in (difference, xp.astype(known, xp.float64))], axis=-1)
