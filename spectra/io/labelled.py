"""netCDF and Zarr, which keep a cube's labels and can be read and written a chunk at a time."""

import contextlib
import json
import math
import os
import re
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import h5netcdf
import h5py
import numpy as np
import xarray as xr

from .._dispatch.tasks import store_together
from ..cubes import _grids
from ..cubes.light import LIGHT_ATTRS
from .bands import WAVELENGTH_NAMES, band_axis, choose_array, is_wavelength_name, take_wavelengths
from .files import reading, require_plausible, require_version, signature
from .hdf5 import write_hdf5
from .stored import Request, Stored, declared_scale, upright, usual_divisor

_FORMAT_VERSION = 2
"""Version 1 holds the variable ``cube``, and is still written for one. Version 2 holds ``mean`` and any ``std``."""
_VERSION_KEY = "spectra_format_version"
_ARRAYS_KEY = "spectra_arrays"
_ATTRIBUTES_KEY = "spectra_attributes"
_LEFT_BY_SYSTEMS = (".DS_Store", "Thumbs.db")
_APPLIED_BY_READERS = ("scale_factor", "add_offset", "_FillValue", "missing_value")
_RANGES = ("valid_range", "valid_min", "valid_max")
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
    """Tell whether a folder is a Zarr store that `save_cube` wrote."""
    return (path / "zarr.json").is_file() and _VERSION_KEY.encode() in (path / "zarr.json").read_bytes()


def _arrays_written_to(store: Path) -> list[str]:
    """Return the names that a store of ours lists or, if it has no list, those of its cube and the cube's labels."""
    with reading(store, "a Zarr store"):
        if listed := json.loads((store / "zarr.json").read_bytes())["attributes"].get(_ARRAYS_KEY):
            return listed
        cube = json.loads((store / "cube/zarr.json").read_bytes())
        return ["cube", *cube["dimension_names"], *cube["attributes"].get("coordinates", "").split()]


def require_replaceable(folder: Path) -> None:
    """Refuse a folder that holds anything but what `save_cube` wrote."""
    if not is_our_store(folder):
        raise IsADirectoryError(
            f"{folder} is a folder that save_cube did not write, and all in it would be lost; choose another name"
        )
    with reading(folder, "a Zarr store"):
        attrs = json.loads((folder / "zarr.json").read_bytes())["attributes"]
        added = attrs.keys() - {_VERSION_KEY, _ARRAYS_KEY, _ATTRIBUTES_KEY, *attrs.get(_ATTRIBUTES_KEY, ())}
    if added:
        raise IsADirectoryError(
            f"{folder} holds the attribute {min(added)!r}, which save_cube did not write and would be lost; "
            "remove it, or choose another name"
        )
    arrays = "|".join(map(re.escape, _arrays_written_to(folder)))
    ours = re.compile(rf"zarr\.json|({arrays})/(zarr\.json|c(/\d+)*)")
    for file in folder.rglob("*"):
        name = file.relative_to(folder)
        if not ours.fullmatch(name.as_posix()) and file.name not in _LEFT_BY_SYSTEMS and not file.is_dir():
            raise IsADirectoryError(
                f"{folder} holds {name}, which save_cube did not write and would be lost; move it out, "
                "or choose another name"
            )


def _require_all_chunks(store: Path, cube: xr.DataArray) -> None:
    """Zarr would read a lost chunk as a mask. Ours have a file for every chunk, so that a loss shows."""
    wanted = math.prod(-(-size // side) for size, side in zip(cube.shape, cube.encoding["chunks"], strict=True))
    found = sum(name.isdigit() for _, _, names in os.walk(store / str(cube.name) / "c") for name in names)
    if found < wanted:
        raise ValueError(f"it has {found} of its {wanted} chunks")


def _says_it_is_wavelength(name: str, variable: xr.Variable) -> bool:
    is_length = _grids.in_nanometres(1, str(variable.attrs.get("units"))) is not None
    is_named = "radiation_wavelength" in str(variable.attrs.get("standard_name")) or name == "band"
    return variable.ndim == 1 and is_length and is_named


def read_labelled(dataset: xr.Dataset, path: Path, request: Request) -> xr.DataArray | Stored:
    """Return the cube just as it is if `save_cube` wrote the file, and else what it takes to make one."""
    ours = ("cube",) if dataset.attrs.get(_VERSION_KEY) == 1 else ("mean", "std")
    wants_another = request.variable not in ours and request.variable in dataset.data_vars
    if _VERSION_KEY in dataset.attrs and not wants_another:
        with reading(path, "a cube saved by spectra"):
            cube = dataset[request.variable if request.variable in ours else ours[0]]
            if path.is_dir():
                _require_all_chunks(path, cube)
            own = cube.indexes["wavelength"].to_numpy(float)
        take_wavelengths({"nm": own}, path, request.wavelengths)
        return cube
    arrays: dict[str, Any] = {}
    for key, variable in dataset.variables.items():
        if variable.dtype.kind in "fiu":
            name = f"{key}/wavelength" if _says_it_is_wavelength(str(key), variable) else str(key)
            arrays[name] = variable if variable.ndim > 1 else variable.values
            if is_wavelength_name(name):
                arrays[f"{name}_units"] = variable.attrs.get("units", "")
    grid = take_wavelengths(arrays, path, request.wavelengths)
    array = arrays[choose_array(arrays, path, request.variable, None if grid is None else grid.size)]
    dims = [str(dim).casefold() for dim in array.dims]
    named = next((axis for axis, dim in enumerate(dims) if dim in {*WAVELENGTH_NAMES, "band"}), None)
    axis, grid = band_axis(array.shape, path, grid, named if request.axis is None else request.axis)
    axes = (dims.index("y"), dims.index("x"), axis) if {"y", "x"} <= set(dims) - {dims[axis]} else upright(axis)
    is_packed, kind = {"scale_factor", "add_offset"} & set(array.encoding), array.encoding.get("dtype", array.dtype)
    divisor = 1 if is_packed else usual_divisor(np.dtype(kind))
    attrs = {key: value for key, value in array.attrs.items() if key in LIGHT_ATTRS}
    return Stored(array, axes, grid, divisor, attrs=attrs, valid=_valid_range(array), widths=_widths(dataset))


def _valid_range(array: xr.Variable) -> tuple[float, float] | None:
    """Return the range of values that count. xarray unpacks the values, but leaves their range in stored units."""
    valid = declared_scale(array.attrs).get("valid")
    is_in_floats = any(np.asarray(array.attrs.get(key, 0)).dtype.kind == "f" for key in _RANGES)
    if valid is None or is_in_floats or np.dtype(array.encoding.get("dtype", array.dtype)).kind == "f":
        return valid
    gain, offset = array.encoding.get("scale_factor", 1), array.encoding.get("add_offset", 0)
    low, high = sorted(np.add(valid, [-0.5, 0.5]) * gain + offset)  # half a step wider, so that rounding masks no end
    return float(low), float(high)


def _widths(dataset: xr.Dataset) -> np.ndarray | None:
    fwhm = dataset.variables.get("fwhm")
    if fwhm is None or fwhm.ndim != 1 or fwhm.dtype.kind not in "fiu":
        return None
    return _grids.in_nanometres(fwhm.values, str(fwhm.attrs.get("units")))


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


def _storable(attrs: Mapping[Any, Any]) -> dict[Any, Any]:
    attrs = {key: int(value) if isinstance(value, bool) else value for key, value in attrs.items()}
    return {key: value for key, value in attrs.items() if value is not None and key not in _APPLIED_BY_READERS}


def _as_dataset(cubes: xr.DataArray | xr.Dataset) -> xr.Dataset:
    is_one = isinstance(cubes, xr.DataArray)
    dataset = cubes.to_dataset(name="cube") if isinstance(cubes, xr.DataArray) else cubes
    dataset = dataset.copy(deep=False)  # `drop_attrs` would copy the data, as would `drop_encoding` in xarray 2025
    for name, variable in dataset.variables.items():
        variable.encoding = {}
        variable.attrs = _storable(variable.attrs) if name in dataset.data_vars else variable.attrs
    own = {key: value for key, value in _storable(dataset.attrs).items() if key not in (_ARRAYS_KEY, _ATTRIBUTES_KEY)}
    dataset.attrs = own | {_VERSION_KEY: 1 if is_one else _FORMAT_VERSION}
    return dataset


@dataclass(frozen=True)
class _Target:
    """A cube in a netCDF file that is open only while a chunk is written, by whichever process has that."""

    path: Path
    name: str

    def __setitem__(self, key: tuple[slice, ...], values: np.ndarray) -> None:
        def write(file: BinaryIO) -> None:
            with h5py.File(file, "r+") as root:
                root[self.name][key] = values

        write_hdf5(self.path, write)


def write_netcdf(cubes: xr.DataArray | xr.Dataset, path: Path) -> None:
    """Write netCDF-4, in the chunks of a lazy cube."""
    lazy_coords = {name: labels.compute() for name, labels in cubes.coords.variables.items() if labels.chunks}
    dataset = _as_dataset(cubes.assign_coords(lazy_coords))
    lazy = {str(name): cube.data for name, cube in dataset.items() if cube.chunks}

    def write_all_but_chunks(file: BinaryIO) -> None:
        with h5netcdf.File(file, "w") as root:
            store = xr.backends.H5NetCDFStore(root, mode="w")
            encoding = {name: {"chunksizes": data.chunksize} for name, data in lazy.items()}
            dataset.dump_to_store(store, encoding=encoding)  # which leaves Dask arrays for later

    write_hdf5(path, write_all_but_chunks)
    if lazy:
        store_together(list(lazy.values()), [_Target(path, name) for name in lazy])


def write_zarr(cubes: xr.DataArray | xr.Dataset, path: Path) -> None:
    """Write Zarr, whose chunks must be of one size. Floats compress too little to be worth the slower reading."""
    cube = next(iter((dataset := _as_dataset(cubes)).values()))
    chunks = dict(zip(cube.dims, cube.data.chunksize, strict=True)) if cube.chunks else usual_chunks(cube)
    encoding = {name: {"chunks": tuple(chunks.values()), "compressors": None} for name in dataset}
    lists = {_ARRAYS_KEY: list(dataset.variables)}
    if own := [key for key in dataset.attrs if key != _VERSION_KEY]:
        lists[_ATTRIBUTES_KEY] = own
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*does not have a Zarr V3 specification")  # of text labels
        (dataset.chunk(chunks) if cube.chunks else dataset).assign_attrs(lists).to_zarr(
            path, encoding=encoding, consolidated=False, write_empty_chunks=True
        )
