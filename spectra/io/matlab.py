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

from .._base.messages import option
from .._dispatch.elementwise import packed
from .bands import is_unit_name, is_wavelength_name
from .files import reading, require_plausible
from .hdf5 import create_deflated, read_hdf5, write_hdf5
from .stored import light_fields, width_fields

_HEADER_73 = b"MATLAB 7.3 MAT-file, Platform: spectra HDF5 schema 1.00 .".ljust(116) + bytes(8) + b"\0\2IM"
_MATRIX, _COMPRESSED, _STRUCT, _TEXT, _COMPLEX = 14, 15, 2, 4, 0x800
_CLASSES = dict(enumerate(map(np.dtype, ("f8", "f4", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8")), 6))
_NUMERIC_TYPES = {1: "i1", 2: "u1", 3: "i2", 4: "u2", 5: "i4", 6: "u4", 7: "f4", 9: "f8", 12: "i8", 13: "u8"}
_HEAD_BYTES = 4096  # hold all of a variable that comes before its numbers


def _heads(file: BinaryIO, order: str) -> Iterator[tuple[int, bytes]]:
    """Yield where each variable in a v5 file lies, and its beginning, unpacked."""
    while len(tag := file.read(8)) == 8:
        kind, size = struct.unpack(f"{order}II", tag)
        place, head = file.tell() - 8, file.read(min(size, _HEAD_BYTES))
        file.seek(size - len(head), os.SEEK_CUR)
        yield place, zlib.decompressobj().decompress(head, _HEAD_BYTES) if kind == _COMPRESSED else tag + head


def _element(head: memoryview, at: int, order: str) -> tuple[int, memoryview, int]:
    """Return an element's type, as much of its content as is at hand, and where the next one begins."""
    word, size = struct.unpack_from(f"{order}II", head, at)
    bytes_in_tag, kind = divmod(word, 1 << 16)
    if bytes_in_tag:
        return kind, head[at + 4 :][:bytes_in_tag], at + 8
    return kind, head[at + 8 :][:size], at + 8 + size + -size % 8


def _described(matrix: memoryview, order: str) -> tuple[int, list[int], str, int]:
    """Return the flags, shape and name of an array, given without its tag, and where its content begins."""
    _, shape, at = _element(matrix, 16, order)
    _, name, at = _element(matrix, at, order)
    flags = struct.unpack_from(f"{order}I", matrix, 8)[0]
    return flags, np.frombuffer(shape, f"{order}u4").tolist(), bytes(name).decode("latin1"), at


def _survey(file: BinaryIO, order: str) -> tuple[list[str], dict[int, int]]:
    """Return the names of a v5 file's arrays of real numbers, and the place and unpacked size of each struct.

    SciPy allocates whatever a variable claims, and an element of an unknown type crashes it, so it gets no struct.
    """
    names, structs, claimed = [], {}, 0
    for place, head in _heads(file, order):
        kind, size, _, _, flags = struct.unpack_from(f"{order}5I", head)
        if kind != _MATRIX:
            raise ValueError(f"it has an element of the unknown type {kind}")
        if flags & 0xFF == _STRUCT:
            structs[place] = size
        if flags & 0xFF not in _CLASSES:
            continue
        _, shape, name, at = _described(matrix := memoryview(head)[8:], order)
        kind, _, end = _element(matrix, at, order)
        if kind not in _NUMERIC_TYPES:
            raise ValueError(f"it has an element of the unknown type {kind}")
        if end > size - 8 * bool(flags & _COMPLEX) + -size % 8:
            raise ValueError(f"its {name} lacks a part that it announces")
        if not flags & _COMPLEX:
            names.append(name)
            claimed += max(size, math.prod(shape) * _CLASSES[flags & 0xFF].itemsize)
    require_plausible(claimed + sum(structs.values()), os.fstat(file.fileno()).st_size)
    return names, structs


def _units(file: BinaryIO, order: str) -> Iterator[tuple[str, str]]:
    """Yield the name and the text of each variable in a v5 file that gives the unit of its wavelengths."""
    file.seek(128)
    for _, head in _heads(file, order):
        if struct.unpack_from(f"{order}5I", head)[-1] & 0xFF == _TEXT:
            _, _, name, at = _described(matrix := memoryview(head)[8:], order)
            if is_unit_name(name):
                kind, content, _ = _element(matrix, at, order)
                yield name, str(content, f"utf-16-{'le' if order == '<' else 'be'}" if kind in (4, 17) else "utf-8")


def _whole(file: BinaryIO, place: int, size: int, order: str) -> memoryview:
    """Return a variable, unpacked and without its tag."""
    file.seek(place)
    kind, stored = struct.unpack(f"{order}II", file.read(8))
    content = file.read(min(stored, os.fstat(file.fileno()).st_size))
    if kind == _COMPRESSED:
        return memoryview(zlib.decompressobj().decompress(content, size + 8))[8:]
    return memoryview(content)


def _members(matrix: memoryview, order: str, path: str = "") -> Iterator[tuple[str, np.ndarray, np.dtype]]:
    """Yield the real arrays in a single struct and in those within it: each one's path, stored numbers and class."""
    if not matrix or matrix[8 if order == "<" else 11] not in (_STRUCT, *_CLASSES):
        return
    flags, shape, name, at = _described(matrix, order)
    kind, content, at = _element(matrix, at, order)
    if flags & 0xFF in _CLASSES and not flags & _COMPLEX:
        yield (
            path,
            np.frombuffer(content, order + _NUMERIC_TYPES[kind]).reshape(shape, order="F"),
            _CLASSES[flags & 0xFF],
        )
    elif flags & 0xFF == _STRUCT and math.prod(shape) == 1:
        _, fields, at = _element(matrix, at, order)
        for field in np.frombuffer(fields, f"S{struct.unpack(f'{order}i', content)[0] or 1}"):
            _, member, at = _element(matrix, at, order)
            yield from _members(member, order, f"{path or name}/{field.decode('latin1')}")


def _read_5(file: BinaryIO) -> dict[str, Any]:
    order = {b"IM": "<", b"MI": ">"}.get(file.read(128)[126:], "")  # which v4 has not
    names, structs = _survey(file, order) if order else (None, {})
    # MATLAB packs whole numbers into the smallest type that holds them, and only their class says what they are.
    content = scipy.io.loadmat(file, variable_names=names, spmatrix=False, mat_dtype=True)
    arrays = {
        name: value.astype(np.uint8) if value.dtype == bool else value
        for name, value in content.items()
        if isinstance(value, np.ndarray) and value.dtype.kind in "fiub"
    }
    has_cube, claimed = any(values.ndim == 3 for values in arrays.values()), 0
    for place, size in structs.items():
        for name, values, dtype in _members(_whole(file, place, size, order), order):
            if is_wavelength_name(name) or (values.ndim == 3 and not has_cube):
                require_plausible(claimed := claimed + values.size * dtype.itemsize, os.fstat(file.fileno()).st_size)
                arrays[name] = values.astype(dtype)
    return arrays | dict(_units(file, order) if order else ())


def read_matlab(path: Path) -> dict[str, Any]:
    """Return a file's numeric arrays, with cubes and wavelengths from its structs. The content tells the version."""
    if h5py.is_hdf5(path):
        return read_hdf5(path)
    with reading(path, "a MATLAB file"), path.open("rb") as file:
        return _read_5(file)


def _variables(cube: xr.DataArray) -> dict[str, Any]:
    """Return ARAD-1K's variables, and as further numbers what the cube says of its light."""
    light = light_fields(cube)
    said: dict[str, Any] = (
        {f"is_{light.pop('quantity')}": 1.0} if light.get("quantity") in ("radiance", "reflectance") else {}
    )
    lists = light | width_fields(cube)
    said |= {name: np.array([lists[name]]) for name in ("illuminant_power", "fwhm") if name in lists}
    factor = float(cube.attrs.get("norm_factor", 1))
    return {"cube": cube.values, "bands": cube.wavelength.values[None].astype(float), "norm_factor": factor} | said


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
        raise ValueError(
            f"the cube has {cube.nbytes} bytes, and MATLAB v5 holds 2 GiB; leave out " + option("matlab", "5")
        )
    variables = _variables(cube)
    scipy.io.savemat(path, variables | {"cube": packed(variables["cube"].T).T}, appendmat=False)
