"""ENVI: a text header beside raw numbers."""

import os
import sys
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from .bands import band_axis, take_wavelengths
from .files import reading
from .stored import Mapped, Request, Stored, band_planes, light_attrs, light_fields

DATA_SUFFIXES = (".img", ".raw", ".dat", ".bil", ".bip", ".bsq", ".bin", ".cube", ".sli", "")

_AXES = {"bsq": (1, 2, 0), "bil": (0, 2, 1), "bip": (0, 1, 2)}
_NOT_LENGTHS = ("wavenumber", "ghz", "mhz", "index")


def _beside(stems: list[Path], suffixes: tuple[str, ...]) -> list[Path]:
    names = (
        stem.with_name(stem.name + case) for stem in stems for suffix in suffixes for case in (suffix, suffix.upper())
    )
    return list({file.stat().st_ino or file: file for file in names if file.is_file()}.values())


def header_of(path: Path) -> Path | None:
    """Return the header of an ENVI file, given either of its two parts."""
    return (
        path if path.suffix.casefold() == ".hdr" else next(iter(_beside([path, path.with_suffix("")], (".hdr",))), None)
    )


def data_files(header: Path) -> list[Path]:
    """Return the files that could hold a header's numbers."""
    return _beside([header.with_suffix("")], DATA_SUFFIXES)


def _fields(header: Path) -> dict[str, Any]:
    from spectral.io import envi

    with warnings.catch_warnings(action="ignore"):  # of names in capitals
        fields = envi.read_envi_header(str(header))
    order = ">" if int(fields.get("byte order", 0)) else "<"
    return fields | {"dtype": np.dtype(envi.envi_to_dtype[fields["data type"]]).newbyteorder(order)}


def read_envi(path: Path, request: Request) -> Stored:
    """Return the cube, unread."""
    header = header_of(path)
    assert header is not None
    with reading(header, "an ENVI header"):
        fields = _fields(header)
        sizes, axes = (
            [int(fields[name]) for name in ("lines", "samples", "bands")],
            _AXES[fields["interleave"].casefold()],
        )
        offset, divisor = int(fields.get("header offset", 0)), float(fields.get("reflectance scale factor", 0))
        ignore = float(fields["data ignore value"]) if "data ignore value" in fields else None
        listed = (
            {"wavelength": np.array([w for w in fields["wavelength"] if w], float)} if "wavelength" in fields else {}
        )
        if fields["dtype"].kind == "c" or min(sizes) < 1 or min(offset, divisor) < 0:
            raise ValueError(f"it describes {sizes} numbers of {fields['dtype']} from byte {offset}")
    found = data_files(header) if path == header else [path]
    if len(found) != 1:
        raise ValueError(
            f"{header} has {len(found)} data files beside it; keep one, such as {header.stem}.img, or open that"
        )
    if str(fields.get("wavelength units", "")).casefold() in _NOT_LENGTHS:
        listed = {}
    shape = tuple(sizes[axes.index(axis)] for axis in range(3))
    _, grid = band_axis(shape, header, take_wavelengths(listed, header, request.wavelengths), axes[2])
    attrs = light_attrs({"quantity": "reflectance" if divisor else None} | fields, grid)
    values = Mapped(found[0], shape, fields["dtype"], offset)
    return Stored(values, axes, grid, divisor or None, ignore, attrs)


def write_envi(cube: xr.DataArray, header: Path) -> None:
    """Write a (y, x, wavelength) cube, band after band, to the .img beside `header`; a lazy one a chunk at a time."""
    from spectral.io import envi

    fields = {"wavelength": cube.wavelength.values.tolist(), "wavelength units": "Nanometers"}
    fields |= light_fields(cube)
    image = envi.create_image(str(header), fields, shape=cube.shape, dtype=cube.dtype, interleave="bsq", ext=".img")
    with image.fid, header.with_suffix(".img").open("rb+") as file:
        if not cube.chunks:
            file.writelines(band.data for band in band_planes(cube.values))
            return
        if sys.platform == "linux":  # a full disk kills a process that writes to a mapped file with holes
            os.posix_fallocate(file.fileno(), 0, cube.nbytes)
        target = image.open_memmap(writable=True, interleave="bip")
        cube.data.store(target, lock=False, scheduler="threads")
        target.flush()
