"""Convolution on the CPU: Fourier transforms along x, and direct sums along y.

Beside a two-dimensional transform this halves the FFTs, needs no transfer functions the size of the image,
and lets a band pay only for those rows of its own kernel that are not zero.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.fft
import scipy.fftpack

from .._dispatch.resident import Residents
from .._dispatch.scratch import empty_like, temporary
from .._dispatch.simd import lanes
from .._dispatch.simd.compiled import helper, loop
from .._dispatch.simd.lanes import WIDTH
from .._dispatch.simd.memory import prefetch_line, read, write
from .._dispatch.simd.tiling import tiled
from .._dispatch.threads import in_spans
from .linear import copy_spectra, mix_runs, spectra_gradient
from .padding import border_columns, border_copies

_ROWS_AT_ONCE = 4
_FEW_BANDS = 6  # one in so many
_SAMPLES_PER_STRIP = 1 << 19


@helper
def _add_to(out: np.ndarray, address: int, weight: float, values: Any) -> None:
    write(out, address, read(out, address) + weight * values)


@loop
def _convolve_columns(
    spectra: np.ndarray,
    rows: np.ndarray,
    taps: np.ndarray,
    extents: np.ndarray,
    spans: np.ndarray,
    weights: np.ndarray,
    shares: np.ndarray,
    targets: np.ndarray,
    out: np.ndarray,
) -> None:
    """Convolve transformed rows along y and add each band, weighted, to the channels in `out`.

    `spectra` is (band, row, frequency), `taps` (tap, frequency) and `out` (channel, row, frequency), with complex
    numbers as pairs of reals. `rows` holds the byte offset of each padded row in a band, and `extents` each band's
    first padded row and number of taps. An empty `weights` keeps the bands apart. `shares` weights each row,
    and `targets` holds the byte offset in a channel at which it is added. Each band makes the rows of its
    span, and up to three more.
    """
    line, step, band_taps = WIDTH * spectra.itemsize, taps.strides[0], np.intp(taps.ctypes.data)
    for band in range(len(spectra)):
        top, count = extents[band, 0], extents[band, 1]
        for offset in range(0, step, line):
            column = np.intp(spectra.ctypes.data) + band * spectra.strides[0] + offset
            for y in range(spans[band, 0], spans[band, 1], _ROWS_AT_ONCE):
                if not (shares[y] or shares[y + 1] or shares[y + 2] or shares[y + 3]):
                    continue
                # Four rows of output slide over the input together, so each tap needs one new row.
                x0, x1 = read(spectra, column + rows[y + top]), read(spectra, column + rows[y + top + 1])
                x2 = read(spectra, column + rows[y + top + 2])
                a0 = a1 = a2 = a3 = b0 = b1 = b2 = b3 = lanes.zeros_like(x0)
                for tap in range(count):
                    address = column + rows[np.uintp(y + top + 3 + tap)]
                    prefetch_line(address + 2 * line)
                    x3, factor = read(spectra, address), read(taps, band_taps + tap * step + offset)
                    real, imaginary = lanes.real_parts(factor), lanes.imaginary_parts(factor)
                    a0, a1, a2, a3 = a0 + real * x0, a1 + real * x1, a2 + real * x2, a3 + real * x3
                    b0, b1, b2, b3 = (
                        b0 + imaginary * x0,
                        b1 + imaginary * x1,
                        b2 + imaginary * x2,
                        b3 + imaginary * x3,
                    )
                    x0, x1, x2 = x1, x2, x3
                sums = (
                    a0 + lanes.times_i(b0),
                    a1 + lanes.times_i(b1),
                    a2 + lanes.times_i(b2),
                    a3 + lanes.times_i(b3),
                )
                for channel in range(len(out)) if weights.size else range(band, band + 1):
                    weight = weights[band, channel] if weights.size else out.dtype.type(1)
                    corner = np.intp(out.ctypes.data) + channel * out.strides[0] + offset
                    for row in range(_ROWS_AT_ONCE):
                        _add_to(out, corner + targets[y + row], weight * shares[y + row], sums[row])
        band_taps += count * step


def _stored_width(length: int) -> int:
    """Return the reals in a transformed row: an odd number of lanes, which spreads a column over the cache."""
    return (-(-(length + 2) // WIDTH) | 1) * WIDTH


def _room_for_rows(spectra: np.ndarray, length: int) -> np.ndarray:
    """Return where in some stored rows to put the samples for `_transform_in_place`."""
    return spectra[..., 1 : 1 + length]


def _transform_in_place(spectra: np.ndarray, length: int) -> None:
    """Transform rows where they lie. FFTPACK's order lacks only the first and last imaginary parts, which are zero."""
    transformed = scipy.fftpack.rfft(rows := _room_for_rows(spectra, length), overwrite_x=True)
    if not np.may_share_memory(transformed, rows):  # SciPy does not promise to work in place
        rows[...] = transformed
    spectra[..., 0] = spectra[..., 1]
    spectra[..., 1] = spectra[..., 1 + length :] = 0


def _extents(psf: np.ndarray) -> np.ndarray:
    """Return the first of each kernel's rows that is not empty, from last to first, and their number."""
    used = (np.einsum("byx,byx->by", psf, psf) > 0)[:, ::-1]
    used[:, psf.shape[1] // 2] = True  # so that a NaN always shows in its own row
    first = used.argmax(axis=1)
    return np.stack([first, psf.shape[1] - used[:, ::-1].argmax(axis=1) - first], axis=1)


def _taps(psf: np.ndarray, extents: np.ndarray, length: int, dtype: np.dtype) -> np.ndarray:
    """Transform the rows of each kernel that lie within its extent."""
    rows = np.concatenate([kernel[::-1][top : top + count] for kernel, (top, count) in zip(psf, extents, strict=True)])
    taps = temporary((len(rows), _stored_width(length)), dtype)
    taps.fill(0)
    _room_for_rows(taps, length)[:, : psf.shape[2]] = rows
    in_spans(lambda i, j: _transform_in_place(taps[i:j], length), len(taps), -(-_SAMPLES_PER_STRIP // length))
    return taps


def _transform_rows(
    image: np.ndarray,
    columns: np.ndarray,
    margin: int,
    length: int,
    non_negative: bool,
    needed: np.ndarray,
    spectra: np.ndarray,
) -> None:
    """Pad each row of a (y, x, band) image and transform it into `spectra`, where (band, row) is `needed`."""
    height, width, bands = image.shape
    copies, has_darkness = border_copies(columns, margin, width), (columns < 0).any()

    def transform(first: int, last: int) -> None:
        wanted = needed[:, first:last].any(axis=1)
        edges = (0, bands) if wanted.all() else np.flatnonzero(np.diff(wanted, prepend=False, append=False))
        for begin, end in zip(edges[::2], edges[1::2], strict=True):
            padded = _room_for_rows(stored := spectra[begin:end, first:last], length)
            inside = padded[..., margin : margin + width].transpose(1, 2, 0)
            copy_spectra(image[first:last, :, begin:end], inside, non_negative=non_negative)
            if has_darkness:
                padded[..., :margin] = padded[..., margin + width :] = 0
            for target, source in copies:
                padded[..., target] = padded[..., source]
            padded[..., len(columns) :] = 0
            _transform_in_place(stored, length)

    # The rows of a halo that only a few bands reach are strips of their own.
    busy = np.flatnonzero(needed[:, :height].sum(axis=0) > bands // _FEW_BANDS)
    top, bottom = (int(busy[0]), int(busy[-1]) + 1) if busy.size else (0, height)
    cuts = sorted({0, *range(top, bottom, -(-_SAMPLES_PER_STRIP // (bands * length))), bottom, height})
    in_spans(lambda index, _: transform(cuts[index], cuts[index + 1]), len(cuts) - 1, 1)


def _transform_length(columns: np.ndarray) -> int:
    return 16 * scipy.fft.next_fast_len(-(-len(columns) // 16), real=True)  # even factors are the fastest


def _taps_by_node(
    psf: np.ndarray, shares: np.ndarray, length: int, cube: np.ndarray, kept: Residents
) -> dict[int, Any]:
    """Return the taps and the extents of each node that has a share. Its memory tells it from the others."""

    def of_node(index: int, _: int) -> tuple[np.ndarray, np.ndarray]:
        kernels = psf[nodes[index]]
        key = kernels.ctypes.data, kernels.shape, kernels.strides
        extents = kept.get((_extents, *key), cube, lambda: _extents(kernels))
        taps = kept.get((_taps, *key, length, cube.dtype), cube, lambda: _taps(kernels, extents, length, cube.dtype))
        return taps, extents

    nodes = np.flatnonzero(shares.any(axis=1)).tolist()
    return dict(zip(nodes, in_spans(of_node, len(nodes), 1), strict=True))


def _for_each_image(work: Callable[[Any, np.ndarray], None], cube: np.ndarray, stored: int) -> None:
    """Call ``work(index, room)``, with room for an image's transformed rows and a row of zeros after them.

    Threads share out small images. A large one keeps them all busy by itself.
    """
    images, (height, _, bands) = list(np.ndindex(cube.shape[:-3])), cube.shape[-3:]

    def some(first: int, last: int) -> None:
        room = temporary((bands, height + 1, stored), cube.dtype, "row transforms")
        room[:, height] = 0
        for index in images[first:last]:
            work(index, room)

    size = math.prod(cube.shape[-3:])
    in_spans(some, len(images), -(-2 * _SAMPLES_PER_STRIP // size) if size < 4 * _SAMPLES_PER_STRIP else len(images))


def convolve_on_cpu(
    cube: np.ndarray,
    psf: np.ndarray,
    matrix: np.ndarray | None,
    *,
    rows: np.ndarray,
    columns: np.ndarray,
    margins: tuple[int, int],
    non_negative: bool,
    transfers: Residents,
    shares: np.ndarray | None = None,
) -> np.ndarray:
    """Do what `convolution.convolve` does, for NumPy arrays."""
    (height, _, bands), (kernel_height, kernel_width), real = cube.shape[-3:], psf.shape[-2:], cube.dtype
    length = _transform_length(columns)
    weights = np.empty((0, 0), real) if matrix is None else np.array(matrix, real, order="C")
    channels, stored = bands if matrix is None else matrix.shape[1], _stored_width(length)
    size = len(rows) - kernel_height + 1, len(columns) - kernel_width + 1
    out = empty_like(cube, shape=(*cube.shape[:-3], *size, channels))
    psf, shares = (psf[None], np.ones((1, size[0]))) if shares is None else (psf, shares)
    row_shares = np.zeros((len(psf), size[0] + _ROWS_AT_ONCE), real)
    row_shares[:, : size[0]] = shares
    taps, step = _taps_by_node(psf, shares, length, cube, transfers), stored * real.itemsize
    row_offsets = np.pad(rows % (height + 1), (0, _ROWS_AT_ONCE), mode="edge") * step

    # A block's halo is as deep as the tallest kernel reaches, and most bands need little of it.
    needed = np.full((bands, height + 1), height == size[0])
    for _, extents in taps.values() if height > size[0] else ():
        for band, (top, count) in enumerate(extents):
            needed[band, rows[top : top + count + size[0] - 1]] = True

    def finish(image: np.ndarray, spectra: np.ndarray, first: int, last: int) -> None:
        sums = temporary((channels, -(-(last - first) // _ROWS_AT_ONCE) * _ROWS_AT_ONCE, stored), real)
        sums.fill(0)
        targets, spans = np.arange(sums.shape[1]) * step, np.full((bands, 2), (0, last - first))
        for node, node_taps in taps.items():
            if shares[node, first:last].any():
                own = row_shares[node, first:]
                _convolve_columns(spectra, row_offsets[first:], *node_taps, spans, weights, own, targets, sums)
        transformed = sums[:, : last - first].view(np.result_type(real, np.complex64))
        strip = scipy.fft.irfft(transformed, length)[..., kernel_width - 1 : len(columns)]
        copy_spectra(strip.transpose(1, 2, 0), image[first:last])

    strip_height = _ROWS_AT_ONCE * max(4, _SAMPLES_PER_STRIP // (3 * _ROWS_AT_ONCE * channels * length))

    def convolve(index: Any, spectra: np.ndarray) -> None:
        _transform_rows(cube[index], columns, margins[1], length, non_negative, needed, spectra)
        in_spans(functools.partial(finish, out[index], spectra), size[0], strip_height)

    _for_each_image(convolve, cube, stored)
    return out


@loop
def _fold_columns(padded: np.ndarray, sources: np.ndarray, targets: np.ndarray) -> None:
    """Add some columns of (band, row, column) planes to others."""
    for plane in padded:
        for row in plane:
            for index in range(len(sources)):
                row[np.uintp(targets[index])] += row[np.uintp(sources[index])]


def gradient_on_cpu(
    gradient: np.ndarray, cube: np.ndarray, psf: np.ndarray, matrix: np.ndarray | None, **padding: Any
) -> np.ndarray:
    """Return the cube's gradient: the result's, convolved with the turned PSF, with the padding folded back."""
    (height, width, bands), (lines, _, channels), real = cube.shape[-3:], gradient.shape[-3:], cube.dtype
    rows, columns, shares = padding["rows"], padding["columns"], padding.get("shares")
    length, reach, margin = _transform_length(columns), psf.shape[-2] - 1, padding["margins"][1]
    psf, shares = (psf[None], np.ones((1, lines))) if shares is None else (psf, shares)
    taps = _taps_by_node(psf[..., ::-1, ::-1], shares, length, cube, padding["transfers"])
    stored = _stored_width(length)
    step, apart, out = stored * real.itemsize, np.empty((0, 0), real), np.empty_like(cube)
    weights = apart if matrix is None else np.array(matrix, real, order="C")
    # Rows beyond the gradient's come from a row of zeros, and those of dark padding go to a spare row.
    sources = np.pad(np.arange(lines), (reach, reach + 2 * _ROWS_AT_ONCE), constant_values=lines) * step
    targets = np.pad(rows % (height + 1), (0, _ROWS_AT_ONCE), constant_values=height) * step
    border, ones = border_columns(columns, margin, width), np.ones(len(targets), real)
    own_columns, everything = np.arange(gradient.shape[-2]), np.ones((channels, lines), bool)

    def differentiate(index: Any, sums: np.ndarray) -> None:
        spectra, mixed = np.zeros((channels, lines + 1, stored), real), temporary((bands, lines + 1, stored), real)
        _transform_rows(gradient[index], own_columns, 0, length, False, everything, spectra)
        sums.fill(0)
        for node, (node_taps, extents) in taps.items():
            part = spectra * np.append(shares[node], 0).astype(real)[:, None]
            if matrix is not None:
                tiled([part.transpose(1, 2, 0), mixed.transpose(1, 2, 0)], copy=False).run(mix_runs, weights, -np.inf)
            top, bottom = np.flatnonzero(shares[node])[[0, -1]]
            # Each band goes only to the rows that its own taps reach.
            spans = np.stack([top - extents.sum(axis=1), bottom - extents[:, 0]], axis=1) + reach + 1
            planes = part if matrix is None else mixed
            _convolve_columns(planes, sources, node_taps, extents, spans, apart, ones, targets, sums)

        def finish(first: int, last: int) -> None:
            padded = scipy.fft.irfft(sums[:, first:last].view(np.result_type(real, np.complex64)), length)
            _fold_columns(padded, border, margin + columns[border])
            inside = padded[..., margin : margin + width].transpose(1, 2, 0)
            out[index][first:last] = spectra_gradient(inside, cube[index][first:last], None, padding["non_negative"])

        in_spans(finish, height, -(-_SAMPLES_PER_STRIP // (bands * length)))

    _for_each_image(differentiate, cube, stored)
    return out
