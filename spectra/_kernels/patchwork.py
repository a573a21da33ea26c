"""The random change of each region, which follows from a key and the region's number alone, on any device."""

from typing import Any

import numpy as np
from array_api_compat import array_namespace, device

from .._dispatch.arrays import Array, cast
from .._dispatch.resident import resident
from .gathering import rows_of
from .noise_formulas import uniforms
from .subspace import Subspace

_LOWEST_ALPHA, _HIGHEST_ALPHA = -1, 2


def region_changes(
    keys: Array, strengths: Array | float, count: int, waves: np.ndarray, space: Subspace, mirrored: Any = 0
) -> Array:
    """Return (key, region, 1 + bands) float64 numbers: each region's α − 1, and then its black.

    `keys` are (key, 1, 1), and `strengths` broadcast to them. The blacks are random sums of the (wave, bands) `waves`.
    Where `mirrored` is 1, each random number lies as far on the other side of its range.
    """
    xp, drawn = array_namespace(keys), 2 + len(waves)
    places = xp.reshape(xp.arange(count * drawn, dtype=xp.int64, device=device(keys)), (count, drawn))
    numbers = xp.abs(uniforms(keys, places) - mirrored)
    alphas, sizes = _LOWEST_ALPHA + (_HIGHEST_ALPHA - _LOWEST_ALPHA) * numbers[..., :1], numbers[..., 1:2]
    blacks = (numbers[..., 2:] - 0.5) @ resident(waves, numbers)
    norms = xp.sqrt(blacks**2 @ resident(space.widths[:, None], numbers))
    return strengths * xp.concat([alphas - 1, blacks * (sizes / xp.where(norms > 0, norms, 1.0))], axis=-1)


def pixel_changes(changes: Array, regions: Array, dtype: Any) -> tuple[Array, Array]:
    """Return the α and the black of each pixel, from (region, 1 + bands) changes and (..., 1) numbers of regions."""
    xp, rows = array_namespace(regions), tuple(regions.shape[:-1])
    numbers = xp.reshape(cast(regions, xp.int64), (-1,))
    alphas, blacks = (
        xp.reshape(rows_of(cast(part, dtype), numbers), (*rows, -1)) for part in (1 + changes[:, :1], changes[:, 1:])
    )
    return alphas, blacks
