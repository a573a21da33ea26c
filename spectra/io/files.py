"""What all readers and writers share."""

import contextlib
import os
import uuid
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import numpy as np

from .. import _grids

PathLike = str | os.PathLike[str]

MOST_BYTES = 1 << 32
"""The most that the arrays in an .npz file may unpack to."""


def existing(path: PathLike) -> Path:
    """Return the path of a file or folder that is there."""
    found = Path(path).expanduser()
    if not found.exists():
        raise FileNotFoundError(f"{found} does not exist; check the spelling and the working folder")
    return found


def writable(path: PathLike) -> Path:
    """Return the path of a file that can be made."""
    target = Path(path).expanduser()
    if target.is_dir():
        raise IsADirectoryError(f"{target} is a folder; give the name of a file")
    if not target.parent.is_dir():
        raise FileNotFoundError(f"{target} cannot be written, as there is no folder {target.parent}; create it first")
    return target


@contextlib.contextmanager
def reading(path: Path, kind: str) -> Iterator[None]:
    """Name the file in whatever a decoder raises; damaged files make them raise all sorts."""
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:
        raise ValueError(
            f"{path} cannot be read as {kind} ({error}); check that it is whole and of that kind"
        ) from error


@contextlib.contextmanager
def atomic(path: PathLike) -> Iterator[BinaryIO]:
    """Open a file that takes the place of `path` only once it is whole."""
    target = writable(path).resolve()
    draft = target.with_name(f".{uuid.uuid4().hex}.part")
    try:
        with draft.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        raise OSError(f"{path} cannot be written ({error.strerror or error}); choose another place") from error
    finally:
        draft.unlink(missing_ok=True)


def read_npz(path: Path) -> dict[str, np.ndarray]:
    """Return the arrays of an .npz file. Pickled objects are refused, since loading them would run code."""
    with reading(path, "an .npz archive"), path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
        size = sum(member.file_size for member in zipfile.ZipFile(file).infolist())
        if size > MOST_BYTES:
            raise ValueError(f"it unpacks to {size} bytes, and the limit is {MOST_BYTES}")
        return {name: np.asarray(archive[name]) for name in archive.files}


_WAVELENGTH_NAMES = {
    "wavelength",
    "wavelengths",
    "wavelengths_nm",
    "wavelength_nm",
    "bands",
    "lambda",
    "wl",
    "nm",
}


def take_wavelengths(arrays: dict[str, np.ndarray], path: Path, given: object) -> np.ndarray | None:
    """Remove a file's wavelengths from its arrays and return them in nm. Given ones must agree, or stand in."""
    wanted = None if given is None else _grids.as_grid(given)
    for name, values in arrays.items():
        if name.casefold() in _WAVELENGTH_NAMES and values.size > 1 and values.squeeze().ndim == 1:
            values = arrays.pop(name).ravel()
            if np.array_equal(np.diff(values), np.ones(values.size - 1)) and values[0] in (0, 1):
                break  # band numbers
            factor = 1000.0 if values.max() < _grids.LONGEST_IN_MICROMETRES else 1.0
            own = _grids.as_grid(np.round(factor * values.astype(float), 4), f"the wavelengths in {path}")
            if wanted is not None and not _grids.same(own, wanted):
                raise ValueError(
                    f"{path} is on {_grids.describe(own)}, but the wavelengths given are {_grids.describe(wanted)}; "
                    "leave them out, and resample afterwards"
                )
            return own
    return wanted


def choose_array(arrays: dict[str, np.ndarray], path: Path, variable: str | None, bands: int | None) -> np.ndarray:
    """Return the named array, or else the only three-dimensional one that can hold the bands."""
    listing = ", ".join(f"{name} {values.shape}" for name, values in arrays.items()) or "no arrays"
    solid = {name: values for name, values in arrays.items() if values.ndim == 3}
    if variable is not None:
        if variable not in solid:
            raise ValueError(f"{path} has no three-dimensional variable {variable!r}; it holds {listing}")
        return solid[variable]
    if len(solid) > 1:  # a colour preview often lies beside the cube
        fitting = {name: v for name, v in solid.items() if (bands in v.shape if bands else v.shape[2] > 4)}
        solid = fitting or solid
    if len(solid) != 1:
        remedy = "name one with variable=" if solid else "a three-dimensional array is needed"
        raise ValueError(f"{path} holds {listing}; {remedy}")
    return next(iter(solid.values()))


def bands_last(values: np.ndarray, path: Path, grid: np.ndarray) -> np.ndarray:
    """Return a three-dimensional array as (y, x, bands): as it is if that fits, else by its one fitting axis."""
    fitting = [axis for axis, size in enumerate(values.shape) if size == grid.size]
    if 2 in fitting:
        return values
    if len(fitting) != 1:
        raise ValueError(
            f"{path} holds an array of shape {values.shape}, and no single axis fits the wavelengths "
            f"{_grids.describe(grid)}; give its own wavelengths, or save it as (y, x, bands)"
        )
    return np.moveaxis(values, fitting[0], 2)
