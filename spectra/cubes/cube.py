"""Making cubes, and moving them to other wavelengths."""

import functools
from typing import Any, get_args

import xarray as xr
from array_api_compat import is_torch_array

from .._base import _checks
from .._dispatch.arrays import ArrayT, as_float, needs_gradient, to_host
from .._dispatch.blocks import map_pixels
from .._dispatch.labels import SPATIAL, unlabel
from .._kernels.linear import mix_known
from . import _grids
from .light import recorded_power


def as_cube(array: Any, wavelengths: Any, *, axis: int = -1) -> xr.DataArray:
    """Label an array as a cube (an image with a spectrum at each pixel), without copying or scaling it.

    Parameters
    ----------
    array : array or DataArray
        The last two axes beside the bands become ``y`` and ``x``. One more becomes ``batch``, and several
        ``batch_0``, ``batch_1`` and so on. Integers become floats. A DataArray keeps its other dimensions' names.
        xarray cannot hold a torch tensor, so one on the CPU that needs no gradient becomes a NumPy array.
    wavelengths : sequence of float or str
        Band centres in nm, or a string such as ``"400:10:700"``.
    axis : int
        The band axis, unless `array` has a ``wavelength`` dimension.

    Returns
    -------
    DataArray

    Examples
    --------
    >>> import numpy as np, spectra
    >>> spectra.as_cube(np.zeros((31, 4, 5)), "400:10:700", axis=0).dims
    ('wavelength', 'y', 'x')
    """
    grid = _grids.as_grid(wavelengths)
    if isinstance(array, xr.DataArray) and "wavelength" in array.dims:
        axis = array.dims.index("wavelength")
    if is_torch_array(array):
        if needs_gradient(array) or array.device.type != "cpu":
            raise ValueError(
                "array is a tensor with a gradient or on a GPU, and xarray would lose both; "
                "pass the bare tensor to spectra's functions, with axis= and wavelengths="
            )
        array = to_host(array)
    data = as_float(array.data if isinstance(array, xr.DataArray) else array, "array")
    _grids.require_bands(unlabel(data, axis, name=f"array, of shape {tuple(data.shape)},"), grid.size, "wavelengths")
    coordinate = xr.Variable("wavelength", grid, {"units": "nm"})
    if isinstance(array, xr.DataArray):
        if "wavelength" in array.coords:
            _grids.require_same(_grids.labelled_grid(array, "array"), "array", grid, "wavelengths")
        cube = array.copy(deep=False, data=data)
        renamed = cube if "wavelength" in cube.dims else cube.rename({cube.dims[axis]: "wavelength"})
        return renamed.assign_coords(wavelength=coordinate)
    extra = data.ndim - 3
    batches = ["batch"] if extra == 1 else [f"batch_{index}" for index in range(extra)]
    dims = [*batches, *SPATIAL[max(-extra, 0) :]]
    dims.insert(axis % data.ndim, "wavelength")
    return xr.DataArray(data, dims=dims, coords={"wavelength": coordinate})


def resample(
    cube: ArrayT, wavelengths: Any, *, method: _grids.Method = "linear", source: Any = None, axis: int = -1
) -> ArrayT:
    """Return a cube, response or point spread function on other wavelengths. Nothing is extrapolated.

    Parameters
    ----------
    cube : DataArray or array
    wavelengths : sequence of float or str
        The new band centres in nm.
    method : {"linear", "spline", "average"}
        ``"spline"`` is cubic with not-a-knot ends. ``"average"`` weights each old band by the width that it
        shares with the new one, and so keeps narrow peaks when the new grid is coarser; it is linear where the
        new grid is finer.
    source : sequence of float or str, optional
        For a plain array: its band centres before resampling.
    axis : int
        For a plain array: the axis that holds the bands.

    Returns
    -------
    DataArray or array
        A NaN spreads only to the new bands that are computed from it.

    Examples
    --------
    >>> import spectra
    >>> spectra.resample(spectra.as_cube([0.0, 1.0, 4.0], "400:100:600"), [450, 575]).values
    array([0.5 , 3.25])
    """
    _checks.one_of(method, get_args(_grids.Method), "method")
    bare, target = unlabel(cube, axis), _grids.as_grid(wavelengths)
    grid = _grids.require_grid(_grids.grid_of(bare, source), "resample", "source")
    _grids.require_cover(grid, "cube", target)
    matrix = _grids.resampling_matrix(grid, target, method)
    attrs = dict(bare.attrs)
    if (power := recorded_power(attrs, grid)) is not None:
        attrs |= {"illuminant_wavelengths": target, "illuminant_power": power @ matrix}
    data = map_pixels(functools.partial(mix_known, matrix=matrix), bare.data, bands=target.size)
    return bare.restore(data, dim="wavelength", labels=target, attrs=attrs)
