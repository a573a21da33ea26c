"""Wavelength grids: reading, comparing and moving between them. All in nanometres."""

import math
import re
import unicodedata
from typing import Any, Literal

import numpy as np
import xarray as xr

from .._dispatch.arrays import host_constant
from .._dispatch.labels import Bare
from .._dispatch.memo import by_content

TOLERANCE = 1e-3
"""Wavelengths this close are the same."""

Method = Literal["linear", "spline", "average"]

STANDARD_SPACING = 10.0
"""The band spacing at which `npe` is defined, and that is assumed where no spacing is known."""

MOST_BANDS = 10_000
LONGEST_IN_MICROMETRES = 30

_NANOMETRES_PER = {
    r"å|a|aa|[aå]ng(?:str(?:o|ö|oe)ms?)?": 0.1,
    r"nm|nanomet(?:er|re)s?": 1.0,
    r"[μu]m|micromet(?:er|re)s?|microns?": 1e3,
    r"mm|millimet(?:er|re)s?": 1e6,
    r"cm|centimet(?:er|re)s?": 1e7,
    r"m|met(?:er|re)s?": 1e9,
}


def in_nanometres(wavelengths: Any, unit: str) -> np.ndarray | None:
    """Convert wavelengths from a unit such as ``"µm"`` or ``"Angstroms"``. Return None if it is no unit of length."""
    spelling = unicodedata.normalize("NFKC", unit).casefold().strip()
    factor = next((factor for pattern, factor in _NANOMETRES_PER.items() if re.fullmatch(pattern, spelling)), None)
    # Rounding takes off the error of the product, and most of that of a list in single precision.
    return None if factor is None else np.round(factor * np.asarray(wavelengths, float), 4)


def _typed_grid(text: str, name: str) -> np.ndarray:
    try:
        if ":" not in text:
            return np.array([float(part) for part in text.split(",")])
        first, step, last = (float(part) for part in text.split(":"))
        steps = (last - first) / step
        count = round(steps)
    except (ValueError, ArithmeticError):
        raise ValueError(f"{name} is {text!r}; write first:step:last in nm, such as '400:10:700'") from None
    if not 0 <= count < MOST_BANDS or not abs(steps - count) * abs(step) <= TOLERANCE:
        raise ValueError(
            f"{name} is {text!r}, but steps of {step:g} do not lead from {first:g} to {last:g} within "
            f"{MOST_BANDS} bands; write first:step:last in nm, such as '400:10:700'"
        )
    return np.linspace(first, last, count + 1)


def as_grid(wavelengths: Any, name: str = "wavelengths") -> np.ndarray:
    """Return a list of wavelengths, or a string such as ``"400:10:700"``, as checked float64 numbers."""
    if wavelengths is None:
        raise ValueError(f"{name} is None; pass the band centres in nm, such as '400:10:700'")
    if isinstance(wavelengths, str):
        wavelengths = _typed_grid(wavelengths, name)
    grid = host_constant(wavelengths.values if isinstance(wavelengths, xr.DataArray) else wavelengths, name)
    if grid.ndim != 1 or not 0 < grid.size <= MOST_BANDS:
        raise ValueError(f"{name} has shape {grid.shape}; pass a list of 1 to {MOST_BANDS} band centres in nm")
    ordered = np.sort(grid)
    if ordered[0] <= 0 or ordered[-1] < LONGEST_IN_MICROMETRES:
        raise ValueError(f"{name} run from {ordered[0]:g} to {ordered[-1]:g}; give them in nm (µm times 1000)")
    repeated = ordered[1:][ordered[1:] - ordered[:-1] <= TOLERANCE]
    if repeated.size:
        raise ValueError(f"{name} hold {repeated[0]:g} nm twice; keep one band for each wavelength")
    grid.flags.writeable = False
    return grid


def describe(grid: np.ndarray) -> str:
    """Return a grid in words."""
    steps = np.diff(grid)
    if steps.size and np.ptp(steps) <= TOLERANCE:
        return f"{grid[0]:.8g}:{steps.mean():.8g}:{grid[-1]:.8g} nm ({grid.size} bands)"
    shown = [f"{value:.8g}" for value in grid]
    return f"{', '.join(shown if grid.size < 7 else [*shown[:3], '...', *shown[-2:]])} nm ({grid.size} bands)"


def same(first: np.ndarray, second: np.ndarray) -> bool:
    """Tell whether two grids have the same bands in the same order."""
    return first.shape == second.shape and bool(np.abs(first - second).max() <= TOLERANCE)


def require_same(first: np.ndarray, first_name: str, second: np.ndarray, second_name: str) -> None:
    """Refuse two grids that differ."""
    if not same(first, second):
        detail = ""
        if first.shape == second.shape:
            band = np.abs(first - second).argmax()
            detail = f" (band {band}: {first[band]:.8g} against {second[band]:.8g})"
        raise ValueError(
            f"{first_name} is on {describe(first)} but {second_name} is on {describe(second)}{detail}; "
            "bring one to the other's wavelengths with spectra.resample"
        )


_checked = by_content(as_grid)


def labelled_grid(array: xr.DataArray, name: str) -> np.ndarray:
    """Return the wavelengths that a labelled array must carry."""
    variable = array.coords.variables.get("wavelength")
    if variable is None or "wavelength" not in array.dims:
        raise ValueError(
            f"{name} has no wavelength coordinate; add one with spectra.as_cube or .assign_coords(wavelength=...)"
        )
    try:
        return _checked(np.asarray(variable.values, float))
    except ValueError:
        return as_grid(variable.values, f"the wavelengths of {name}")  # the same error, with the right name


def grid_of(cube: Bare, wavelengths: Any = None) -> np.ndarray | None:
    """Return a cube's own wavelengths or, for a bare one, those given beside it, if any."""
    given = None if wavelengths is None else as_grid(wavelengths)
    if cube.source is not None:
        own = labelled_grid(cube.source, cube.name)
        if given is not None:
            require_same(own, cube.name, given, "wavelengths=")
        return own
    if given is not None:
        require_bands(cube, given.size, f"the grid {describe(given)}")
    return given


def require_bands(cube: Bare, bands: int, other: str) -> None:
    """Refuse a cube that does not have as many bands as something else."""
    if cube.bands != bands:
        remedy = "name the band axis with axis=, or " if cube.source is None else ""
        raise ValueError(
            f"{cube.name} has {cube.bands} bands but {other} has {bands}; {remedy}resample one to the other's bands"
        )


def require_grid(grid: np.ndarray | None, purpose: str, keyword: str = "wavelengths") -> np.ndarray:
    """Refuse to go on without wavelengths."""
    if grid is None:
        raise ValueError(f"{purpose} needs wavelengths; label the cube with spectra.as_cube, or pass {keyword}=")
    return grid


def require_cover(source: np.ndarray, source_name: str, target: np.ndarray, other_remedy: str = "") -> None:
    """Refuse to extrapolate."""
    low, high = source.min(), source.max()
    if target.min() < low - TOLERANCE or target.max() > high + TOLERANCE:
        raise ValueError(
            f"{source_name} covers {low:g} to {high:g} nm but {describe(target)} are wanted, and nothing is "
            "extrapolated; keep to that range" + (other_remedy and ", or " + other_remedy)
        )


def edges(grid: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return where each band begins and ends: half-way to its neighbours, and as far again at the ends."""
    if grid.size == 1:
        return grid - STANDARD_SPACING / 2, grid + STANDARD_SPACING / 2
    ordered = np.sort(grid)
    extended = np.concatenate([[2 * ordered[0] - ordered[1]], ordered, [2 * ordered[-1] - ordered[-2]]])
    borders, ranks = (extended[1:] + extended[:-1]) / 2, np.searchsorted(ordered, grid)
    return borders[ranks], borders[ranks + 1]


def widths(grid: np.ndarray) -> np.ndarray:
    """Return the width of each band."""
    begin, end = edges(grid)
    return end - begin


@by_content
def relative_widths(grid: np.ndarray) -> np.ndarray:
    """Return the weight of each band in a sum over wavelength: its width, scaled to mean 1."""
    width = widths(grid)
    return np.ones_like(width) if np.ptp(width) <= TOLERANCE else width / width.mean()


def interpolated(values: np.ndarray, source: np.ndarray, target: np.ndarray, outside: float = math.nan) -> np.ndarray:
    """Interpolate the columns of a small table linearly. Beyond its ends they are `outside`, or held if that is NaN."""
    order, end = np.argsort(source), None if math.isnan(outside) else outside
    return np.stack([np.interp(target, source[order], column[order], end, end) for column in values.T], axis=1)


@by_content
def resampling_matrix(source: np.ndarray, target: np.ndarray, method: Method) -> np.ndarray:
    """Return the (source, target) matrix that resamples spectra."""
    if method == "spline":
        from scipy.interpolate import make_interp_spline

        order = np.argsort(source)
        return make_interp_spline(source[order], np.eye(source.size)[order], k=min(3, source.size - 1))(target).T
    position = interpolated(np.arange(source.size, dtype=float)[:, None], np.sort(source), target)[:, 0]
    ranks = np.searchsorted(np.sort(source), source)
    linear = np.maximum(1 - np.abs(ranks[:, None] - position), 0)
    linear[np.abs(source[:, None] - target) <= TOLERANCE] = np.inf
    linear = np.where(np.isinf(linear).any(axis=0), np.isinf(linear), linear)
    if method == "linear":
        return linear
    (source_begin, source_end), (begin, end) = edges(source), edges(target)
    shared = np.maximum(np.minimum(source_end[:, None], end) - np.maximum(source_begin[:, None], begin), 0)
    # A band narrower than the samples has nothing to average, and would come out as a staircase.
    narrower = end - begin < widths(source) @ linear - TOLERANCE
    return np.where(narrower, linear, shared / shared.sum(axis=0))
