"""Finding the cube among a file's named arrays."""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np

from ..cubes import _grids
from .bands import band_axis, choose_array, is_wavelength_name, take_wavelengths
from .files import read_npz, reading
from .hdf5 import Hdf5Array
from .known_sets import conventions_of
from .stored import Mapped, Request, Stored, declared_scale, light_attrs, upright


def read_numpy(path: Path) -> dict[str, Any]:
    """Return the arrays of an .npz file, or the one of an .npy file, unread."""
    if path.suffix.casefold() == ".npz":
        return {name: v for name, v in read_npz(path).items() if v.dtype.kind in "fiu" or name == "wavelength_units"}
    with reading(path, "an .npy file"):
        array = np.lib.format.open_memmap(path, "r")
    if array.dtype.kind not in "fiu" or array.ndim != 3:
        raise ValueError(f"{path} holds a {array.shape} array of {array.dtype}; a cube has three axes of real numbers")
    return {"array": Mapped(path, array.shape, array.dtype, array.offset, "C" if array.flags.c_contiguous else "F")}


def _described_by(arrays: dict[str, Any], grid: np.ndarray) -> tuple[dict[str, Any], np.ndarray | None]:
    """Return the attributes and the widths of the bands that a file's small arrays give."""
    small = {
        name: values.ravel() for name, values in arrays.items() if isinstance(values, np.ndarray) and values.ndim < 3
    }
    quantity = next((kind for kind in ("radiance", "reflectance") if f"is_{kind}" in arrays), None)
    attrs = light_attrs({"quantity": quantity, "illuminant_power": small.get("illuminant_power")}, grid)
    if len(factor := small.get("norm_factor", np.ones(1))) == 1 and factor[0] != 1:
        attrs["norm_factor"] = float(factor[0])
    return attrs, small.get("fwhm")


def find_cube(arrays: dict[str, Any], path: Path, request: Request) -> Stored:
    """Return the cube among the arrays of a MATLAB, HDF5 or NumPy file."""
    groups = {name.rpartition("/")[0] for name in arrays if is_wavelength_name(name)}
    near = choose_array(arrays, path, request.variable, None) if len(groups) > 1 else ""
    whole, grid = dict(arrays), take_wavelengths(arrays, path, request.wavelengths, near=near)
    name = near or choose_array(arrays, path, request.variable, None if grid is None else grid.size)
    lists = [values.ravel() for key, values in whole.items() if key not in arrays and is_wavelength_name(key)]
    has_own_grid = any(grid is not None and values.size == grid.size for values in lists)
    is_raw = request.variable is not None or has_own_grid
    values, known = arrays[name], conventions_of(name, arrays, path, raw=is_raw)
    if (usual := known.pop("grid", None)) is not None:
        if grid is not None and not _grids.same(usual, grid):
            if not has_own_grid:
                raise ValueError(
                    f"{path} belongs to a dataset on {_grids.describe(usual)}; leave out the wavelengths, and "
                    "resample later"
                )
            known = {}  # somebody's own cube, with a name that a dataset uses too
        grid = usual if grid is None else grid
    # HDF5 shows MATLAB's axes in reverse, and so do .mat files that imitate it.
    reverse = isinstance(values, Hdf5Array) and (values.from_matlab or path.suffix.casefold() == ".mat")
    axis = request.axis
    if axis is None and "axes" in known:
        axis = known["axes"][2]
    elif axis is None and (known or "norm_factor" in arrays):
        axis = 0 if reverse and values.shape[0] == (0 if grid is None else grid.size) else 2
    axis, grid = band_axis(values.shape, path, grid, axis)
    rows, columns, _ = upright(axis)
    axes = (columns, rows, axis) if reverse and (values.from_matlab or axis == 0) else (rows, columns, axis)
    attrs, widths = _described_by(arrays, grid)
    # Widths have no unit of their own, so they are kept only beside wavelengths in nm.
    in_nm = any(values.size == grid.size and _grids.same(values, grid) for values in lists)
    stored = Stored(
        values, axes, grid, widths=widths if in_nm else None, **declared_scale(getattr(values, "attrs", {}))
    )
    return dataclasses.replace(stored, **known | {"attrs": known.get("attrs", {}) | attrs})
