"""Finding the cube among a file's named arrays, and recognising the public datasets by their names."""

import dataclasses
import functools
from pathlib import Path
from typing import Any

import numpy as np

from .. import _grids
from .._checks import MissingOptionError
from .bands import VISIBLE, band_axis, choose_array, take_wavelengths
from .files import read_npz, reading
from .hdf5 import Hdf5Array
from .stored import Mapped, Request, Stored, light_attrs, upright

_KAUST, _HARVARD = _grids.as_grid("400:10:730"), _grids.as_grid("420:10:720")
_TWELVE_BITS = 4095
_REVERSED = (2, 1, 0)


def read_numpy(path: Path) -> dict[str, Any]:
    """Return the arrays of an .npz file, or the one of an .npy file, unread."""
    if path.suffix.casefold() == ".npz":
        return {name: values for name, values in read_npz(path).items() if values.dtype.kind in "fiu"}
    with reading(path, "an .npy file"):
        array = np.lib.format.open_memmap(path, "r")
    if array.dtype.kind not in "fiu" or array.ndim != 3:
        raise ValueError(f"{path} holds a {array.shape} array of {array.dtype}; a cube has three axes of real numbers")
    return {"array": Mapped(path, array.shape, array.dtype, array.offset, "C" if array.flags.c_contiguous else "F")}


def _calibrated(cube: np.ndarray, mask: np.ndarray, sensitivities: np.ndarray) -> np.ndarray:
    return np.where(mask[..., None] == 0, np.nan, cube / sensitivities.astype(cube.dtype))


def harvard_calibration(path: Path) -> Path | None:
    """Return the table of sensitivities that a Harvard scene at this path would be divided by."""
    return next((file for folder in path.absolute().parents[:2] if (file := folder / "calib.txt").exists()), None)


def _harvard_finish(arrays: dict[str, Any], path: Path) -> Any:
    if (table := harvard_calibration(path)) is None:
        raise MissingOptionError(
            f"{path} is a Harvard scene, but calib.txt is not beside it; put it there, or pass variable='ref' "
            "and wavelengths='420:10:720' for the raw values"
        )
    with reading(table, "31 sensitivities"):
        sensitivities = np.array(table.read_text().replace(",", " ").split(), float).reshape(_HARVARD.size)
    if arrays["lbl"].shape != arrays["ref"].shape[:2] or not (sensitivities > 0).all():
        raise ValueError(f"{path} has a mask of shape {arrays['lbl'].shape}, or {table} has zeros; fetch them again")
    return functools.partial(_calibrated, mask=arrays["lbl"], sensitivities=sensitivities)


def _dataset_of(name: str, arrays: dict[str, Any], path: Path, request: Request) -> dict[str, Any]:
    """Return what is known of a public dataset that names its cube so, as fields of `Stored`."""
    shape, stem = arrays[name].shape, path.stem.upper()
    in_hdf5, radiance = isinstance(arrays[name], Hdf5Array), {"quantity": "radiance"}
    if name == "cube" and stem.startswith("ARAD_"):
        return (
            {"grid": VISIBLE, "attrs": {"dataset": "NTIRE 2020" if "_HS_" in stem else "ARAD-1K"}}
            if 31 in shape
            else {}
        )
    if name == "rad" and in_hdf5 and shape[0] == 31:
        known = {"grid": VISIBLE, "axes": _REVERSED, "divisor": _TWELVE_BITS}
        if stem.startswith("BGU_HS") or "NTIRE2018" in path.absolute().parent.name.upper():
            return known | {"attrs": radiance | {"dataset": "NTIRE 2018"}}
        return known | {"attrs": radiance | {"dataset": "ICVL"}, "finish": np.rot90}
    if name == "img\\" and shape[0] == 34:
        return {"grid": _KAUST, "axes": _REVERSED, "attrs": {"dataset": "KAUST"}}
    if name == "hsi" and not in_hdf5 and shape[2] == 34:
        return {"grid": _KAUST, "axes": (1, 0, 2), "divisor": _TWELVE_BITS, "attrs": {"dataset": "KAUST"}}
    if name == "ref" and "lbl" in arrays and not in_hdf5 and shape[2] == 31 and request.variable is None:
        attrs = radiance | {"dataset": "Harvard"}
        return {"grid": _HARVARD, "axes": (0, 1, 2), "attrs": attrs, "finish": _harvard_finish(arrays, path)}
    if name == "tensor" and "illumination" in arrays and 31 in shape:
        return {"grid": VISIBLE, "attrs": radiance | {"dataset": "NUS"}}
    return {}


def find_cube(arrays: dict[str, Any], path: Path, request: Request) -> Stored:
    """Return the cube among the arrays of a MATLAB, HDF5 or NumPy file."""
    count, grid = len(arrays), take_wavelengths(arrays, path, request.wavelengths)
    has_own_grid = len(arrays) < count
    name = choose_array(arrays, path, request.variable, None if grid is None else grid.size)
    values, known = arrays[name], _dataset_of(name, arrays, path, request)
    if (usual := known.pop("grid", None)) is not None:
        if grid is not None and not _grids.same(usual, grid):
            if not has_own_grid:
                raise ValueError(
                    f"{path} is of a set on {_grids.describe(usual)}; leave out the wavelengths, and resample later"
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
    quantity = next((kind for kind in ("radiance", "reflectance") if f"is_{kind}" in arrays), None)
    said = light_attrs({"quantity": quantity, "illuminant_power": arrays.get("illuminant_power")}, grid)
    return dataclasses.replace(Stored(values, axes, grid), **known | {"attrs": known.get("attrs", {}) | said})
