"""Convolving each band with its own kernel, and optionally mixing the bands into channels."""

import functools
from typing import Any

import numpy as np
import scipy.fft
from array_api_compat import array_namespace

from .._dispatch.arrays import Array, beside, cast
from .._dispatch.drivers import accelerated
from .._dispatch.halos import Halo, without_halo
from . import fields
from .linear import mix, without_negatives
from .row_transforms import convolve_on_cpu
from .small_kernels import convolve_directly

_LEAST_SUPPORT = 1e-3  # a pixel that draws less of its light from known pixels keeps its own value


def _wraps_around(sources: np.ndarray, size: int, radius: int) -> bool:
    """Tell whether the padding repeats the image, as the transform does by itself."""
    return 2 * radius < size and np.array_equal(sources, np.arange(-radius, size + radius) % size)


def _padded(planes: Array, rows: np.ndarray, columns: np.ndarray, sizes: tuple[int, ...]) -> Array:
    """Pad in one copy, right up to the transform's size. What lies past the padding is never seen."""
    xp = array_namespace(planes)
    has_zeros = min(rows.min(), columns.min()) < 0  # known on the host, so that a GPU is not waited for
    rows, columns = (
        beside(np.pad(sources, (0, size - len(sources)), "edge"), planes, xp.int64)
        for sources, size in zip((rows, columns), sizes, strict=True)
    )
    inside = (rows >= 0)[:, None] & (columns >= 0)
    places = xp.where(inside, rows[:, None] * planes.shape[-1] + columns, 0)
    flat = xp.take(xp.reshape(planes, (*planes.shape[:-2], -1)), xp.reshape(places, (-1,)), axis=-1)
    padded = xp.reshape(flat, (*planes.shape[:-2], *sizes))
    return xp.where(inside, padded, 0.0) if has_zeros else padded


def _convolve_alike(cube: Array, psf: Array, matrix: Array | None, rows: np.ndarray, columns: np.ndarray) -> Array:
    xp = array_namespace(cube)
    planes, kernels = xp.moveaxis(cube, -1, -3), beside(psf, cube)
    sizes, radii = tuple(planes.shape[-2:]), [side // 2 for side in psf.shape[1:]]
    periodic = all(map(_wraps_around, (rows, columns), sizes, radii))
    if not periodic:
        sizes = tuple(scipy.fft.next_fast_len(len(sources), real=True) for sources in (rows, columns))
        planes = _padded(planes, rows, columns, sizes)
    transfer = xp.fft.rfftn(kernels, s=sizes, axes=(-2, -1))
    spectra = xp.fft.rfftn(planes, axes=(-2, -1)) * transfer
    if matrix is not None:  # before the inverse transform, which then has fewer planes
        flat = beside(matrix, spectra).T @ xp.reshape(spectra, (*spectra.shape[:-2], -1))
        spectra = xp.reshape(flat, (*flat.shape[:-1], *spectra.shape[-2:]))
    planes = xp.fft.irfftn(spectra, s=sizes, axes=(-2, -1))
    if periodic:
        return xp.moveaxis(xp.roll(planes, (-radii[0], -radii[1]), axis=(-2, -1)), -3, -1)
    return xp.moveaxis(planes[..., 2 * radii[0] : len(rows), 2 * radii[1] : len(columns)], -3, -1)


@accelerated(convolve_on_cpu)
def convolve(
    cube: Array,
    psf: Array,
    matrix: Array | None,
    *,
    rows: np.ndarray,
    columns: np.ndarray,
    margins: tuple[int, int],
    non_negative: bool,
    shares: np.ndarray | None = None,
) -> Array:
    """Pad a (..., y, x, band) cube, convolve it with a (band, y, x) PSF, and multiply by `matrix` if given.

    `rows` and `columns` name the source of each padded row and column, with −1 for zeros, and the cube begins at
    `margins`. Only pixels whose whole kernel lies inside the padded cube are returned. With (node, row) `shares`,
    the PSF is (node, band, y, x), and each row is that blend of the nodes' results.
    """
    cube = without_negatives(cube) if non_negative else cube
    if shares is None:
        return _convolve_alike(cube, psf, matrix, rows, columns)

    def rows_of(node: int, first: int, last: int) -> Array:
        part, sources, _ = fields.window(cube, -3, rows[first : last + psf.shape[-2] - 1], margins[0] - first)
        return _convolve_alike(part, psf[node], matrix, sources, columns)

    return fields.blended(rows_of, shares, -3)


def _convolve_over_field(
    cube: Array,
    psf: Array,
    matrix: Array | None,
    *,
    shares: list[np.ndarray],
    columns: np.ndarray,
    margins: tuple[int, int],
    **settings: Any,
) -> Array:
    """Do what `convolve` does for a (field_y, field_x, band, y, x) PSF, with shares for the rows and the columns."""

    def columns_of(node: int, first: int, last: int) -> Array:
        part, sources, left = fields.window(cube, -2, columns[first : last + psf.shape[-1] - 1], margins[1] - first)
        padding = {"columns": sources, "margins": (margins[0], left)}
        return convolve(part, psf[:, node], matrix, shares=shares[0], **padding, **settings)

    return fields.blended(columns_of, shares[1], -2)


def blur_block(
    cube: Array,
    *,
    psf: Array,
    boundary: str,
    halo: Halo,
    origin: tuple[int, int] = (0, 0),
    nodes: tuple[np.ndarray, ...] = (),
    matrix: Array | None = None,
    non_negative: bool = False,
) -> Array:
    """Blur a block with kernels of odd size, and return it without its halo. NaN pixels spoil no others.

    A PSF that varies over the field has its rows and columns at `nodes`, in an image whose pixel `origin` is the
    first of the block's own.
    """
    xp = array_namespace(cube)
    sizes, radii = cube.shape[-3:-1], (psf.shape[-2] // 2, psf.shape[-1] // 2)
    rows, columns = (
        np.pad(np.arange(1, size + 1), (radius - before, radius - after), boundary) - 1  # type: ignore[call-overload]
        for size, radius, (before, after) in zip(sizes, radii, halo, strict=True)
    )
    padding = {"rows": rows, "columns": columns, "margins": (radii[0] - halo[0][0], radii[1] - halo[1][0])}
    spread = functools.partial(convolve, **padding)
    shares = []
    if nodes:
        own = zip(nodes, origin, sizes, halo, strict=True)
        shares = [fields.shares(places - start, size - sum(sides)) for places, start, size, sides in own]
        spread = functools.partial(_convolve_over_field, shares=shares, **padding)
    direct = convolve_directly(cube, psf, matrix, rows=rows, columns=columns, shares=shares, non_negative=non_negative)
    if direct is not None:
        return direct
    blurred = spread(cube, psf, matrix, non_negative=non_negative)
    # A transform spreads NaN along its whole row, so one column of each tells.
    telling = [first for first, _ in fields.spans(shares[1]).values()] if nodes else [0]
    if all(xp.all(xp.isfinite(blurred[..., column, :])) for column in telling):
        return blurred

    cube = without_negatives(cube) if non_negative else cube
    known = xp.isfinite(cube)
    light = spread(xp.where(known, cube, 0.0), psf, None, non_negative=False)
    support = 1 - spread(cast(~known, cube.dtype), psf, None, non_negative=False)
    usable = without_halo(known, halo) & (support > _LEAST_SUPPORT)
    blurred = xp.where(usable, light / xp.where(usable, support, 1.0), without_halo(cube, halo))
    return blurred if matrix is None else mix(blurred, matrix)
