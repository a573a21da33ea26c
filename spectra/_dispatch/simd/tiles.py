"""The CPU driver's compiled side: moving tiles between stacks and registers.

A loaded tile is a list of lanes, one for each band, whatever the layout of the stack that it came from.
"""

import functools
import operator
from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import (
    intrinsic,
    lower_builtin,
    make_attribute_wrapper,
    models,
    register_model,
    type_callable,
)

from .compiled import helper, macro
from .lanes import WIDTH, Lanes, converted
from .memory import planes_from_rgb, prefetch_line, read, read_some, rgb_from_planes, transpose, write, write_some

RUN = 16
"""Tiles that are moved together. One at a time, bands that lie a power of two apart would thrash the cache."""

Place = tuple[Any, Any, Any]

_ALIGNMENT = WIDTH * 8
_FEWEST_TO_TRANSPOSE = 4
_CROWDING_STEP = 1 << 12  # bands that lie a multiple of so many bytes apart share few sets of the cache


class Tile(types.Type):
    """Numba's type for a list of lanes of fixed length."""

    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"{type(self).__name__}({dtype})")


class View(Tile):
    """A tile, or the first of a run, that may lie in a stack itself."""


@register_model(View)
@register_model(Tile)
class _TileModel(models.StructModel):
    def __init__(self, manager: Any, kind: Tile) -> None:
        members = {"owner": types.MemInfoPointer(types.byte), "numbers": types.CPointer(kind.dtype)}
        sizes = ["length", "band_step", "tile_step"] if isinstance(kind, View) else ["length"]  # steps are in numbers
        super().__init__(manager, kind, [*members.items(), *((name, types.intp) for name in sizes)])


make_attribute_wrapper(Tile, "numbers", "numbers")
make_attribute_wrapper(Tile, "length", "size")
make_attribute_wrapper(View, "length", "size")


@intrinsic
def _allocate(_typing: Any, length: Any, dtype: Any, tiles: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        tile = cgutils.create_struct_proxy(signature.return_type)(context, builder)
        size = builder.mul(builder.mul(values[0], values[2]), values[0].type(WIDTH * dtype.dtype.bitwidth // 8))
        tile.owner = context.nrt.meminfo_alloc_aligned(builder, size, _ALIGNMENT)
        memory = context.nrt.meminfo_data(builder, tile.owner)
        cgutils.memset(builder, memory, size, 0)
        tile.numbers = builder.bitcast(memory, tile.numbers.type)
        tile.length = values[0]
        return tile._getvalue()

    return Tile(dtype.dtype)(types.intp, dtype, types.intp), emit


@functools.partial(helper, allocates=True)
def new_tile(size: int, dtype: Any) -> Any:
    """Return a tile of `size` lanes of zeros."""
    return _allocate(size, dtype, 1)


@functools.partial(helper, allocates=True)
def new_run(size: int, dtype: Any) -> Any:
    """Return the first of `RUN` tiles in a row; `nth` gives the others."""
    return _allocate(size, dtype, RUN + (WIDTH + size - 1) // size * (size < WIDTH))


@intrinsic
def nth(_typing: Any, run: Any, index: Any) -> Any:
    """Return one tile of a run, as a view that must not outlive it."""

    def emit(context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        tile = cgutils.create_struct_proxy(run)(context, builder, value=values[0])
        tile.owner = tile.owner.type(None)
        step = tile.tile_step if isinstance(run, View) else builder.mul(tile.length, values[1].type(WIDTH))
        tile.numbers = builder.gep(tile.numbers, [builder.mul(values[1], step)])
        return tile._getvalue()

    return run(run, types.intp), emit


@type_callable(operator.getitem)
def _type_getitem(_context: Any) -> Any:
    return lambda tile, index: Lanes(tile.dtype) if isinstance(tile, Tile) else None


@type_callable(operator.setitem)
def _type_setitem(_context: Any) -> Any:
    return lambda tile, index, value: types.void if isinstance(tile, Tile) else None


def _slot(context: Any, builder: Any, kind: Tile, tile: Any, index: Any) -> Any:
    vector = context.get_value_type(Lanes(kind.dtype))
    step = builder.extract_value(tile, 3) if isinstance(kind, View) else index.type(WIDTH)
    return builder.bitcast(builder.gep(builder.extract_value(tile, 1), [builder.mul(index, step)]), vector.as_pointer())


@lower_builtin(operator.getitem, Tile, types.Integer)
def _getitem(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return builder.load(_slot(context, builder, signature.args[0], *values), align=1)


@lower_builtin(operator.setitem, Tile, types.Integer, types.Any)
def _setitem(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    kind, _, value_kind = signature.args
    lanes = converted(context, builder, values[2], value_kind, kind.dtype)
    builder.store(lanes, _slot(context, builder, kind, *values[:2]), align=1)
    return context.get_dummy_value()


@intrinsic
def _padding(_typing: Any, array: Any) -> Any:
    value = np.nan if isinstance(array.dtype, types.Float) else 0
    return array.dtype(array), lambda context, *_: context.get_constant(array.dtype, value)


@intrinsic
def _address(_typing: Any, tile: Any) -> Any:
    def emit(_context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        return builder.ptrtoint(builder.extract_value(values[0], 1), cgutils.intp_t)

    return types.intp(tile), emit


@helper
def locate(stack: np.ndarray, index: int) -> Place:
    """Return the image, row and first column of a run."""
    parts, rows = np.uintp((stack.shape[2] + RUN * WIDTH - 1) // (RUN * WIDTH)), np.uintp(stack.shape[1])
    line = np.uintp(index) // parts
    image = line // rows
    return np.intp(image), np.intp(line - image * rows), RUN * WIDTH * np.intp(np.uintp(index) - line * parts)


@helper
def _start(stack: np.ndarray, place: Place) -> Any:
    steps = stack.strides
    return np.intp(stack.ctypes.data) + place[0] * steps[0] + place[1] * steps[1] + place[2] * steps[2]


def _move(stack: np.ndarray, place: Place, run: Any, loading: np.bool_) -> int:
    image, row, column = place
    pixels, bands, size = min(RUN * WIDTH, stack.shape[2] - column), stack.shape[3], stack.itemsize
    start, pixel_step, band_step = _start(stack, place), stack.strides[2], stack.strides[3]
    whole, tiles = pixels // WIDTH, (pixels + WIDTH - 1) // WIDTH
    if pixel_step == size:
        for band in range(bands):
            for index in range(whole):
                address = start + band * band_step + index * WIDTH * size
                if loading:
                    nth(run, index)[band] = read(stack, address)
                else:
                    write(stack, address, nth(run, index)[band])
    elif band_step == size and bands >= _FEWEST_TO_TRANSPOSE:
        # Fewer bands than lanes go through a whole square, which lies behind the run.
        square, line, is_narrow = _address(nth(run, RUN)), WIDTH * size, bands < WIDTH
        for index in range(whole):
            corner, tile = start + index * WIDTH * pixel_step, _address(nth(run, index))
            for pixel in range(WIDTH if is_narrow and loading else 0):
                write(stack, square + pixel * line, read_some(stack, corner + pixel * pixel_step, bands))
            for first in range(0, bands, WIDTH):
                band = max(min(first, bands - WIDTH), 0)  # the last square overlaps its neighbour
                outside = (square, line) if is_narrow else (corner + band * size, pixel_step)
                inside = (square if is_narrow and loading else tile + band * line), line
                source, target = (outside, inside) if loading else (inside, outside)
                transpose(stack, source[0], source[1], target[0], target[1])
            for band in range(bands if is_narrow and loading else 0):
                write(stack, tile + band * line, read(stack, square + band * line))
            may_spill = pixel_step == bands * size and index + 1 < whole  # onto pixels that are still to be written
            for pixel in range(WIDTH if is_narrow and not loading else 0):
                if may_spill:
                    write(stack, corner + pixel * pixel_step, read(stack, square + pixel * line))
                else:
                    write_some(stack, corner + pixel * pixel_step, read(stack, square + pixel * line), bands)
    elif band_step == size and bands == 3 and pixel_step == 3 * size:
        for index in range(whole):
            if loading:
                planes_from_rgb(stack, start + index * WIDTH * pixel_step, _address(nth(run, index)))
            else:
                rgb_from_planes(stack, _address(nth(run, index)), start + index * WIDTH * pixel_step)
    elif pixel_step == 0 and loading:
        for index in range(whole):
            for band in range(bands):
                nth(run, index)[band] = stack[image, row, column, band]
    else:
        whole = 0
    for index in range(whole, tiles):
        tile, left = nth(run, index), column + index * WIDTH
        for band in range(bands):
            if loading:
                tile[band] = _padding(stack)
            for pixel in range(min(WIDTH, pixels - index * WIDTH)):
                if loading:
                    tile.numbers[band * WIDTH + pixel] = stack[image, row, left + pixel, band]
                else:
                    stack[image, row, left + pixel, band] = tile.numbers[band * WIDTH + pixel]
    return tiles


_move = helper(_move, inline=False)


@macro
def load(stack: np.ndarray, place: Place, run: Any) -> int:
    """Fill a run from a stack of its type, and return how many tiles it has. Lanes past the row's end get NaN."""
    return _move(stack, place, run, np.bool_(True))


@macro
def store(run: Any, stack: np.ndarray, place: Place) -> None:
    """Write a run to a stack of its type."""
    _move(stack, place, run, np.bool_(False))


@intrinsic
def _view(_typing: Any, run: Any, address: Any, band_step: Any, tile_step: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        view = cgutils.create_struct_proxy(signature.return_type)(context, builder)
        view.numbers, view.length = builder.inttoptr(values[1], view.numbers.type), builder.extract_value(values[0], 2)
        view.band_step, view.tile_step = values[2:]
        return view._getvalue()

    return View(run.dtype)(run, types.intp, types.intp, types.intp), emit


@macro
def view_of(run: Any) -> Any:
    """Return a run as a `View`."""
    return _view(run, _address(run), WIDTH, WIDTH * run.size)


@helper
def tiles_in(stack: np.ndarray, place: Place) -> int:
    """Return how many tiles a run has."""
    return min(RUN, (stack.shape[2] - place[2] + WIDTH - 1) // WIDTH)


@helper
def _is_in_place(stack: np.ndarray, place: Place) -> bool:
    """Tell whether the lanes of a run lie ready in a stack, as they do when the bands are planes."""
    is_whole = min(RUN * WIDTH, stack.shape[2] - place[2]) % WIDTH == 0
    is_crowded = stack.strides[3] % _CROWDING_STEP == 0 and stack.shape[3] > _FEWEST_TO_TRANSPOSE
    return stack.strides[2] == stack.itemsize and stack.strides[3] % stack.itemsize == 0 and is_whole and not is_crowded


@helper
def target_in(stack: np.ndarray, place: Place, run: Any) -> Any:
    """Return where to write a run: the stack itself if that saves a copy, and else `run`. Call `flush` afterwards."""
    if _is_in_place(stack, place):
        return _view(run, _start(stack, place), stack.strides[3] // stack.itemsize, WIDTH)
    return view_of(run)


@macro
def source_in(stack: np.ndarray, place: Place, run: Any) -> Any:
    """Return a run that may only be read. It is loaded into `run` only if it cannot be read where it lies."""
    if not _is_in_place(stack, place):
        load(stack, place, run)
    return target_in(stack, place, run)


@macro
def flush(run: Any, stack: np.ndarray, place: Place) -> None:
    """Finish writing to `target_in` a stack."""
    if not _is_in_place(stack, place):
        store(run, stack, place)


@helper
def store_planes(run: Any, stack: np.ndarray, place: Place) -> None:
    """Do what `store` does for a stack from `empty_planes`. This is far quicker to compile."""
    for first in range(0, min(RUN * WIDTH, stack.shape[2] - place[2]), WIDTH):
        for band in range(stack.shape[3]):
            address = _start(stack, place) + first * stack.itemsize + band * stack.strides[3]
            write_some(stack, address, nth(run, first // WIDTH)[band], min(WIDTH, stack.shape[2] - place[2] - first))


@intrinsic
def _bytes_in_lanes(_typing: Any, array: Any) -> Any:
    return types.intp(array), lambda *_: cgutils.intp_t(WIDTH * array.dtype.bitwidth // 8)


@helper
def look_ahead(stack: np.ndarray, place: Place) -> tuple[int, int, int]:
    """Return where the next run lies, for `prefetch`."""
    pixel_step, band_step, line = stack.strides[2], stack.strides[3], _bytes_in_lanes(stack)
    return (
        _start(stack, place) + RUN * WIDTH * pixel_step,
        band_step if pixel_step == stack.itemsize else RUN * line,
        line,
    )


@helper
def prefetch(ahead: tuple[int, int, int], turn: int) -> None:
    """Start reading one cache line of the next run, where `turn` is ``tile * bands + band``.

    Call it between sums, so that memory and arithmetic overlap. The lines are asked for in the order of memory.
    """
    next_run, step, line = ahead
    prefetch_line(next_run + turn // RUN * step + turn % RUN * line)


@helper
def read_ahead(stack: np.ndarray, place: Place, tile: int) -> tuple[tuple[int, int, int], int]:
    """Return what `prefetch_band` needs while a tile is worked on."""
    return look_ahead(stack, place), tile * stack.shape[3]


@helper
def prefetch_band(ahead: tuple[tuple[int, int, int], int], band: int) -> None:
    """Do a band's turn of `prefetch`."""
    prefetch(ahead[0], ahead[1] + band)
