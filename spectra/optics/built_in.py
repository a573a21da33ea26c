"""The lens that comes with the library."""

import functools
import importlib.resources
from typing import Any

import numpy as np
import xarray as xr
from numpy.polynomial import chebyshev

from ..cubes import _grids
from . import stacks
from .lens import Lens, Surface

SPAN = 380.0, 1050.0
"""The wavelengths in nm that the stored rays cover."""
_RAYS = 1 << 15  # each stands for eight
_ENERGY = 0.9999


def double_gauss_lens() -> Lens:
    """Return a 50 mm F/1.85 double Gauss lens: Example 1 of the patent US 2021/0263286 A1.

    Fu et al. used Example 2 of that patent, for which no table is public. Our figures are not from the patent itself,
    but from two copies of its table that agree. Each glass is modelled from its refractive index and Abbe number.

    Examples
    --------
    >>> import spectra
    >>> spectra.optics.double_gauss_lens()
    <Lens 'double Gauss': 49.562 mm, F/1.85, 12 surfaces>
    """
    front = -4.12032e-5, -2.90015e-7, -4.67119e-9, 7.90646e-11, -9.28470e-13
    back = -2.41619e-5, -3.29146e-7, 1.91098e-10, -9.28593e-13, -2.29193e-13
    surfaces = [
        Surface(28.621, 4.2, (1.83481, 42.7), 14.995),
        Surface(68.136, 0.18, None, 14.24),
        Surface(17.772, 6.7, (1.79952, 42.2), 11.95),
        Surface(59.525, 1.1, (1.80518, 25.4), 10.39),
        Surface(11.427, 5.27, None, 8.39),
        Surface(np.inf, 6.2, None, 8.12, stop=True),
        Surface(-16.726, 0.9, (1.6727, 32.1), 7.475),
        Surface(-29.829, 0.83, None, 7.73),
        Surface(-25.0, 2.95, (1.5311, 55.9), 7.76, aspheric=front),
        Surface(-18.373, 0.98, None, 9.07, aspheric=back),
        Surface(280.004, 4.6, (1.734, 51.5), 12.215),
        Surface(-34.002, 25.67, None, 12.855),
    ]
    return Lens(surfaces, "double Gauss")


def colour_coordinate(wavelengths: np.ndarray) -> np.ndarray:
    """Map `SPAN` to [−1, 1] by the wavenumber, in which glass is smooth."""
    return np.interp(1 / wavelengths, (1 / SPAN[1], 1 / SPAN[0]), (-1, 1))


@functools.lru_cache(maxsize=4)
def _stack(wavelengths: tuple[float, ...], pitch: float) -> xr.DataArray:
    with (importlib.resources.files(__package__) / "double_gauss.npz").open("rb") as file:
        stored = dict(np.load(file))
    steps = np.linspace(0, 1, 513)
    fans = chebyshev.chebgrid2d(colour_coordinate(np.array(wavelengths)), steps, stored["landings"]) / pitch
    pupil = stacks.sunflower(_RAYS)
    heights, turns = np.abs(pupil), np.exp(1j * (np.angle(pupil) % (2 * np.pi)) / 8)
    kernels = []
    for fan in fans:
        eighth = stacks.binned(np.interp(heights, steps, fan) * turns)
        half = eighth + eighth.T + (eighth + eighth.T)[::-1]
        kernel = (half + half[:, ::-1]) / 8
        kernels.append(stacks.resized(kernel, stacks.reach_holding(kernel, _ENERGY)))
    attrs = {name: float(stored[name]) for name in ("f_number", "image_distance")}
    reach = max(map(len, kernels)) // 2
    return stacks.stack(kernels, np.array(wavelengths), reach, "double Gauss", pixel_pitch=pitch, **attrs)


def double_gauss(wavelengths: Any = "400:10:700", *, pixel_pitch: float = stacks.USUAL_PITCH) -> xr.DataArray:
    """Return the point spread function (PSF) of `double_gauss_lens` on its axis, focused at 550 nm.

    It is computed from stored rays, so it does not need the ``optics`` extra.

    Parameters
    ----------
    wavelengths : sequence of float or str
        Band centres from 380 to 1050 nm.
    pixel_pitch : float
        The width of a pixel, in µm.

    Returns
    -------
    DataArray
        Over ``wavelength``, ``y`` and ``x``, as from `trace_psf`. Each band sums to 1.

    Examples
    --------
    >>> import spectra
    >>> spectra.optics.double_gauss().shape
    (31, 91, 91)
    """
    grid = stacks.checked_sampling(wavelengths, pixel_pitch)
    if not covers(grid):
        raise ValueError(
            f"the built-in lens is known from {SPAN[0]:g} to {SPAN[1]:g} nm, and not on {_grids.describe(grid)}; "
            "drop the other bands, or trace a lens that is made for them"
        )
    return _stack(tuple(grid.tolist()), float(pixel_pitch)).copy()


def covers(grid: np.ndarray) -> bool:
    """Tell whether `double_gauss` has these wavelengths."""
    return bool(SPAN[0] <= grid.min() and grid.max() <= SPAN[1])
