"""Opening a cube, whatever its format."""

import contextlib
import functools
import os
from pathlib import Path
from typing import Any

import xarray as xr

from .._base import _checks
from .._base.fingerprints import fingerprint
from .._base.messages import advice
from .._base.progress import writing_bar
from .._dispatch.arrays import as_float, on_host, widened
from .._scenes.sets import checked_scene
from ..cubes import _grids
from . import band_images, envi, labelled, specim, tiff
from .exr import read_exr
from .files import PathLike, draft_of, existing, reading, require_folder_for, signature
from .hdf5 import read_hdf5
from .known_sets import harvard_calibration
from .matlab import read_matlab, write_matlab_5, write_matlab_73
from .stored import Request, Stored, as_labelled
from .variables import find_cube, read_numpy

_VARIABLES = {".mat": read_matlab, ".npy": read_numpy, ".npz": read_numpy} | dict.fromkeys(
    (".h5", ".hdf5", ".he5"), read_hdf5
)
_READERS = {".hdr": envi.read_envi, ".exr": read_exr, ".tif": tiff.read_tiff, ".tiff": tiff.read_tiff}
_LABELLED = {".nc": labelled.write_netcdf, ".zarr": labelled.write_zarr}
_WRITERS = _LABELLED | {
    ".mat": write_matlab_73,
    ".hdr": envi.write_envi,
    ".tif": tiff.write_tiff,
    ".tiff": tiff.write_tiff,
}

SUFFIXES = (*_VARIABLES, *_READERS, *_LABELLED)

_READ_AT_ONCE = 1 << 30  # bytes


def scene_name(path: Path) -> str:
    """Return what to call the scene at a path."""
    is_folder = path.suffix.casefold() not in SUFFIXES and path.is_dir()
    return Path(os.path.abspath(path)).name if is_folder else path.stem  # noqa: PTH100 - links keep their names


def files_of(path: Path) -> list[Path]:
    """Return all that a cube is read from."""
    suffix = path.suffix.casefold()
    if suffix == ".mat" and (table := harvard_calibration(path)):
        return [path, table]
    if (suffix == ".hdr" or suffix not in SUFFIXES) and not path.is_dir() and (header := envi.header_of(path)):
        return [path, header, *envi.data_files(header)]
    return [path]


def _read(path: Path, request: Request, files: contextlib.ExitStack) -> Stored | xr.DataArray:
    suffix = path.suffix.casefold()
    if suffix in _LABELLED:
        return labelled.read_labelled(files.enter_context(labelled.open_labelled(path)), path, request)
    if path.is_dir():
        return band_images.read_band_images(path, request)
    if suffix in _VARIABLES:
        return find_cube(_VARIABLES[suffix](path), path, request)
    if suffix in _READERS:
        return _READERS[suffix](path, request)
    if envi.header_of(path):
        return envi.read_envi(path, request)
    if band_images.is_cave_band(path.name):
        raise ValueError(f"{path} is one band of a CAVE scene, not a cube; open the folder that holds all 31")
    raise ValueError(
        f"{path} is not a cube of a known kind; pass a folder of band images, ENVI data with its .hdr, or one of "
        f"{', '.join(SUFFIXES)}. For a photograph, use " + advice("open_image", "spectra reconstruct")
    )


def open_cube(
    path: PathLike,
    *,
    wavelengths: Any = None,
    variable: str | None = None,
    divisor: float | None = None,
    axis: int | None = None,
    chunks: Any = None,
) -> xr.DataArray:
    """Open a spectral image (a cube), the right way up, scaled, and labelled with its wavelengths.

    Parameters
    ----------
    path : path
        MATLAB v5 or v7.3, HDF5, ENVI, TIFF, spectral EXR, .npy, .npz, netCDF, Zarr, or a folder of band images.
        The folder of a Specim capture gives its reflectance, and the header inside gives its counts.
    wavelengths : sequence of float or str, optional
        Band centres in nm, for a file that does not store them. If it does, the two must agree.
    variable : str, optional
        The array to take from a file with several candidates.
    divisor : float, optional
        The stored values are divided by this, after any gain and offset that the file declares. By default it is that
        of the file or of a known dataset, else the maximum of an unsigned integer type, and else 1.
    axis : int, optional
        Which axis of the stored array holds the bands, if its shape does not tell.
    chunks : optional
        Return a Dask-backed cube: with chunks as for `xarray.DataArray.chunk`, or for ``"auto"`` of about 28 MB with
        whole spectra. Without chunks, a cube of over 1 GiB is still read only as far as it is used, if its
        format allows.

    Returns
    -------
    DataArray
        Over ``y``, ``x`` and ascending ``wavelength``, in float32 unless the file holds float64. ``attrs["divisor"]``
        records the scale.

    Examples
    --------
    >>> import numpy as np, scipy.io, spectra
    >>> path = "scene.mat"
    >>> scipy.io.savemat(path, {"counts": np.full((4, 5, 31), 65535, np.uint16)})
    >>> cube = spectra.open_cube(path, wavelengths="400:10:700")
    >>> float(cube.max()), cube.attrs["divisor"]
    (1.0, 65535.0)
    """
    path = existing(path)
    if path.is_dir() and (headers := specim.capture_headers(path)):
        if len(headers) > 1:
            raise ValueError(f"{path} holds {len(headers)} captures; open them with open_scenes")
        read = functools.partial(open_cube, wavelengths=wavelengths, divisor=divisor, chunks=chunks)
        return specim.open_calibrated(headers[0], read)
    if divisor is not None:
        _checks.number(divisor, "divisor", 1e-30)
    with contextlib.ExitStack() as files:
        found = _read(path, Request(wavelengths, variable, axis), files)
        cube = as_labelled(found, path, divisor) if isinstance(found, Stored) else found
        if chunks is not None:
            # Named after the file's state, so that a cluster never serves chunks of its earlier content.
            state = [str(path.absolute()), *map(signature, files_of(path)), variable, axis, divisor]
            cube = cube.chunk(labelled.usual_chunks(cube) if chunks == "auto" else chunks, token=fingerprint(state))
        elif isinstance(found, Stored) and cube.nbytes <= _READ_AT_ONCE:
            cube.load()
        elif cube.nbytes <= _READ_AT_ONCE:
            with reading(path, "a cube"):
                cube.load()
    if divisor is not None and not isinstance(found, Stored):
        cube = (cube / divisor).assign_attrs(cube.attrs, divisor=float(divisor))
    cube.name, cube.encoding, cube.attrs = scene_name(path), {}, {"divisor": 1.0} | cube.attrs
    return cube


def holds_std(path: Path) -> bool:
    """Tell whether a file of this kind can hold a standard deviation beside its cube."""
    return path.suffix.casefold() in _LABELLED


def stored_estimate(path: Path) -> contextlib.AbstractContextManager[xr.Dataset]:
    """Open a ``mean`` and ``std`` that `save_cube` wrote, to be read only as far as they are used."""
    return labelled.open_labelled(path)


def require_cube_target(path: Path) -> None:
    """Refuse a path to which no cube can be written."""
    _checks.one_of(path.suffix.casefold(), _WRITERS, f"the ending of {path}")
    require_folder_for(path)


def _as_written(cube: xr.DataArray) -> xr.DataArray:
    return cube.copy(deep=False, data=widened(as_float(on_host(cube.data), "cube")))


def _parts_of(estimate: xr.Dataset, path: Path) -> xr.Dataset:
    """Return a ``mean`` and any ``std`` as they are written."""
    if set(estimate) - {"std"} != {"mean"} or any(
        set(cube.dims) != set(estimate["mean"].dims) for cube in estimate.values()
    ):
        raise TypeError(f"cube is a Dataset of {list(estimate)}; pass one cube, or a 'mean' and a 'std' of one shape")
    if not holds_std(path):
        raise ValueError(f"{path} cannot hold a Dataset; save it as .nc or .zarr, or save its 'mean' and 'std' apart")
    return estimate.assign(
        {name: _as_written(cube.transpose(*estimate["mean"].dims)) for name, cube in estimate.items()}
    )


def save_cube(cube: xr.DataArray | xr.Dataset, path: PathLike, *, matlab: str = "7.3") -> None:
    """Write a cube with its wavelengths. An existing file is replaced only once the new one is complete.

    Parameters
    ----------
    cube : DataArray or Dataset
        netCDF and Zarr also take a ``mean`` with its ``std``, as from `reconstruct`, and compute them together.
        `open_cube` then gives the mean, or with ``variable="std"`` the standard deviation.
    path : path
        Ending in ``.nc`` (netCDF) or ``.zarr``, which keep all dimensions, labels and attributes; or in ``.mat``,
        ``.hdr`` (ENVI, beside an ``.img``) or ``.tif``. netCDF, Zarr and ENVI take a lazy cube a chunk at a time.
    matlab : {"7.3", "5"}
        The version of a ``.mat`` file. Both use the variable names of the ARAD-1K dataset.

    Examples
    --------
    >>> import spectra
    >>> path = "scene.zarr"
    >>> spectra.save_cube(spectra.datasets.generated_scenes(1)["generated_valid_0"], path)
    >>> spectra.open_cube(path, chunks={"y": 100}).chunksizes["y"]
    (100, 60)
    """
    require_cube_target(path := Path(path).expanduser())
    suffix, estimate = path.suffix.casefold(), None
    if isinstance(cube, xr.Dataset):
        cube = (estimate := _parts_of(cube, path))["mean"]
    if not isinstance(cube, xr.DataArray):
        raise TypeError(f"cube is a {type(cube).__name__} with no wavelengths; label it with spectra.as_cube")
    _grids.labelled_grid(cube, "cube")
    if not cube.size:
        raise ValueError(f"cube is empty, with sizes {dict(cube.sizes)}; check how it was sliced")
    _checks.one_of(str(matlab), ("7.3", "5"), "matlab")
    if path.is_dir():
        labelled.require_replaceable(path)
    if suffix not in _LABELLED:
        try:
            cube = checked_scene(cube)
        except ValueError as error:
            raise ValueError(f"{path} cannot hold the cube, as " + str(error) + ", or save it as .nc") from None
    if suffix == ".hdr":
        envi.require_replaceable(path)
    write = write_matlab_5 if (suffix, str(matlab)) == (".mat", "5") else _WRITERS[suffix]
    with contextlib.ExitStack() as stack:
        draft = stack.enter_context(draft_of(path, companion=path.with_suffix(".img") if suffix == ".hdr" else None))
        if estimate is None:
            write(_as_written(cube), draft)
            return
        if cube.chunks:
            stack.enter_context(writing_bar(f"Writing {path.name}"))
        _LABELLED[suffix](estimate, draft)
