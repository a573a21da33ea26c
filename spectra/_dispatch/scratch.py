"""Large temporary arrays that the blocks of one Dask array hand on to each other.

Fresh memory of this size comes from the system, which clears it first; that is a sixth of the time of a blur.
"""

import contextlib
import math
import threading
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any

import numpy as np

_CACHE_LINE = 64
_IN_USE: ContextVar[dict[str, np.ndarray] | None] = ContextVar("scratch", default=None)


class Scratch(threading.local):
    """A set of buffers for each thread, which last as long as this object."""

    def __init__(self) -> None:
        self.buffers: dict[str, np.ndarray] = {}

    def __reduce__(self) -> Any:
        return Scratch, ()

    @contextlib.contextmanager
    def in_use(self) -> Iterator[None]:
        """Let `temporary` draw on these buffers."""
        token = _IN_USE.set(self.buffers)
        try:
            yield
        finally:
            _IN_USE.reset(token)


def temporary(shape: tuple[int, ...], dtype: np.dtype, purpose: str | None = None) -> np.ndarray:
    """Return an empty array that starts on a cache line. One with a `purpose` must not outlive its block."""
    size, buffers = math.prod(shape) * dtype.itemsize, _IN_USE.get()
    if buffers is None or purpose is None:
        buffers, purpose = {}, ""
    if purpose not in buffers or len(buffers[purpose]) < size + _CACHE_LINE:
        buffers[purpose] = np.empty(size + _CACHE_LINE, np.uint8)
    return buffers[purpose][-buffers[purpose].ctypes.data % _CACHE_LINE :][:size].view(dtype).reshape(shape)
