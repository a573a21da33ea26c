"""Which line of an image stands at a place beyond its border, and how a Fourier transform is padded."""

from typing import Any

import numpy as np
import scipy.fft
from array_api_compat import array_namespace

from .._dispatch.arrays import Array


def source_lines(places: Array, size: Any, boundary: str) -> Array:
    """Return the row or column that `numpy.pad` would put at each place, or −1 for darkness."""
    xp = array_namespace(places)
    if boundary == "wrap":
        return places % size
    if boundary == "constant":
        return xp.where((places >= 0) & (places < size), places, -1)
    if boundary == "edge":
        return xp.where(places < 0, 0, xp.where(places < size, places, size - 1))
    repeated = int(boundary == "symmetric")  # whether the outermost line appears twice
    period = 2 * (size - 1 + repeated)
    period = period + (period == 0)
    folded = places % period
    return xp.where(folded < size, folded, period - repeated - folded)


def border_columns(columns: np.ndarray, margin: int, width: int) -> np.ndarray:
    """Return the columns of the padding that repeat one of the image's."""
    border = np.r_[:margin, margin + width : len(columns)]
    return border[columns[border] >= 0]


def _as_slice(places: np.ndarray) -> slice | np.ndarray:
    """Return evenly spaced places as a slice, which is many times quicker. One that repeats a place broadcasts."""
    first, last, steps = int(places[0]), int(places[-1]), np.unique(np.diff(places))
    if len(steps) > 1:
        return places
    step = int(steps.sum()) or 1
    return slice(first, last + step if last + step >= 0 else None, step)


def border_copies(columns: np.ndarray, margin: int, width: int) -> list[tuple[Any, Any]]:
    """Return for each side the `border_columns`, and the columns of the padded row that they repeat."""
    border = border_columns(columns, margin, width)
    sides = (side for side in (border[border < margin], border[border >= margin]) if side.size)
    return [(_as_slice(side), _as_slice(margin + columns[side])) for side in sides]


def _wraps_around(sources: np.ndarray, size: int, radius: int) -> bool:
    return 2 * radius < size and np.array_equal(sources, np.arange(-radius, size + radius) % size)


def transform_padding(
    shape: tuple[int, ...], radii: tuple[int, int], rows: np.ndarray, columns: np.ndarray
) -> tuple[np.ndarray, np.ndarray] | None:
    """Lengthen the sources of a padded image to sizes that transform quickly. What is added is never seen.

    Return None if the padding repeats the image, as the transform does by itself.
    """
    if all(map(_wraps_around, (rows, columns), shape, radii)):
        return None
    rows, columns = (
        np.append(sources, [sources[-1]] * (scipy.fft.next_fast_len(len(sources), real=True) - len(sources)))
        for sources in (rows, columns)
    )
    return rows.astype(np.int64), columns.astype(np.int64)
