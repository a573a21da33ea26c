"""netCDF and Zarr, which keep a cube's labels and can be read and written a chunk at a time."""

import math
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from .._dispatch.tasks import sharing_one_file
from ..light import LIGHT_ATTRS
from .files import WAVELENGTH_NAMES, band_axis, choose_array, reading, require_room_for_hdf5, take_wavelengths
from .stored import Request, Stored, default_divisor, upright

FORMAT_VERSION = 1

_VERSION_KEY = "spectra_format_version"
_APPLIED_BY_READERS = ("scale_factor", "add_offset", "_FillValue", "missing_value")
_CHUNK_BYTES = 29_000_000  # below 32 MiB, from which the C library asks the system for each array anew


def open_labelled(path: Path) -> xr.Dataset:
    """Open a file without reading its cubes. Close it after use."""
    is_zarr = path.suffix.casefold() == ".zarr"
    with reading(path, "a Zarr store" if is_zarr else "a netCDF file"):
        options: dict[str, Any] = {"engine": "zarr", "consolidated": False} if is_zarr else {}
        dataset = xr.open_dataset(path, cache=False, **options)
    if (version := dataset.attrs.get(_VERSION_KEY, 0)) > FORMAT_VERSION:
        dataset.close()
        raise ValueError(
            f"{path} has format version {version}, and this spectra reads {FORMAT_VERSION}; upgrade spectra"
        )
    return dataset


def is_our_store(path: Path) -> bool:
    """Tell whether a folder is a Zarr store that `save_cube` wrote, and so holds nothing but one cube."""
    return (path / "zarr.json").is_file() and _VERSION_KEY.encode() in (path / "zarr.json").read_bytes()


def _require_all_chunks(store: Path) -> None:
    """Zarr would read a lost chunk as a mask. Ours have a file for every chunk, so that a loss shows."""
    import zarr

    with reading(store, "a Zarr store"):
        array = zarr.open_array(store / "cube", mode="r")
        if (found := array.nchunks_initialized) < array.nchunks:
            raise ValueError(f"it has {found} of its {array.nchunks} chunks")


def read_labelled(dataset: xr.Dataset, path: Path, request: Request) -> xr.DataArray | Stored:
    """Return the cube just as it is if `save_cube` wrote the file, and else what it takes to make one."""
    if _VERSION_KEY in dataset.attrs:
        if path.is_dir():
            _require_all_chunks(path)
        with reading(path, "a cube saved by spectra"):
            cube = dataset["cube"]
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
    return {dim: min(size, most.get(dim, 1)) for dim, size in cube.sizes.items()}


def _as_dataset(cube: xr.DataArray) -> xr.Dataset:
    attrs = {key: int(value) if isinstance(value, bool) else value for key, value in cube.attrs.items()}
    attrs = {key: value for key, value in attrs.items() if value is not None and key not in _APPLIED_BY_READERS}
    named = cube.drop_encoding().drop_attrs(deep=False).assign_attrs(attrs)
    return named.to_dataset(name="cube").assign_attrs({_VERSION_KEY: FORMAT_VERSION})


def write_netcdf(cube: xr.DataArray, path: Path) -> None:
    """Write netCDF-4, in the chunks of a lazy cube."""
    encoding = {"cube": {"chunksizes": cube.data.chunksize}} if cube.chunks else {}
    chunk = cube.data.chunksize if cube.chunks and cube.size else [1] * cube.ndim
    padded = math.prod(size + -size % side for size, side in zip(cube.shape, chunk, strict=True))
    require_room_for_hdf5(path, padded * cube.dtype.itemsize + cube.coords.to_dataset().nbytes)
    with sharing_one_file():
        _as_dataset(cube).to_netcdf(path, engine="h5netcdf", encoding=encoding)


def write_zarr(cube: xr.DataArray, path: Path) -> None:
    """Write Zarr, whose chunks must be of one size. Floats compress too little to be worth the slower reading."""
    chunks = dict(zip(cube.dims, cube.data.chunksize, strict=True)) if cube.chunks else usual_chunks(cube)
    encoding = {"cube": {"chunks": tuple(chunks.values()), "compressors": None}}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*does not have a Zarr V3 specification")  # of text labels
        _as_dataset(cube.chunk(chunks) if cube.chunks else cube).to_zarr(
            path, encoding=encoding, consolidated=False, write_empty_chunks=True
        )
