"""The 52 measured cameras of rawtoaces-data, by name. Their credit and licence are in measured_cameras.LICENSE."""

import functools
import importlib.resources
import re
from typing import NamedTuple

import numpy as np
import xarray as xr

# Words that a camera's name has in some files and lacks in others, and that never tell two cameras apart.
_FILLERS = {"corporation", "digital", "eos"}
_MORE_ALIASES = {"Canon EOS R6 Mark II": "Canon EOS R6m2"}


class MeasuredCameras(NamedTuple):
    """The table that the package carries."""

    makes: list[str]
    names: list[str]
    grid: np.ndarray
    curves: np.ndarray
    """(cameras, bands, 3), for red, green and blue."""
    aliases: dict[str, str]
    """From another name of a camera, or that of a camera with the same sensor, to the one that was measured."""


@functools.cache
def measured_cameras() -> MeasuredCameras:
    """Return the table."""
    with (importlib.resources.files(__package__) / "measured_cameras.npz").open("rb") as file, np.load(file) as table:
        names = [f"{make} {model}" for make, model in zip(table["makes"], table["models"], strict=True)]
        aliases = dict(table["aliases"].tolist()) | _MORE_ALIASES
        return MeasuredCameras(table["makes"].tolist(), names, table["wavelengths"], table["curves"], aliases)


def rgb_response(curves: np.ndarray, grid: np.ndarray, name: str) -> xr.DataArray:
    """Label a copy of (bands, 3) curves as the response of an RGB camera."""
    coords = {"wavelength": np.array(grid), "channel": ["R", "G", "B"]}
    return xr.DataArray(np.array(curves, float), coords, ("wavelength", "channel"), name=name)


def _key(name: str) -> str:
    """Return what all spellings of a name share. EXIF often repeats the make in the model, so a word counts once."""
    words = dict.fromkeys(re.findall(r"[^\W_]+", name.casefold()))
    return "".join(word for word in words if word not in _FILLERS)


def measured_response(name: str) -> xr.DataArray | None:
    """Return the curves of the camera with that name, as they were published, if it is in the table."""
    table = measured_cameras()
    known = {own: own for own in table.names} | table.aliases
    found = {_key(spelling): own for spelling, own in known.items()}.get(_key(name))
    return None if found is None else rgb_response(table.curves[table.names.index(found)], table.grid, found)


def response_for(make: str, model: str) -> xr.DataArray | None:
    """Return the measured response of the camera that wrote these EXIF strings, or None if there is none.

    A camera that rawtoaces-data lists as having the same sensor counts, and the result's name says which was measured.
    """
    return measured_response(f"{make} {model}")
