"""Running an eager kernel over the blocks of a Dask array, or at once on any other array.

Arrays are (..., y, x, bands). Nothing here computes a Dask array.
"""

import contextlib
import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from array_api_compat import is_cupy_array, is_dask_array, is_torch_array

from .arrays import Array, beside
from .drivers import Kernel, explaining_exhaustion
from .threads import single_threaded

_LARGE_BYTES = 1 << 27


def constant_for(values: np.ndarray, data: Array) -> Array:
    """Return small host `values` in the library, device and type in which kernels will meet `data`."""
    return beside(values, data._meta if is_dask_array(data) else data)


def in_one_library(first: Array, second: Array) -> tuple[Array, Array]:
    """Return two arrays of one shape with a NumPy one moved to the other's library, and an eager one made lazy."""
    if is_dask_array(first) != is_dask_array(second):
        import dask.array as da

        if is_torch_array(first) or is_torch_array(second):
            raise TypeError("one array is a tensor and the other a Dask array; compute that, or pass tensor.numpy()")
        chunks = (first if is_dask_array(first) else second).chunks
        first, second = (
            array if is_dask_array(array) else da.from_array(array, chunks, name=False) for array in (first, second)
        )
    elif isinstance(first, np.ndarray) and not isinstance(second, np.ndarray):
        first = beside(first, second)
    elif isinstance(second, np.ndarray) and not isinstance(first, np.ndarray):
        second = beside(second, first)
    return first, second


def _run_block(kernel: Kernel, context: Callable[[Any], dict[str, Any]], *blocks: Array, block_id: Any = None) -> Array:
    with single_threaded():
        return run_kernel(kernel, *blocks, **context(block_id))


def run_kernel(kernel: Kernel, data: Array, *others: Array, **options: Any) -> Array:
    """Call a kernel on an eager array."""
    with data.device if is_cupy_array(data) else contextlib.nullcontext(), explaining_exhaustion(data):
        return kernel(data, *others, **options)


def _nothing(_block_id: tuple[int, ...]) -> dict[str, Any]:
    return {}


def _origin(starts: list[list[int]], block_id: tuple[int, ...]) -> dict[str, Any]:
    return {"origin": tuple(axis[index] for axis, index in zip(starts, block_id, strict=True))}


def _map_blocks(kernel: Kernel, context: Any, arrays: Sequence[Array], chunks: Any, dtype: Any = None) -> Array:
    import dask.array as da

    meta = arrays[0]._meta if dtype is None else arrays[0]._meta.astype(dtype)
    token = getattr(kernel, "func", kernel).__name__.strip("_")
    return da.map_blocks(functools.partial(_run_block, kernel, context), *arrays, chunks=chunks, meta=meta, token=token)


def with_whole_spectra(data: Array) -> Array:
    """Put all bands in one chunk, with fewer pixels if that would make it large, and drop empty chunks."""
    chunks: list[Any] = [tuple(filter(None, sizes)) for sizes in data.chunks[:-1]]
    if len(data.chunks[-1]) > 1 and math.prod(data.chunksize[:-1]) * data.shape[-1] * data.itemsize > _LARGE_BYTES:
        chunks = ["auto"] * len(chunks)
    return data.rechunk((*chunks, -1), block_size_limit=_LARGE_BYTES // 4)


def second_reading(data: Array) -> Array:
    """Return a copy of a large lazy array that shares no task with it.

    What waits for a sum over the whole image would otherwise keep every chunk in memory until the sum is done.
    """
    if not is_dask_array(data) or data.nbytes < _LARGE_BYTES // 4:
        return data
    import dask
    import dask.array as da
    from dask._task_spec import convert_legacy_graph
    from dask.task_spec import DataNode

    # Dask's own `clone` misses the references inside tasks of its newer kind.
    (fused,) = dask.optimize(data)
    graph = dict(fused.dask)
    tasks = convert_legacy_graph(graph)
    # What is in memory already, here or on a cluster, keeps its name.
    names = {
        key: f"again-{key}" if isinstance(key, str) else (f"again-{key[0]}", *key[1:])
        for key, task in tasks.items()
        if not isinstance(task, DataNode) and not hasattr(graph[key], "client")
    }
    again = {key: task for key, task in graph.items() if key not in names}
    again |= {new: tasks[key].substitute(names, key=new) for key, new in names.items()}
    return da.Array(again, f"again-{fused.name}", fused.chunks, meta=fused._meta)


def _chunked_alike(data: Array, others: Sequence[Array]) -> list[Array]:
    """Put all bands in one chunk, and give arrays that broadcast to `data` its chunks."""
    import dask.array as da

    data = with_whole_spectra(data)

    def alike(other: Array) -> Array:
        chunks = [mine if size == sum(mine) else -1 for size, mine in zip(other.shape, data.chunks, strict=True)]
        return (other if is_dask_array(other) else da.from_array(other)).rechunk(chunks)

    return [data, *map(alike, others)]


def map_pixels(kernel: Kernel, data: Array, *others: Array, bands: int | None = None, placed: bool = False) -> Array:
    """Return ``kernel(data, *others)``, for a kernel that treats each pixel alone.

    The result has `bands` bands, by default as many as `data`. A `placed` kernel is also told its block's `origin`.
    """
    if not is_dask_array(data):
        return run_kernel(kernel, data, *others, **({"origin": (0,) * data.ndim} if placed else {}))
    arrays = _chunked_alike(data, others)
    chunks = arrays[0].chunks
    context = (
        functools.partial(_origin, [[0, *itertools.accumulate(sizes)] for sizes in chunks]) if placed else _nothing
    )
    return _map_blocks(kernel, context, arrays, (*chunks[:-1], (bands or data.shape[-1],)))


def _keeping_pixel_axes(kernel: Kernel, *blocks: Array) -> Array:
    return kernel(*blocks)[..., None, None, :]


def sum_images(kernel: Kernel, data: Array, *others: Array, totals: int) -> Array:
    """Return ``kernel(data, *others)``, for a kernel that returns float64 sums (..., totals) over y and x."""
    if not is_dask_array(data):
        return run_kernel(kernel, data, *others)
    arrays = _chunked_alike(data, others)
    *batch, rows, columns, _ = arrays[0].chunks
    chunks = (*batch, (1,) * len(rows), (1,) * len(columns), (totals,))
    parts = _map_blocks(functools.partial(_keeping_pixel_axes, kernel), _nothing, arrays, chunks, np.float64)
    # Running sums make Dask sweep the image a line of chunks at a time, along its shorter side. After a blur, chunks
    # wait for their neighbours, and with a tree of sums about twice as many would be waiting.
    parts = parts.swapaxes(-3, -2) if len(columns) > len(rows) else parts
    return parts.cumsum(axis=-2)[..., -1, :].cumsum(axis=-2)[..., -1, :]
