"""Bringing a point spread function to the form that blurring needs."""

from typing import Any

import numpy as np
import xarray as xr
from array_api_compat import array_namespace

from . import _grids
from ._dispatch.arrays import Array, host_constant, needs_gradient, to_host
from ._dispatch.labels import Bare

BOUNDARIES = ("symmetric", "reflect", "edge", "wrap", "constant")


def checked_psf(psf: Any) -> tuple[Array, np.ndarray | None]:
    """Return (bands, y, x) kernels of odd size that each sum to 1, with their wavelengths if they have any.

    Empty margins are cut off, unless a gradient must reach them.
    """
    grid = None
    if isinstance(psf, xr.DataArray):
        if set(psf.dims) - {"wavelength"} != {"y", "x"}:
            raise ValueError(f"psf has dimensions {psf.dims}; it needs 'wavelength', 'y' and 'x'")
        grid = _grids.labelled_grid(psf, "psf") if "wavelength" in psf.dims else None
        psf = psf.variable.transpose(..., "y", "x").data
    kernels = psf if needs_gradient(psf) else host_constant(psf, "psf")
    if kernels.ndim not in (2, 3) or 0 in kernels.shape:
        raise ValueError(f"psf has shape {tuple(kernels.shape)}; pass it as (bands, y, x), or (y, x) for all bands")
    xp = array_namespace(kernels)
    kernels = xp.reshape(kernels, (-1, *kernels.shape[-2:]))
    sums = xp.sum(kernels, axis=(1, 2), keepdims=True)
    totals = to_host(sums).ravel()
    empty = np.flatnonzero(~(totals > 1e-9 * to_host(xp.sum(xp.abs(kernels), axis=(1, 2)))))
    if empty.size:
        where = "" if grid is None else f" ({grid[empty[0]]:g} nm)"
        raise ValueError(
            f"band {empty[0]}{where} of psf sums to {totals[empty[0]]:g}, so it cannot be scaled to 1; "
            "give every band a kernel with a positive sum"
        )
    if kernels.shape[1] % 2 == 0:
        kernels = xp.concat([kernels, xp.zeros_like(kernels[:, :1])], axis=1)
    if kernels.shape[2] % 2 == 0:
        kernels = xp.concat([kernels, xp.zeros_like(kernels[:, :, :1])], axis=2)
    if not needs_gradient(kernels):
        used = kernels.any(axis=0)
        top, left = (min(line.argmax(), line[::-1].argmax()) for line in (used.any(axis=1), used.any(axis=0)))
        kernels = kernels[:, top : used.shape[0] - top, left : used.shape[1] - left]
    return kernels / sums, grid


def kernels_for(cube: Bare, grid: np.ndarray | None, kernels: Array, psf_grid: np.ndarray | None) -> Array:
    """Return one checked kernel for each band of a cube."""
    if None in cube.axes:
        found = tuple(size for axis, size in zip(cube.axes, cube.data.shape, strict=True) if axis is not None)
        has = f"shape {found}" if cube.source is None else f"dimensions {cube.source.dims}"
        raise ValueError(f"{cube.name} has {has}, but blurring needs y, x and the bands")
    if grid is not None and psf_grid is not None:
        _grids.require_same(grid, cube.name, psf_grid, "psf")
    if kernels.shape[0] > 1 or psf_grid is not None:
        _grids.require_bands(cube, kernels.shape[0], "psf, read as (bands, y, x),")
    return array_namespace(kernels).broadcast_to(kernels, (cube.bands, *kernels.shape[1:]))
