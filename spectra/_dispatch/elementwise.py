"""Sharing NumPy's own element-wise work among the cores."""

from collections.abc import Callable
from typing import Any

import numpy as np

from .scratch import empty_like
from .threads import in_spans

_SAMPLES_PER_SLAB = 1 << 19  # small enough to stay in the cache between a function's steps
_LONG_ROW = 1 << 12


def _with_long_rows(other: np.ndarray, data: np.ndarray) -> np.ndarray:
    """Broadcast to the data's shape. A value for each band is repeated, as NumPy is slow on rows of a few bands."""
    if other.size == data.shape[-1] > 1 and data.flags.c_contiguous and data.ndim > 1 and other.shape[-1] > 1:
        other = np.tile(other.ravel(), (data.shape[-2], 1))
    return np.broadcast_to(other, data.shape)


def in_slabs(
    function: Callable[..., Any], dtype: Any, data: np.ndarray, *others: np.ndarray, effort: int = 1, order: Any = "K"
) -> np.ndarray:
    """Return a new array like `data`, filled by ``function(data, *others, out=...)`` a slab at a time."""
    out = empty_like(data, dtype, order=order)
    if data.size < _LONG_ROW:
        function(data, *others, out=out)
        return out
    arrays = [data, *(_with_long_rows(other, data) for other in others), out]
    axis = max(range(data.ndim), key=lambda axis: abs(data.strides[axis]) * (data.shape[axis] > 1))

    def fill(first: int, last: int) -> None:
        *inputs, target = (array[(*[slice(None)] * axis, slice(first, last))] for array in arrays)
        with np.errstate(all="ignore"):
            function(*inputs, out=target)

    in_spans(fill, data.shape[axis], max(1, _SAMPLES_PER_SLAB * data.shape[axis] // (data.size * effort)))
    return out


def converted(data: np.ndarray, dtype: Any = None, order: str = "K") -> np.ndarray:
    """Return ``data.astype(dtype, order)``, always a copy."""
    return in_slabs(
        lambda part, out: np.copyto(out, part, "unsafe"), dtype, data, order=order, effort=1 + 3 * (order != "K")
    )


def packed(data: np.ndarray) -> np.ndarray:
    """Return ``np.ascontiguousarray(data)``."""
    return data if data.flags.c_contiguous else converted(data, order="C")
