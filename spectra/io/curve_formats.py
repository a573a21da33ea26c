"""Responses and lamps in the formats of particular programs and instruments."""

import json
import re
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from .._base._checks import MissingOptionError
from .._base.messages import option
from ..cubes import _grids, _tables
from .bands import take_wavelengths
from .cells import number
from .curves import Curves
from .files import read_npz, reading
from .matlab import read_matlab
from .numeric_blocks import could_be_wavelengths
from .text import decoded_text

ARRAY_SUFFIXES = (".npz", ".npy", ".mat")
COLOUR_ORDER = {"r": 0, "red": 0, "g": 1, "green": 1, "b": 2, "blue": 2}

_DCAMPROF_NAMES = {"ssf_bands": "bands", "red_ssf": "R", "green_ssf": "G", "blue_ssf": "B"}
_SEKONIC_ROW = re.compile(r'^"?Spectral Data (\d+)\[nm\]"? *[,;\t](.*)', re.MULTILINE | re.IGNORECASE)
_AROUND_A_CELL = ' \t,;"'
_CGATS_BAND = re.compile(r"(?:SPEC(?:TRAL)?_?(?:NM)?|NM|R)_?(\d{3,4}(?:\.\d+)?)", re.IGNORECASE)
_CGATS_WORD = re.compile(r'"([^"\n]*)"|#.*|(\S+)')


def _read_arrays(path: Path) -> dict[str, Any]:
    if path.suffix.casefold() != ".npy":
        return (read_npz if path.suffix.casefold() == ".npz" else read_matlab)(path)
    with reading(path, "an .npy file"):
        return {"array": np.array(np.lib.format.open_memmap(path, "r"))}


def _is_grid(values: np.ndarray, given: np.ndarray | None) -> bool:
    """Tell whether numbers without a telling name are wavelengths: those given, or evenly spaced ones in nm."""
    if given is not None and any(_grids.same(np.sort(scale * values), np.sort(given)) for scale in (1, 1000)):
        return True
    return values.size > 2 and values.min() >= 100 and could_be_wavelengths(values) and np.ptp(np.diff(values)) < 0.01


def _from_arrays(arrays: dict[str, Any], path: Path, wavelengths: Any, variable: str | None) -> Curves:
    """Return the curves in one matrix, or in one array for each channel."""
    own = take_wavelengths(arrays, path, None)
    given = own if own is not None or wavelengths is None else _grids.as_grid(wavelengths)
    arrays = {
        name: values.squeeze().astype(float)
        for name, values in arrays.items()
        if isinstance(values, np.ndarray) and values.dtype.kind in "fiu" and values.size > 1
    }
    listing = ", ".join(f"{name} {values.shape}" for name, values in arrays.items()) or "no other arrays"
    if variable is not None and variable not in arrays:
        raise ValueError(f"variable is {variable!r}, but {path} holds {listing}; name one of them")
    for name, values in list(arrays.items()):
        # They may be an array by themselves, or the first row or column of a matrix.
        for table in (values[None],) if values.ndim == 1 else (values, values.T) if values.ndim == 2 else ():
            is_own = own is None or (given is not None and _grids.same(table[0], given))
            if (
                is_own
                and (len(arrays) > 1 if values.ndim == 1 else variable in (None, name))
                and _is_grid(table[0], given)
            ):
                own, arrays[name] = take_wavelengths({"nm": table[0]}, path, wavelengths), table[1:].T.squeeze()
                break
    if (grid := given if own is None else own) is None:
        raise MissingOptionError(
            f"{path} holds {listing} but no wavelengths; pass, say, " + option("wavelengths", "400:10:700")
        )
    arrays = {name: values for name, values in arrays.items() if values.size and variable in (None, name)}
    columns = [name for name, values in arrays.items() if values.shape == grid.shape]
    matrices = [values for values in arrays.values() if values.ndim == 2 and grid.size in values.shape]
    if len(matrices) == 1 and not columns:
        return Curves(grid, matrices[0] if len(matrices[0]) == grid.size else matrices[0].T)
    if matrices:
        raise MissingOptionError(f"{path} holds {listing}; name one with " + option("variable"))
    if not columns or any(name.casefold() in COLOUR_ORDER and name not in columns for name in arrays):
        raise ValueError(
            f"{path} has {grid.size} wavelengths and {listing}; save either one ({grid.size}, channels) array, "
            f"or one array of {grid.size} values for each channel"
        )
    return Curves(grid, np.stack([arrays[name] for name in columns], axis=1), columns)


def _from_json(text: str, path: Path, wavelengths: Any, variable: str | None) -> Curves:
    """Read the layout of rawtoaces, or named lists such as DCamProf's, whose files may have comments."""
    with reading(path, "JSON"):
        content = json.loads(re.sub(r'("(?:\\.|[^"\\\n])*"?)|//.*', lambda match: match[1] or "", text))
    if not isinstance(content, dict):
        raise ValueError(f"{path} holds a {type(content).__name__} without names; save its numbers as CSV")
    with reading(path, "spectral data in JSON"):
        if "spectral_data" in content:
            rows, names = (content["spectral_data"][part]["main"] for part in ("data", "index"))
            values = np.array(list(rows.values()), float).reshape(len(rows), len(names))
            return Curves(np.array(list(rows), float), values, list(map(str, names)))
        arrays: dict[str, Any] = {
            _DCAMPROF_NAMES.get(name) or name: np.array(values, float)
            for name, values in content.items()
            if isinstance(values, list) and values and not isinstance(values[0], str | dict)
        }
        if np.shape(bands := arrays.get("bands", np.empty(0))) == (3,) and bands[2] < bands[0]:  # first, last and step
            arrays["bands"] = _grids.as_grid(f"{bands[0]}:{bands[2]}:{bands[1]}", "its bands")
    return _from_arrays(arrays, path, wavelengths, variable)


def _from_collection(text: str, path: Path, camera: str | None) -> Curves | None:
    """Read Jiang et al.'s database, in which each camera's name is followed by a row each for R, G and B."""
    if not (span := re.search(r"(\d{1,9}) ?nm ?- ?(\d+) ?nm, step (\d+) ?nm", text)):
        return None
    lines = [line.strip() for line in text[span.end() :].splitlines() if line.strip().strip("- \t")]
    names = {line: index for index, line in enumerate(lines) if number(line.split()[0]) is None}
    chosen = [name for name in names if name.casefold() == (camera or name).casefold()]
    if not any(len(line.split()) > 3 and number(line.split()[0]) is not None for line in lines) or len(names) < 2:
        return None
    if len(chosen) != 1:
        raise ValueError(f"{path} holds the cameras {', '.join(names)}; name one with " + option("camera"))
    grid = _grids.as_grid(f"{span[1]}:{span[3]}:{span[2]}", f"the range in {path}")
    with reading(path, f"three rows of {grid.size} numbers for each camera"):
        rows = [list(map(number, line.split())) for line in lines[names[chosen[0]] + 1 :][:3]]
        return Curves(grid, np.array(rows, float).reshape(3, grid.size).T, ["R", "G", "B"])


def _from_cgats(text: str, path: Path) -> Curves:
    """Read a row for each sample. colour-science knows only one of the ways to name the bands' fields."""
    words = [match[match.lastindex] for match in _CGATS_WORD.finditer(text) if match.lastindex]
    with reading(path, "a CGATS file"):
        head = words[: words.index("BEGIN_DATA")]
        fields = [word.upper() for word in head[head.index("BEGIN_DATA_FORMAT") + 1 : head.index("END_DATA_FORMAT")]]
        table = np.array(words[len(head) + 1 : words.index("END_DATA")], object).reshape(-1, len(fields))
    bands = {place: float(match[1]) for place, field in enumerate(fields) if (match := _CGATS_BAND.fullmatch(field))}
    if not bands or sum(map(bool, map(_CGATS_BAND.fullmatch, words[len(head) + table.size :]))) > 1:
        raise ValueError(f"{path} must hold one table of spectra, with fields such as SPECTRAL_NM_400; export it so")
    with reading(path, "a CGATS file"):
        grid, stated = np.array(list(bands.values())), dict(zip(head, map(number, head[1:]), strict=False))
        if (first := stated.get("SPECTRAL_START_NM")) and (last := stated.get("SPECTRAL_END_NM")):
            even = np.linspace(first, last, grid.size)  # ArgyllCMS rounds its fields' names to whole nanometres
            grid = even if np.abs(even - grid).max() <= 0.5 else grid
        values = np.array([list(map(number, column)) for column in table.T[list(bands)]], float)
    labels = [table[:, fields.index(name)].tolist() for name in ("SAMPLE_NAME", "SAMPLE_ID") if name in fields]
    names = next((names for names in labels if len(set(names)) == len(names)), None)
    return Curves(grid, values / (stated.get("SPECTRAL_NORM") or 1), names)


def _from_sekonic(rows: list[tuple[str, str]], path: Path) -> Curves:
    """Hand colour-science the rows as the meter writes them, since a spreadsheet may have saved them otherwise."""
    with reading(path, "a Sekonic meter's file of one measurement"), tempfile.TemporaryDirectory() as folder:
        lines = [f"Spectral Data {nm}[nm],{number(cell.strip(_AROUND_A_CELL))}\n" for nm, cell in rows]
        (plain := Path(folder, "lamp.csv")).write_text("".join(lines))
        grid, power = _tables.lamp_file(plain, "Sekonic")
    return Curves(grid, power[:, None])


def read_known_format(path: Path, wavelengths: Any, variable: str | None, camera: str | None) -> Curves | None:
    """Return the curves in a file, or None if it is a plain table."""
    suffix = path.suffix.casefold()
    if suffix in ARRAY_SUFFIXES:
        return _from_arrays(_read_arrays(path), path, wavelengths, variable)
    if suffix == ".xlsx":
        return None
    with path.open("rb") as file:
        if file.read(4) in (b"\xd0\xcf\x11\xe0", b"PK\3\4", b"%PDF"):  # .xls, .ods and the like
            raise ValueError(f"{path} is of a format that spectra does not read; save its table as CSV or .xlsx")
    text = decoded_text(path)
    if suffix == ".spdx" or "<IESTM2714" in text:
        with reading(path, "an IES TM-27 spectrum"):
            grid, power = _tables.lamp_file(path, "IESTM2714")
        return Curves(grid, power[:, None])
    if suffix == ".json":
        return _from_json(text, path, wavelengths, variable)
    if "BEGIN_DATA_FORMAT" in text:
        return _from_cgats(text, path)
    rows = _SEKONIC_ROW.findall(text.replace("\r", "\n"))
    return _from_sekonic(rows, path) if rows else _from_collection(text, path, camera)
