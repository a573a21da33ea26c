"""What all readers and writers share."""

import contextlib
import io
import os
import sys
import tempfile
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from .. import _checks, _grids
from .._checks import MissingOptionError

PathLike = str | os.PathLike[str]

MOST_BYTES = 1 << 32
"""The most that the arrays in an .npz file may unpack to."""
_MOST_EXPANSION = 100  # of a file's size, once that is more
_HDF5_OVERHEAD = 1 << 20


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
    require_folder_for(target)
    return target


def made_folder(path: PathLike) -> Path:
    """Return a folder, which is made if it is not there."""
    try:
        (folder := Path(path).expanduser()).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise OSError(f"the folder {path} cannot be made ({error.strerror}); name one that can") from None
    return folder


def require_folder_for(target: Path) -> None:
    """Refuse a path whose folder is not there."""
    if not target.parent.is_dir():
        raise FileNotFoundError(f"{target} cannot be written, as there is no folder {target.parent}; create it first")


@contextlib.contextmanager
def blaming(culprit: object) -> Iterator[None]:
    """Say which file, part of one or argument a check's complaint concerns."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{culprit}: {error}") from None


@contextlib.contextmanager
def reading(path: Path, kind: str) -> Iterator[None]:
    """Name the file in whatever a decoder raises; damaged files make them raise all sorts."""
    try:
        yield
    except MemoryError as error:
        raise OSError(f"{path} asks for more memory than there is; check that it is whole, or free some") from error
    except Exception as error:
        raise ValueError(
            f"{path} cannot be read as {kind} ({error}); check that it is whole and of that kind"
        ) from error


def require_plausible(claimed: int, stored: int) -> None:
    """Refuse, while `reading`, what would unpack to very much and to far more than the file holds."""
    if claimed > (limit := max(MOST_BYTES, _MOST_EXPANSION * stored)):
        raise ValueError(f"it claims to hold {claimed} bytes, and the limit for a file of its size is {limit}")


def require_small_archive(file: BinaryIO, limit: int = MOST_BYTES) -> None:
    """Refuse, while `reading`, a zip archive that unpacks to too much."""
    if (size := sum(member.file_size for member in zipfile.ZipFile(file).infolist())) > limit:
        raise ValueError(f"it unpacks to {size} bytes, and the limit is {limit}")


@contextlib.contextmanager
def draft_of(path: PathLike, *, companion: Path | None = None) -> Iterator[Path]:
    """Yield a place for a file or folder, which takes the place of `path` only once it is whole.

    The draft of a `companion` lies beside it, with that file's ending, and the two arrive together.
    """
    target = Path(path).expanduser().resolve()
    require_folder_for(target)
    try:
        with tempfile.TemporaryDirectory(prefix=".", suffix=".part", dir=target.parent) as folder:
            yield (draft := Path(folder, target.name))
            for written in filter(Path.is_file, Path(folder).rglob("*")):
                with written.open("rb+") as file:
                    os.fsync(file.fileno())
            if companion:
                _replace_together({draft.with_suffix(companion.suffix): companion.resolve(), draft: target})
            elif draft.is_dir():
                _replace_together({draft: target})
            else:
                draft.replace(target)
    except OSError as error:
        raise OSError(f"{path} cannot be written ({error.strerror or error}); choose another place") from error


def _replace_together(targets: dict[Path, Path]) -> None:
    """No system swaps folders or pairs in one step, so the old move aside, and back unless all the new arrive.

    The last is the first to leave, so not even a killed process leaves it beside others that it does not describe.
    """
    aside = {target: draft.with_name(f"{draft.name}.old") for draft, target in targets.items()}
    try:
        for target in filter(Path.exists, reversed(aside)):
            target.rename(aside[target])
        for draft, target in targets.items():
            draft.rename(target)
    except BaseException:
        for draft, target in reversed(targets.items()):
            if not draft.exists() and target.exists():
                target.rename(draft)
        for target, old in aside.items():
            if old.exists():
                old.rename(target)
        raise


@contextlib.contextmanager
def atomic(path: PathLike) -> Iterator[BinaryIO]:
    """Open a file that takes the place of `path` only once it is whole."""
    with draft_of(writable(path)) as draft, draft.open("xb") as file:
        yield file


@contextlib.contextmanager
def atomic_from_memory(path: PathLike) -> Iterator[BinaryIO]:
    """Be `atomic` for Pillow and `ndarray.tofile`, which write past Python and can overlook that the disk is full."""
    yield (content := io.BytesIO())
    with atomic(path) as file:
        file.write(content.getbuffer())


def reserve(path: Path, size: int) -> None:
    """Take room on the disk for a file, where the system can."""
    if sys.platform == "linux":
        with path.open("ab") as file:
            os.posix_fallocate(file.fileno(), 0, size)


def require_room_for_hdf5(path: Path, size: int) -> None:
    """Fail before the HDF5 library does, since it may crash the process after a write that failed."""
    reserve(path, size + size // 100 + _HDF5_OVERHEAD)
    path.unlink(missing_ok=True)


def require_version(path: Path, header: Any, newest: int) -> None:
    """Refuse one of our files that a later release wrote."""
    version = header.get("version") if isinstance(header, dict) else None
    if not isinstance(version, int):
        raise ValueError(f"{path} has no format version; check that it is whole")
    if version > newest:
        raise ValueError(f"{path} has format version {version}, and this spectra reads {newest}; upgrade spectra")


def require_mappings(**parts: Any) -> None:
    """Refuse, while `reading`, parts of a header that would otherwise fail only once they are used."""
    for name, part in parts.items():
        if not isinstance(part, dict):
            raise ValueError(f"its {name} is {part!r}")


def signature(path: Path) -> list[tuple[str, int, int, int]]:
    """Return what changes whenever a file, or any file in a folder, does."""
    files = sorted(file for file in path.rglob("*") if file.is_file()) if path.is_dir() else [path]
    return [(file.name, (status := file.stat()).st_size, status.st_mtime_ns, status.st_ctime_ns) for file in files]


def read_npz(path: Path) -> dict[str, np.ndarray]:
    """Return the arrays of an .npz file. Pickled objects are refused, since loading them would run code."""
    with reading(path, "an .npz archive"), path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
        require_small_archive(file)
        return {name: np.asarray(archive[name]) for name in archive.files}


WAVELENGTH_NAMES = {
    "wavelength",
    "wavelengths",
    "wavelengths_nm",
    "wavelength_nm",
    "bands",
    "lambda",
    "wl",
    "nm",
}


def take_wavelengths(arrays: dict[str, Any], path: Path, given: object) -> np.ndarray | None:
    """Remove a file's wavelengths from its arrays and return them in nm. Given ones must agree, or stand in."""
    wanted = None if given is None else _grids.as_grid(given)
    for name, values in arrays.items():
        if (
            name.casefold() in WAVELENGTH_NAMES
            and isinstance(values, np.ndarray)
            and 0 < values.size == max(values.shape, default=0)
        ):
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
