"""Handling files safely: errors that name them, limits on what they unpack to, and writes that are all or nothing."""

import contextlib
import io
import os
import shutil
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from . import drafts

PathLike = str | os.PathLike[str]

_MOST_BYTES = 1 << 32  # that a small file may unpack to
_MOST_EXPANSION = 100  # of a file's size, once that is more


def existing(path: PathLike) -> Path:
    """Return the path of a file or folder that is there."""
    found = Path(path).expanduser()
    if not found.exists():
        drafts.restore_folder(found.resolve())
    if not found.exists():
        raise FileNotFoundError(f"{found} does not exist; check the spelling and the working folder")
    return found


def writable(path: PathLike) -> Path:
    """Return the path of a file that can be made."""
    target = Path(path).expanduser()
    if target.is_dir():
        raise IsADirectoryError(f"{target} is a folder; give the name of a file")
    require_folder_for(target)
    return target


def made_folder(path: PathLike) -> Path:
    """Return a folder, which is made if it is not there."""
    try:
        (folder := Path(path).expanduser()).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise OSError(f"the folder {path} cannot be made ({error.strerror}); name one that can") from None
    return folder


def require_folder_for(target: Path) -> None:
    """Refuse a path whose folder is not there."""
    if not target.parent.is_dir():
        raise FileNotFoundError(f"{target} cannot be written, as there is no folder {target.parent}; create it first")


@contextlib.contextmanager
def blaming(culprit: object) -> Iterator[None]:
    """Say which file, part of one or argument a check's complaint concerns."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{culprit}: " + str(error)) from None


@contextlib.contextmanager
def reading(path: Path, kind: str) -> Iterator[None]:
    """Name the file in whatever a decoder raises; damaged files make them raise all sorts."""
    try:
        yield
    except MemoryError as error:
        raise OSError(f"{path} asks for more memory than there is; if it is not damaged, free some") from error
    except Exception as error:
        remedy = "if it has another format, convert it, and if it is damaged, copy it again"
        remedy = "ask for the right to read it" if isinstance(error, PermissionError) else remedy
        raise ValueError(f"{path} cannot be read as {kind} (" + str(error) + f"); {remedy}") from error


def require_plausible(claimed: int, stored: int, *, allowed: int = _MOST_BYTES) -> None:
    """Refuse, while `reading`, what would unpack to more than is `allowed` and to far more than the file holds."""
    if claimed > (limit := max(allowed, _MOST_EXPANSION * stored)):
        raise ValueError(f"it claims to hold {claimed} bytes, and the limit for a file of its size is {limit}")


def require_small_archive(file: Path | BinaryIO, limit: int = _MOST_BYTES) -> None:
    """Refuse, while `reading`, a zip archive that unpacks to too much."""
    with zipfile.ZipFile(file) as archive:
        size = sum(member.file_size for member in archive.infolist())
    if size > limit:
        raise ValueError(f"it unpacks to {size} bytes, and the limit is {limit}")


@contextlib.contextmanager
def draft_of(path: PathLike, *, companion: Path | None = None) -> Iterator[Path]:
    """Yield a place for a file or folder, which takes the place of `path` only once it is whole.

    The draft of a `companion` lies beside it, with that file's ending, and the two arrive together.
    """
    target = Path(path).expanduser().resolve()
    require_folder_for(target)
    try:
        with drafts.draft_folder(target) as folder:
            yield (draft := folder / target.name)
            for written in filter(Path.is_file, folder.rglob("*")):
                with written.open("rb+") as file:
                    os.fsync(file.fileno())
            _keep_mode(target, draft)
            if companion:
                _keep_mode(companion, second := draft.with_suffix(companion.suffix))
                drafts.replace_pair(draft, target, second, companion.resolve())
            elif draft.is_dir():
                drafts.replace_folder(draft, target)
            else:
                draft.replace(target)
    except OSError as error:
        raise OSError(f"{path} cannot be written ({error.strerror or error}); choose another place") from error


def _keep_mode(old: Path, new: Path) -> None:
    """What was private stays so."""
    if old.exists() and old.is_dir() == new.is_dir():
        shutil.copymode(old, new)


@contextlib.contextmanager
def atomic(path: PathLike) -> Iterator[BinaryIO]:
    """Open a file that takes the place of `path` only once it is whole."""
    with draft_of(writable(path)) as draft, draft.open("xb") as file:
        yield file


@contextlib.contextmanager
def atomic_from_memory(path: PathLike) -> Iterator[BinaryIO]:
    """Be `atomic` for Pillow and `ndarray.tofile`, which write past Python and can overlook that the disk is full."""
    yield (content := io.BytesIO())
    with atomic(path) as file:
        file.write(content.getbuffer())


def require_version(path: Path, header: Any, newest: int) -> None:
    """Refuse one of our files that a later release wrote."""
    version = header.get("version") if isinstance(header, dict) else None
    if not isinstance(version, int | np.integer):
        raise ValueError(f"{path} has no format version, so spectra did not write it, or it is damaged; save it again")
    if version > newest:
        raise ValueError(f"{path} has format version {version}, and this spectra reads {newest}; upgrade spectra")


def require_mappings(**parts: Any) -> None:
    """Refuse, while `reading`, parts of a header that would otherwise fail only once they are used."""
    for name, part in parts.items():
        if not isinstance(part, dict):
            raise ValueError(f"its {name} is {part!r}")


def signature(path: Path) -> list[tuple[str, int, int, int]]:
    """Return what changes whenever a file, or any file in a folder, does."""
    files = sorted(file for file in path.rglob("*") if file.is_file()) if path.is_dir() else [path]
    return [(file.name, (status := file.stat()).st_size, status.st_mtime_ns, status.st_ctime_ns) for file in files]


def read_npz(path: Path) -> dict[str, np.ndarray]:
    """Return the arrays of an .npz file. Pickled objects are refused, since loading them would run code."""
    with reading(path, "an .npz archive"), path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
        require_small_archive(file)
        return {name: np.asarray(archive[name]) for name in archive.files}
