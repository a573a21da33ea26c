"""Which scenes of a folder are for training, validation and testing."""

import re
from pathlib import Path

from .._base import _checks
from .known_sets import CAVE_SCENE, ICVL_SCENE
from .layouts import SPLITS, dataset_root, entries_of, standard_split
from .text import decoded_text

_CAVE_VALID = ("stuffed_toys_ms", "fake_and_real_food_ms", "pompoms_ms", "clay_ms")
_FIRST_ICVL_VALID = "prk_0328-1037"
_UNUSED = ("watercolors_ms", "ARAD_1K_0314", "ARAD_1K_0340", "ARAD_1K_0531")  # by Fu et al., and in ARAD-1K by MST++
_LAST_OF_SPLIT = {"ARAD_1K": {"train": 900, "valid": 950, "test": 1000}, "ARAD_HS": {"train": 450, "valid": 9999}}
_LIST_FOLDERS = ("split_txt", "splits", "split", "lists")
_LIST_ENCODINGS = ["utf_8", "utf_16"]  # a few names are too little to tell any others by


def _published_split(name: str, path: Path, is_cave: bool) -> str | None:
    if name in _UNUSED and (is_cave or name.startswith("ARAD_")):
        return "unused"
    if match := re.fullmatch(r"(ARAD_1K|ARAD_HS)_(\d{4})", name.upper()):
        return next((split for split, last in _LAST_OF_SPLIT[match[1]].items() if int(match[2]) <= last), None)
    if match := re.match(r"ntire2018_(train|valid)", path.parent.name.casefold()):
        return match[1]
    if path.parent.name.casefold() == "mat_norm" and (split := standard_split(path.parents[1].name)) in SPLITS:
        return split
    if is_cave and name.endswith("_ms"):
        return "valid" if name in _CAVE_VALID else "train"
    return None


def _list_files(folder: Path) -> dict[str, list[Path]]:
    """Return files such as ``valid_list.txt`` and ``val.txt``, under the names of their splits."""
    root, found = dataset_root(folder), dict[str, list[Path]]()
    places = dict.fromkeys([root, folder]) if folder.is_dir() else {}
    inner = [Path(e) for place in places for e in entries_of(place) if e.name.casefold() in _LIST_FOLDERS]
    for file in (Path(entry) for place in (*places, *filter(Path.is_dir, inner)) for entry in entries_of(place)):
        stem = file.stem.casefold()
        split = standard_split(re.sub(r"[-_](list|files|names|scenes|ids|set|split)$", "", stem))
        if file.suffix.casefold() in (".txt", ".lst") and (split in SPLITS or stem.endswith("_list")):
            found.setdefault(split, []).append(file)
    return found


def _scene_in(line: str, paths: dict[str, Path]) -> str:
    """Return the scene that a line names, perhaps in quotes, or as the path of its file."""
    last = re.split(r"[/\\]", line.strip("\"'").rstrip("/\\"))[-1]
    return next((name for name in (line, last, last.rpartition(".")[0]) if name in paths), line)


def _names_in(files: list[Path], paths: dict[str, Path]) -> list[str]:
    """Return the names in the lists of one split, which must agree."""
    lists = []
    for file in files:
        names = (_scene_in(line.strip(), paths) for line in decoded_text(file, _LIST_ENCODINGS).splitlines())
        lists.append(dict.fromkeys(name for name in names if name in paths or name[:1] not in ("", "#")))
        if lists[-1] != lists[0]:
            raise ValueError(f"{files[0]} and {file} list different scenes for one split; keep one of them")
    return list(lists[0])


def _require_present(file: Path, names: list[str], paths: dict[str, Path]) -> None:
    if missing := [name for name in names if name not in paths]:
        raise ValueError(f"{file} lists {len(missing)} absent scenes, such as {missing[0]}; fetch them, or edit it")


def _training_count(names: list[str]) -> int:
    """Return how many of the sorted names are for training. For ICVL, Fu et al. round nine tenths down."""
    if _FIRST_ICVL_VALID in names:
        return names.index(_FIRST_ICVL_VALID)
    if 2 * sum(bool(ICVL_SCENE.fullmatch(name)) for name in names) > len(names):
        return len(names) * 9 // 10
    return len(names) - max(1, round(len(names) / 10))


def split_names(folder: Path, paths: dict[str, Path], split: str) -> list[str]:
    """Return the names in a split: from a list file, else as published, else nine tenths and one by name.

    No split has a scene that another's list names.
    """
    split, files = standard_split(split), _list_files(folder)
    lists = {name: _names_in(files[name], paths) for name in (*SPLITS, split) if name in files}
    taken = {name: files[other][0] for other in lists if other != split for name in lists[other]}
    if split in lists:
        _require_present(files[split][0], lists[split], paths)
        if split in SPLITS and (both := [name for name in lists[split] if name in taken]):
            raise ValueError(
                f"{files[split][0]} and {taken[both[0]]} both list {len(both)} scenes, such as {both[0]}; "
                "take each out of one"
            )
        return lists[split]
    _checks.one_of(split, SPLITS, "split")
    for other in lists.keys() & {"train", "valid"}:  # a mistyped name would put its scene into this split
        _require_present(files[other][0], lists[other], paths)
    names = [name for name in paths if name not in taken]
    is_cave = any(name in _CAVE_VALID or (CAVE_SCENE.fullmatch(name) and paths[name].is_dir()) for name in paths)
    published = {name: _published_split(name, paths[name], is_cave) for name in names}
    if any(published.values()):
        if strays := [name for name, found in published.items() if found is None]:
            raise ValueError(
                f"{paths[strays[0]]} is in no published split, unlike the other scenes; move it, or add files "
                "that list each split"
            )
        if split == "test" and split not in published.values() and names[0].upper().startswith("ARAD_"):
            raise ValueError(f"{folder} has no test cubes, as ARAD's were never released; score on split='valid'")
        return [name for name in names if published[name] == split]
    if split == "test":
        return []
    if lists.keys() & {"train", "valid"}:
        return names
    return names[: _training_count(names)] if split == "train" else names[_training_count(names) :]
