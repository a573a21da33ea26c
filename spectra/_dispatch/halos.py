"""Running a kernel that looks at neighbouring pixels over the blocks of a Dask array.

Dask's own `overlap` has twice the tasks, and builds every padded block in fresh memory.
"""

import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from array_api_compat import array_namespace, device, is_dask_array

from .arrays import Array
from .blocks import lazy_array, rechunked, run_kernel, with_whole_spectra
from .drivers import Kernel
from .scratch import Scratch, temporary
from .threads import single_threaded

Halo = tuple[tuple[int, int], tuple[int, int]]
"""How many rows (above, below) and columns (left, right) of a block are only its neighbours' pixels."""


def without_halo(block: Array, halo: Halo) -> Array:
    """Return the pixels of a block that are its own."""
    (above, below), (left, right) = halo
    return block[..., above : block.shape[-3] - below, left : block.shape[-2] - right, :]


def _merged(chunks: Sequence[int], least: int, multiple: int) -> tuple[int, ...]:
    """Return chunks of at least `least`, cut at multiples of `multiple`, and as near to `chunks` as may be."""
    cuts, size = [0], sum(chunks)
    for cut in itertools.accumulate(chunks):
        cut -= cut % multiple
        if min(cut - cuts[-1], size - cut) >= max(least, 1):
            cuts.append(cut)
    return tuple(after - before for before, after in itertools.pairwise([*cuts, size]))


def _facing(side: int, depth: int) -> slice:
    """Return the part that a block needs of its neighbour before (−1) or after (1) it, or of one in line (0)."""
    return slice(-depth, None) if side < 0 else slice(depth) if side else slice(None)


def _sides(at: int, count: int, depth: int, periodic: bool) -> tuple[int, ...]:
    """Return which of the blocks before, at and after one of `count` along an axis it draws on."""
    looks_out = depth > 0 and count > 1
    return tuple(side for side in (-1, 0, 1) if not side or (looks_out and (periodic or 0 <= at + side < count)))


def _strip(block: Array, rows: slice, columns: slice) -> Array:
    return block[..., rows, columns, :].copy(order="K")  # a view would keep the whole block in memory


def _joined(pieces: list[list[Array]]) -> Array:
    centre = pieces[0][0]
    if not isinstance(centre, np.ndarray):
        xp = array_namespace(centre)
        return xp.concat([xp.concat(row, axis=-2) for row in pieces], axis=-3)
    heights, widths = [row[0].shape[-3] for row in pieces], [piece.shape[-2] for piece in pieces[0]]
    shape = (*centre.shape[:-3], sum(heights), sum(widths), centre.shape[-1])
    order = np.argsort(np.abs(centre.strides))[::-1]  # the pieces' own layout, so that copying is plain
    whole = temporary(tuple(shape[axis] for axis in order), centre.dtype, "halo").transpose(np.argsort(order))
    for row, rows in zip(pieces, np.split(whole, np.cumsum(heights)[:-1], axis=-3), strict=True):
        np.concatenate(row, axis=-2, out=rows)
    return whole


def _run_with_halo(
    kernel: Kernel, scratch: Scratch, depths: Any, sides: tuple[Any, Any], origin: Any, sums: Any, *sources: Array
) -> Array:
    """Run the kernel on a block and the strips of its neighbours. Corners are cut from the strips above and below."""
    source = iter(sources)
    pieces = [
        [next(source)[..., _facing(across * bool(down), depths[1]), :] for across in sides[1]] for down in sides[0]
    ]
    halo = tuple((depth * (-1 in side), depth * (1 in side)) for depth, side in zip(depths, sides, strict=True))
    with single_threaded(), scratch.in_use():
        return run_kernel(kernel, _joined(pieces) if len(sources) > 1 else sources[0], *sums, halo=halo, origin=origin)


def map_neighbourhoods(
    kernel: Kernel,
    data: Array,
    reach: tuple[int, int],
    *,
    bands: int,
    periodic: bool = False,
    multiple: int = 1,
    sums: Sequence[Array] = (),
    is_summed: bool = False,
) -> Array:
    """Return ``kernel(data, *sums, halo=..., origin=...)``, for a kernel that looks `reach` pixels along y and x.

    The kernel returns a new array without the halo, and itself pads the sides that have none. A block's own
    pixels begin at `origin`, which is a multiple of `multiple`. `sums` are (..., 1, 1, terms), of each whole image. A
    kernel that `is_summed` returns one pixel for each block.
    """
    if not is_dask_array(data):
        return run_kernel(kernel, data, *sums, halo=((0, 0), (0, 0)), origin=(0, 0))
    from dask.task_spec import List, Task, TaskRef

    data = with_whole_spectra(data)
    chunks = [_merged(sizes, depth, multiple) for sizes, depth in zip(data.chunks[-3:-1], reach, strict=True)]
    data, counts = rechunked(data, (*data.chunks[:-3], *chunks, data.chunks[-1])), [len(sizes) for sizes in chunks]
    starts = [list(itertools.accumulate(sizes, initial=0)) for sizes in chunks]
    run, graph = functools.partial(_run_with_halo, kernel, Scratch(), reach), {}

    def source(name: str, batch: list[int], row: int, column: int, down: int, across: int) -> TaskRef:
        block = (data.name, *batch, (row + down) % counts[0], (column + across) % counts[1], 0)
        if not down and not across:
            return TaskRef(block)
        across *= not down
        key = (f"strip-{name}", *block[1:], down, across)
        graph[key] = Task(key, _strip, TaskRef(block), _facing(down, reach[0]), _facing(across, reach[1]))
        return TaskRef(key)

    def layer(name: str) -> dict[Any, Any]:
        for *batch, row, column in np.ndindex(data.numblocks[:-1]):
            sides = tuple(_sides(*along, periodic) for along in zip((row, column), counts, reach, strict=True))
            sources = (source(name, batch, row, column, *offset) for offset in itertools.product(*sides))
            key, totals = (name, *batch, row, column, 0), List(*(TaskRef((s.name, *batch, 0, 0, 0)) for s in sums))
            graph[key] = Task(key, run, sides, (starts[0][row], starts[1][column]), totals, *sources)
        return graph

    sizes = [(1,) * count for count in counts] if is_summed else chunks
    return lazy_array("neighbourhood", layer, data, (*data.chunks[:-3], *sizes, (bands,)), sums)


def _tile_sizes(data: Array, side: int, halo: int, multiple: int) -> list[tuple[int, ...]]:
    cuts = (np.linspace(0, size, -(-size // side) + 1).astype(int) for size in data.shape[-3:-1])
    return [_merged(np.diff(each).tolist(), halo, multiple) for each in cuts]


def _on_each_tile(
    kernel: Kernel, data: Array, chunks: list[tuple[int, ...]], halo: int, sums: Sequence[Array]
) -> Iterator[tuple[slice, slice, Array]]:
    """Yield the rows, the columns and the kernel's result for each tile of an eager array."""
    spans = (itertools.pairwise(itertools.accumulate(sizes, initial=0)) for sizes in chunks)
    for (top, bottom), (left, right) in itertools.product(*spans):
        above, before = min(halo, top), min(halo, left)
        below, after = min(halo, data.shape[-3] - bottom), min(halo, data.shape[-2] - right)
        tile = data[..., top - above : bottom + below, left - before : right + after, :]
        result = run_kernel(kernel, tile, *sums, halo=((above, below), (before, after)), origin=(top, left))
        yield slice(top, bottom), slice(left, right), result


def map_tiles(
    kernel: Kernel, data: Array, side: int, halo: int, *, bands: int, multiple: int, sums: Sequence[Array] = ()
) -> Array:
    """Do what `map_neighbourhoods` does, on tiles of about `side` that are the same for any array and any chunks."""
    chunks = _tile_sizes(data, side, halo, multiple)
    if is_dask_array(data) or len(chunks[0]) == len(chunks[1]) == 1:
        tiles = data.rechunk((*data.chunks[:-3], *chunks, -1)) if is_dask_array(data) else data
        return map_neighbourhoods(kernel, tiles, (halo, halo), bands=bands, multiple=multiple, sums=sums)
    out = array_namespace(data).empty((*data.shape[:-1], bands), dtype=data.dtype, device=device(data))
    for rows, columns, result in _on_each_tile(kernel, data, chunks, halo, sums):
        out[..., rows, columns, :] = result
    return out


def sum_tiles(
    kernel: Kernel, data: Array, side: int, halo: int, *, terms: int, multiple: int, sums: Sequence[Array]
) -> Array:
    """Return the (..., 1, 1, terms) total over the tiles of `map_tiles`, for a kernel that sums each to one pixel."""
    chunks = _tile_sizes(data, side, halo, multiple)
    if not is_dask_array(data):
        return sum(result for *_, result in _on_each_tile(kernel, data, chunks, halo, sums))
    tiles = data.rechunk((*data.chunks[:-3], *chunks, -1))
    parts = map_neighbourhoods(kernel, tiles, (halo, halo), bands=terms, multiple=multiple, sums=sums, is_summed=True)
    return parts.sum(axis=(-3, -2), keepdims=True)
