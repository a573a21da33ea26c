"""Where the public datasets keep their scenes and images. No scene is read."""

import contextlib
import os
import re
from pathlib import Path

import numpy as np

from .._base import _checks
from . import band_images, photographs, specim
from .cubes import SUFFIXES, scene_name
from .matlab import read_matlab

_SPECTRA = re.compile(r".*_spec(tral)?|cz_hsdbi?|mat|mat_norm|exr|complete_ms_data", re.IGNORECASE)
_IMAGES = {
    "clean": re.compile(r".*_(rgb|clean)", re.IGNORECASE),
    "realworld": re.compile(r".*_realworld", re.IGNORECASE),
}
_ALIASES = {"val": "valid", "validation": "valid", "validate": "valid", "training": "train", "testing": "test"}
_TABLE_BYTES = 1 << 16

SPLITS = ("train", "valid", "test")


def standard_split(name: str) -> str:
    """Return our name for a split, such as ``"valid"`` for ``"Val"``."""
    return _ALIASES.get(name.casefold(), name.casefold())


def entries_of(folder: Path) -> list[os.DirEntry[str]]:
    """Return what a folder shows, by name."""
    folder = band_images.image_folder(folder)
    with os.scandir(folder) as entries:
        return sorted(
            (entry for entry in entries if not entry.name.startswith((".", "__MACOSX"))), key=lambda e: e.name
        )


def _holds_only_curves(path: Path) -> bool:
    """NUS and Foster keep cameras and lights in .mat files too. One that cannot be read must fail as a scene."""
    with contextlib.suppress(ValueError, OSError):
        if path.suffix.casefold() == ".mat" and path.stat().st_size < _TABLE_BYTES:
            shapes = [np.shape(values) for values in read_matlab(path).values()]
            has_curves = any(len(shape) == 2 and min(shape) <= 4 and max(shape) >= 31 for shape in shapes)
            return has_curves and all(len(shape) < 3 for shape in shapes)
    return False


def _is_scene(entry: os.DirEntry[str]) -> bool:
    path = Path(entry)
    if path.suffix.casefold() in SUFFIXES:
        return not (specim.is_companion(path) or _holds_only_curves(path))
    bands = band_images.band_files(band_images.image_folder(path)) if entry.is_dir() else []
    if bands and (band_images.is_cave_band(bands[0]) or band_images.name_wavelengths(bands)):
        return True
    holds_pictures = entry.name.casefold() in ("preview", "previews", "rgb") or any(
        pattern.fullmatch(entry.name) for pattern in _IMAGES.values()
    )
    return len(bands) > 2 and not holds_pictures


def _captures(folder: Path) -> list[os.DirEntry[str]]:
    """Return the scenes of a folder that a Specim camera wrote."""
    headers = specim.capture_headers(folder) if folder.is_dir() else []
    return [entry for entry in entries_of(headers[0].parent) if Path(entry) in headers] if headers else []


def _candidates(folder: Path) -> list[os.DirEntry[str]]:
    """Return a folder's entries, with those of the subfolders in which datasets keep their scenes."""
    found, is_capture = [], bool(specim.capture_headers(folder))
    for entry in entries_of(folder):
        if is_capture and entry.name.casefold() in ("capture", "results", "metadata"):
            found += _captures(folder) if entry.name.casefold() == "capture" else []
        elif captures := _captures(Path(entry)):
            found += captures
        elif entry.is_dir() and _SPECTRA.fullmatch(entry.name):
            found += entries_of(Path(entry)) if _holds_scenes(Path(entry)) else [entry]
        elif standard_split(entry.name) in SPLITS and (inner := Path(entry, "mat_norm")).is_dir():  # as in NUS
            found += entries_of(inner)
        else:
            found.append(entry)
    return found


def _holds_scenes(folder: Path, entries: list[os.DirEntry[str]] | None = None) -> bool:
    """Tell whether a folder has scenes in it, or is at least no scene itself."""
    bands = band_images.band_files(band_images.image_folder(folder))
    # Numbered TIFF files are more likely cubes than bands, unless the numbers are wavelengths.
    own = set(bands) if band_images.name_wavelengths(bands) else {b for b in bands if b.casefold().endswith(".png")}
    return not own or any(_is_scene(entry) for entry in entries or entries_of(folder) if entry.name not in own)


def scene_paths(folder: Path) -> dict[str, Path]:
    """Return the scenes in a folder, and in those subfolders in which datasets keep theirs."""
    if folder.is_file() or folder.suffix.casefold() in SUFFIXES:
        return {scene_name(folder): folder}
    if not _holds_scenes(folder, entries := _candidates(folder)):
        return {scene_name(folder): folder}
    paths: dict[str, Path] = {}
    for path in map(Path, filter(_is_scene, entries)):
        if (other := paths.setdefault(scene_name(path), path)) != path:
            raise ValueError(
                f"{other} and {path} would both be the scene {scene_name(path)!r}; rename one, or open one subfolder"
            )
    return dict(sorted(paths.items()))


def dataset_root(folder: Path) -> Path:
    """Return a dataset's folder, given that or the subfolder with its cubes."""
    return folder.parent if _SPECTRA.fullmatch(folder.name) else folder


def image_paths(folder: Path, track: str) -> dict[str, Path]:
    """Return a dataset's camera images by scene name. They lie in the folder's subfolders, or beside it."""
    _checks.one_of(track, _IMAGES, "track")
    root = dataset_root(folder)
    places = (
        [entry for entry in entries_of(root) if entry.is_dir() and _IMAGES[track].fullmatch(entry.name)]
        if root.is_dir()
        else []
    )
    files = [Path(entry) for place in places for entry in entries_of(Path(place))]
    suffix = re.compile(r"_(clean|realworld|camera)$", re.IGNORECASE)
    return {suffix.sub("", file.stem): file for file in files if file.suffix.casefold() in photographs.SUFFIXES}


def subfolder_for(folder: Path, split: str) -> Path | None:
    """Return the subfolder that is named after a split, if there is one."""
    entries = entries_of(folder) if folder.is_dir() else []
    found = [Path(e) for e in entries if e.is_dir() and standard_split(e.name) == standard_split(split)]
    if len(found) > 1:
        raise ValueError(f"{found[0]} and {found[1]} could both be the split {split!r}; open one, without split=")
    return next(iter(found), None)
