"""A folder with one image for each band, as the CAVE set has."""

import collections
import math
import os
import re
import struct
from pathlib import Path

import imagecodecs
import numpy as np
import tifffile

from .. import _grids
from .._dispatch.threads import in_spans
from .bands import VISIBLE, band_axis, take_wavelengths
from .files import reading, require_plausible
from .stored import Request, Stored

_NAMED_BAND = re.compile(r"(?!\.).*?(?P<number>\d+(?:\.\d+)?)(?P<unit>[ _]?nm).*\.(?:png|tiff?)", re.IGNORECASE)
_NUMBERED_BAND = re.compile(r"(?!\.)(?P<stem>.*?)(?P<number>\d+)(?P<unit>)\.(?:png|tiff?)", re.IGNORECASE)
_PNG_SIZE = struct.Struct(">16xIIB")  # width, height and bits


def band_files(folder: Path) -> list[re.Match[str]]:
    """Return a folder's images that are named after wavelengths, or else its largest numbered series, in order."""
    names = os.listdir(folder)  # noqa: PTH208 - several times faster
    matches = list(filter(None, map(_NAMED_BAND.fullmatch, names)))
    if len({match["number"] for match in matches}) < 2:
        matches = list(filter(None, map(_NUMBERED_BAND.fullmatch, names)))
        stems = collections.Counter(match["stem"] for match in matches).most_common(1)
        matches = [match for match in matches if match["stem"] == stems[0][0]]
    return sorted(matches, key=lambda match: float(match["number"]))


def image_folder(folder: Path) -> Path:
    """Return where the images are. CAVE's archive nests each folder twice."""
    return inner if (inner := folder / folder.name).is_dir() else folder


def is_cave_band(name: str) -> bool:
    """Tell whether a file is named as a band of a CAVE scene is."""
    return bool(re.fullmatch(r"[^.].*_ms_\d+\.png", name, re.IGNORECASE))


def _decoded(path: Path, bands: int) -> np.ndarray:
    content = path.read_bytes()
    if path.suffix.casefold() == ".png":
        require_plausible(bands * math.prod(_PNG_SIZE.unpack_from(content)) // 8, bands * len(content))
        return imagecodecs.png_decode(content)
    with tifffile.TiffFile(path) as file:
        require_plausible(bands * file.pages.first.nbytes, bands * len(content))
    return imagecodecs.tiff_decode(content)


def _read_band(path: Path, bands: int) -> np.ndarray:
    with reading(path, "an image"):
        pixels = _decoded(path, bands)
    if pixels.ndim == 3 and pixels.shape[2] <= 4 and (pixels[..., 0] == pixels[..., 2 * (pixels.shape[2] > 2)]).all():
        return pixels[..., 0]  # grey saved as colour, as one CAVE scene is
    if pixels.ndim != 2:
        raise ValueError(
            f"{path} is a {pixels.shape} image and not one grey band; for a folder of scenes, use open_scenes"
        )
    return pixels


def read_band_images(folder: Path, request: Request) -> Stored:
    """Return the cube. Numbers that end in "nm" are wavelengths; others only give the order."""
    files = band_files(folder := image_folder(folder))
    if len(files) < 2 and not (files and is_cave_band(files[0].string)):
        raise ValueError(
            f"{folder} has no series of numbered PNG or TIFF images; for a folder of scenes, use open_scenes"
        )
    numbers, is_cave = np.array([float(file["number"]) for file in files]), is_cave_band(files[0].string)
    if is_cave or (numbers[0] < 100 and not files[0]["unit"]):
        first, last = (1, VISIBLE.size) if is_cave else (min(int(numbers[0]), 1), int(numbers[-1]))
        if missing := np.setdiff1d(np.arange(first, min(last, _grids.MOST_BANDS) + 1), numbers).astype(int).tolist():
            names = (f"{n:02}" + (f" ({VISIBLE[n - 1]:g} nm)" if is_cave else "") for n in missing[:5])
            raise ValueError(f"{folder} lacks band {', '.join(names)}; fetch or save the scene again")
    listed = {"nm": VISIBLE} if is_cave else {"nm": numbers} if files[0]["unit"] else {}
    grid = take_wavelengths(listed, folder, request.wavelengths)
    bands = in_spans(lambda index, _: _read_band(folder / files[index].string, len(files)), len(files), 1)
    for file, band in zip(files, bands, strict=True):
        if (band.shape, band.dtype) != (bands[0].shape, bands[0].dtype):
            raise ValueError(
                f"{folder / file.string} is {band.shape} {band.dtype} but the first band is {bands[0].shape} "
                f"{bands[0].dtype}; fetch or save the scene again"
            )
    values = np.stack(bands)
    attrs = {"quantity": "reflectance", "dataset": "CAVE"} if is_cave else {}
    return Stored(values, (1, 2, 0), band_axis(values.shape, folder, grid, 0)[1], attrs=attrs)
