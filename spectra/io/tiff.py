"""TIFF stacks, with a page or a sample for each band."""

import math
import re
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
import xarray as xr

from .bands import band_axis, take_wavelengths
from .files import reading, require_plausible
from .stored import Mapped, Request, Stored, band_planes, light_attrs, light_fields, upright


def _all_pages(file: tifffile.TiffFile) -> np.ndarray:
    require_plausible(len(file.pages) * file.pages.first.nbytes, file.filehandle.size)
    return file.asarray(key=slice(None))


def read_pixels(path: Path) -> tuple[np.ndarray | Mapped, str, dict[str, Any]]:
    """Return a file's first image, unread if it is not compressed, with the names of its axes and its notes."""
    with reading(path, "a TIFF file"), tifffile.TiffFile(path) as file:
        series = file.series[0]
        notes = {**(file.imagej_metadata or {}), **(file.shaped_metadata or [{}])[0]}
        page = series.keyframe
        notes["orientation"] = int(page.tags.valueof("Orientation", 1))
        as_rgb = page.photometric.name == "YCBCR" and page.compression.name == "JPEG"
        notes |= {"colours": "RGB" if as_rgb else page.photometric.name, "bits": page.bitspersample}
        if series.dataoffset is not None:
            return (
                Mapped(path, series.shape, series.dtype.newbyteorder(file.byteorder), series.dataoffset),
                series.axes,
                notes,
            )
        require_plausible(math.prod(series.shape) * series.dtype.itemsize, path.stat().st_size)
        if len(file.series) > 1 and series.ndim == 2:  # pages that were written one by one
            return _all_pages(file), "IYX", notes
        return series.asarray(), series.axes, notes


def read_tiff(path: Path, request: Request) -> Stored:
    """Return the cube."""
    values, axes, notes = read_pixels(path)
    if len(values.shape) == 2:
        with reading(path, "a TIFF file"), tifffile.TiffFile(path) as file:
            values, axes = _all_pages(file), "IYX"
    if len(values.shape) != 3:
        raise ValueError(f"{path} holds a {values.shape} image, not a stack of bands; for a photograph use open_image")
    labels = re.findall(r"(\d+\.?\d*) ?nm", str(notes.get("Labels", "")))
    with reading(path, "a TIFF file"):
        listed: dict[str, np.ndarray] = {
            name: np.array(notes[name], float) for name in ("wavelength", "wavelengths") if name in notes
        }
    grid = take_wavelengths(listed or {"nm": np.array(labels, float)}, path, request.wavelengths)
    named = [axis for axis, name in enumerate(axes) if name not in "YX"]
    fits = len(named) == 1 and grid is not None and values.shape[named[0]] == grid.size
    axis, grid = band_axis(values.shape, path, grid, named[0] if request.axis is None and fits else request.axis)
    return Stored(values, upright(axis), grid, attrs=light_attrs(notes, grid))


def write_tiff(cube: xr.DataArray, path: Path) -> None:
    """Write a (y, x, wavelength) cube with a page for each band."""
    notes = {"axes": "EYX", "wavelengths": cube.wavelength.values.tolist(), "spectra_format_version": 1}
    notes |= light_fields(cube)
    # As arrays they would go through `tofile`, which can overlook a full disk.
    pages, shape = (band.tobytes() for band in band_planes(cube.values)), (cube.shape[2], *cube.shape[:2])
    tifffile.imwrite(path, pages, shape=shape, dtype=cube.dtype, photometric="minisblack", metadata=notes)
