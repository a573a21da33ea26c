"""Bringing a point spread function to the form that blurring needs."""

import dataclasses
from typing import Any, Literal, get_args

import numpy as np
import xarray as xr
from array_api_compat import array_namespace

from .._dispatch.arrays import Array, as_float, host_constant, needs_gradient, to_host
from .._dispatch.labels import Bare
from .._dispatch.resident import Residents
from .._kernels.linear import relative
from ..cubes import _grids

Boundary = Literal["symmetric", "reflect", "edge", "wrap", "constant"]
BOUNDARIES = get_args(Boundary)
FIELD = ("field_y", "field_x")

_MOST_FREQUENCIES = 1 << 27  # 1 GiB in complex64


@dataclasses.dataclass(frozen=True)
class Psf:
    """Kernels of odd size that each sum to 1."""

    kernels: Array
    """(bands, y, x), or (field_y, field_x, bands, y, x)"""
    grid: np.ndarray | None
    field: tuple[np.ndarray, ...] = ()
    """Where each row and column of kernels lies, from 0 at an image's first pixel to 1 at its last."""
    transfers: Residents = dataclasses.field(default_factory=lambda: Residents(_MOST_FREQUENCIES))
    """The kernels' transfer functions, for the sizes of image and the devices that were used last."""

    @property
    def reach(self) -> tuple[int, int]:
        """The rows and columns on each side of a pixel from which it draws light."""
        return self.kernels.shape[-2] // 2, self.kernels.shape[-1] // 2

    def nodes(self, shape: tuple[int, ...]) -> tuple[np.ndarray, ...]:
        """Return the field's places in the pixels of an image with these rows and columns."""
        return tuple(places * max(size - 1, 1) for places, size in zip(self.field, shape, strict=False))


def _places(psf: Any, dim: str, count: int) -> np.ndarray:
    given = psf[dim].values if dim in getattr(psf, "dims", ()) else np.arange(count)
    if given.dtype.kind not in "fiu" or not (np.diff(given.astype(float)) > 0).all():
        raise ValueError(
            f"psf has {dim} = {given.tolist()}; put these in increasing order, as with psf.sortby({dim!r})"
        )
    return (given - given[0]) / (np.ptp(given) or 1)


def _require_light(kernels: Array, sums: Array, grid: np.ndarray | None) -> None:
    values, totals = to_host(kernels), to_host(sums)[..., 0, 0]
    if not np.isfinite(sizes := np.sqrt(np.einsum("...yx,...yx->...", values, values))).all():
        host_constant(values, "psf")  # which names the value
    for *node, band in np.argwhere(~(totals > 1e-9 * sizes))[:1].tolist():
        where = ("" if grid is None else f" ({grid[band]:g} nm)") + (f" at field point {tuple(node)}" if node else "")
        raise ValueError(
            f"band {band}{where} of psf sums to {totals[*node, band]:g}, so it cannot be scaled to 1; "
            "give every band a kernel with a positive sum"
        )


def checked_psf(psf: Any) -> Psf:
    """Check a labelled or bare PSF. Empty margins are cut off, unless a gradient must reach them."""
    grid, values = None, psf
    if isinstance(psf, xr.DataArray):
        if set(psf.dims) - {"wavelength", *FIELD} != {"y", "x"}:
            raise ValueError(f"psf has dimensions {psf.dims}; it needs 'wavelength', 'y' and 'x', and may have {FIELD}")
        grid = _grids.labelled_grid(psf, "psf") if "wavelength" in psf.dims else None
        dims = (*(FIELD if set(FIELD) & set(psf.dims) else ()), "wavelength", "y", "x")
        values = psf.variable.set_dims(dims).data
    kernels = values if needs_gradient(values) else np.asarray(to_host(as_float(values, "psf")), float, order="C")
    if kernels.ndim not in (2, 3, 5) or 0 in kernels.shape:
        raise ValueError(
            f"psf has shape {tuple(kernels.shape)}; pass it as (bands, y, x), as (y, x) for all bands, "
            "or as (field_y, field_x, bands, y, x)"
        )
    xp = array_namespace(kernels)
    kernels = kernels[None] if kernels.ndim == 2 else kernels
    with np.errstate(invalid="ignore"):
        sums = xp.sum(kernels, axis=(-2, -1), keepdims=True)
    _require_light(kernels, sums, grid)
    if kernels.shape[-2] % 2 == 0:
        kernels = xp.concat([kernels, xp.zeros_like(kernels[..., :1, :])], axis=-2)
    if kernels.shape[-1] % 2 == 0:
        kernels = xp.concat([kernels, xp.zeros_like(kernels[..., :1])], axis=-1)
    if not needs_gradient(kernels) and not (kernels[..., 0, :].any() and kernels[..., 0].any()):
        used: Any = kernels.any(axis=tuple(range(kernels.ndim - 2)))
        top, left = (min(line.argmax(), line[::-1].argmax()) for line in (used.any(axis=1), used.any(axis=0)))
        kernels = kernels[..., top : used.shape[0] - top, left : used.shape[1] - left]
    field = tuple(_places(psf, dim, count) for dim, count in zip(FIELD, kernels.shape[:-3], strict=False))
    return Psf(relative(kernels, xp.zeros_like(sums), sums), grid, field)  # kernels / sums, on all cores


def psf_for(cube: Bare, grid: np.ndarray | None, psf: Psf) -> Psf:
    """Return a PSF with one kernel for each band of a cube."""
    if None in cube.axes:
        found = tuple(size for axis, size in zip(cube.axes, cube.data.shape, strict=True) if axis is not None)
        has = f"shape {found}" if cube.source is None else f"dimensions {cube.source.dims}"
        raise ValueError(f"{cube.name} has {has}, but blurring needs y, x and the bands")
    if grid is not None and psf.grid is not None:
        _grids.require_same(grid, cube.name, psf.grid, "psf")
    *nodes, bands, height, width = psf.kernels.shape
    if bands > 1 or psf.grid is not None:
        _grids.require_bands(cube, bands, "psf, read as (bands, y, x),")
    kernels = array_namespace(psf.kernels).broadcast_to(psf.kernels, (*nodes, cube.bands, height, width))
    return dataclasses.replace(psf, kernels=kernels)
