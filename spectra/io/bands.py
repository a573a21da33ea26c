"""Finding a file's wavelengths, the array that has those bands, and its axis of them."""

import posixpath
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from .._base import _checks
from .._base._checks import MissingOptionError
from .._base.messages import option
from ..cubes import _grids

WAVELENGTH_NAMES = {"wavelength", "wavelengths", "wavelengths_nm", "wavelength_nm", "bands", "lambda", "wl", "nm"}
VISIBLE = _grids.as_grid("400:10:700")
"""The bands of most public datasets, whose files often do not say so."""

LIGHT_SPEED = 299_792_458e9  # nm/s

_NANOMETRES_TIMES = {"wavenumber": 1e7, "cm-1": 1e7, "1/cm": 1e7} | {
    unit: LIGHT_SPEED / hertz for unit, hertz in {"hz": 1, "mhz": 1e6, "ghz": 1e9, "thz": 1e12}.items()
}
_NO_UNITS = ("", "unknown", "none", "unspecified", "n/a", "1")
_LONGEST = 100_000  # nm; beyond it, the declared unit is more likely wrong
_SHORTEST_IN_NAMES = 100  # nm; below it, the number is probably a part of one
_IN_NAME = re.compile(
    r"(?<!\d)([1-9]\d{2,},\d+|0,\d+|\d+(?:\.\d+)?)[ _]?(nm|nanomet(?:er|re)|[µμu]m(?![a-z])|micromet(?:er|re))",
    re.IGNORECASE,
)
_RANGE = re.compile(r"(?<!\d)([1-9]\d{2,3})[-–](\d{3,4}) ?nm", re.IGNORECASE)


def wavelength_in_name(name: str) -> float | None:
    """Return the wavelength, in nm, in a name such as ``scan_450,52nm``."""
    found = _IN_NAME.search(name)
    value = found and _grids.in_nanometres(float(found[1].replace(",", ".")), found[2])
    return None if value is None else float(value)


def wavelengths_in_names(names: Iterable[str]) -> np.ndarray:
    """Return the wavelengths in the names of bands, in nm, or none unless each name clearly has one."""
    names = list(names)
    if all((ends := _RANGE.search(name)) and 1 < int(ends[2]) / int(ends[1]) < 1.5 for name in names):
        return np.array([])  # 445-455nm may be a band's edges, or a frame's number and its centre
    found = [wavelength_in_name(name) or 0.0 for name in names]
    return np.array(found if min(found, default=0) >= _SHORTEST_IN_NAMES else [])


def is_wavelength_name(name: str) -> bool:
    """Tell whether an array, which may lie in a group, is named as a list of wavelengths is."""
    return name.rpartition("/")[2].casefold() in WAVELENGTH_NAMES


def _bare_unit(unit: Any) -> str:
    """Return the unit in a text such as ``[nm]`` or ``Nanometers (nm)``."""
    unit = next(iter(np.ravel(unit).tolist()), "")
    text = unit.decode(errors="replace") if isinstance(unit, bytes) else str(unit)
    text = re.sub(r"[^\0-\x7f](?=m\b)", "µ", text)  # a short file's encoding is a guess, which may misread the µ
    words = re.findall(r"[^\s\[\](){}<>'\".,]+", text.casefold().removeprefix("wavelength"))
    return "" if not words or words[0] in _NO_UNITS else words[0]


def _converted(values: np.ndarray, centres: np.ndarray, unit: str) -> np.ndarray | None:
    """Return lengths in nm. Band centres that are too small for nm, and have no other unit, are in µm."""
    if unit and not np.array_equal(_grids.in_nanometres(1, unit), 1):  # type: ignore[arg-type]
        return _grids.in_nanometres(values, unit)
    return _grids.in_nanometres(values, "µm" if centres.max() < _grids.LONGEST_IN_MICROMETRES else "nm")


def bandwidths(widths: np.ndarray | None, centres: np.ndarray | None, unit: Any) -> np.ndarray | None:
    """Return the widths of bands in nm, if a file has one for each of its band centres, in their unit."""
    if widths is None or centres is None or widths.shape != centres.shape or not widths.size:
        return None
    return _converted(widths, centres, _bare_unit(unit))


def _own_grid(values: np.ndarray, unit: str, path: Path) -> np.ndarray:
    with np.errstate(all="ignore"):
        found = _NANOMETRES_TIMES[unit] / values if unit in _NANOMETRES_TIMES else _converted(values, values, unit)
    if found is None or (unit and found.max() > _LONGEST):
        raise ValueError(
            f"the wavelengths in {path} run from {values.min():g} to {values.max():g} in the unit {unit!r}"
        )
    return _grids.as_grid(found, f"the wavelengths in {path}")


def is_unit_name(name: str) -> bool:
    """Tell whether a variable holds the unit of some wavelengths, as ``wavelength_units`` does."""
    return name.endswith("_units") and is_wavelength_name(name.removesuffix("_units"))


def _take_list(arrays: dict[str, Any], near: str) -> tuple[np.ndarray | None, str]:
    """Remove all lists of wavelengths and their units, and return the list that lies nearest to an array."""
    units = {name: arrays.pop(name) for name in list(arrays) if is_wavelength_name(name.removesuffix("_units"))}
    lists = {name: units.pop(name) for name in list(units) if is_wavelength_name(name)}
    for name, values in list(lists.items()):
        if not isinstance(values, np.ndarray) or values.size > max(values.shape, default=1):
            arrays[name] = lists.pop(name)  # such as a cube that is called "bands"
    shared = [unit for name, unit in units.items() if name.removesuffix("_units") not in lists]
    sides = {side for values in arrays.values() if len(shape := np.shape(values)) == 3 for side in shape}
    closeness = {name: len(posixpath.commonprefix([name.split("/"), near.split("/")])) for name in lists}
    for name in sorted(lists, key=lambda name: (lists[name].size == 1, -closeness[name])):
        values = lists[name].ravel().astype(float)
        unit = _bare_unit(units.get(f"{name}_units", next(iter(shared), "")))
        are_numbers = np.array_equal(np.diff(values), np.ones(values[1:].size)) and values[:1].sum() in (0, 1)
        is_count = name.casefold().endswith("bands") and values.size == 1 and values[0] in sides and 1 not in sides
        if values.size and unit != "index" and not is_count and not (are_numbers and unit in ("", "nm")):
            return values, unit
    return None, ""


def take_wavelengths(
    arrays: dict[str, Any],
    path: Path,
    given: object,
    *,
    near: str = "",
    count: int | None = None,
    kept: np.ndarray | None = None,
) -> np.ndarray | None:
    """Remove a file's wavelengths from its arrays and return them in nm.

    Their unit is under their name with ``_units``. Given ones must agree with them, and stand in if the file has none
    that can be used. Of several lists, that in the group of the array `near` counts. If only some of `count` bands
    are `kept`, so are only their wavelengths.
    """
    wanted = None if given is None else _grids.as_grid(given)
    if kept is not None and wanted is not None and wanted.size == count:
        wanted = wanted[kept]
    values, unit = _take_list(arrays, near)
    if values is None or (wanted is not None and unit in _NANOMETRES_TIMES):
        return wanted
    try:
        if count not in (None, values.size):
            raise ValueError(f"{path} lists {values.size} wavelengths for {count} bands")
        own = _own_grid(values if kept is None else values[kept], unit, path)
    except ValueError as error:
        if wanted is not None:
            return wanted
        cause = str(error).partition("; ")[0]
        raise ValueError(f"{cause}; pass the centre of each stored band, in nm, as " + option("wavelengths")) from None
    if wanted is not None and not _grids.same(np.sort(own), np.sort(wanted)):
        raise ValueError(
            f"{path} is on {_grids.describe(own)}, but the wavelengths given are {_grids.describe(wanted)}; "
            "leave them out, and resample afterwards"
        )
    return own


def choose_array(arrays: dict[str, Any], path: Path, variable: str | None, bands: int | None) -> str:
    """Return `variable`, or else the name of the only array, a three-dimensional one, that can hold the bands."""
    listing = ", ".join(f"{name} {values.shape}" for name, values in arrays.items()) or "no arrays"
    solid = {name: values for name, values in arrays.items() if len(values.shape) == 3}
    if variable is not None:
        variable = variable if variable in solid else variable.replace(".", "/").lstrip("/")  # as in scan.data
        if variable not in solid:
            raise ValueError(f"{path} has no three-dimensional variable {variable!r}; it holds {listing}")
        return variable
    if len(solid) > 1:  # a colour preview often lies beside the cube
        fitting = {name: v for name, v in solid.items() if (bands in v.shape if bands else min(v.shape[::2]) > 4)}
        solid = fitting or solid
    if len(solid) != 1:
        remedy = "name one with " + option("variable") if solid else "a three-dimensional array is needed"
        raise (MissingOptionError if solid else ValueError)(f"{path} holds {listing}; " + remedy)
    return next(iter(solid))


def band_axis(shape: tuple[int, ...], path: Path, grid: np.ndarray | None, axis: int | None) -> tuple[int, np.ndarray]:
    """Return the axis of a three-dimensional array that fits the wavelengths, and those."""
    if grid is None:
        raise MissingOptionError(
            f"{path} holds a {shape} array but no wavelengths; pass, say, " + option("wavelengths", "400:10:700")
        )
    if axis is not None:
        _checks.number(axis, "axis", -3, 2, whole=True)
    fitting = [index for index, size in enumerate(shape) if size == grid.size and (axis is None or index == axis % 3)]
    if len(fitting) > 1:
        raise MissingOptionError(
            f"{path} holds a {shape} array, and several axes could be the bands; name one, as with "
            + option("axis", int(fitting[-1]))
        )
    if not fitting:
        where = "no axis fits" if axis is None else f"axis {axis} does not fit"
        raise ValueError(f"{path} holds a {shape} array, and {where} {_grids.describe(grid)}; give its own wavelengths")
    return fitting[0], grid
