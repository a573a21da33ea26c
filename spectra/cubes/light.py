"""Lighting a scene of reflectances."""

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr

from .._dispatch.arrays import ArrayT, host_constant
from .._dispatch.blocks import map_pixels
from .._dispatch.labels import Bare, unlabel
from .._kernels.linear import scale
from . import _grids, _tables

LIGHT_ATTRS = ("quantity", "illuminant", "illuminant_wavelengths", "illuminant_power")
"""The attributes in which a cube says whether it is lit, and by what."""


def illuminant_name(illuminant: Any) -> str:
    """Return what to call an illuminant."""
    return illuminant if isinstance(illuminant, str) else str(getattr(illuminant, "name", None) or "a given spectrum")


def band_power(illuminant: Any, grid: np.ndarray | None, bands: int) -> np.ndarray:
    """Return an illuminant averaged over each band and scaled to peak 1."""
    source = None
    if isinstance(illuminant, str):
        source, power = _tables.illuminant(illuminant)
    elif isinstance(illuminant, xr.DataArray):
        source, power = (
            _grids.labelled_grid(illuminant, "illuminant"),
            host_constant(illuminant.data, "illuminant"),
        )
    else:
        power = host_constant(illuminant, "illuminant")
    if power.ndim != 1 or (source is None and power.size != bands):
        raise ValueError(
            f"illuminant has shape {power.shape} but the cube has {bands} bands; pass a name such as 'D65', "
            "one value for each band, or a spectrum labelled with spectra.as_cube"
        )
    if source is not None:
        grid = _grids.require_grid(grid, "an illuminant with its own wavelengths")
        wider = (
            "use a black body such as '5500K', which covers 200 nm to 20 µm" if source.max() < grid.max() < 2e4 else ""
        )
        _grids.require_cover(source, f"the illuminant {illuminant_name(illuminant)}", grid, wider)
        power = power @ _grids.resampling_matrix(source, grid, "average")
    if power.max() <= 0:
        raise ValueError(f"illuminant peaks at {power.max():g} on these bands; pass one that gives light there")
    return power / power.max()


def power_where_seen(illuminant: Any, grid: np.ndarray | None, is_seen: np.ndarray) -> np.ndarray:
    """Return `band_power` for a camera, which needs no light in the bands that it cannot see."""
    if grid is None or not isinstance(illuminant, str | xr.DataArray):
        return band_power(illuminant, grid, is_seen.size)
    if isinstance(illuminant, str):
        source = _tables.illuminant(illuminant)[0]
    else:
        source = _grids.labelled_grid(illuminant, "illuminant")
    kept = is_seen | ((grid >= source.min() - _grids.TOLERANCE) & (grid <= source.max() + _grids.TOLERANCE))
    power = np.zeros(grid.size)
    if kept.any():
        power[kept] = band_power(illuminant, grid[kept], kept.sum())
    return power


def recorded_power(attrs: Mapping[Any, Any], grid: np.ndarray) -> np.ndarray | None:
    """Return the light that a cube says it was lit by, on the bands that it now has."""
    if "illuminant_power" not in attrs:
        return None
    power, source = np.reshape(attrs["illuminant_power"], (-1, 1)), np.ravel(attrs["illuminant_wavelengths"])
    return _grids.interpolated(power, source, grid)[:, 0]


def is_radiance(attrs: Mapping[Any, Any]) -> bool:
    """Tell whether a cube says that it is already lit."""
    return attrs.get("quantity") == "radiance" or "illuminant" in attrs


def refuse_radiance(cube: Bare, remedy: str) -> None:
    """Refuse to light a cube twice."""
    if is_radiance(cube.attrs):
        lit = f", lit by {cube.attrs['illuminant']}" if "illuminant" in cube.attrs else ""
        raise ValueError(f"{cube.name} is already radiance{lit}, and would be lit twice; {remedy}")


def illuminate(cube: ArrayT, illuminant: Any, *, wavelengths: Any = None, axis: int = -1) -> ArrayT:
    """Turn reflectance into radiance: ``L(λ) = R(λ) E(λ)``.

    Parameters
    ----------
    cube : DataArray or array
        Reflectances. A cube that says it is radiance is refused.
    illuminant : str, DataArray or array
        A name from colour-science, such as ``"D65"`` or ``"FL11"``; a black body such as ``"3050K"``; a CIE daylight
        such as ``"daylight 5500K"``; a labelled spectrum on any grid; or one value for each band.
        It is averaged over each band, because lamps have spikes, and scaled to peak 1.
    wavelengths : sequence of float or str, optional
        For a plain array: its band centres in nm.
    axis : int
        For a plain array: the axis that holds the bands.

    Returns
    -------
    DataArray or array
        A labelled result records its illuminant, so that nothing lights it again.

    Examples
    --------
    >>> import numpy as np, spectra
    >>> lit = spectra.illuminate(spectra.as_cube(np.ones(31), "400:10:700"), "A")
    >>> float(lit.max()), lit.attrs["illuminant"]
    (1.0, 'A')
    """
    bare = unlabel(cube, axis)
    refuse_radiance(bare, "pass the reflectances")
    grid = _grids.grid_of(bare, wavelengths)
    power = band_power(illuminant, grid, bare.bands)
    record = dict(zip(LIGHT_ATTRS, ("radiance", illuminant_name(illuminant), grid, power), strict=True))
    return bare.restore(map_pixels(functools.partial(scale, factors=power), bare.data), attrs=bare.attrs | record)
