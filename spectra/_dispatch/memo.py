"""Remembering what was derived from a small table, since a call on a small cube would be mostly that."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np

Function = TypeVar("Function", bound=Callable[..., Any])

_MOST_BYTES = 1 << 16
_MOST_WAVELENGTHS = 512  # a matrix between two grids has the product of their lengths


def by_content(derive: Function) -> Function:
    """Cache a pure function of arrays and of hashable values other than tuples. Nobody may write to results."""

    @functools.lru_cache(maxsize=32)
    def remembered(*keys: Any) -> Any:
        return derive(*(np.ndarray(*key) if isinstance(key, tuple) else key for key in keys))

    @functools.wraps(derive)
    def call(*values: Any) -> Any:
        arrays = [value for value in values if isinstance(value, np.ndarray)]
        if any(value.nbytes > _MOST_BYTES or len(value) > _MOST_WAVELENGTHS for value in arrays):
            return derive(*values)
        return remembered(
            *(
                (value.shape, value.dtype, value.tobytes()) if isinstance(value, np.ndarray) else value
                for value in values
            )
        )

    return cast(Function, call)
