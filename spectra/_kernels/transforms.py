"""Convolution by two-dimensional Fourier transforms, for GPUs and for gradients."""

import numpy as np
from array_api_compat import array_namespace

from .._dispatch.arrays import Array
from .._dispatch.drivers import accelerated
from .._dispatch.resident import Residents, resident
from . import cuda_loop
from .linear import without_negatives
from .padding import transform_padding
from .transfers import transfer_functions


def _padded(planes: Array, rows: np.ndarray, columns: np.ndarray) -> Array:
    xp = array_namespace(planes)
    has_zeros = min(rows.min(), columns.min()) < 0  # known on the host, so that a GPU is not waited for
    down, across = resident(rows, planes, xp.int64), resident(columns, planes, xp.int64)
    inside = (down >= 0)[:, None] & (across >= 0)
    places = xp.where(inside, down[:, None] * planes.shape[-1] + across, 0)
    flat = xp.take(xp.reshape(planes, (*planes.shape[:-2], -1)), xp.reshape(places, (-1,)), axis=-1)
    padded = xp.reshape(flat, (*planes.shape[:-2], len(rows), len(columns)))
    return xp.where(inside, padded, 0.0) if has_zeros else padded


@accelerated(None, cuda_loop("convolution", "convolve_by_transforms"))
def convolve_by_transforms(
    cube: Array,
    psf: Array,
    matrix: Array | None,
    *,
    rows: np.ndarray,
    columns: np.ndarray,
    non_negative: bool,
    transfers: Residents,
    chosen: Array | None = None,
) -> Array:
    """Do what `convolution.convolve` does, for a PSF that does not vary.

    With (image, n) `chosen`, each of the (image, y, x, band) cubes is convolved with those n nodes of a PSF over the
    field, counted row by row, and the result is (image, n, y, x, channel).
    """
    xp = array_namespace(cube)
    planes = xp.moveaxis(without_negatives(cube) if non_negative else cube, -1, -3)
    radii = psf.shape[-2] // 2, psf.shape[-1] // 2
    if padding := transform_padding(tuple(planes.shape[-2:]), radii, rows, columns):
        planes = _padded(planes, *padding)
    sizes = tuple(planes.shape[-2:])
    spectra, transfer = xp.fft.rfftn(planes, axes=(-2, -1)), transfer_functions(psf, sizes, cube, transfers)
    spectra = spectra * transfer[0, ...] if chosen is None else spectra[:, None] * transfer[chosen]
    if matrix is not None:  # before the inverse transform, which then has fewer planes
        flat = resident(matrix, spectra).T @ xp.reshape(spectra, (*spectra.shape[:-2], -1))
        spectra = xp.reshape(flat, (*flat.shape[:-1], *spectra.shape[-2:]))
    planes = xp.fft.irfftn(spectra, s=sizes, axes=(-2, -1))
    if padding:
        return xp.moveaxis(planes[..., 2 * radii[0] : len(rows), 2 * radii[1] : len(columns)], -3, -1)
    return xp.moveaxis(xp.roll(planes, (-radii[0], -radii[1]), axis=(-2, -1)), -3, -1)
