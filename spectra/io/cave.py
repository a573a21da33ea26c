"""Scenes of the CAVE set: a folder with one PNG for each band."""

import re
from pathlib import Path

import numpy as np
from PIL import Image

from .._dispatch.threads import in_spans
from .files import reading

WAVELENGTHS = np.arange(400.0, 701.0, 10.0)

_BAND = re.compile(r"[^.].*_ms_(\d+)\.png", re.IGNORECASE)


def band_files(folder: Path) -> list[tuple[int, Path]]:
    """Return a scene's band images with their numbers. The archive nests each folder twice."""
    for place in (folder, folder / folder.name):
        matches = [(_BAND.fullmatch(path.name), path) for path in place.iterdir()] if place.is_dir() else []
        if found := sorted((int(match[1]), path) for match, path in matches if match):
            return found
    return []


def _read_band(path: Path) -> np.ndarray:
    with reading(path, "a PNG image"), Image.open(path, formats=["PNG"]) as image:
        pixels = np.asarray(image.convert("L") if image.mode in ("P", "1") else image)
    return pixels if pixels.ndim == 2 else pixels[..., 0]  # one scene is stored as grey RGBA


def read_cave(folder: Path) -> np.ndarray:
    """Return a scene's stored integers as (y, x, bands)."""
    files = band_files(folder)
    if not files:
        raise ValueError(f"{folder} has no band images named like scene_ms_01.png; for many scenes, use open_scenes")
    numbers, wanted = [number for number, _ in files], list(range(1, WAVELENGTHS.size + 1))
    if numbers != wanted:
        missing = [f"{number:02} ({WAVELENGTHS[number - 1]:g} nm)" for number in wanted if number not in numbers]
        fault = f"lacks band {', '.join(missing)}" if missing else f"has {len(files)} band images"
        raise ValueError(f"{folder} {fault}; a CAVE scene has one image for each of the bands 01 to 31")
    bands = in_spans(lambda index, _: _read_band(files[index][1]), len(files), 1)
    for (_, path), band in zip(files, bands, strict=True):
        if (band.shape, band.dtype) != (bands[0].shape, bands[0].dtype):
            raise ValueError(
                f"{path} is {band.shape} {band.dtype} but the first band is {bands[0].shape} {bands[0].dtype}; "
                "fetch the scene again"
            )
    return np.moveaxis(np.stack(bands), 0, 2)
