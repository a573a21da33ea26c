"""Convolution on the CPU by direct sums over planes, forwards and backwards, for small kernels."""

from typing import Any

import numpy as np

from .._dispatch.arrays import Array
from .._dispatch.simd import lanes
from .._dispatch.simd.compiled import helper, loop
from .._dispatch.simd.lanes import WIDTH
from .._dispatch.simd.memory import read, write
from .._dispatch.threads import in_spans
from .linear import copy_spectra, mix
from .padding import border_columns

_MOST_TAPS = 15 * 15
_LARGEST_PLANE = 1 << 20
_PRODUCTS_PER_SPAN = 1 << 23
_ROWS = 4


@helper
def _correlate(padded: np.ndarray, kernel: np.ndarray, out: np.ndarray) -> bool:
    """Fill `out`, and tell whether it is finite. Four rows slide down together, so that a tap needs one new row."""
    size, step = padded.itemsize, padded.strides[0]
    spoiled = zero = lanes.zeros_like(read(padded, np.intp(padded.ctypes.data)))
    for y in range(0, len(out), _ROWS):
        for x in range(0, out.shape[1], WIDTH):
            a = b = c = d = zero
            for across in range(kernel.shape[1]):
                top = np.intp(padded.ctypes.data) + y * step + (x + across) * size
                p, q, r = read(padded, top), read(padded, top + step), read(padded, top + 2 * step)
                for down in range(len(kernel)):
                    s, tap = read(padded, top + (down + 3) * step), kernel[down, across]
                    a, b, c, d = a + tap * p, b + tap * q, c + tap * r, d + tap * s
                    p, q, r = q, r, s
            for row, sums in enumerate((a, b, c, d)):
                write(out, np.intp(out.ctypes.data) + (y + row) * out.strides[0] + x * size, sums)
            spoiled += (a + b + c + d) * zero
    return not lanes.any(spoiled != spoiled)


def _room(height: int, width: int, kernels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return zeros for the input and the output of `_correlate`."""
    shape = -(-height // _ROWS) * _ROWS, -(-width // WIDTH) * WIDTH
    return np.zeros(np.add(shape, kernels.shape[1:]) - 1, kernels.dtype), np.zeros(shape, kernels.dtype)


@loop
def _blur_planes(
    planes: np.ndarray, out: np.ndarray, first: int, kernels: np.ndarray, rows: np.ndarray, columns: np.ndarray,
    border: np.ndarray, margin: int, lowest: float, padded: np.ndarray, sums: np.ndarray,
) -> bool:  # fmt: skip
    """Pad and blur planes into `out`, and tell whether they are finite. The first plane has the number `first`."""
    floor, is_finite = planes.dtype.type(lowest), True
    for index in range(len(planes)):
        for y in np.flatnonzero(rows >= 0):
            source, inside = planes[index, rows[y]], padded[y, margin:]
            for x in range(len(source)):
                inside[x] = floor if source[x] < floor else source[x]
            for x in border:
                padded[y, x] = inside[columns[x]]
        is_finite &= _correlate(padded, kernels[(first + index) % len(kernels)], sums)
        for row in range(out.shape[1]):
            for x in range(out.shape[2]):
                out[index, row, x] = sums[row, x]
    return is_finite


@loop
def _gradient_planes(
    planes: np.ndarray, out: np.ndarray, gradient: np.ndarray, first: int, kernels: np.ndarray, rows: np.ndarray,
    columns: np.ndarray, border: np.ndarray, margin: int, lowest: float, padded: np.ndarray, sums: np.ndarray,
) -> None:  # fmt: skip
    """Fill `out` with the gradient of `_blur_planes`, whose padding is folded back onto its sources."""
    floor = planes.dtype.type(lowest)
    for index in range(len(planes)):
        for row in range(gradient.shape[1]):
            inside = padded[row + kernels.shape[1] - 1, kernels.shape[2] - 1 :]
            for x in range(gradient.shape[2]):
                inside[x] = gradient[index, row, x]
        _correlate(padded, kernels[(first + index) % len(kernels)], sums)
        out[index] = 0
        for y in np.flatnonzero(rows >= 0):
            inside, source, target = sums[y, margin:], planes[index, rows[y]], out[index, rows[y]]
            for x in border:
                inside[columns[x]] += sums[y, x]
            for x in range(len(target)):
                target[x] += planes.dtype.type(0) if source[x] < floor else inside[x]


def _planes(cube: np.ndarray) -> np.ndarray:
    """Return a cube as C-contiguous (planes, y, x), without a copy if it lies so."""
    planes = np.moveaxis(cube, -1, -3)
    if not planes.flags.c_contiguous:
        planes, images = np.empty(planes.shape, cube.dtype), cube.reshape(-1, *cube.shape[-3:])
        copy_spectra(images, np.moveaxis(planes, -3, -1).reshape(images.shape, copy=False))
    return planes.reshape(-1, *planes.shape[-2:])


def _run(kernel: Any, arrays: list[np.ndarray], kernels: np.ndarray, size: Any, padding: dict[str, Any]) -> list[Any]:
    rows, columns, margin = padding["rows"], padding["columns"], int(padding["margins"][1])
    tables = (
        np.array(kernels, arrays[0].dtype, order="C"),
        rows,
        columns,
        border_columns(columns, margin, arrays[0].shape[2]),
    )
    lowest = 0.0 if padding["non_negative"] else -np.inf

    def some(first: int, last: int) -> Any:
        room = _room(size[0], size[1], tables[0])
        return kernel(*(array[first:last] for array in arrays), first, *tables, margin, lowest, *room)

    return in_spans(some, len(arrays[0]), -(-_PRODUCTS_PER_SPAN // (arrays[0][0].size * kernels[0].size)))


def is_small(cube: Array, psf: Array) -> bool:
    """Tell whether these loops beat the transforms, for a PSF that does not vary."""
    return (
        psf.ndim == 3
        and psf.shape[1] * psf.shape[2] <= _MOST_TAPS
        and cube.shape[-3] * cube.shape[-2] <= _LARGEST_PLANE
    )


def convolve_planes(cube: np.ndarray, psf: np.ndarray, matrix: np.ndarray | None, **padding: Any) -> np.ndarray | None:
    """Return what `convolution.convolve` would, or None if the cube has masks."""
    planes, size = _planes(cube), (len(padding["rows"]) - psf.shape[1] + 1, len(padding["columns"]) - psf.shape[2] + 1)
    out = np.empty((len(planes), *size), cube.dtype)
    if not all(_run(_blur_planes, [planes, out], psf[:, ::-1, ::-1], size, padding)):
        return None
    blurred = np.moveaxis(out.reshape(*cube.shape[:-3], -1, *size), -3, -1)
    return blurred if matrix is None else mix(blurred, matrix)


def gradient_of_planes(
    gradient: np.ndarray, cube: np.ndarray, psf: np.ndarray, matrix: np.ndarray | None, **padding: Any
) -> np.ndarray:
    """Return the gradient of the cube in `convolve_planes`."""
    planes, size = _planes(cube), (len(padding["rows"]), len(padding["columns"]))
    if matrix is not None:
        few = np.moveaxis(np.ascontiguousarray(np.moveaxis(gradient, -1, -3)), -3, -1)  # the many will lie as they do
        gradient = mix(few, matrix.T)
    _run(_gradient_planes, [planes, out := np.empty_like(planes), _planes(gradient)], psf, size, padding)
    return np.moveaxis(out.reshape(*cube.shape[:-3], -1, *out.shape[1:]), -3, -1)
