"""Point spread functions of lenses."""

from typing import Any

import numpy as np
import xarray as xr

from . import _checks, _grids


def chromatic_psf(wavelengths: Any, *, focus: float = 550.0, blur: float = 12.0) -> xr.DataArray:
    """Return the PSF of an idealised lens with longitudinal colour: a disc that grows away from one wavelength.

    Glass disperses nearly as ``1 / λ²``, so the radius is ``r(λ) = ½ + k · |1/λ² − 1/focus²|`` pixels.

    Parameters
    ----------
    wavelengths : sequence of float or str
        Band centres in nm.
    focus : float
        The wavelength that is sharp, in nm.
    blur : float
        Sets ``k``: the pixels of radius that are added at 400 nm when the focus is at 550 nm.

    Returns
    -------
    DataArray
        Over ``wavelength``, ``y`` and ``x``. Each band sums to 1.

    Examples
    --------
    >>> import spectra
    >>> psf = spectra.optics.chromatic_psf("400:10:700")
    >>> psf.shape, float(psf.sel(wavelength=550).max())
    ((31, 25, 25), 1.0)
    """
    grid = _grids.as_grid(wavelengths)
    _checks.number(focus, "focus", 100)
    _checks.number(blur, "blur", 0, 200)
    defocus = np.abs(np.maximum(grid, 200) ** -2.0 - focus**-2.0) / (400.0**-2 - 550.0**-2)
    radii = 0.5 + blur * defocus
    reach = int(np.ceil(radii.max() - 0.5 - 1e-9))
    distance = np.hypot(*np.ogrid[-reach : reach + 1, -reach : reach + 1])
    discs = np.clip(radii[:, None, None] + 0.5 - distance, 0, 1)  # an edge one pixel wide
    discs /= discs.sum(axis=(1, 2), keepdims=True)
    return xr.DataArray(discs, {"wavelength": grid}, ("wavelength", "y", "x"), name="idealised chromatic lens")
