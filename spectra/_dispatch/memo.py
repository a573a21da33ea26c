"""Remembering what was derived from a small table, since a call on a small cube would be mostly that."""

import functools
from collections.abc import Callable
from typing import TypeVar

import numpy as np

T = TypeVar("T")

_MOST_BYTES = 1 << 16


def by_content(derive: Callable[[np.ndarray], T]) -> Callable[[np.ndarray], T]:
    """Cache a pure function of one float64 array. Nobody may write to its results."""

    @functools.lru_cache(maxsize=32)
    def remembered(content: bytes, shape: tuple[int, ...]) -> T:
        return derive(np.frombuffer(content).reshape(shape))

    @functools.wraps(derive)
    def call(array: np.ndarray) -> T:
        return derive(array) if array.nbytes > _MOST_BYTES else remembered(array.tobytes(), array.shape)

    return call
