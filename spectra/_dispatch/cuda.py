"""The CUDA driver, and the array namespace of its loops, in which each thread has one pixel.

Only this module touches ``cupyx.jit``, which is marked experimental. It compiles a narrow Python: no chained
assignments, no tuples as arguments, and one type for each variable.
"""

import contextlib
import math
import types
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import cupy
import numpy as np
from array_api_compat import array_namespace, is_torch_array
from cupyx import jit

from .arrays import Array

thread, block, threads = jit.threadIdx, jit.blockIdx, jit.blockDim
blocks, synchronise, shared_memory, atomic_add = jit.gridDim, jit.syncthreads, jit.shared_memory, jit.atomic_add
int32: Any = np.int32

_SHARED_BYTES = 48 * 1024


def _compiled(function: Callable[..., Any], **options: Any) -> Any:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "cupyx.jit.rawkernel is experimental")
        return jit.rawkernel(**options)(function)


def helper(function: Callable[..., Any]) -> Any:
    """Compile a function that only CUDA loops call."""
    return _compiled(function, device=True)


def loop(function: Callable[..., Any], *, narrow: bool) -> Any:
    """Compile a kernel on first use. In a `narrow` one and its helpers, plain numbers have 32 bits and not 64."""
    return _compiled(function, mode="cuda" if narrow else "numpy")


def launch(kernel: Any, block_count: int, block_size: int, *arguments: Any) -> None:
    """Start a kernel on the current stream."""
    kernel((block_count,), (block_size,), arguments)


def block_size_for(bytes_per_thread: int, bytes_per_block: int = 0) -> int | None:
    """Return the most threads in a block whose tiles fit shared memory, or None if even one warp's do not."""
    return next((size for size in (128, 64, 32) if size * bytes_per_thread + bytes_per_block <= _SHARED_BYTES), None)


@contextlib.contextmanager
def context_of(array: Array) -> Iterator[None]:
    """Work on an array's device, and for a tensor on torch's current stream."""
    if not is_torch_array(array):
        with array.device:
            yield
        return
    address = array_namespace(array).cuda.current_stream(array.device).cuda_stream
    stream = types.SimpleNamespace(__cuda_stream__=lambda: (0, address))  # older torch lacks this protocol
    with cupy.cuda.Device(array.device.index), cupy.cuda.Stream.from_external(stream):
        yield


def current_stream(array: Array) -> int:
    """Return the address of the stream on which work on a CuPy array would run."""
    return cupy.cuda.get_current_stream(array.device.id).ptr


from_tensor, to_device = cupy.from_dlpack, cupy.asarray


def require_device() -> None:
    """Refuse to go on without a GPU."""
    if not cupy.is_available():
        raise ValueError("device is 'cuda', but CuPy finds no GPU; check the driver with nvidia-smi, or use 'cpu'")


# The namespace. A type is named by a number of that type, since only numbers can be passed to helpers.
inf, float64 = math.inf, np.float64(0)
abs, acos, exp, floor, log, sqrt = cupy.abs, cupy.arccos, cupy.exp, cupy.floor, cupy.log, cupy.sqrt


def _where(condition: Any, chosen: Any, otherwise: Any) -> Any:
    result = chosen + otherwise  # for its type alone
    if condition:  # noqa: SIM108 - the two sides of an expression would need one type
        result = chosen
    else:
        result = otherwise
    return result


def _astype(x: Any, like: Any) -> Any:
    like = x
    return like  # noqa: RET504 - the assignment converts


def _zeros_like(x: Any) -> Any:
    x = 0
    return x  # noqa: RET504


def _any(mask: Any) -> Any:
    return mask


where, astype, zeros_like, any = helper(_where), helper(_astype), helper(_zeros_like), helper(_any)


def _clip(x: Any, low: Any, high: Any) -> Any:
    return where(x < low, low, where(x > high, high, x))


clip = helper(_clip)


def tile_walker(bands: int, block_size: int, bands_adjacent: bool) -> Any:
    """Return the helper that gives a thread the pixel and the band of a tile to move, in each of `bands` turns.

    Neighbouring threads take neighbouring addresses in the stack.
    """

    def sample(turn: int) -> tuple[int, int]:
        pixel, band = int32(thread.x), int32(turn)
        if bands_adjacent:
            flat = band * int32(block_size) + pixel
            pixel, band = flat // int32(bands), flat % int32(bands)
        return pixel, band

    return helper(sample)


def tile_mover(bands: int, block_size: int, bands_adjacent: bool, loading: bool) -> Any:
    """Return the helper by which a block moves its pixels between a stack's row and shared memory.

    In the tile, a pixel's bands begin every ``bands | 1`` numbers, an odd step, so that threads use different banks.
    """
    step, sample = bands | 1, tile_walker(bands, block_size, bands_adjacent)

    def move(row: Any, start: int, pixels: int, tile: Any) -> None:
        for turn in range(bands):
            pixel, band = sample(turn)
            if pixel < pixels:
                if loading:
                    tile[pixel * step + band] = row[start + pixel, band]
                else:
                    row[start + pixel, band] = tile[pixel * step + band]

    return helper(move)


def has_bands_adjacent(stack: Array) -> bool:
    """Tell whether a stack's bands lie closer together than its pixels."""
    return stack.strides[3] ** 2 < stack.strides[2] ** 2  # `abs` is the namespace's here


def tile_count(stack: Array, block_size: int) -> int:
    """Return the number of tiles in one of a stack's images."""
    return stack.shape[1] * -(-stack.shape[2] // block_size)
