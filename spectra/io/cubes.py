"""Opening a cube, whatever its format."""

import contextlib
import os
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from .. import _checks, _grids
from .._dispatch.arrays import on_host
from .._dispatch.labels import SPATIAL
from .._fingerprints import fingerprint
from . import cave, labelled
from .files import PathLike, band_axis, choose_array, draft_of, existing, reading, signature, take_wavelengths, writable
from .matlab import read_matlab

SUFFIXES = (".mat", ".nc", ".zarr")

_WRITERS = {".nc": labelled.write_netcdf, ".zarr": labelled.write_zarr}


def is_cube(path: Path) -> bool:
    """Tell, from names alone, whether `open_cube` is meant for a path."""
    return path.suffix.casefold() in SUFFIXES or (path.is_dir() and bool(cave.band_files(path)))


def scene_name(path: Path) -> str:
    """Return what to call the scene at a path."""
    return path.stem if path.suffix.casefold() in SUFFIXES else Path(os.path.abspath(path)).name  # noqa: PTH100


def _from_arrays(
    arrays: dict[str, Any], path: Path, wavelengths: Any, variable: str | None, axis: int | None
) -> xr.DataArray:
    """Return a file's cube as it is stored, with the bands last, and unread if it was."""
    grid = take_wavelengths(arrays, path, wavelengths)
    array = choose_array(arrays, path, variable, None if grid is None else grid.size)
    array = array if isinstance(array, xr.DataArray) else xr.DataArray(array)
    axis, grid = band_axis(array.shape, path, grid, labelled.band_dimension(array) if axis is None else axis)
    sides = [dim for dim in array.dims if dim != array.dims[axis]]
    names = {array.dims[axis]: "wavelength"} | (
        {} if set(sides) == set(SPATIAL) else dict(zip(sides, SPATIAL, strict=True))
    )
    cube = array.drop_vars([array.dims[axis]], errors="ignore").rename(
        {old: new for old, new in names.items() if old != new}
    )
    return cube.assign_coords(wavelength=("wavelength", grid, {"units": "nm"})).transpose(*SPATIAL, "wavelength")


def _scaled(cube: xr.DataArray, divisor: float | None) -> xr.DataArray:
    if divisor is None:
        divisor = np.iinfo(cube.dtype).max if cube.dtype.kind == "u" else 1
    dtype = np.float64 if cube.dtype.kind == "f" and cube.dtype.itemsize == 8 else np.float32
    if divisor != 1 or cube.dtype != dtype:
        cube = cube.copy(deep=False, data=cube.data.astype(dtype, copy=False) / dtype(divisor))
    return cube.assign_attrs(divisor=float(divisor))


def open_cube(
    path: PathLike,
    *,
    wavelengths: Any = None,
    variable: str | None = None,
    divisor: float | None = None,
    axis: int | None = None,
    chunks: Any = None,
) -> xr.DataArray:
    """Open a CAVE folder of PNG images, a MATLAB v5 or netCDF file, or a Zarr store.

    Parameters
    ----------
    path : path
    wavelengths : sequence of float or str, optional
        Band centres in nm, for a file that has none. If it has, they must agree.
    variable : str, optional
        The array to take from a file with several candidates.
    divisor : float, optional
        The stored value that means 1. By default it is the maximum of an unsigned integer type, and else 1.
    axis : int, optional
        The stored axis of the bands, where another is as long.
    chunks : optional
        Return a Dask-backed cube: with chunks as for `xarray.DataArray.chunk`, or for ``"auto"`` of about 32 MB with
        whole spectra. netCDF and Zarr are then read only as the chunks are needed.

    Returns
    -------
    DataArray
        Over ``y``, ``x`` and ``wavelength``, in float32 unless the file holds float64. ``attrs["divisor"]``
        records the scale.

    Examples
    --------
    >>> import numpy as np, scipy.io, spectra
    >>> path = getfixture("tmp_path") / "scene.mat"
    >>> scipy.io.savemat(path, {"counts": np.full((4, 5, 31), 65535, np.uint16)})
    >>> cube = spectra.open_cube(path, wavelengths="400:10:700")
    >>> float(cube.max()), cube.attrs["divisor"]
    (1.0, 65535.0)
    """
    path = existing(path)
    if divisor is not None:
        _checks.number(divisor, "divisor", 1e-30)
    with contextlib.ExitStack() as files:
        is_ours, suffix = False, path.suffix.casefold()
        if suffix in _WRITERS:
            dataset = files.enter_context(labelled.open_labelled(path))
            if is_ours := labelled.is_ours(dataset):
                cube = dataset["cube"]
                take_wavelengths({"wavelength": cube.wavelength.values}, path, wavelengths)
            else:
                arrays = {str(name): dataset[name] if v.ndim > 1 else v.values for name, v in dataset.variables.items()}
                cube = _from_arrays(arrays, path, wavelengths, variable, axis)
        elif suffix == ".mat":
            cube = _from_arrays(read_matlab(path), path, wavelengths, variable, axis)
        elif path.is_dir():
            arrays = {"cube": cave.read_cave(path), "wavelengths": cave.WAVELENGTHS}
            cube = _from_arrays(arrays, path, wavelengths, None, 2).assign_attrs(quantity="reflectance")
        else:
            raise ValueError(f"{path} is not of a known kind; pass a CAVE folder or one of {', '.join(SUFFIXES)}")
        if chunks is None:
            with reading(path, "a cube"):
                cube = cube.load()
        else:
            # Named after the file's state, so that a cluster never serves chunks of its earlier content.
            token = fingerprint([str(path.absolute()), signature(path), variable, axis])
            cube = cube.chunk(labelled.usual_chunks(cube) if chunks == "auto" else chunks, token=token)
    cube = cube if is_ours and divisor is None and cube.dtype in (np.float32, np.float64) else _scaled(cube, divisor)
    return cube.rename(scene_name(path)).drop_encoding().assign_attrs({"divisor": 1.0} | cube.attrs)


def save_cube(cube: xr.DataArray, path: PathLike) -> None:
    """Write a cube with its wavelengths, other labels and attributes. A lazy one is computed a chunk at a time.

    Parameters
    ----------
    cube : DataArray
    path : path
        Ending in ``.nc`` for netCDF or ``.zarr`` for Zarr. What is there is replaced only once the new one is whole.

    Examples
    --------
    >>> import spectra
    >>> path = getfixture("tmp_path") / "scene.zarr"
    >>> spectra.save_cube(spectra.datasets.generated_scenes(1)["generated_valid_0"], path)
    >>> spectra.open_cube(path, chunks={"y": 100}).chunksizes["y"]
    (100, 60)
    """
    path = Path(path).expanduser()
    _checks.one_of(suffix := path.suffix.casefold(), _WRITERS, f"the ending of {path}")
    if not isinstance(cube, xr.DataArray):
        raise TypeError(f"cube is a {type(cube).__name__} with no wavelengths; label it with spectra.as_cube")
    _grids.labelled_grid(cube, "cube")
    if not (suffix == ".zarr" and any((path / name).exists() for name in ("zarr.json", ".zgroup"))):
        writable(path)  # no folder is replaced but a Zarr store
    with draft_of(path) as draft:
        _WRITERS[suffix](cube.copy(deep=False, data=on_host(cube.data)), draft)
