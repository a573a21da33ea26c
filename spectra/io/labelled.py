"""netCDF and Zarr, which keep a cube's labels and can be read and written a chunk at a time."""

import contextlib
import math
import os
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import h5netcdf
import h5py
import numpy as np
import xarray as xr
from xarray.backends.common import ArrayWriter

from .._dispatch.tasks import sharing_one_file
from ..light import LIGHT_ATTRS
from .bands import WAVELENGTH_NAMES, band_axis, choose_array, take_wavelengths
from .files import reading, require_plausible, require_version, signature
from .hdf5 import write_hdf5
from .stored import Request, Stored, default_divisor, upright

_FORMAT_VERSION = 1
_VERSION_KEY = "spectra_format_version"
_APPLIED_BY_READERS = ("scale_factor", "add_offset", "_FillValue", "missing_value")
_MOST_LABEL_BYTES = 1 << 28
_CHUNK_BYTES = 29_000_000  # below 32 MiB, from which the C library asks the system for each array anew


def _require_plausible(claimed: int, path: Path) -> None:
    if claimed > _MOST_LABEL_BYTES:  # a store may have very many files to measure
        require_plausible(claimed, sum(size for _, size, *_ in signature(path)), allowed=_MOST_LABEL_BYTES)


@contextlib.contextmanager
def open_labelled(path: Path) -> Iterator[xr.Dataset]:
    """Open a file without reading its cubes."""
    is_zarr = path.suffix.casefold() == ".zarr"
    kind = "a Zarr store" if is_zarr else "a netCDF file"
    options: dict[str, Any] = {"engine": "zarr", "consolidated": False} if is_zarr else {}
    with reading(path, kind):
        raw = xr.open_dataset(path, cache=False, decode_cf=False, create_default_indexes=False, **options)
    with raw:
        require_version(path, {"version": raw.attrs.get(_VERSION_KEY, 0)}, _FORMAT_VERSION)
        with reading(path, kind):
            labels = [v for v in raw.variables.values() if v.ndim < 2 or v.dtype.kind not in "fiub"]
            _require_plausible(sum(v.nbytes for v in labels), path)  # these are read whole
            dataset = xr.decode_cf(raw)
        yield dataset


def is_our_store(path: Path) -> bool:
    """Tell whether a folder is a Zarr store that `save_cube` wrote, and so holds nothing but one cube."""
    return (path / "zarr.json").is_file() and _VERSION_KEY.encode() in (path / "zarr.json").read_bytes()


def _require_all_chunks(store: Path, cube: xr.DataArray) -> None:
    """Zarr would read a lost chunk as a mask. Ours have a file for every chunk, so that a loss shows."""
    wanted = math.prod(-(-size // side) for size, side in zip(cube.shape, cube.encoding["chunks"], strict=True))
    found = sum(name.isdigit() for _, _, names in os.walk(store / "cube" / "c") for name in names)
    if found < wanted:
        raise ValueError(f"it has {found} of its {wanted} chunks")


def read_labelled(dataset: xr.Dataset, path: Path, request: Request) -> xr.DataArray | Stored:
    """Return the cube just as it is if `save_cube` wrote the file, and else what it takes to make one."""
    wants_another = request.variable != "cube" and request.variable in dataset.data_vars
    if _VERSION_KEY in dataset.attrs and not wants_another:
        with reading(path, "a cube saved by spectra"):
            cube = dataset["cube"]
            if path.is_dir():
                _require_all_chunks(path, cube)
            own = cube.indexes["wavelength"].to_numpy(float)
        take_wavelengths({"nm": own}, path, request.wavelengths)
        return cube
    arrays: dict[str, Any] = {
        str(name): v if v.ndim > 1 else v.values for name, v in dataset.variables.items() if v.dtype.kind in "fiu"
    }
    grid = take_wavelengths(arrays, path, request.wavelengths)
    array = arrays[choose_array(arrays, path, request.variable, None if grid is None else grid.size)]
    dims = [str(dim).casefold() for dim in array.dims]
    named = next((axis for axis, dim in enumerate(dims) if dim in {*WAVELENGTH_NAMES, "band"}), None)
    axis, grid = band_axis(array.shape, path, grid, named if request.axis is None else request.axis)
    axes = (dims.index("y"), dims.index("x"), axis) if {"y", "x"} <= set(dims) - {dims[axis]} else upright(axis)
    is_packed = {"scale_factor", "add_offset"} & set(array.encoding)
    divisor = 1 if is_packed else default_divisor(np.dtype(array.encoding.get("dtype", array.dtype)))
    return Stored(
        array, axes, grid, divisor, attrs={key: value for key, value in array.attrs.items() if key in LIGHT_ATTRS}
    )


def usual_chunks(cube: xr.DataArray) -> dict[Any, int]:
    """Return chunks of whole spectra. They are wide, since a blur keeps a row of them in memory."""
    pixels = _CHUNK_BYTES / (cube.sizes["wavelength"] * cube.dtype.itemsize)
    width = 4 << max(1, int(np.log2(pixels) / 2))
    most: dict[Any, int] = {
        "y": max(16, int(pixels / width) // 16 * 16),
        "x": width,
        "wavelength": cube.sizes["wavelength"],
    }
    for dim in {"y", "x"} & set(cube.dims):  # evened out, since Zarr stores a last chunk at full size
        count = math.ceil(cube.sizes[dim] / most[dim])
        most[dim] = 16 * math.ceil(cube.sizes[dim] / count / 16)
    return {dim: min(size, most.get(dim, 1)) for dim, size in cube.sizes.items()}


def _as_dataset(cube: xr.DataArray) -> xr.Dataset:
    attrs = {key: int(value) if isinstance(value, bool) else value for key, value in cube.attrs.items()}
    attrs = {key: value for key, value in attrs.items() if value is not None and key not in _APPLIED_BY_READERS}
    named = cube.drop_encoding()
    named.attrs = attrs  # `drop_attrs` would copy the data
    return named.to_dataset(name="cube").assign_attrs({_VERSION_KEY: _FORMAT_VERSION})


@dataclass(frozen=True)
class _Target:
    """The cube in a netCDF file that is open only while a chunk is written, by whichever process has that."""

    path: Path

    def __setitem__(self, key: tuple[slice, ...], values: np.ndarray) -> None:
        def write(file: BinaryIO) -> None:
            with h5py.File(file, "r+") as root:
                root["cube"][key] = values

        write_hdf5(self.path, write)


def write_netcdf(cube: xr.DataArray, path: Path) -> None:
    """Write netCDF-4, in the chunks of a lazy cube."""
    lazy_coords = {name: labels.compute() for name, labels in cube.coords.variables.items() if labels.chunks}
    dataset = _as_dataset(cube.assign_coords(lazy_coords))
    encoding = {"cube": {"chunksizes": cube.data.chunksize}} if cube.chunks else {}

    def write_all_but_chunks(file: BinaryIO) -> None:
        with h5netcdf.File(file, "w") as root:
            store = xr.backends.H5NetCDFStore(root, mode="w")
            dataset.dump_to_store(store, encoding=encoding, writer=ArrayWriter())  # which leaves Dask arrays for later

    write_hdf5(path, write_all_but_chunks)
    if cube.chunks:
        with sharing_one_file():
            cube.data.store(_Target(path), lock=True)


def write_zarr(cube: xr.DataArray, path: Path) -> None:
    """Write Zarr, whose chunks must be of one size. Floats compress too little to be worth the slower reading."""
    chunks = dict(zip(cube.dims, cube.data.chunksize, strict=True)) if cube.chunks else usual_chunks(cube)
    encoding = {"cube": {"chunks": tuple(chunks.values()), "compressors": None}}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*does not have a Zarr V3 specification")  # of text labels
        _as_dataset(cube.chunk(chunks) if cube.chunks else cube).to_zarr(
            path, encoding=encoding, consolidated=False, write_empty_chunks=True
        )
