"""Convolution on the CPU by direct sums, which for small kernels beat any transform. Lanes hold a pixel's bands."""

from typing import Any

import numpy as np

from .._dispatch.arrays import Array
from .._dispatch.drivers import accelerated
from .._dispatch.simd import lanes
from .._dispatch.simd.compiled import helper, loop
from .._dispatch.simd.lanes import WIDTH
from .._dispatch.simd.memory import read, read_some, write_some
from .._dispatch.simd.tiles import new_tile
from .._dispatch.threads import in_spans
from .linear import copy_spectra, mix

_MOST_TAPS = 170
"""For each band, with lanes that stay empty counted."""
_PRODUCTS_PER_SPAN = 1 << 22
_PIXELS = 4


@helper
def _samples(image: np.ndarray, line: int, offset: int, count: int, lowest: Any) -> Any:
    values = read_some(image, line + offset, count if offset >= 0 else 0)
    return lanes.where(values < lowest, lowest, values)


@helper
def _four_sums(
    image: np.ndarray, start: int, rows: Any, columns: Any, taps: Any, first: int, size: Any, count: int, lowest: Any
) -> Any:
    """Return the sums of four neighbouring pixels, which slide over a row together so that a tap needs one new one."""
    a = b = c = d = lanes.zeros_like(taps[0])
    for down in range(size[0]):
        if rows[down] < 0:
            continue
        line = start + rows[down]
        p, q = _samples(image, line, columns[0], count, lowest), _samples(image, line, columns[1], count, lowest)
        r = _samples(image, line, columns[2], count, lowest)
        for across in range(size[1]):
            s, tap = _samples(image, line, columns[across + 3], count, lowest), taps[first + down * size[1] + across]
            a, b, c, d = a + tap * p, b + tap * q, c + tap * r, d + tap * s
            p, q, r = q, r, s
    return a, b, c, d


@loop
def _convolve_rows(
    first: int,
    last: int,
    image: np.ndarray,
    out: np.ndarray,
    rows: np.ndarray,
    columns: np.ndarray,
    kernels: np.ndarray,
    row_shares: np.ndarray,
    column_shares: np.ndarray,
    lowest: float,
) -> bool:
    """Fill some lines of the images in `out`, and tell whether they are finite.

    `rows` and `columns` are the byte offsets of the padded image, or negative for zeros. `kernels` is (row of the
    field, column of the field, group of bands, y, x, lane), turned so that it correlates.
    """
    (_, height, width, bands), (_, nodes, groups) = out.shape, kernels.shape[:3]
    size, floor, line = kernels.shape[3:5], out.dtype.type(lowest), WIDTH * out.itemsize
    taps = new_tile(nodes * groups * size[0] * size[1], out.dtype)
    spoiled = lanes.zeros_like(taps[0])
    for index in range(first, last):
        picture, y = divmod(index, height)
        for tap in range(taps.size if index == first or len(kernels) > 1 else 0):
            taps[tap] = 0
            for node in range(len(kernels)):
                address = np.intp(kernels.ctypes.data) + node * kernels.strides[0] + tap * line
                taps[tap] += row_shares[node, y] * read(kernels, address)
        source = np.intp(image.ctypes.data) + picture * image.strides[0]
        for x in range(0, width, _PIXELS):
            target = np.intp(out.ctypes.data) + index * out.strides[1] + x * out.strides[2]
            for group in range(groups):
                count = bands - group * WIDTH
                a = b = c = d = lanes.zeros_like(spoiled)
                for node in range(nodes):
                    w = column_shares[node, x : x + _PIXELS]
                    if w[0] or w[1] or w[2] or w[3]:
                        own = (node * groups + group) * size[0] * size[1]
                        sums = _four_sums(
                            image, source + group * line, rows[y:], columns[x:], taps, own, size, count, floor
                        )
                        a, b, c, d = a + w[0] * sums[0], b + w[1] * sums[1], c + w[2] * sums[2], d + w[3] * sums[3]
                results = a, b, c, d
                for pixel in range(min(_PIXELS, width - x)):
                    write_some(out, target + pixel * out.strides[2] + group * line, results[pixel], count)
                spoiled += (a + b + c + d) * out.dtype.type(0)
    return not lanes.any(spoiled != spoiled)


def _on_cpu(
    cube: np.ndarray,
    psf: np.ndarray,
    matrix: np.ndarray | None,
    *,
    rows: np.ndarray,
    columns: np.ndarray,
    shares: list[np.ndarray],
    non_negative: bool,
) -> np.ndarray | None:
    (bands, *sides), real = psf.shape[-3:], cube.dtype
    groups = -(-bands // WIDTH)
    if sides[0] * sides[1] * groups * WIDTH > _MOST_TAPS * bands:
        return None
    size = len(rows) - sides[0] + 1, len(columns) - sides[1] + 1
    images = cube.reshape(-1, *cube.shape[-3:])
    if images.strides[-1] != real.itemsize or min(images.strides[1:]) < 0:
        copy_spectra(images, images := np.empty(images.shape, real))
    kernels = np.zeros((*(psf.shape[:-3] or (1, 1)), *sides, groups * WIDTH), real)
    kernels[..., :bands] = np.moveaxis(psf[..., ::-1, ::-1], -3, -1)
    kernels = np.ascontiguousarray(np.moveaxis(kernels.reshape(*kernels.shape[:-1], groups, WIDTH), -2, 2))
    down, across = shares or [np.ones((1, side)) for side in size]
    across = np.hstack([across, np.zeros((len(across), _PIXELS))])
    offsets = np.where(rows < 0, -1, rows * images.strides[1]), np.where(columns < 0, -1, columns * images.strides[2])
    tables = (
        offsets[0],
        np.append(offsets[1], [-1] * _PIXELS),
        kernels,
        down.astype(real, "C"),
        across.astype(real, "C"),
    )
    out, lowest = np.empty((len(images), *size, bands), real), 0.0 if non_negative else -np.inf
    span = -(-_PRODUCTS_PER_SPAN // (size[1] * bands * (8 + sides[0] * sides[1] // 4) * 2))
    if not all(in_spans(lambda i, j: _convolve_rows(i, j, images, out, *tables, lowest), len(images) * size[0], span)):
        return None
    out = out.reshape(*cube.shape[:-3], *out.shape[1:])
    return out if matrix is None else mix(out, matrix)


@accelerated(_on_cpu)
def convolve_directly(cube: Array, psf: Array, matrix: Array | None, **padding: Any) -> Array | None:
    """Return what `convolution.convolve` would, over any field; or None if that is faster, or the cube has masks."""
    return None
