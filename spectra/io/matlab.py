"""MATLAB files, of version 5 to 7.2 or 7.3."""

import os
import struct
from pathlib import Path
from typing import Any, BinaryIO

import h5py
import numpy as np
import scipy.io
import xarray as xr

from .files import reading, require_room_for_hdf5
from .hdf5 import read_hdf5
from .stored import light_fields

_MATRIX, _COMPRESSED = 14, 15
_NUMERIC_CLASSES, _COMPLEX = range(6, 16), 0x800
_ELEMENT_TYPES = {*range(1, 8), 9, *range(12, 19)}


def _require_known_elements(file: BinaryIO) -> None:
    """SciPy looks up the type of a v5 element unchecked, so a damaged one would crash the process."""
    order = {b"IM": "<", b"MI": ">"}.get(file.read(128)[126:])
    owed = 0  # the parts of a numeric array that are still to come
    while order and len(tag := file.read(8)) == 8:
        word, size = struct.unpack(f"{order}II", tag)
        bytes_in_tag, kind = divmod(word, 1 << 16)
        if kind not in _ELEMENT_TYPES or (owed and kind in (_MATRIX, _COMPRESSED)):
            raise ValueError(f"it has an element of the unknown type {kind}")
        owed = max(owed - 1, 0)
        if kind == _MATRIX and size and len(head := file.read(16)) == 16:
            flags = struct.unpack(f"{order}4I", head)[2]
            owed = (flags & 0xFF in _NUMERIC_CLASSES) * (3 + bool(flags & _COMPLEX))
        elif kind != _MATRIX and not bytes_in_tag:
            file.seek(size if kind == _COMPRESSED else size + -size % 8, os.SEEK_CUR)
    file.seek(0)


def read_matlab(path: Path) -> dict[str, Any]:
    """Return a file's numeric arrays. The content, and not the name, tells the version."""
    if h5py.is_hdf5(path):
        return read_hdf5(path)
    with reading(path, "a MATLAB file"), path.open("rb") as file:
        _require_known_elements(file)
        content = scipy.io.loadmat(file, spmatrix=False)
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
    import hdf5storage

    require_room_for_hdf5(path, cube.nbytes)
    hdf5storage.savemat(str(path), _variables(cube), appendmat=False, format="7.3", store_python_metadata=False)


def write_matlab_5(cube: xr.DataArray, path: Path) -> None:
    """Write a (y, x, wavelength) cube in the layout of NTIRE 2020."""
    if cube.nbytes >= 1 << 31:
        raise ValueError(f"the cube has {cube.nbytes} bytes, and MATLAB v5 holds 2 GiB; leave out matlab='5'")
    scipy.io.savemat(path, _variables(cube), appendmat=False)
