"""Opening a point spread function."""

from typing import Any

import numpy as np
import xarray as xr

from .._psfs import checked_psf
from . import cave
from .files import PathLike, band_axis, choose_array, existing, read_npz, take_wavelengths


def open_psf(
    path: PathLike, *, wavelengths: Any = None, variable: str | None = None, axis: int | None = None
) -> xr.DataArray:
    """Open a stack of point spread functions from an .npz file.

    Parameters
    ----------
    path : path
        The stack is (y, x, bands) or (bands, y, x). Fu et al.'s layout, 31 bands under the key ``PSFs``, is known
        to be on 400:10:700 nm.
    wavelengths : sequence of float or str, optional
        Band centres in nm, for another file that has none.
    variable : str, optional
        The stack to take from a file with several.
    axis : int, optional
        The axis of the bands, where another is as long.

    Returns
    -------
    DataArray
        Over ``wavelength``, ``y`` and ``x``. Each band sums to 1.

    Examples
    --------
    >>> import numpy as np, spectra
    >>> path = getfixture("tmp_path") / "lens.npz"
    >>> np.savez(path, PSFs=np.ones((5, 7, 31)))
    >>> dict(spectra.open_psf(path).sizes)
    {'wavelength': 31, 'y': 5, 'x': 7}
    """
    path = existing(path)
    arrays = {name: values for name, values in read_npz(path).items() if values.dtype.kind in "fiu"}
    grid = take_wavelengths(arrays, path, wavelengths)
    values = choose_array(arrays, path, variable, None if grid is None else grid.size)
    if id(values) == id(arrays.get("PSFs")) and values.shape[2] == cave.WAVELENGTHS.size:
        grid, axis = cave.WAVELENGTHS if grid is None else grid, 2 if axis is None else axis
    axis, grid = band_axis(values.shape, path, grid, axis)
    stack = np.moveaxis(values, axis, 0).astype(float)
    psf = xr.DataArray(stack, {"wavelength": grid}, ("wavelength", "y", "x"), name=variable or path.stem)
    try:
        checked_psf(psf)
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None
    return psf / stack.sum(axis=(1, 2), keepdims=True)
