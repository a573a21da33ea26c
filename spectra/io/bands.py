"""Finding a file's wavelengths, the array that has those bands, and its axis of them."""

from pathlib import Path
from typing import Any

import numpy as np

from .. import _checks, _grids
from .._checks import MissingOptionError

WAVELENGTH_NAMES = {"wavelength", "wavelengths", "wavelengths_nm", "wavelength_nm", "bands", "lambda", "wl", "nm"}
VISIBLE = _grids.as_grid("400:10:700")
"""The bands of most public datasets, whose files often do not say so."""


def take_wavelengths(arrays: dict[str, Any], path: Path, given: object) -> np.ndarray | None:
    """Remove a file's wavelengths from its arrays and return them in nm. Given ones must agree, or stand in."""
    wanted = None if given is None else _grids.as_grid(given)
    lists = {
        name: values.ravel()
        for name, values in arrays.items()
        if name.casefold() in WAVELENGTH_NAMES
        and isinstance(values, np.ndarray)
        and 0 < values.size == max(values.shape, default=0)
    }
    for name, values in sorted(lists.items(), key=lambda item: item[1].size == 1):  # one number may be the bands' count
        del arrays[name]
        if np.array_equal(np.diff(values), np.ones(values.size - 1)) and values[0] in (0, 1):
            continue  # band numbers
        factor = 1000.0 if values.max() < _grids.LONGEST_IN_MICROMETRES else 1.0
        own = _grids.as_grid(np.round(factor * values.astype(float), 4), f"the wavelengths in {path}")
        if wanted is not None and not _grids.same(own, wanted):
            raise ValueError(
                f"{path} is on {_grids.describe(own)}, but the wavelengths given are {_grids.describe(wanted)}; "
                "leave them out, and resample afterwards"
            )
        return own
    return wanted


def choose_array(arrays: dict[str, Any], path: Path, variable: str | None, bands: int | None) -> str:
    """Return `variable`, or else the name of the only array, a three-dimensional one, that can hold the bands."""
    listing = ", ".join(f"{name} {values.shape}" for name, values in arrays.items()) or "no arrays"
    solid = {name: values for name, values in arrays.items() if len(values.shape) == 3}
    if variable is not None:
        if variable not in solid:
            raise ValueError(f"{path} has no three-dimensional variable {variable!r}; it holds {listing}")
        return variable
    if len(solid) > 1:  # a colour preview often lies beside the cube
        fitting = {name: v for name, v in solid.items() if (bands in v.shape if bands else min(v.shape[::2]) > 4)}
        solid = fitting or solid
    if len(solid) != 1:
        remedy = "name one with variable=" if solid else "a three-dimensional array is needed"
        raise (MissingOptionError if solid else ValueError)(f"{path} holds {listing}; {remedy}")
    return next(iter(solid))


def band_axis(shape: tuple[int, ...], path: Path, grid: np.ndarray | None, axis: int | None) -> tuple[int, np.ndarray]:
    """Return the axis of a three-dimensional array that fits the wavelengths, and those."""
    if grid is None:
        raise MissingOptionError(
            f"{path} holds a {shape} array but no wavelengths; pass, say, wavelengths='400:10:700'"
        )
    if axis is not None:
        _checks.number(axis, "axis", -3, 2, whole=True)
    fitting = [index for index, size in enumerate(shape) if size == grid.size and (axis is None or index == axis % 3)]
    if len(fitting) > 1:
        raise MissingOptionError(
            f"{path} holds a {shape} array, and several axes could be the bands; name one, as with axis={fitting[-1]}"
        )
    if not fitting:
        where = "no axis fits" if axis is None else f"axis {axis} does not fit"
        raise ValueError(f"{path} holds a {shape} array, and {where} {_grids.describe(grid)}; give its own wavelengths")
    return fitting[0], grid
