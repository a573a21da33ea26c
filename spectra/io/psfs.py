"""Opening and saving a point spread function."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from .._base import _checks
from .._base._checks import MissingOptionError
from .._base.messages import option
from .._dispatch.arrays import to_host
from ..camera.psfs import FIELD, checked_psf
from ..cubes import _grids
from .bands import VISIBLE, band_axis, choose_array, take_wavelengths
from .cubes import SUFFIXES, open_cube
from .files import PathLike, atomic, blaming, existing, read_npz, reading, require_version, writable
from .text import decoded_text
from .zemax import read_zemax

_FORMAT_VERSION = 1


def _our_own(arrays: dict[str, np.ndarray], path: Path, wavelengths: Any) -> xr.DataArray:
    with reading(path, "a PSF saved by spectra"):
        header = json.loads(str(arrays["spectra_psf"]))
    require_version(path, header, _FORMAT_VERSION)
    grid = take_wavelengths(arrays, path, wavelengths)
    with reading(path, "a PSF saved by spectra"):
        if grid is None and "wavelength" in header["dims"]:
            raise ValueError("it has no wavelengths")
        coords: dict[str, Any] = {dim: grid if dim == "wavelength" else arrays[dim] for dim in header["dims"][:-2]}
        coords |= {"throughput": ("wavelength", arrays["throughput"])} if "throughput" in arrays else {}
        return xr.DataArray(arrays["psf"].astype(float), coords, header["dims"], attrs=header["attrs"])


def _from_npz(path: Path, wavelengths: Any, variable: str | None, axis: int | None) -> xr.DataArray:
    if "spectra_psf" in (arrays := read_npz(path)):
        return _our_own(arrays, path, wavelengths)
    arrays = {name: values for name, values in arrays.items() if values.dtype.kind in "fiu"}
    grid = take_wavelengths(arrays, path, wavelengths)
    name = choose_array(arrays, path, variable, None if grid is None else grid.size)
    values = arrays[name]
    if name == "PSFs" and values.shape[2] == VISIBLE.size:
        grid, axis = VISIBLE if grid is None else grid, 2 if axis is None else axis
    axis, grid = band_axis(values.shape, path, grid, axis)
    stack = np.moveaxis(values, axis, 0).astype(float)
    return xr.DataArray(stack, {"wavelength": grid}, ("wavelength", "y", "x"))


def _listing(path: Path, pixel_pitch: float | None) -> xr.DataArray:
    if "spacing" not in decoded_text(path).casefold():
        raise ValueError(
            f"{path} is of a format that spectra does not read as a PSF: a Zemax listing states its data spacing, "
            "and this does not; export it with its header, or save the stack as .npy"
        )
    samples = read_zemax(path, None)
    if pixel_pitch is None:
        raise MissingOptionError(
            f"{path} has samples {samples.pixel_pitch:g} µm apart, and does not know the sensor's pixels; "
            "pass their size in µm as " + option("pixel_pitch")
        )
    return samples if samples.pixel_pitch == pixel_pitch else read_zemax(path, pixel_pitch)


def _from_zemax(path: Path, pixel_pitch: float | None) -> xr.DataArray:
    if not path.is_dir():
        return _listing(path, pixel_pitch)
    bands = [_listing(file, pixel_pitch) for file in sorted(path.glob("[!.]*.[tT][xX][tT]"))]
    if not bands or any(band.ndim != 3 for band in bands):
        raise ValueError(f"{path} must hold Zemax's .txt listings, for one wavelength each; export them so")
    side = max(band.shape[1] for band in bands) | 1
    margins = [(side // 2 - band.shape[1] // 2, side // 2 - (band.shape[1] - 1) // 2) for band in bands]
    padded = [band.pad(y=margin, x=margin, constant_values=0) for band, margin in zip(bands, margins, strict=True)]
    return xr.concat(padded, "wavelength").sortby("wavelength")


def _read(path: Path, wavelengths: Any, variable: str | None, axis: int | None, pitch: float | None) -> xr.DataArray:
    suffix = path.suffix.casefold()
    if suffix == ".npz":
        return _from_npz(path, wavelengths, variable, axis)
    if suffix in SUFFIXES:
        stack = open_cube(path, wavelengths=wavelengths, variable=variable, axis=axis).load()
        return stack.transpose(..., "wavelength", "y", "x").astype(float).drop_attrs(deep=False)
    if suffix in (".txt", ".dat", "") or path.is_dir():
        return _from_zemax(path, pitch)
    raise ValueError(
        f"{path} is of a format that spectra does not read as a PSF; pass Zemax's .txt listing, or a stack in one of "
        f"{', '.join(SUFFIXES)}"
    )


def open_psf(
    path: PathLike,
    *,
    wavelengths: Any = None,
    variable: str | None = None,
    axis: int | None = None,
    pixel_pitch: float | None = None,
) -> xr.DataArray:
    """Open a stack of point spread functions (PSFs) from a file of arrays, or from the text that Zemax exports.

    Parameters
    ----------
    path : path
        What `save_psf` wrote, or a stack as (y, x, bands) or (bands, y, x) in any file that `open_cube` reads.
        Fu et al.'s .npz files, with 31 bands under the key ``PSFs``, are known to be on 400:10:700 nm. A folder of
        Zemax listings gives a band for each; one listing for a range of wavelengths gives a (y, x) kernel for all.
    wavelengths : sequence of float or str, optional
        Band centres in nm, for another file that has none.
    variable : str, optional
        The stack to take from a file with several.
    axis : int, optional
        Which axis of the stored array holds the bands, if its shape does not tell.
    pixel_pitch : float, optional
        The size of the sensor's pixels, in µm. Zemax's listings need it: their samples are summed into such pixels.

    Returns
    -------
    DataArray
        Over ``wavelength``, ``y`` and ``x``. Each band sums to 1.

    Examples
    --------
    >>> import numpy as np, spectra
    >>> path = "lens.npz"
    >>> np.savez(path, PSFs=np.ones((5, 7, 31)))
    >>> dict(spectra.open_psf(path).sizes)
    {'wavelength': 31, 'y': 5, 'x': 7}
    """
    if pixel_pitch is not None:
        _checks.number(pixel_pitch, "pixel_pitch", 0.01)
    path = existing(path)
    psf = _read(path, wavelengths, variable, axis, pixel_pitch)
    if pixel_pitch is not None and psf.attrs.get("pixel_pitch") != pixel_pitch:
        raise ValueError(f"pixel_pitch is {pixel_pitch}, but {path} already has its own pixel size; leave it out")
    with blaming(path):
        checked_psf(psf)
    return psf.copy(data=psf.values / psf.values.sum(axis=(-2, -1), keepdims=True)).rename(variable or path.stem)


def psf_path(path: PathLike) -> Path:
    """Return where a PSF can go."""
    if (target := writable(path)).suffix.casefold() != ".npz":
        raise ValueError(f"{target} cannot hold a PSF; use a name that ends in .npz")
    return target


def save_psf(psf: xr.DataArray, path: PathLike) -> None:
    """Write a labelled PSF to an .npz file, with its wavelengths, its field, any throughput and its plain attributes.

    Examples
    --------
    >>> import spectra
    >>> spectra.save_psf(spectra.optics.double_gauss(), path := "lens.npz")
    >>> spectra.open_psf(path).pixel_pitch
    2.74
    """
    if not isinstance(psf, xr.DataArray):
        raise TypeError(f"psf is a {type(psf).__name__}; label it with the dimensions 'wavelength', 'y' and 'x'")
    checked_psf(psf)
    psf = psf.transpose(*FIELD, "wavelength", "y", "x", missing_dims="ignore")
    arrays = {str(dim): psf[dim].values for dim in psf.dims if dim in FIELD}
    arrays |= {"wavelengths": _grids.labelled_grid(psf, "psf")} if "wavelength" in psf.dims else {}
    arrays |= {"throughput": psf.throughput.values} if np.ndim(psf.coords.get("throughput", 0)) == 1 else {}
    attrs = {key: value for key, value in psf.attrs.items() if isinstance(value, str | int | float)}
    header = json.dumps({"version": _FORMAT_VERSION, "dims": psf.dims, "attrs": attrs})
    with atomic(psf_path(path)) as file:
        np.savez_compressed(file, spectra_psf=header, psf=to_host(psf.data), allow_pickle=False, **arrays)
