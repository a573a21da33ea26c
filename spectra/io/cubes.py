"""Opening a cube, whatever its format."""

from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from .. import _checks
from ..cubes import as_cube
from . import cave
from .files import PathLike, bands_last, choose_array, existing, take_wavelengths
from .matlab import read_matlab

SUFFIXES = (".mat",)


def is_cube(path: Path) -> bool:
    """Tell, from names alone, whether `open_cube` is meant for a path."""
    return bool(cave.band_files(path)) if path.is_dir() else path.suffix.casefold() in SUFFIXES


def scene_name(path: Path) -> str:
    """Return what to call the scene at a path."""
    return (path.name if path.name not in ("", "..") else path.resolve().name) if path.is_dir() else path.stem


def open_cube(
    path: PathLike,
    *,
    wavelengths: Any = None,
    variable: str | None = None,
    divisor: float | None = None,
    chunks: Any = None,
) -> xr.DataArray:
    """Open a CAVE folder of PNG images or a MATLAB v5 file.

    Parameters
    ----------
    path : path
    wavelengths : sequence of float or str, optional
        Band centres in nm, for a file that has none. If it has, they must agree.
    variable : str, optional
        The array to take from a file with several candidates.
    divisor : float, optional
        The stored value that means 1. By default it is the maximum of an unsigned integer type, and else 1.
    chunks : optional
        Return a Dask-backed cube with these chunks, as for `xarray.DataArray.chunk`.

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
    path, attrs = existing(path), dict[str, Any]()
    if divisor is not None:
        _checks.number(divisor, "divisor", 1e-30)
    if path.is_dir():
        arrays = {variable or "bands_of_scene": cave.read_cave(path), "wavelengths": cave.WAVELENGTHS}
        attrs["quantity"] = "reflectance"
    elif is_cube(path):
        arrays = read_matlab(path)
    else:
        raise ValueError(f"{path} is not of a known kind; pass a CAVE folder or a {', '.join(SUFFIXES)} file")
    grid = take_wavelengths(arrays, path, wavelengths)
    values = choose_array(arrays, path, variable, None if grid is None else grid.size)
    if grid is None:
        raise ValueError(f"{path} holds a {values.shape} array but no wavelengths; pass, say, wavelengths='400:10:700'")
    if divisor is None:
        divisor = np.iinfo(values.dtype).max if values.dtype.kind == "u" else 1
    dtype = np.float64 if values.dtype.kind == "f" and values.itemsize == 8 else np.float32
    cube = as_cube(np.divide(bands_last(values, path, grid), divisor, dtype=dtype), grid)
    cube = cube.rename(scene_name(path)).assign_attrs(attrs, divisor=float(divisor))
    return cube if chunks is None else cube.chunk(chunks)
