"""Lee's filter, which averages noise away where an image is flat and leaves its edges and texture alone."""

import numpy as np
from array_api_compat import array_namespace

from .._dispatch.arrays import Array
from .._dispatch.halos import Halo, without_halo
from .._dispatch.resident import resident

REACH = 2


def _local_mean(image: Array) -> Array:
    """Return the mean of the square around each pixel. No sum runs along a row, so chunks and masks stay local."""
    xp, (height, width), side = array_namespace(image), image.shape[-3:-1], 2 * REACH + 1
    image = xp.concat([image[..., :1, :, :]] * REACH + [image] + [image[..., -1:, :, :]] * REACH, axis=-3)
    image = sum(image[..., first : first + height, :, :] for first in range(side))
    image = xp.concat([image[..., :1, :]] * REACH + [image] + [image[..., -1:, :]] * REACH, axis=-2)
    return sum(image[..., first : first + width, :] for first in range(side)) / side**2


def smoothed_block(
    image: Array, *, slope: float, offset: float, ceiling: np.ndarray, halo: Halo, origin: tuple[int, int]
) -> Array:
    """Return ``m + (1 − noise / v) (x − m)``, where ``m`` and ``v`` are the local mean and variance.

    The channels share one factor, so that no colour shifts. Clipped samples and the neighbours of masks are kept.
    """
    xp, mean = array_namespace(image), _local_mean(image)
    ratios = (_local_mean(image * image) - mean * mean) / (slope * xp.abs(mean) + offset)
    ratio = sum(ratios[..., channel : channel + 1] for channel in range(image.shape[-1])) / image.shape[-1]
    smooth = image + (mean - image) / xp.where(ratio > 1, ratio, 1.0)
    return without_halo(xp.where(xp.isfinite(smooth) & (image < resident(ceiling, image)), smooth, image), halo)
