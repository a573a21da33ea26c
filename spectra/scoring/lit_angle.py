"""The spectral angle over lit pixels. Which are lit is known only once the whole image has been seen."""

import functools
from typing import Any

import numpy as np
from array_api_compat import array_namespace

from .._dispatch.arrays import Array, cast
from .._dispatch.blocks import clone_graph, map_pixels, sum_images, unstacked
from .._dispatch.drivers import accelerated
from .._kernels.pixel_angles import norms_and_angles
from .protocols import from_sums, mean_or_nan

LIT_RESULTS = "sam_lit", "sam_lit_left_out"
LIT = 0.2
"""The share of an image's mean brightness above which a pixel is lit."""


def _totals_on_cpu(values: np.ndarray, counted: np.ndarray) -> np.ndarray:
    counts = np.count_nonzero(counted, axis=(-2, -1) if counted.ndim > 2 else None)  # the second is far quicker
    return np.stack([np.einsum("...yx,...yx->...", values, counted), counts], axis=-1)


@accelerated(_totals_on_cpu)
def _totals(values: Array, counted: Array) -> Array:
    xp = array_namespace(values)
    counted = cast(counted, values.dtype)
    # A product, unlike `where`, lets a NaN estimate through even in a pixel that is left out.
    return xp.stack([xp.sum(part, axis=(-2, -1)) for part in (values * counted, counted)], axis=-1)


def _brightness_sums(pixels: Array) -> Array:
    return _totals(pixels[..., 0], pixels[..., 0] > 0)


def _lit_sums(pixels: Array, brightness: Array) -> Array:
    return _totals(pixels[..., 1], pixels[..., 0] > LIT * mean_or_nan(brightness[..., 0], brightness[..., 1]))


def lit_sums(pixels: Array) -> Array:
    """Return each image's sum of angles over its lit pixels, and their number, from `norms_and_angles`."""
    brightness = sum_images(_brightness_sums, clone_graph(pixels), totals=2)
    return sum_images(_lit_sums, pixels, brightness[..., None, None, :], totals=2)


def _results(sums: Array, *, pixels: int, real: Any) -> Array:
    values = [from_sums(name, sums, pixels=pixels, bands=1) for name in LIT_RESULTS]
    return cast(array_namespace(sums).stack(values, axis=-1), real)


def sam_lit(truth: Array, estimate: Array) -> list[Array]:
    """Return each image's mean angle over its lit pixels, and the share of the others, from a pass of their own."""
    sums = lit_sums(map_pixels(norms_and_angles, truth, estimate, bands=2, dtype=np.float64))
    finish = functools.partial(_results, pixels=truth.shape[-3] * truth.shape[-2], real=truth.dtype)
    return unstacked(map_pixels(finish, sums, bands=2, dtype=truth.dtype))
