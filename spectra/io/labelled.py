"""netCDF and Zarr, which keep a cube's labels and can be read and written a chunk at a time."""

import warnings
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from .files import WAVELENGTH_NAMES, reading

FORMAT_VERSION = 1

_VERSION_KEY = "spectra_format_version"
_CHUNK_BYTES = 1 << 25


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


def is_ours(dataset: xr.Dataset) -> bool:
    """Tell whether `save_cube` wrote a file, so that its cube is to be taken just as it is."""
    return _VERSION_KEY in dataset.attrs


def band_dimension(array: xr.DataArray) -> int | None:
    """Return the axis whose name says that it holds the bands, if there is one."""
    return next(
        (axis for axis, dim in enumerate(array.dims) if str(dim).casefold() in {*WAVELENGTH_NAMES, "band"}), None
    )


def usual_chunks(cube: xr.DataArray) -> dict[Any, int]:
    """Return chunks of whole spectra, of about 32 MB. They are wide, since a blur keeps a row of them in memory."""
    side = 1 << max(1, int(np.log2(_CHUNK_BYTES / (cube.sizes["wavelength"] * cube.dtype.itemsize)) / 2))
    most: dict[Any, int] = {"y": side // 2, "x": 2 * side, "wavelength": cube.sizes["wavelength"]}
    return {dim: min(size, most.get(dim, 1)) for dim, size in cube.sizes.items()}


def _as_dataset(cube: xr.DataArray) -> xr.Dataset:
    attrs = {key: value for key, value in cube.attrs.items() if value is not None}
    named = cube.drop_encoding().drop_attrs(deep=False).assign_attrs(attrs)
    return named.to_dataset(name="cube").assign_attrs({_VERSION_KEY: FORMAT_VERSION})


def write_netcdf(cube: xr.DataArray, path: Path) -> None:
    """Write netCDF-4, in the chunks of a lazy cube."""
    encoding = {"cube": {"chunksizes": cube.data.chunksize}} if cube.chunks else {}
    _as_dataset(cube).to_netcdf(path, engine="h5netcdf", encoding=encoding)


def write_zarr(cube: xr.DataArray, path: Path) -> None:
    """Write Zarr, whose chunks must be of one size."""
    chunks = dict(zip(cube.dims, cube.data.chunksize, strict=True)) if cube.chunks else usual_chunks(cube)
    encoding = {"cube": {"chunks": tuple(chunks.values())}}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*does not have a Zarr V3 specification")  # of text labels
        _as_dataset(cube.chunk(chunks) if cube.chunks else cube).to_zarr(path, encoding=encoding, consolidated=False)
