"""Opening and saving spectral responses and illuminants."""

import json
import re
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from .. import _checks, _grids, _tables
from .._responses import channel_labels, checked_response
from .bands import take_wavelengths
from .files import PathLike, blaming, existing, read_npz, reading
from .matlab import read_matlab
from .text import decoded_text
from .text_tables import number, read_table, write_csv

_COLOUR_ORDER = {"r": 0, "red": 0, "g": 1, "green": 1, "b": 2, "blue": 2}
_SUFFIXES = (".npz", ".mat", ".json", ".csv", ".tsv", ".txt", ".xlsx")

Table = tuple[np.ndarray | None, np.ndarray, list[str] | None]


def _from_arrays(arrays: dict[str, Any], path: Path, wavelengths: Any) -> Table:
    """Return a file's table, from one array for each channel or from one matrix."""
    grid = take_wavelengths(arrays, path, wavelengths)
    if grid is None:
        raise ValueError(
            f"{path} holds {', '.join(arrays) or 'nothing'} but no wavelengths; save them in it as 'wavelengths'"
        )
    arrays = {name: v.squeeze() for name, v in arrays.items() if isinstance(v, np.ndarray) and v.dtype.kind in "fiu"}
    columns = [name for name, values in arrays.items() if values.shape == grid.shape]
    matrices = [values for values in arrays.values() if values.ndim == 2 and grid.size in values.shape]
    if len(matrices) == 1 and not columns:
        return grid, matrices[0] if len(matrices[0]) == grid.size else matrices[0].T, None
    if matrices or not columns or any(name.casefold() in _COLOUR_ORDER and name not in columns for name in arrays):
        listing = ", ".join(f"{name} {values.shape}" for name, values in arrays.items()) or "nothing else"
        raise ValueError(
            f"{path} has {grid.size} wavelengths and {listing}; save either one ({grid.size}, channels) array, "
            f"or one array of {grid.size} values for each channel"
        )
    return grid, np.stack([arrays[name] for name in columns], axis=1), columns


def _from_rawtoaces(path: Path) -> Table:
    text = decoded_text(path)
    with reading(path, "spectral data in the JSON layout of rawtoaces"):
        content = json.loads(text)["spectral_data"]
        rows, names = content["data"]["main"], list(content["index"]["main"])
        return np.array(list(rows), float), np.array(list(rows.values()), float).reshape(len(rows), len(names)), names


def _from_collection(path: Path, camera: str | None) -> Table | None:
    """Read Jiang et al.'s database, in which each camera's name is followed by a row each for R, G and B."""
    text = decoded_text(path)
    if not (span := re.search(r"(\d{1,9}) ?nm ?- ?(\d+) ?nm, step (\d+) ?nm", text)):
        return None
    lines = [line.strip() for line in text[span.end() :].splitlines() if line.strip(" \t-")]
    names = {line: index for index, line in enumerate(lines) if number(line.split()[0]) is None}
    chosen = [name for name in names if name.casefold() == (camera or name).casefold()]
    if not any(len(line.split()) > 3 and number(line.split()[0]) is not None for line in lines) or len(names) < 2:
        return None
    if len(chosen) != 1:
        raise ValueError(f"{path} holds the cameras {', '.join(names)}; name one with camera=")
    grid = _grids.as_grid(f"{span[1]}:{span[3]}:{span[2]}", f"the range in {path}")
    with reading(path, f"three rows of {grid.size} numbers for each camera"):
        rows = [list(map(number, line.split())) for line in lines[names[chosen[0]] + 1 :][:3]]
        return grid, np.array(rows, float).reshape(3, grid.size).T, ["R", "G", "B"]


def _open_curves(path: Path, wavelengths: Any, camera: str | None) -> xr.DataArray:
    suffix = path.suffix.casefold()
    if suffix in (".npz", ".mat"):
        grid, table, names = _from_arrays((read_npz if suffix == ".npz" else read_matlab)(path), path, wavelengths)
    else:
        collection = None if suffix in (".json", ".xlsx") else _from_collection(path, camera)
        grid, table, names = collection or (_from_rawtoaces if suffix == ".json" else read_table)(path)
        grid = take_wavelengths({"nm": grid}, path, wavelengths)
    coords = {"wavelength": grid} | ({} if names is None else {"channel": names})
    curves = xr.DataArray(table.astype(float), coords, ("wavelength", "channel"), name=camera or path.stem)
    curves = curves.sortby("wavelength")
    if names and all(name.casefold() in _COLOUR_ORDER for name in names):
        curves = curves.isel(channel=np.argsort([_COLOUR_ORDER[name.casefold()] for name in names], kind="stable"))
    with blaming(path):
        checked_response(curves)
    return curves


def open_response(path_or_name: PathLike, *, wavelengths: Any = None, camera: str | None = None) -> xr.DataArray:
    """Open a response from a file, or take a camera or observer from colour-science by name.

    Parameters
    ----------
    path_or_name : path or str
        A CSV, TSV, xlsx, rawtoaces JSON, .mat or .npz file, with wavelengths in nm or µm, or Jiang et al.'s text
        file of many cameras. Names include ``"Nikon 5100"``, ``"Sigma SDMerill"``, ``"CIE 1931"`` and ``"CIE 1964"``.
    wavelengths : sequence of float or str, optional
        Band centres in nm, for a .mat or .npz file that has none.
    camera : str, optional
        The camera to take from a file of many.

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
    if path.is_file() or path.suffix.casefold() in _SUFFIXES:
        return _open_curves(existing(path), wavelengths, camera)
    if (named := _tables.response(str(path_or_name))) is not None:
        return named
    raise FileNotFoundError(
        f"{str(path_or_name)!r} is neither a file nor the name of a camera or observer; "
        f"the nearest names are {_checks.similar(str(path_or_name), _tables.response_names())}"
    )


def open_illuminant(path: PathLike, *, wavelengths: Any = None) -> xr.DataArray:
    r"""Open a lamp's spectrum, from a file like those of `open_response` with one column of values.

    Examples
    --------
    >>> import spectra
    >>> from pathlib import Path
    >>> _ = Path("lamp.csv").write_text("nm;power\n400;0,5\n700;1,5")
    >>> spectra.open_illuminant("lamp.csv").values
    array([0.5, 1.5])
    """
    curves = _open_curves(existing(path), wavelengths, None)
    if curves.sizes["channel"] != 1:
        raise ValueError(f"{path} has {curves.sizes['channel']} columns of values; keep the one that is the illuminant")
    return curves.isel(channel=0, drop=True)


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
