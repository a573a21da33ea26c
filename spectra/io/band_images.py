"""A folder with one image for each band, as the CAVE set has."""

import collections
import io
import math
import os
import re
import struct
from pathlib import Path

import imagecodecs
import numpy as np
import tifffile

from .._base.messages import option
from .._dispatch.threads import in_spans
from ..cubes import _grids
from .bands import VISIBLE, band_axis, take_wavelengths, wavelength_in_name, wavelengths_in_names
from .files import reading, require_plausible
from .known_sets import CAVE_SCENE
from .stored import Request, Stored, default_divisor
from .tiff import colours_of, full_scale, main_series, require_intensities

_IMAGE = re.compile(r"(?!\.).*\.(?:png|tiff?)", re.IGNORECASE)
_NUMBERED = re.compile(r"(?P<stem>.*?)(?P<number>\d+)\.[a-z]+", re.IGNORECASE)
_PNG_SIZE = struct.Struct(">16xIIB")  # width, height and bits


def _numbers_in(name: str) -> list[int]:
    return [int(digits) for digits in re.findall(r"\d+", name)]


def name_wavelengths(names: list[str]) -> bool:
    """Tell whether images are named after wavelengths, and not all after the same."""
    return len(set(map(wavelength_in_name, names)) - {None}) > 1


def _series(folder: Path) -> list[list[str]]:
    """Return a folder's images that are named after wavelengths, or else each numbered series, the longest first."""
    names = sorted(filter(_IMAGE.fullmatch, os.listdir(folder)), key=lambda name: (_numbers_in(name), name))  # noqa: PTH208
    if name_wavelengths(names):
        named = [name for name in names if wavelength_in_name(name) is not None]
        clear = wavelengths_in_names(named)
        return [[named[index] for index in np.argsort(clear)] if clear.size else named]
    series = collections.defaultdict(list)
    for match in filter(None, map(_NUMBERED.fullmatch, names)):
        series[match["stem"]].append(match.string)
    return sorted(series.values(), key=len, reverse=True) or [[]]


def band_files(folder: Path) -> list[str]:
    """Return the names of the images in a folder that would be a cube's bands, in order."""
    return _series(folder)[0]


def image_folder(folder: Path) -> Path:
    """Return where the images are. CAVE's archive nests each folder twice."""
    return inner if (inner := folder / folder.name).is_dir() else folder


def is_cave_band(name: str) -> bool:
    """Tell whether a file is named as a band of a CAVE scene is."""
    return bool(re.fullmatch(r"[^.].*_ms_\d+\.png", name, re.IGNORECASE))


def _decoded(path: Path, bands: int) -> tuple[np.ndarray, float | None]:
    """Return an image, and its full scale if it declares one."""
    content = path.read_bytes()
    if path.suffix.casefold() == ".png":
        require_plausible(bands * math.prod(_PNG_SIZE.unpack_from(content)) // 8, bands * len(content))
        return imagecodecs.png_decode(content), None
    with tifffile.TiffFile(io.BytesIO(content)) as file:
        page = main_series(file).keyframe
        require_plausible(bands * page.nbytes, bands * len(content))
        require_intensities(colours_of(page))
        return (pixels := page.asarray()), full_scale(pixels.dtype, page.bitspersample)


def _read_band(path: Path, bands: int) -> tuple[np.ndarray, float | None]:
    with reading(path, "an image"):
        pixels, divisor = _decoded(path, bands)
    if pixels.ndim == 3 and pixels.shape[2] <= 4 and (pixels[..., 0] == pixels[..., 2 * (pixels.shape[2] > 2)]).all():
        return pixels[..., 0], divisor  # grey saved as colour, as one CAVE scene is
    if pixels.ndim != 2:
        raise ValueError(
            f"{path} is a {pixels.shape} image and not one grey band; for a folder of scenes, use open_scenes"
        )
    return pixels, divisor


def _require_no_gap(folder: Path, files: list[str], given: np.ndarray | None) -> None:
    """Refuse a numbered series that has lost an image, unless there is a wavelength for each that is left."""
    numbers = [_numbers_in(name)[-1] for name in files]
    if len(set(numbers)) < len(numbers):
        raise ValueError(f"{folder} has several images with the same number; keep one image for each band")
    is_cave = is_cave_band(files[0]) and set(numbers) <= set(range(1, 32))
    if (given is not None and given.size == len(files)) or numbers[0] >= 100:
        return
    first, last = (1, VISIBLE.size) if is_cave else (min(numbers[0], 1), numbers[-1])
    if missing := sorted(set(range(first, min(last, _grids.MOST_BANDS) + 1)) - set(numbers)):
        names = (f"{n:02}" + (f" ({VISIBLE[n - 1]:g} nm)" if is_cave else "") for n in missing[:5])
        raise ValueError(
            f"{folder} lacks band {', '.join(names)}{' of a CAVE scene' * is_cave}; fetch or save the scene again, or "
            "pass the " + option("wavelengths") + f" of its {len(files)} images"
        )


def _is_cave_scene(files: list[str], given: np.ndarray | None) -> bool:
    """Tell whether images are the 31 of a CAVE scene. Under a name of the user's own, other wavelengths overrule."""
    if not is_cave_band(files[0]) or [_numbers_in(name)[-1] for name in files] != list(range(1, 32)):
        return False
    return given is None or _grids.same(given, VISIBLE) or bool(CAVE_SCENE.match(files[0]))


def read_band_images(folder: Path, request: Request) -> Stored:
    """Return the cube. Numbers with a unit such as "nm" are wavelengths; others only give the order."""
    files, *others = _series(folder := image_folder(folder))
    if len(files) < 2 and not (files and is_cave_band(files[0])):
        raise ValueError(
            f"{folder} has no series of numbered PNG or TIFF images; for a folder of scenes, use open_scenes"
        )
    if others and len(others[0]) == len(files):
        raise ValueError(f"{folder} has two series, from {files[0]} and {others[0][0]}; give each its own folder")
    given = None if request.wavelengths is None else _grids.as_grid(request.wavelengths)
    if is_named := name_wavelengths(files):
        listed = wavelengths_in_names(files)
    else:
        _require_no_gap(folder, files, given)
        listed = VISIBLE if _is_cave_scene(files, given) else np.array([])
    grid = take_wavelengths({"nm": listed}, folder, given)
    bands, divisors = zip(
        *in_spans(lambda index, _: _read_band(folder / files[index], len(files)), len(files), 1), strict=True
    )
    for name, band, divisor in zip(files, bands, divisors, strict=True):
        if (band.shape, band.dtype, divisor) != (bands[0].shape, bands[0].dtype, divisors[0]):
            raise ValueError(
                f"{folder / name} is {band.shape} {band.dtype}, and the first band is {bands[0].shape} "
                f"{bands[0].dtype}; give all bands one size and depth"
            )
    values = np.stack(bands)
    grid = band_axis(values.shape, folder, grid, 0)[1]
    if not is_named and (listed.size or CAVE_SCENE.match(files[0])):
        attrs = {"quantity": "reflectance", "dataset": "CAVE"}
        return Stored(values, (1, 2, 0), grid, default_divisor(values.dtype), attrs=attrs)
    return Stored(values, (1, 2, 0), grid, divisors[0])
