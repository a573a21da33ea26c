"""How a cube looks to a person."""

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np

from .._dispatch.arrays import ArrayT
from .._dispatch.blocks import map_pixels
from .._dispatch.labels import unlabel
from .._dispatch.memo import by_content
from .._kernels.digitising import srgb
from . import _grids, _tables
from .light import is_radiance, recorded_power


@by_content
def _xyz_weights(grid: np.ndarray, is_lit: bool, power: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    source, functions = _tables.observer()
    weights = _grids.interpolated(functions, source, grid, outside=0) * _grids.relative_widths(grid)[:, None]
    if not is_lit:
        source, daylight = _tables.illuminant("D65")
        weights *= _grids.interpolated(daylight[:, None], source, grid, outside=0)
    white = weights.sum(axis=0) if power is None else power @ weights
    if white.min() <= 0:
        raise ValueError(f"a cube on {_grids.describe(grid)} has no colour; it needs bands between 380 and 640 nm")
    return weights / white[1], white / white[1]


def xyz_weights(grid: np.ndarray, attrs: Mapping[Any, Any]) -> tuple[np.ndarray, np.ndarray]:
    """Return the (bands, 3) matrix from a cube's spectra to CIE 1931 XYZ, and the XYZ of its white.

    Reflectances are seen under D65. A lit cube is taken as it is, with its own illuminant for white, or a flat
    spectrum if it names none.
    """
    return _xyz_weights(grid, is_radiance(attrs), recorded_power(attrs, grid))


@by_content
def srgb_weights(weights: np.ndarray, white: np.ndarray) -> np.ndarray:
    """Return weights for linear sRGB from those for XYZ, adapted by Bradford's method so that white is (1, 1, 1)."""
    to_rgb, to_cones = _tables.srgb_matrices()
    gains = to_cones @ np.linalg.solve(to_rgb, np.ones(3)) / (to_cones @ white)
    return weights @ (to_rgb @ np.linalg.solve(to_cones, gains[:, None] * to_cones)).T


def to_srgb(cube: ArrayT, *, wavelengths: Any = None, axis: int = -1) -> ArrayT:
    """Render a cube for a display.

    Spectra are summed to CIE 1931 XYZ, adapted from the cube's white to sRGB's by Bradford's method, clipped to
    [0, 1] and gamma-encoded. Reflectances are seen under D65. A cube from `illuminate` is not lit again: its own
    illuminant is the white.

    Parameters
    ----------
    cube : DataArray or array
        A plain array is treated as reflectance.
    wavelengths : sequence of float or str, optional
        For a plain array: its band centres in nm.
    axis : int
        For a plain array: the axis that holds the bands.

    Returns
    -------
    DataArray or array
        With channels R, G and B in place of the bands.

    Examples
    --------
    >>> import numpy as np, spectra
    >>> spectra.to_srgb(spectra.as_cube(np.full(31, 0.18), "400:10:700")).values.round(3)
    array([0.461, 0.461, 0.461])
    """
    bare = unlabel(cube, axis)
    matrix = srgb_weights(*xyz_weights(_grids.require_grid(_grids.grid_of(bare, wavelengths), "to_srgb"), bare.attrs))
    data = map_pixels(functools.partial(srgb, matrix=matrix), bare.data, bands=3)
    return bare.restore(data, dim="channel", labels=["R", "G", "B"], attrs={"encoding": "srgb"})
