"""MATLAB files, of version 5 to 7.2 or 7.3."""

import math
import os
import struct
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

import h5py
import numpy as np
import scipy.io
import xarray as xr

from .._dispatch.elementwise import packed
from .files import reading, require_plausible
from .hdf5 import create_deflated, read_hdf5, write_hdf5
from .stored import light_fields

_HEADER_73 = b"MATLAB 7.3 MAT-file, Platform: spectra HDF5 schema 1.00 .".ljust(116) + bytes(8) + b"\0\2IM"
_MATRIX, _COMPRESSED, _COMPLEX = 14, 15, 0x800
_BYTES_OF_CLASS = dict(enumerate((8, 4, 1, 1, 2, 2, 4, 4, 8, 8), 6))  # double, single and the integers
_NUMERIC_TYPES = {*range(1, 8), 9, 12, 13}
_HEAD_BYTES = 4096  # hold all of a variable that comes before its numbers


def _heads(file: BinaryIO, order: str) -> Iterator[bytes]:
    """Yield the beginning of each variable in a v5 file, unpacked."""
    while len(tag := file.read(8)) == 8:
        kind, size = struct.unpack(f"{order}II", tag)
        head = file.read(min(size, _HEAD_BYTES))
        file.seek(size - len(head), os.SEEK_CUR)
        yield zlib.decompressobj().decompress(head, _HEAD_BYTES) if kind == _COMPRESSED else tag + head


def _element(head: bytes, at: int, order: str) -> tuple[int, bytes, int]:
    """Return an element's type, as much of its content as is at hand, and where the next one begins."""
    word, size = struct.unpack_from(f"{order}II", head, at)
    bytes_in_tag, kind = divmod(word, 1 << 16)
    if bytes_in_tag:
        return kind, head[at + 4 :][:bytes_in_tag], at + 8
    return kind, head[at + 8 :][:size], at + 8 + size + -size % 8


def _real_variables(file: BinaryIO) -> list[str] | None:
    """Return the names of a v5 file's arrays of real numbers, or None for v4.

    SciPy allocates whatever a variable claims, and an element of an unknown type crashes it, so it gets only these.
    """
    if (order := {b"IM": "<", b"MI": ">"}.get(file.read(128)[126:])) is None:
        return None
    names, claimed = [], 0
    for head in _heads(file, order):
        kind, size, _, _, flags = struct.unpack_from(f"{order}5I", head)
        if kind != _MATRIX:
            raise ValueError(f"it has an element of the unknown type {kind}")
        if flags & 0xFF not in _BYTES_OF_CLASS:
            continue
        _, shape, at = _element(head, 24, order)
        _, name, at = _element(head, at, order)
        kind, _, end = _element(head, at, order)
        if kind not in _NUMERIC_TYPES:
            raise ValueError(f"it has an element of the unknown type {kind}")
        if end > size + 8 * (not flags & _COMPLEX) + -size % 8:
            raise ValueError(f"its {name.decode('latin1')} lacks a part that it announces")
        if not flags & _COMPLEX:
            names.append(name.decode("latin1"))
            claimed += max(size, math.prod(np.frombuffer(shape, f"{order}u4").tolist()) * _BYTES_OF_CLASS[flags & 0xFF])
    require_plausible(claimed, os.fstat(file.fileno()).st_size)
    return names


def read_matlab(path: Path) -> dict[str, Any]:
    """Return a file's numeric arrays. The content, and not the name, tells the version."""
    if h5py.is_hdf5(path):
        return read_hdf5(path)
    with reading(path, "a MATLAB file"), path.open("rb") as file:
        content = scipy.io.loadmat(file, variable_names=_real_variables(file), spmatrix=False)
    return {
        name: value for name, value in content.items() if isinstance(value, np.ndarray) and value.dtype.kind in "fiu"
    }


def _variables(cube: xr.DataArray) -> dict[str, Any]:
    """Return ARAD-1K's variables, and as further numbers what the cube says of its light."""
    light = light_fields(cube)
    said: dict[str, Any] = (
        {f"is_{light.pop('quantity')}": 1.0} if light.get("quantity") in ("radiance", "reflectance") else {}
    )
    said |= {name: np.array([light[name]]) for name in ["illuminant_power"] if name in light}
    return {"cube": cube.values, "bands": cube.wavelength.values[None].astype(float), "norm_factor": 1.0} | said


def write_matlab_73(cube: xr.DataArray, path: Path) -> None:
    """Write a (y, x, wavelength) cube in the layout of ARAD-1K."""

    def write(file: BinaryIO) -> None:
        with h5py.File(file, "w", userblock_size=512) as root:
            for name, values in variables.items():
                stored = (
                    create_deflated(root, name, values.T)
                    if name == "cube"
                    else root.create_dataset(name, data=values.T)
                )
                stored.attrs["MATLAB_class"] = np.bytes_("single" if values.dtype == np.float32 else "double")
        file.seek(0)
        file.write(_HEADER_73)

    variables = {name: np.atleast_2d(values) for name, values in _variables(cube).items()}
    write_hdf5(path, write)


def write_matlab_5(cube: xr.DataArray, path: Path) -> None:
    """Write a (y, x, wavelength) cube in the layout of NTIRE 2020."""
    if cube.nbytes >= 1 << 31:
        raise ValueError(f"the cube has {cube.nbytes} bytes, and MATLAB v5 holds 2 GiB; leave out matlab='5'")
    variables = _variables(cube)
    scipy.io.savemat(path, variables | {"cube": packed(variables["cube"].T).T}, appendmat=False)
