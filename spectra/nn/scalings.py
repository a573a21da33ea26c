"""What is done to a whole image before a network sees any of it."""

import functools

from array_api_compat import array_namespace

from .._dispatch.arrays import Array, cast
from .._dispatch.blocks import map_pixels
from ..camera.masks import known_pixels, mean_pixel, with_masks_filled
from .networks.spec import Scaling

SCALINGS: dict[Scaling, tuple[float, float]] = {
    "none": (1.0, 1.0),
    "min-max": (1.0, 1.0),
    "8 bits to 12": (255.0, 1 / 4095),
}
"""The factors on a network's input and on its output."""


def stretched(image: Array, low: Array, high: Array) -> Array:
    """Map [low, high] to [0, 1]. A flat image becomes black."""
    return (image - low) / array_namespace(image).where(high > low, high - low, 1.0)


def _scaled(image: Array, mean: Array, *ends: Array, factor: float) -> Array:
    xp = array_namespace(image)
    known, image = known_pixels(image), with_masks_filled(image, mean)
    return xp.concat([factor * (stretched(image, *ends) if ends else image), cast(known, image.dtype)], axis=-1)


def prepared(image: Array, scaling: Scaling, taken: Array = None) -> Array:
    """Return (..., y, x, channel) images scaled, with one more channel that is 0 where a pixel was masked.

    The levels of demosaicked images are those of their raw frames, as they were `taken`.
    """
    taken = image if taken is None else taken
    xp, whole, levels = array_namespace(image), {"axis": (-3, -2, -1), "keepdims": True}, [mean_pixel(taken)]
    if scaling == "min-max":
        known = xp.isfinite(taken)
        levels += [xp.min(xp.where(known, taken, xp.inf), **whole), xp.max(xp.where(known, taken, -xp.inf), **whole)]
    return map_pixels(
        functools.partial(_scaled, factor=SCALINGS[scaling][0]), image, *levels, bands=image.shape[-1] + 1
    )
