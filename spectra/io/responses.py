"""Opening and saving spectral responses and illuminants."""

from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from .._base import _checks
from .._base._checks import MissingOptionError
from .._base.messages import option
from ..camera.responses import channel_labels, checked_response
from ..cubes import _grids, _tables
from ..cubes._temperatures import named_temperature
from .bands import take_wavelengths
from .curve_formats import ARRAY_SUFFIXES, COLOUR_ORDER, read_known_format
from .curves import Choice, chosen_columns, listed
from .files import PathLike, blaming, existing
from .imec import is_calibration_xml, read_xml
from .measured_cameras import measured_cameras, measured_response
from .text_tables import read_table, write_csv

_SUFFIXES = (*ARRAY_SUFFIXES, ".json", ".csv", ".tsv", ".txt", ".xlsx", ".spdx")
_OCEAN_OPTICS = (["D", "S", "P"], ["D", "R", "S", "P"])  # dark, reference and sample, and the processed spectrum


def _labelled(
    path: Path,
    column: Choice,
    wavelengths: Any,
    variable: str | None,
    camera: str | None,
    empty: float | None,
    decimal: str | None,
) -> xr.DataArray:
    _checks.one_of(decimal, (None, ".", ","), "decimal")
    if empty is not None:
        _checks.number(empty, "empty")
    if variable is not None and path.suffix.casefold() not in (*ARRAY_SUFFIXES, ".json"):
        raise ValueError(f"variable is {variable!r}, but {path} holds no named arrays; choose with " + option("column"))
    known = read_known_format(path, wavelengths, variable, camera)
    found = read_table(path, column, empty, decimal) if known is None else known.only(column, path)
    coords: dict[str, Any] = {"wavelength": take_wavelengths({"nm": found.grid}, path, wavelengths)}
    coords |= {"channel": found.names} if found.names else {}
    with blaming(path):
        curves = xr.DataArray(found.values.astype(float), coords, ("wavelength", "channel"), name=camera or path.stem)
        checked_response(curves)
    if column is None and found.names and all(name.casefold() in COLOUR_ORDER for name in found.names):
        curves = curves[:, np.argsort([COLOUR_ORDER[name.casefold()] for name in found.names], kind="stable")]
    return curves.sortby("wavelength")


def _is_file(path: Path) -> bool:
    """Tell a file, even a missing one, from a name."""
    return path.is_file() or path.suffix.casefold() in _SUFFIXES


def response_names() -> list[str]:
    """Return the names of the cameras and observers that `open_response` knows.

    Examples
    --------
    >>> import spectra
    >>> [name for name in spectra.response_names() if name.startswith("Fujifilm X")]
    ['Fujifilm X-T3', 'Fujifilm X-T4']
    """
    cameras = measured_cameras()
    return sorted([*cameras.names, *cameras.aliases, *_tables.response_names()], key=str.casefold)


def open_response(
    path_or_name: PathLike,
    *,
    column: Choice = None,
    wavelengths: Any = None,
    variable: str | None = None,
    camera: str | None = None,
    empty: float | None = None,
    decimal: str | None = None,
) -> xr.DataArray:
    """Open a camera's response (its spectral sensitivities) from a file, or by a camera's or observer's name.

    Parameters
    ----------
    path_or_name : path or str
        A table in CSV, text or xlsx; a .mat, .npz or .npy file; the JSON of rawtoaces or DCamProf; a CGATS, .spdx,
        Sekonic or UPRtek file; imec's XML, for which see `open_camera`;
        or Jiang et al.'s text file of many cameras. Names include ``"Canon EOS R5"``,
        ``"Nikon 5100"`` and ``"CIE 1931"``; `response_names` lists them all.
    column : str or int, or a sequence of them, optional
        The columns of values to take, by name, or by number from 0. The wavelengths do not count.
    wavelengths : sequence of float or str, optional
        Band centres in nm, for a file of arrays that does not store them. If it does, the two must agree.
    variable : str, optional
        The array to take from a file with several.
    camera : str, optional
        The camera to take from a file of many.
    empty : float, optional
        The value of a table's empty cells, which are otherwise refused.
    decimal : {".", ","}, optional
        A table's decimal mark, where a number such as ``1,150`` leaves it in doubt.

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
    if is_calibration_xml(path):
        calibrated = read_xml(path).response
        return calibrated[:, chosen_columns(None, calibrated.shape[1], column, path)]
    if _is_file(path):
        return _labelled(existing(path), column, wavelengths, variable, camera, empty, decimal)
    for look_up in (measured_response, _tables.response):
        if (named := look_up(str(path_or_name))) is not None:
            return named[:, chosen_columns(named.channel.values.tolist(), named.shape[1], column, path)]
    raise FileNotFoundError(
        f"{str(path_or_name)!r} is neither a file nor the name of a camera or observer; "
        f"the nearest names are {_checks.similar(str(path_or_name), response_names())}"
    )


def open_illuminant(
    path: PathLike,
    *,
    column: str | int | None = None,
    wavelengths: Any = None,
    variable: str | None = None,
    empty: float | None = None,
    decimal: str | None = None,
) -> xr.DataArray:
    r"""Open a lamp's spectrum from a file, or take a light by name.

    The files and keywords are those of `open_response`, with one column of values. The names are those of
    `illuminate`, such as ``"D65"``, ``"3050K"`` and ``"daylight 5500K"``.

    Examples
    --------
    >>> import spectra
    >>> from pathlib import Path
    >>> _ = Path("lamp.csv").write_text("nm;power\n400;0,5\n700;1,5")
    >>> spectra.open_illuminant("lamp.csv").values
    array([0.5, 1.5])
    >>> float(spectra.open_illuminant("3050K").idxmax())
    950.0
    """
    if isinstance(path, str) and not _is_file(Path(path).expanduser()):
        named_temperature(path)  # one out of range is a wrong value, not a missing file
        try:
            grid, power = _tables.illuminant(path)
        except ValueError as error:
            raise FileNotFoundError(f"{path!r} is not a file, and {error}") from None
        return xr.DataArray(np.array(power), {"wavelength": np.array(grid)}, "wavelength", name=path)
    curves = _labelled(existing(path), column, wavelengths, variable, None, empty, decimal)
    names = curves.channel.values.tolist() if "channel" in curves.coords else None
    if curves.sizes["channel"] != 1 and names not in _OCEAN_OPTICS:
        raise MissingOptionError(
            f"{path} has {listed(names, curves.shape[1])}; name the illuminant with " + option("column")
        )
    return curves.isel(channel=-1, drop=True)


def save_response(response: xr.DataArray, path: PathLike) -> None:
    """Write a labelled response as CSV, with a column of wavelengths in nm and one for each channel.

    Examples
    --------
    >>> import spectra
    >>> path, nikon = "nikon.csv", spectra.open_response("Nikon 5100")
    >>> spectra.save_response(nikon, path)
    >>> spectra.open_response(path).equals(nikon)
    True
    """
    _checks.one_of(Path(path).suffix.casefold(), [".csv"], f"the ending of {path}")
    table, grid = checked_response(response)
    grid, labels = _grids.require_grid(grid, "a saved response"), channel_labels(response)
    names = [f"channel {index}" for index in range(table.shape[1])] if labels is None else map(str, labels)
    write_csv([["wavelength (nm)", *names], *np.column_stack([grid, table]).tolist()], path)
