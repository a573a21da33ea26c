"""Keeping tables on a device between calls. Uploading one makes the host wait until the GPU has caught up."""

import collections
import contextlib
import math
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np
from array_api_compat import array_namespace, device, is_cupy_array, is_torch_array

from .arrays import Array, asarray_like, is_on_gpu, is_traced, namespace_of

_MOST_ARRAYS = 256
_LARGEST_TABLE = 1 << 18  # bytes


def _place_of(array: Array) -> Any:
    """Return what two arrays must share for one to be used with the other. Work on another stream may not be done."""
    if is_torch_array(array):
        torch = array_namespace(array)
        stream = torch.cuda.current_stream(array.device).cuda_stream if array.is_cuda else None
        return type(array), array.device, stream, torch.is_inference_mode_enabled()
    if is_cupy_array(array):
        from . import cuda

        return type(array), array.device.id, cuda.current_stream(array)
    return type(array), str(device(array))


class Residents:
    """The arrays that were used last, up to a total number of values. Nobody may write to them."""

    def __init__(self, most_values: int) -> None:
        self._most_values = most_values
        self._arrays = collections.OrderedDict[Hashable, Array]()

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._most_values,)  # a copy, as for another process, begins empty

    def get(self, key: Hashable, like: Array, make: Callable[[], Array]) -> Array:
        """Return the array of this key on the device of `like`, and make it if it is not there."""
        key = key, _place_of(like)
        if (found := self._arrays.get(key)) is None:
            found = make()
            if math.prod(found.shape) <= self._most_values:
                self._arrays[key] = found
                self._trim()
        with contextlib.suppress(KeyError):  # it was too large, or another thread has dropped it
            self._arrays.move_to_end(key)
        return found

    def _trim(self) -> None:
        total = 0
        for count, (key, array) in enumerate(reversed(list(self._arrays.items()))):
            total += math.prod(array.shape)
            if total > self._most_values or count >= _MOST_ARRAYS:
                self._arrays.pop(key, None)


TABLES = Residents(1 << 22)


def resident(table: Any, array: Array, dtype: Any = None) -> Array:
    """Do what `asarray_like` does, but upload a small NumPy table to a GPU only once. The result is read-only."""
    if is_traced(array):
        return namespace_of(array).as_tensor(table, dtype=dtype or array.dtype, device=array.device)
    if not isinstance(table, np.ndarray) or table.nbytes > _LARGEST_TABLE or not is_on_gpu(array):
        return asarray_like(table, array, dtype)
    key = table.shape, table.dtype, table.tobytes(), array.dtype if dtype is None else dtype
    return TABLES.get(key, array, lambda: asarray_like(np.array(table, order="C"), array, dtype))
