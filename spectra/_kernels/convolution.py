"""Convolving each band with its own kernel, and optionally mixing the bands into channels."""

import numpy as np
import scipy.fft
from array_api_compat import array_namespace

from .._dispatch.arrays import Array, accelerated, beside, cast
from .._dispatch.blocks import Halo, without_halo
from .linear import mix, without_negatives
from .row_transforms import convolve_on_cpu

_LEAST_SUPPORT = 1e-3  # a pixel that draws less of its light from known pixels keeps its own value


@accelerated(convolve_on_cpu)
def convolve(
    cube: Array,
    psf: Array,
    matrix: Array | None,
    *,
    rows: np.ndarray,
    columns: np.ndarray,
    margin: int,
    non_negative: bool,
) -> Array:
    """Pad a (..., y, x, band) cube, convolve it with a (band, y, x) PSF, and multiply by `matrix` if given.

    `rows` and `columns` name the source of each padded row and column, with −1 for zeros. The first `margin`
    columns are padding. Only pixels whose whole kernel lies inside the padded cube are returned.
    """
    xp = array_namespace(cube)
    planes = xp.moveaxis(without_negatives(cube) if non_negative else cube, -1, -3)
    for axis, sources in ((-2, rows), (-1, columns)):
        planes = xp.take(planes, beside(np.maximum(sources, 0), cube, xp.int64), axis=axis)
    if min(rows.min(), columns.min()) < 0:
        planes = xp.where(beside(np.outer(rows >= 0, columns >= 0), cube, xp.bool), planes, 0.0)
    sizes = tuple(scipy.fft.next_fast_len(len(sources), real=True) for sources in (rows, columns))
    spectra = xp.fft.rfftn(planes, s=sizes, axes=(-2, -1)) * xp.fft.rfftn(beside(psf, cube), s=sizes, axes=(-2, -1))
    if matrix is not None:  # before the inverse transform, which then has fewer planes
        flat = beside(matrix, spectra).T @ xp.reshape(spectra, (*spectra.shape[:-2], -1))
        spectra = xp.reshape(flat, (*flat.shape[:-1], *spectra.shape[-2:]))
    planes = xp.fft.irfftn(spectra, s=sizes, axes=(-2, -1))
    return xp.moveaxis(planes[..., psf.shape[1] - 1 : len(rows), psf.shape[2] - 1 : len(columns)], -3, -1)


def blur_block(
    cube: Array,
    *,
    psf: Array,
    boundary: str,
    halo: Halo,
    matrix: Array | None = None,
    non_negative: bool = False,
) -> Array:
    """Blur a block with kernels of odd size, and return it without its halo. NaN pixels spoil no others."""
    xp = array_namespace(cube)
    sizes, radii = cube.shape[-3:-1], (psf.shape[1] // 2, psf.shape[2] // 2)
    rows, columns = (
        np.pad(np.arange(1, size + 1), (radius - before, radius - after), boundary) - 1  # type: ignore[call-overload]
        for size, radius, (before, after) in zip(sizes, radii, halo, strict=True)
    )
    padding = {"rows": rows, "columns": columns, "margin": radii[1] - halo[1][0]}
    blurred = convolve(cube, psf, matrix, non_negative=non_negative, **padding)
    # A transform spreads NaN along the whole row, so one column tells.
    if xp.all(xp.isfinite(blurred[..., 0, :])):
        return blurred

    cube = without_negatives(cube) if non_negative else cube
    known = xp.isfinite(cube)
    light = convolve(xp.where(known, cube, 0.0), psf, None, non_negative=False, **padding)
    support = 1 - convolve(cast(~known, cube.dtype), psf, None, non_negative=False, **padding)
    usable = without_halo(known, halo) & (support > _LEAST_SUPPORT)
    blurred = xp.where(usable, light / xp.where(usable, support, 1.0), without_halo(cube, halo))
    return blurred if matrix is None else mix(blurred, matrix)
