"""TIFF stacks, with a page or a sample for each band."""

import functools
import math
import re
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import tifffile
import xarray as xr

from .._base.messages import advice
from .bands import band_axis, bandwidths, take_wavelengths, wavelengths_in_names
from .files import reading, require_plausible
from .stored import Mapped, Request, Stored, band_planes, light_attrs, light_fields, upright, width_fields

_FLIPS = {2: (1,), 3: (0, 1), 4: (0,), 5: (), 6: (1,), 7: (0, 1), 8: (0,)}  # for each Orientation but the usual one


def _is_main(page: Any) -> bool:
    return not page.keyframe.is_reduced and not page.keyframe.is_mask


def main_series(file: tifffile.TiffFile) -> tifffile.TiffPageSeries:
    """Return a file's first image that is no thumbnail or mask."""
    return next(filter(_is_main, file.series), file.series[0])


def full_scale(dtype: np.dtype, bits: int) -> float | None:
    """Return the greatest value of samples that have fewer bits than their type."""
    return 2.0**bits - 1 if dtype.kind == "u" and bits < 8 * dtype.itemsize else None


def colours_of(page: Any) -> str:
    """Return TIFF's name for what a page's samples are, once they are decoded."""
    name = page.photometric.name
    # ImageJ's palettes only tint the display, and a ramp of greys changes nothing.
    if name == "PALETTE" and (page.is_imagej or np.array_equal(page.colormap >> 8, [np.arange(256)] * 3)):
        return "MINISBLACK"
    return "RGB" if name == "YCBCR" and page.compression.name == "JPEG" else name


def require_intensities(colours: str) -> None:
    """Refuse, while `reading`, samples that do not grow with the light."""
    if colours not in ("MINISBLACK", "RGB"):
        raise ValueError(f"it keeps its samples as {colours}, and not as greyscale with 0 for black")


def _all_pages(file: tifffile.TiffFile) -> np.ndarray:
    pages = [index for index, page in enumerate(file.pages) if _is_main(page)] or [0]
    require_plausible(len(pages) * file.pages[pages[0]].nbytes, file.filehandle.size)
    return file.asarray(key=pages)


def read_pixels(path: Path) -> tuple[np.ndarray | Mapped, str, dict[str, Any]]:
    """Return a file's main image, unread if it is not compressed, with the names of its axes and its notes."""
    with reading(path, "a TIFF file"), tifffile.TiffFile(path) as file:
        series = main_series(file)
        notes = {**(file.imagej_metadata or {}), **(file.shaped_metadata or [{}])[-1 if series.index else 0]}
        page = series.keyframe
        notes["orientation"] = int(page.tags.valueof("Orientation", 1))
        notes |= {name: page.tags.valueof(name) for name in ("GDAL_METADATA", "GDAL_NODATA")}
        notes |= {"colours": colours_of(page), "bits": page.bitspersample}
        if series.dataoffset is not None:
            return (
                Mapped(path, series.shape, series.dtype.newbyteorder(file.byteorder), series.dataoffset),
                series.axes,
                notes,
            )
        require_plausible(math.prod(series.shape) * series.dtype.itemsize, path.stat().st_size)
        if sum(map(_is_main, file.series)) > 1 and series.ndim == 2:  # pages that were written one by one
            return _all_pages(file), "IYX", notes
        return series.asarray(), series.axes, notes


def _gdal_items(xml: str | None) -> dict[str, dict[int, str]]:
    """Return what GDAL has noted, by its name in lower case and then by band. Band -1 stands for the whole file."""
    items: dict[str, dict[int, str]] = {}
    for item in ElementTree.fromstring(xml or "<none/>").iter("Item"):
        items.setdefault(item.get("name", "").casefold(), {})[int(item.get("sample", -1))] = item.text or ""
    return items


def _by_band(item: dict[int, str]) -> list[str]:
    return [text for band, text in sorted(item.items()) if band >= 0] or re.findall(r"[^{},\s]+", item.get(-1, ""))


def _own_wavelengths(notes: dict[str, Any], gdal: dict[str, dict[int, str]]) -> tuple[np.ndarray, str]:
    """Return the wavelengths in our notes, in GDAL's or in the names of the bands, and their unit."""
    for name in ("wavelength", "wavelengths"):
        if name in notes:
            return np.array(notes[name], float), str(notes.get("wavelength_units", ""))
    if "wavelength" in gdal:
        units = set(gdal.get("wavelength_units", {}).values())
        return np.array(_by_band(gdal["wavelength"]), float), "/".join(sorted(units))
    if "central_wavelength_um" in gdal:
        return np.array(_by_band(gdal["central_wavelength_um"]), float), "µm"
    labels = notes.get("Labels") or _by_band(gdal.get("description", {}))
    return wavelengths_in_names([labels] if isinstance(labels, str) else labels), "nm"


def _gdal_scale(gdal: dict[str, dict[int, str]], bands: int) -> dict[str, Any]:
    gain, offset = (
        np.array([gdal.get(name, {}).get(band, usual) for band in range(bands)], float)
        for name, usual in (("scale", 1), ("offset", 0))
    )
    return {"gain": gain, "offset": offset, "divisor": 1.0} if (gain != 1).any() or offset.any() else {}


def turned_upright(pixels: np.ndarray, orientation: int) -> np.ndarray:
    """Turn an array with y and x first as TIFF's and EXIF's Orientation tag says."""
    return np.flip(pixels.swapaxes(0, 1) if orientation in (5, 6, 7, 8) else pixels, _FLIPS.get(orientation, ()))


def read_tiff(path: Path, request: Request) -> Stored:
    """Return the cube."""
    values, axes, notes = read_pixels(path)
    if len(values.shape) == 2:
        with reading(path, "a TIFF file"), tifffile.TiffFile(path) as file:
            values, axes = _all_pages(file), "IYX"
    if len(values.shape) != 3:
        raise ValueError(
            f"{path} holds a {values.shape} image, not a stack of bands; for a photograph use "
            + advice("open_image", "spectra reconstruct")
        )
    with reading(path, "a TIFF cube"):
        require_intensities(notes["colours"])
        listed, unit = _own_wavelengths(notes, gdal := _gdal_items(notes["GDAL_METADATA"]))
        widths = bandwidths(np.array(notes.get("fwhm") or _by_band(gdal.get("fwhm", {})), float), listed, unit)
        ignore = (float(notes["GDAL_NODATA"]),) if notes["GDAL_NODATA"] else ()
    grid = take_wavelengths({"wavelength": listed, "wavelength_units": unit}, path, request.wavelengths)
    named = [axis for axis, name in enumerate(axes) if name not in "YX"]
    fits = len(named) == 1 and grid is not None and values.shape[named[0]] == grid.size
    axis, grid = band_axis(values.shape, path, grid, named[0] if request.axis is None and fits else request.axis)
    with reading(path, "a TIFF cube"):
        said: dict[str, Any] = {"divisor": full_scale(values.dtype, notes["bits"])} | _gdal_scale(gdal, grid.size)
        said |= {"ignore": ignore, "widths": widths, "attrs": light_attrs(notes, grid)}
    if notes["orientation"] in _FLIPS:
        said["finish"] = functools.partial(turned_upright, orientation=notes["orientation"])
    return Stored(values, upright(axis), grid, **said)


def write_tiff(cube: xr.DataArray, path: Path) -> None:
    """Write a (y, x, wavelength) cube with a page for each band."""
    notes = {"axes": "EYX", "wavelengths": cube.wavelength.values.tolist(), "spectra_format_version": 1}
    notes |= light_fields(cube) | width_fields(cube)
    # As arrays they would go through `tofile`, which can overlook a full disk.
    pages, shape = (band.tobytes() for band in band_planes(cube.values)), (cube.shape[2], *cube.shape[:2])
    tifffile.imwrite(path, pages, shape=shape, dtype=cube.dtype, photometric="minisblack", metadata=notes)
