"""Opening a spectral response."""

from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from .. import _checks, _tables
from .._responses import checked_response
from .files import PathLike, existing, read_npz, take_wavelengths

_COLOUR_ORDER = {"r": 0, "red": 0, "g": 1, "green": 1, "b": 2, "blue": 2}


def _table(arrays: dict[str, np.ndarray], path: Path, bands: int) -> tuple[np.ndarray, list[str] | None]:
    """Return a file's (bands, channels) table, from one array for each channel or from one matrix."""
    arrays = {name: values.squeeze() for name, values in arrays.items() if values.dtype.kind in "fiu"}
    columns = [name for name, values in arrays.items() if values.shape == (bands,)]
    matrices = [values for values in arrays.values() if values.ndim == 2 and bands in values.shape]
    if len(matrices) == 1 and not columns:
        return (matrices[0] if len(matrices[0]) == bands else matrices[0].T), None
    odd_colours = [name for name in arrays if name.casefold() in _COLOUR_ORDER and name not in columns]
    if matrices or odd_colours or not columns:
        listing = ", ".join(f"{name} {values.shape}" for name, values in arrays.items()) or "nothing else"
        raise ValueError(
            f"{path} has {bands} wavelengths and {listing}; save either one ({bands}, channels) array, "
            f"or one array of {bands} values for each channel"
        )
    if all(name.casefold() in _COLOUR_ORDER for name in columns):
        columns.sort(key=lambda name: _COLOUR_ORDER[name.casefold()])
    return np.stack([arrays[name] for name in columns], axis=1), columns


def open_response(path_or_name: PathLike, *, wavelengths: Any = None) -> xr.DataArray:
    """Open a response from an .npz file, or take a camera or observer from colour-science by name.

    Parameters
    ----------
    path_or_name : path or str
        A file holds ``wavelengths`` or ``bands``, in nm or µm, and either one array for each channel or one
        (bands, channels) array. Names include
        ``"Nikon 5100"``, ``"Sigma SDMerill"``, ``"CIE 1931"`` and ``"CIE 1964"``.
    wavelengths : sequence of float or str, optional
        Band centres in nm, for a file that has none.

    Returns
    -------
    DataArray
        Over ``wavelength``, ascending, and ``channel``. The values are not scaled.

    Examples
    --------
    >>> import spectra
    >>> spectra.open_response("Nikon 5100").channel.values.tolist()
    ['R', 'G', 'B']
    """
    path = Path(path_or_name).expanduser()
    if path.suffix.casefold() != ".npz":
        if path.is_file():
            raise ValueError(f"{path} is not of a known kind; save the response as .npz")
        if (named := _tables.response(str(path_or_name))) is not None:
            return named
        raise FileNotFoundError(
            f"{str(path_or_name)!r} is neither a file nor the name of a camera or observer; "
            f"the nearest names are {_checks.similar(str(path_or_name), _tables.response_names())}"
        )
    arrays = read_npz(existing(path))
    grid = take_wavelengths(arrays, path, wavelengths)
    if grid is None:
        raise ValueError(
            f"{path} holds {', '.join(arrays) or 'nothing'} but no wavelengths; save them in it as 'wavelengths'"
        )
    table, channels = _table(arrays, path, grid.size)
    coords = {"wavelength": grid} | ({} if channels is None else {"channel": channels})
    response = xr.DataArray(table.astype(float), coords, ("wavelength", "channel"), name=path.stem).sortby("wavelength")
    try:
        checked_response(response)
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None
    return response
