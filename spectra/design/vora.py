"""How nearly a camera sees the colours that a person does."""

from typing import Any

import numpy as np
import xarray as xr
from scipy.linalg import orth

from ..camera.camera import Camera
from ..camera.responses import checked_response
from ..cubes import _grids, _tables
from ..cubes.light import band_power

VISIBLE = (420.0, 680.0)
"""The least range, in nm, on which a Vora value means anything."""


def spans_visible(grid: np.ndarray) -> bool:
    """Tell whether a grid reaches both ends of the visible range."""
    return bool(grid.min() <= VISIBLE[0] + _grids.TOLERANCE and grid.max() >= VISIBLE[1] - _grids.TOLERANCE)


def vora_value(response: xr.DataArray, *, illuminant: Any = None) -> float:
    """Return how closely a camera can match human colour vision: ``ν = tr(P_camera P_observer) / 3``.

    Each ``P`` projects onto a set of curves: the camera's, or the CIE 1931 observer's (Vora and Trussell, 1993). At 1,
    a matrix turns the camera's values into exact XYZ for any spectrum; two channels reach at most 2/3. The channels'
    scale and noise play no part.

    Parameters
    ----------
    response : DataArray
        Over ``wavelength`` and ``channel``, from 420 nm or below to 680 nm or above. The curves are compared on its
        bands, weighted by their width.
    illuminant : str, DataArray or array, optional
        As for `Camera`. It multiplies both sets of curves.

    Returns
    -------
    float
        From 0 to 1.

    Examples
    --------
    >>> import spectra
    >>> round(spectra.vora_value(spectra.open_response("Nikon 5100")), 2)
    0.93
    """
    if isinstance(response, Camera):
        raise TypeError("response is a Camera; pass camera.response, and any illuminant=camera.illuminant")
    table, grid = checked_response(response)
    if grid is None:
        raise ValueError("response has no wavelengths; pass a DataArray over 'wavelength' and 'channel'")
    if not spans_visible(grid):
        raise ValueError(
            f"response is on {_grids.describe(grid)}, which leaves out some of what a person sees; "
            f"pass one that covers at least {VISIBLE[0]:g} to {VISIBLE[1]:g} nm"
        )
    weights = np.sqrt(_grids.relative_widths(grid))
    if illuminant is not None:
        weights = weights * band_power(illuminant, grid, grid.size)
    source, functions = _tables.observer()
    observer = _grids.interpolated(functions, source, grid, outside=0)
    camera, person = (orth(weights[:, None] * curves, rcond=1e-7) for curves in (table, observer))
    return min(float(np.square(camera.T @ person).sum() / 3), 1.0)
