"""What is done to a whole image before a network sees any of it."""

import functools

from array_api_compat import array_namespace

from .._dispatch.arrays import Array, cast
from .._dispatch.blocks import map_pixels

SCALINGS = {"none": (1.0, 1.0), "min-max": (1.0, 1.0), "8 bits to 12": (255.0, 1 / 4095)}
"""The factors on a network's input and on its output."""


def stretched(image: Array, low: Array, high: Array) -> Array:
    """Map [low, high] to [0, 1]. A flat image becomes black."""
    return (image - low) / array_namespace(image).where(high > low, high - low, 1.0)


def _scaled(image: Array, mean: Array, *ends: Array, factor: float) -> Array:
    xp = array_namespace(image)
    known = xp.all(xp.isfinite(image), axis=-1, keepdims=True)
    image = xp.where(known, image, mean)
    return xp.concat([factor * (stretched(image, *ends) if ends else image), cast(known, image.dtype)], axis=-1)


def prepared(image: Array, scaling: str) -> Array:
    """Return (..., y, x, channel) images scaled, with one more channel that is 0 where a pixel was masked.

    Those pixels get the image's mean, as in training, since a network would spread NaN.
    """
    xp, pixels = array_namespace(image), {"axis": (-3, -2), "keepdims": True}
    known, whole = xp.isfinite(image), pixels | {"axis": (-3, -2, -1)}
    total = xp.sum(xp.where(known, image, 0.0), **pixels)
    levels = [total / xp.clip(cast(xp.count_nonzero(known, **pixels), image.dtype), 1.0)]
    if scaling == "min-max":
        levels += [xp.min(xp.where(known, image, xp.inf), **whole), xp.max(xp.where(known, image, -xp.inf), **whole)]
    return map_pixels(
        functools.partial(_scaled, factor=SCALINGS[scaling][0]), image, *levels, bands=image.shape[-1] + 1
    )
