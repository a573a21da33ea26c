"""Running an eager kernel over the blocks of a Dask array, or at once on any other array.

Arrays are (..., y, x, bands). Nothing here computes a Dask array.
"""

import contextlib
import functools
import itertools
import math
import operator
import uuid
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from array_api_compat import is_cupy_array, is_dask_array, is_torch_array

from .arrays import Array, asarray_like, meta_of
from .drivers import Kernel, explaining_exhaustion
from .resident import resident
from .threads import single_threaded
from .upstream import as_dask_tasks

_LARGE_BYTES = 1 << 27


def constant_for(values: Array, data: Array) -> Array:
    """Return eager `values` in the library, device and type in which kernels will meet `data`."""
    return resident(values, meta_of(data) if is_dask_array(data) else data)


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
        first = asarray_like(first, second)
    elif isinstance(second, np.ndarray) and not isinstance(first, np.ndarray):
        second = asarray_like(second, first)
    return first, second


def run_kernel(kernel: Kernel, data: Array, *others: Array, **options: Any) -> Array:
    """Call a kernel on an eager array."""
    with data.device if is_cupy_array(data) else contextlib.nullcontext(), explaining_exhaustion(data):
        return kernel(data, *others, **options)


def _random_name(label: str) -> str:
    """Return a name for tasks. Dask would hash the kernel's tables, which takes longer than a small block does."""
    return f"{label}-{uuid.uuid4().hex}"


def lazy_array(
    label: str, tasks_named: Callable[[str], Any], source: Array, chunks: Any, others: Sequence[Array] = ()
) -> Array:
    """Return a Dask array like `source`, from a function that gives its tasks under the name that it is told."""
    import dask.array as da
    from dask.highlevelgraph import HighLevelGraph

    name = _random_name(label)
    return da.Array(
        HighLevelGraph.from_collections(name, tasks_named(name), [source, *others]), name, chunks, meta=meta_of(source)
    )


def _run_block(kernel: Kernel, *blocks: Any, **options: Any) -> Array:
    with single_threaded():
        return run_kernel(kernel, *blocks, **options)


def _run_placed(*blocks: Any, run: Kernel, origin_of: Callable[..., Any], block_id: tuple[int, ...] = ()) -> Array:
    return run(*blocks, origin=origin_of(block_id))


def _origin(starts: list[list[int]], block_id: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(axis[index] for axis, index in zip(starts, block_id, strict=True))


def _map_blocks(kernel: Kernel, arrays: Sequence[Array], chunks: Any, dtype: Any = None, placed: bool = False) -> Array:
    import dask.array as da

    first, run, axes = arrays[0], functools.partial(_run_block, kernel), tuple(range(len(chunks)))
    name = _random_name(getattr(kernel, "func", kernel).__name__.strip("_"))
    meta = meta_of(first).astype(dtype or first.dtype)
    if placed:
        origin_of = functools.partial(_origin, [[0, *itertools.accumulate(sizes)] for sizes in first.chunks])
        return da.map_blocks(_run_placed, *arrays, run=run, origin_of=origin_of, name=name, chunks=chunks, meta=meta)
    # This takes half as long as `map_blocks`.
    sources = itertools.chain(*((array, axes if is_dask_array(array) else None) for array in arrays))
    sizes = dict(enumerate(chunks))
    return da.blockwise(run, axes, *sources, name=name, adjust_chunks=sizes, align_arrays=False, meta=meta)


def rechunked(data: Array, chunks: tuple[tuple[int, ...], ...]) -> Array:
    """Rechunk, skipping Dask's slow check when the chunks already match."""
    return data if data.chunks == chunks else data.rechunk(chunks)


def with_whole_spectra(data: Array) -> Array:
    """Put all bands in one chunk, with fewer pixels if that would make it large, and drop empty chunks."""
    if len(data.chunks[-1]) > 1 and math.prod(data.chunksize[:-1]) * data.shape[-1] * data.itemsize > _LARGE_BYTES:
        return data.rechunk((*["auto"] * (data.ndim - 1), -1), block_size_limit=_LARGE_BYTES // 4)
    return rechunked(data, (*(tuple(filter(None, sizes)) for sizes in data.chunks[:-1]), data.shape[-1:]))


def with_whole_images(data: Array) -> Array:
    """Put each of some small images in one chunk."""
    return data.rechunk({-3: -1, -2: -1, -1: -1}) if is_dask_array(data) else data


def clone_graph(data: Array) -> Array:
    """Return a copy of a large lazy array that shares no task with it.

    What waits for a sum over the whole image would otherwise keep every chunk in memory until the sum is done.
    """
    if not is_dask_array(data) or data.nbytes < _LARGE_BYTES // 4:
        return data
    import dask
    import dask.array as da
    from dask.task_spec import Alias, DataNode

    # Dask's own `clone` misses the references inside tasks of its newer kind.
    (fused,) = dask.optimize(data)
    graph = dict(fused.dask)
    tasks = as_dask_tasks(graph)
    # What is in memory already, here or on a cluster, keeps its name.
    names = {
        key: f"again-{key}" if isinstance(key, str) else (f"again-{key[0]}", *key[1:])
        for key, task in tasks.items()
        if not isinstance(task, DataNode) and not hasattr(graph[key], "client")
    }
    again = {key: task for key, task in graph.items() if key not in names}
    again |= {new: tasks[key].substitute(names, key=new) for key, new in names.items()}
    name = f"again-{fused.name}"
    for key in dask.core.flatten(fused.__dask_keys__()):  # the array's own chunks may be such
        again.setdefault(new := (name, *key[1:]), Alias(new, key))
    return da.Array(again, name, fused.chunks, meta=meta_of(fused))


def _chunked_alike(data: Array, others: Sequence[Array]) -> list[Array]:
    """Put all bands in one chunk, and give `data`'s chunks to arrays that broadcast to it and vary over its pixels."""
    import dask.array as da

    data = with_whole_spectra(data)

    def alike(other: Array) -> Array:
        chunks = tuple(
            mine if size == sum(mine) else (size,) for size, mine in zip(other.shape, data.chunks, strict=True)
        )
        if is_dask_array(other):
            return rechunked(other, chunks)
        return other if math.prod(other.shape[:-1]) == 1 else da.from_array(other, chunks, name=False)

    return [data, *map(alike, others)]


def map_pixels(
    kernel: Kernel, data: Array, *others: Array, bands: int | None = None, placed: bool = False, dtype: Any = None
) -> Array:
    """Return ``kernel(data, *others)``, for a kernel that treats each pixel alone.

    The result has `bands` and `dtype`, by default those of `data`. A `placed` kernel is told its block's `origin`.
    """
    if not is_dask_array(data):
        return run_kernel(kernel, data, *others, **({"origin": (0,) * data.ndim} if placed else {}))
    arrays = _chunked_alike(data, others)
    return _map_blocks(kernel, arrays, (*arrays[0].chunks[:-1], (bands or data.shape[-1],)), dtype, placed)


def _part(blocks: list[Array], index: int) -> Array:
    return blocks[0][..., index]


def unstacked(data: Array) -> list[Array]:
    """Return the parts along the last axis, which has one chunk."""
    if not is_dask_array(data):
        return [data[..., index] for index in range(data.shape[-1])]
    import dask.array as da

    axes = tuple(range(data.ndim))  # slicing would take twice as long
    part = functools.partial(da.blockwise, _part, axes[:-1], data, axes, align_arrays=False, meta=meta_of(data))
    return [part(index, None, name=_random_name("part")) for index in range(data.shape[-1])]


def _total(*parts: Array) -> Array:
    return functools.reduce(operator.add, parts)


def sum_images(kernel: Kernel, data: Array, *others: Array, totals: int) -> Array:
    """Return ``kernel(data, *others)``, for a kernel that returns float64 sums (..., totals) over y and x."""
    if not is_dask_array(data):
        return run_kernel(kernel, data, *others)
    from dask.task_spec import Task, TaskRef

    arrays = _chunked_alike(data, others)
    *batch, rows, columns = arrays[0].numblocks[:-1]
    parts = _map_blocks(kernel, arrays, (*arrays[0].chunks[:-3], (1,) * rows, (1,) * columns, (totals,)), np.float64)
    # A running sum makes Dask sweep the image a line of chunks at a time, along its shorter side. After a blur, chunks
    # wait for their neighbours, and with a tree of sums about twice as many would be waiting.
    places = list(np.ndindex(rows, columns))
    places = sorted(places, key=operator.itemgetter(1)) if columns > rows else places

    def layer(name: str) -> dict[Any, Any]:
        tasks = {}
        for image in np.ndindex(*batch):
            so_far: list[Any] = []
            for place in places:
                key = (name, *image, 0) if place == places[-1] else (f"running-{name}", *image, *place)
                tasks[key] = Task(key, _total, *so_far, TaskRef((parts.name, *image, *place, 0)))
                so_far = [TaskRef(key)]
        return tasks

    return lazy_array("sum", layer, parts, (*parts.chunks[:-3], (totals,)))
