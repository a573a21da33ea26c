"""Where the public datasets keep their scenes, images and splits. No scene is read."""

import contextlib
import os
import re
from pathlib import Path
from typing import Any

from .. import _checks
from . import band_images, photographs
from .cubes import SUFFIXES, scene_name
from .matlab import read_matlab
from .text_tables import read_text

_SPECTRA = re.compile(r".*_spec(tral)?|cz_hsdbi?|mat|exr|complete_ms_data", re.IGNORECASE)
_IMAGES = {
    "clean": re.compile(r".*_(rgb|clean)", re.IGNORECASE),
    "realworld": re.compile(r".*_realworld", re.IGNORECASE),
}
_SPLITS = ("train", "valid", "test")
_ALIASES = {"val": "valid", "validation": "valid", "validate": "valid", "training": "train"}
_CAVE_VALID = ("stuffed_toys_ms", "fake_and_real_food_ms", "pompoms_ms", "clay_ms")
_LIST_ENCODINGS = ["utf_8", "utf_16"]  # a few names are too little to tell any others by
_CAMERA_BYTES = 1 << 14
_LAST_OF_SPLIT = {"ARAD_1K": {"train": 900, "valid": 950, "test": 1000}, "ARAD_HS": {"train": 450, "valid": 9999}}


def _entries(folder: Path) -> list[os.DirEntry[str]]:
    folder = band_images.image_folder(folder)
    with os.scandir(folder) as entries:
        return sorted(
            (entry for entry in entries if not entry.name.startswith((".", "__MACOSX"))), key=lambda e: e.name
        )


def _is_nus_camera(path: Path) -> bool:
    """NUS keeps its cameras in .mat files too. One that cannot be read may be a scene, and must fail as one."""
    with contextlib.suppress(ValueError, OSError):
        return path.suffix == ".mat" and path.stat().st_size < _CAMERA_BYTES and _holds_only_a_camera(read_matlab(path))
    return False


def _holds_only_a_camera(arrays: dict[str, Any]) -> bool:
    return "CRF" in arrays and all(values.ndim < 3 for values in arrays.values())


def _is_scene(entry: os.DirEntry[str]) -> bool:
    path = Path(entry)
    if path.suffix.casefold() in SUFFIXES:
        return not _is_nus_camera(path)
    if (
        not entry.is_dir()
        or entry.name.casefold() in ("preview", "previews", "rgb")
        or any(pattern.fullmatch(entry.name) for pattern in _IMAGES.values())
    ):
        return False
    bands = band_images.band_files(band_images.image_folder(path))
    return len(bands) > 2 or (bool(bands) and band_images.is_cave_band(bands[0].string))


def scene_paths(folder: Path) -> dict[str, Path]:
    """Return the scenes in a folder, and in those subfolders in which datasets keep theirs."""
    if folder.is_file() or folder.suffix.casefold() in SUFFIXES:
        return {scene_name(folder): folder}
    entries, bands = _entries(folder), band_images.band_files(band_images.image_folder(folder))
    # Numbered TIFF files are more likely cubes than bands, unless the numbers are wavelengths.
    own = {band.string for band in bands if band["unit"] or band.string.casefold().endswith(".png")}
    inner = [entry for entry in entries if entry.is_dir() and _SPECTRA.fullmatch(entry.name)]
    if inner:
        entries = [e for e in entries if not e.is_dir()] + [e for place in inner for e in _entries(Path(place))]
    elif own and not any(_is_scene(entry) for entry in entries if entry.name not in own):
        return {scene_name(folder): folder}
    paths: dict[str, Path] = {}
    for path in map(Path, filter(_is_scene, entries)):
        if (other := paths.setdefault(scene_name(path), path)) != path:
            raise ValueError(f"{other} and {path} would both be the scene {scene_name(path)!r}; rename one")
    return dict(sorted(paths.items()))


def _root(folder: Path) -> Path:
    """Return a dataset's folder, given that or the subfolder with its cubes."""
    return folder.parent if _SPECTRA.fullmatch(folder.name) else folder


def image_paths(folder: Path, track: str) -> dict[str, Path]:
    """Return a dataset's camera images by scene name. They lie in the folder's subfolders, or beside it."""
    _checks.one_of(track, _IMAGES, "track")
    root = _root(folder)
    places = (
        [entry for entry in _entries(root) if entry.is_dir() and _IMAGES[track].fullmatch(entry.name)]
        if root.is_dir()
        else []
    )
    files = [Path(entry) for place in places for entry in _entries(Path(place))]
    suffix = re.compile(r"_(clean|realworld|camera)$", re.IGNORECASE)
    return {suffix.sub("", file.stem): file for file in files if file.suffix.casefold() in photographs.SUFFIXES}


def _standard(split: str) -> str:
    return _ALIASES.get(split.casefold(), split.casefold())


def subfolder_for(folder: Path, split: str) -> Path | None:
    """Return the subfolder that is named after a split, if there is one."""
    entries = _entries(folder) if folder.is_dir() else []
    return next(
        (Path(entry) for entry in entries if entry.is_dir() and _standard(entry.name) == _standard(split)), None
    )


def _published_split(name: str, path: Path, is_cave: bool) -> str | None:
    if match := re.fullmatch(r"(ARAD_1K|ARAD_HS)_(\d{4})", name.upper()):
        return next((split for split, last in _LAST_OF_SPLIT[match[1]].items() if int(match[2]) <= last), None)
    if match := re.match(r"ntire2018_(train|valid)", path.parent.name.casefold()):
        return match[1]
    if is_cave and name.endswith("_ms"):  # Fu et al. leave out the 8-bit scene
        return "valid" if name in _CAVE_VALID else "unused" if name == "watercolors_ms" else "train"
    return None


def _list_files(folder: Path) -> dict[str, Path]:
    """Return files such as ``valid_list.txt``, under the names of their splits."""
    root = _root(folder)
    places = [root, *(Path(e) for e in _entries(root) if e.name.casefold() == "split_txt")] if root.is_dir() else []
    files = [Path(e) for place in places for e in _entries(place) if e.name.casefold().endswith("_list.txt")]
    return {_standard(file.stem[: -len("_list")]): file for file in reversed(files)}  # so that the first wins


def _names_in(file: Path) -> list[str]:
    lines = filter(None, map(str.strip, read_text(file, _LIST_ENCODINGS).splitlines()))
    return list(dict.fromkeys(re.sub(r"\.(mat|jpg|png|h5)$", "", line) for line in lines))


def split_names(folder: Path, paths: dict[str, Path], split: str) -> list[str]:
    """Return the names in a split: from a list file, else as published, else nine tenths and one by name.

    A split without a list never has a scene that another's list names.
    """
    split, lists = _standard(split), _list_files(folder)
    if split in lists:
        names = _names_in(lists[split])
        if missing := [name for name in names if name not in paths]:
            raise ValueError(
                f"{lists[split]} lists {len(missing)} absent scenes, such as {missing[0]}; fetch them, or edit it"
            )
        return names
    _checks.one_of(split, _SPLITS, "split")
    taken = {name for other in _SPLITS if other in lists for name in _names_in(lists[other])}
    names = [name for name in paths if name not in taken]
    is_cave = any(name in _CAVE_VALID or (name.endswith("_ms") and path.is_dir()) for name, path in paths.items())
    published = {name: _published_split(name, paths[name], is_cave) for name in names}
    if any(published.values()):
        if strays := [name for name, found in published.items() if found is None]:
            raise ValueError(
                f"{paths[strays[0]]} is in no published split, unlike its neighbours; move it, or add list files"
            )
        return [name for name in names if published[name] == split]
    if split == "test":
        return []
    if lists.keys() & {"train", "valid"}:
        return names
    cut = len(names) - max(1, round(len(names) / 10))
    return names[:cut] if split == "train" else names[cut:]
