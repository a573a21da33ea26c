"""Measured tables and readers of lamp files from colour-science.

No other module imports it, and this one only on first use.
"""

import functools
import threading
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from .._base import _checks
from ._temperatures import black_body, named_temperature

_IMPORTING = threading.Lock()  # or one thread would restore the filters with which another hides all warnings


@functools.cache
def _colour() -> Any:
    # Importing it changes how NumPy prints and which warnings show.
    with _IMPORTING, np.printoptions(), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        import colour
    return colour


def _find(name: str, *collections: Any) -> tuple[str, Any] | None:
    """Look a name up without regard to case, or to a source in brackets such as "(NPL)"."""
    for collection in collections:
        for key in collection:
            if name.strip().casefold() in (key.casefold(), key.casefold().partition(" (")[0]):
                return key, collection[key]
    return None


def _daylight(kelvins: float) -> tuple[np.ndarray, np.ndarray]:
    daylight = _colour().sd_CIE_illuminant_D_series(_colour().temperature.CCT_to_xy_CIE_D(kelvins))
    return daylight.wavelengths, daylight.values


@functools.lru_cache(256)
def illuminant(name: str) -> tuple[np.ndarray, np.ndarray]:
    """Return the wavelengths and power of a standard illuminant, a measured lamp, a black body or a daylight."""
    if (temperature := named_temperature(name)) is not None:
        is_daylight, kelvins = temperature
        return _daylight(kelvins) if is_daylight else black_body(kelvins)
    collections = _colour().SDS_ILLUMINANTS, _colour().SDS_LIGHT_SOURCES
    found = _find(name, *collections)
    if found is None:
        names = [key for collection in collections for key in collection]
        raise ValueError(
            f"no illuminant is named {name!r}; the nearest names are {_checks.similar(name, names)}. "
            "Write a black body as '3050K', and a daylight as 'daylight 5500K'"
        )
    return found[1].wavelengths, found[1].values


def lamp_file(path: Path, kind: str) -> tuple[np.ndarray, np.ndarray]:
    """Return the wavelengths and power in a file of the kind ``"IESTM2714"`` or ``"Sekonic"``."""
    lamp = getattr(_colour(), f"SpectralDistribution_{kind}")(str(path))
    return lamp.wavelengths, lamp.values


def response_names() -> list[str]:
    """Return the names of the cameras and observers."""
    return [*_colour().MSDS_CAMERA_SENSITIVITIES, *_colour().MSDS_CMFS]


def response(name: str) -> xr.DataArray | None:
    """Return the camera or observer of that name, if there is one."""
    short = {"cie 1931": "cie_2_1931", "cie 1964": "cie_10_1964"}.get(name.strip().casefold(), name)
    found = _find(short, _colour().MSDS_CAMERA_SENSITIVITIES, _colour().MSDS_CMFS)
    if found is None:
        return None
    table = found[1]
    channels = [{"red": "R", "green": "G", "blue": "B"}.get(label, label) for label in table.labels]
    coords = {"wavelength": np.array(table.wavelengths), "channel": channels}
    return xr.DataArray(np.array(table.values), coords, ("wavelength", "channel"), name=table.name)


@functools.cache
def observer() -> tuple[np.ndarray, np.ndarray]:
    """Return the wavelengths and the (bands, 3) functions of the CIE 1931 2° observer."""
    table = _colour().MSDS_CMFS["CIE 1931 2 Degree Standard Observer"]
    return table.wavelengths, table.values


@functools.cache
def srgb_matrices() -> tuple[np.ndarray, np.ndarray]:
    """Return the matrices from XYZ to linear sRGB and to Bradford's cone responses."""
    return _colour().models.RGB_COLOURSPACE_sRGB.matrix_XYZ_to_RGB, _colour().adaptation.CAT_BRADFORD


@functools.cache
def reflectances() -> tuple[np.ndarray, np.ndarray]:
    """Return wavelengths and (bands, samples) reflectances: CIE 224's 99 samples and the ColorChecker's 24."""
    colour = _colour()
    grid = np.arange(380.0, 781.0, 5.0)
    samples = [
        *colour.quality.cfi2017.load_TCS_CIE2017(colour.SpectralShape(380, 780, 5)).to_sds(),
        *colour.SDS_COLOURCHECKERS["ColorChecker N Ohta"].values(),
    ]
    return grid, np.stack([np.interp(grid, sample.wavelengths, sample.values) for sample in samples], axis=1)
