"""Using large arrays' memory again: between the blocks of a Dask array, and between the steps of a long job.

Fresh memory of this size comes from the system, which clears it first. That takes longer than most loops do to fill it.
"""

import contextlib
import math
import threading
import weakref
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any

import numpy as np

_CACHE_LINE = 64
_IN_USE: ContextVar[dict[str, np.ndarray] | None] = ContextVar("scratch", default=None)
_LEAST_RECYCLED, _MOST_SPARE_BYTES = 1 << 20, 1 << 28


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


class Recycler:
    """Keeps the memory of arrays that have died, for new arrays of about their size."""

    def __init__(self) -> None:
        self._spare: dict[int, np.ndarray] = {}  # no lock, since an array may die while this very thread holds one

    def __reduce__(self) -> Any:
        return Recycler, ()

    @contextlib.contextmanager
    def in_use(self) -> Iterator[None]:
        """Let `temporary` and `empty_like` draw on this memory."""
        token = _RECYCLER.set(self)
        try:
            yield
        finally:
            _RECYCLER.reset(token)

    def lend(self, size: int) -> np.ndarray:
        """Return at least so many bytes, which come back when their last view has died."""
        fitting = (key for key, spare in reversed(self._spare.copy().items()) if size <= len(spare) < 1.5 * size)
        taken = (self._spare.pop(key, None) for key in fitting)
        if (buffer := next((spare for spare in taken if spare is not None), None)) is None:
            buffer = np.empty(size, np.uint8)
        loan = np.frombuffer(buffer.data, np.uint8)  # views of this refer to it, and not past it to the buffer
        weakref.finalize(loan, _give_back, weakref.ref(self), buffer)
        return loan

    def keep(self, buffer: np.ndarray) -> None:
        """Take memory back, and let go of the oldest if there is too much."""
        self._spare[id(buffer)], total = buffer, 0
        for key, spare in reversed(self._spare.copy().items()):
            if (total := total + len(spare)) > _MOST_SPARE_BYTES:
                self._spare.pop(key, None)


_RECYCLER: ContextVar[Recycler | None] = ContextVar("recycler", default=None)


def _give_back(owner: "weakref.ref[Recycler]", buffer: np.ndarray) -> None:
    if recycler := owner():
        recycler.keep(buffer)


def _new_bytes(size: int) -> np.ndarray:
    recycler = _RECYCLER.get() if size >= _LEAST_RECYCLED else None
    return recycler.lend(size) if recycler else np.empty(size, np.uint8)


def temporary(shape: tuple[int, ...], dtype: np.dtype, purpose: str | None = None) -> np.ndarray:
    """Return an empty array that starts on a cache line. One with a `purpose` must not outlive its block."""
    size, buffers = math.prod(shape) * dtype.itemsize, _IN_USE.get()
    if buffers is None or purpose is None:
        buffers, purpose = {}, ""
    if purpose not in buffers or len(buffers[purpose]) < size + _CACHE_LINE:
        buffers[purpose] = _new_bytes(size + _CACHE_LINE)
    return buffers[purpose][-buffers[purpose].ctypes.data % _CACHE_LINE :][:size].view(dtype).reshape(shape)


def empty_like(array: np.ndarray, dtype: Any = None, *, is_aligned: bool = False, **layout: Any) -> np.ndarray:
    """Do what NumPy's function does, with any recycled memory. If asked, the array starts on a cache line."""
    plain = np.empty_like(array, dtype, **layout)
    if not (is_aligned or (_RECYCLER.get() and plain.nbytes >= _LEAST_RECYCLED and type(plain) is np.ndarray)):
        return plain
    shape, real, strides = plain.shape, plain.dtype, plain.strides
    del plain
    return np.ndarray(shape, real, temporary((math.prod(shape),), real), strides=strides)
