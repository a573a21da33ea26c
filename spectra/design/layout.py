"""Laying channels out as a mosaic."""

import functools
import itertools
import math

import numpy as np

MOST_PIXELS = 64
"""In the pattern of a mosaic that filters are designed for."""


@functools.cache
def _spread(channels: int) -> np.ndarray:
    rows = round(math.sqrt(channels)) + (channels == 2)
    shape = rows, max(rows, -(-channels // rows))
    spare = math.prod(shape) - channels
    cells = np.sort(np.r_[:channels, (channels - spare) // 2 + np.arange(spare)])
    places = np.indices(shape).reshape(2, -1).T
    apart = abs(places[:, None] - places)
    nearness = 1 / np.square(np.minimum(apart, shape - apart)).sum(axis=-1).clip(1)

    def crowding(order: np.ndarray) -> float:
        return round(float(np.vdot(nearness, 0.5 ** abs(order[:, None] - order))), 9)

    before = math.inf
    while (least := crowding(cells)) < before:
        before = least
        for first, second in itertools.combinations(range(cells.size), 2):
            swapped = cells.copy()
            swapped[[first, second]] = cells[[second, first]]
            if (found := crowding(swapped)) < least:
                cells, least = swapped, found
    return cells.reshape(shape)


def usual_pattern(order: np.ndarray) -> np.ndarray:
    """Return a nearly square mosaic for the channels that are listed in the `order` of their wavelengths.

    Spare pixels go to the middle channels, and channels of like wavelength lie far apart. Three give Bayer's pattern.
    """
    return order[_spread(len(order))]
