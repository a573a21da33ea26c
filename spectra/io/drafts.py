"""Where an output is written until it is whole, and how it then arrives, even if the process is killed on the way.

Each output has one hidden folder, whose name proves that we made it for that output. In it, each writer has a folder
and a lock, which ends with its process.
"""

import contextlib
import ctypes
import hashlib
import os
import re
import secrets
import shutil
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

_ASIDE = ".replaced"  # the folder in a draft's own that holds the old output while the new one arrives
_NOTE = b"This file is being replaced. Until that is done, spectra reads it from "
_WHOLE_NOTE = re.compile(re.escape(_NOTE) + rb"(\.spectra-[0-9a-f]+\.part/[0-9a-f]+)")
_AT_FDCWD, _EXCHANGE = -100, 2


def _hidden_folder(target: Path) -> Path:
    user = os.getuid() if sys.platform != "win32" else 0  # nobody could write in what another user left
    return target.with_name(f".spectra-{hashlib.sha256(repr((user, target.name)).encode()).hexdigest()[:16]}.part")


@contextlib.contextmanager
def _holding(path: Path, *, wait: bool = True) -> Iterator[bool]:
    """Take a lock, and tell whether that worked. Some file systems have no locks, and must still be written to."""
    import filelock

    lock = filelock.FileLock(path)
    with contextlib.suppress(OSError, NotImplementedError):
        lock.acquire(blocking=wait)
    is_held = lock.is_locked
    try:
        yield is_held
    finally:
        lock.release()


def _abandoned(hidden: Path) -> Iterator[Path]:
    """Yield the folders of writers that have died."""
    for lock in hidden.glob("?" * 16 + ".lock"):
        with _holding(lock, wait=False) as is_dead:
            if not is_dead:
                continue
        yield lock.with_suffix("")


def _remove(folder: Path) -> None:
    """Remove a writer's folder, unless it died while it moved things: then the output is still read from there."""
    if not (folder / _ASIDE).exists():
        shutil.rmtree(folder, ignore_errors=True)
        with contextlib.suppress(OSError):
            folder.with_suffix(".lock").unlink()


def _to_the_end(tidy: Callable[[], None]) -> None:
    """Tidy up even if Ctrl-C comes meanwhile. On some disks that takes as long as the writing."""
    try:
        tidy()
    except KeyboardInterrupt:
        tidy()
        raise


@contextlib.contextmanager
def draft_folder(target: Path) -> Iterator[Path]:
    """Yield an empty folder for the draft of an output, after clearing what killed writers of that output left."""
    own = (hidden := _hidden_folder(target)) / secrets.token_hex(8)

    def leave() -> None:
        _remove(own)
        with contextlib.suppress(OSError):  # another writer is still in it
            hidden.rmdir()

    try:
        hidden.mkdir(0o700, exist_ok=True)
        with _holding(own.with_suffix(".lock")):
            for folder in _abandoned(hidden):
                _remove(folder)
            own.mkdir(0o700, parents=True)
            yield own
    finally:
        _to_the_end(leave)


@contextlib.contextmanager
def _moving(draft: Path) -> Iterator[Path]:
    """Yield a folder for the old output, and let one writer at a time move things. What stays in it is kept."""
    hidden, aside = draft.parents[1], draft.with_name(_ASIDE)

    def forget_old_outputs() -> None:
        for folder in (draft.parent, *_abandoned(hidden)):
            shutil.rmtree(folder / _ASIDE, ignore_errors=True)
            if folder != draft.parent:
                _remove(folder)

    def leave() -> None:
        for remove in (aside.rmdir, (hidden / "moving.lock").unlink):
            with contextlib.suppress(OSError):
                remove()

    try:
        with _holding(hidden / "moving.lock"):
            aside.mkdir()
            yield aside
            _to_the_end(forget_old_outputs)
    finally:
        _to_the_end(leave)


def _exchanged(first: Path, second: Path) -> bool:
    """Swap two folders in one step, if the system can."""
    one, other = os.fsencode(first), os.fsencode(second)
    with contextlib.suppress(AttributeError):
        if sys.platform == "linux":
            return ctypes.CDLL(None).renameat2(_AT_FDCWD, one, _AT_FDCWD, other, _EXCHANGE) == 0
        if sys.platform == "darwin":
            return ctypes.CDLL(None).renamex_np(one, other, _EXCHANGE) == 0
    return False


def replace_folder(draft: Path, target: Path) -> None:
    """Put a folder in the place of another. Where they cannot be swapped, the old one moves aside first."""
    with _moving(draft) as aside:
        if _exchanged(draft, target):
            return
        try:
            if target.exists():
                target.rename(aside / target.name)
            draft.rename(target)
        finally:
            _put_back(aside / target.name, target)


def _put_back(old: Path, target: Path) -> None:
    if old.exists() and not target.exists():
        old.rename(target)


def restore_folder(target: Path) -> None:
    """Put back a folder that a killed `replace_folder` had moved aside."""
    for folder in _abandoned(_hidden_folder(target)):
        if (old := folder / _ASIDE / target.name).is_dir():
            _put_back(old, target)


def replace_pair(draft: Path, header: Path, new_data: Path, data: Path) -> None:
    """Put a header and its data in the place of others.

    No system swaps two files in one step. So a note that points to the draft first takes the header's place, and no
    program ever finds a header beside data that it does not describe.
    """
    with _moving(draft) as aside:
        old_header, old_data, note = aside / "header", aside / "data", draft.with_name(".note")
        note.write_bytes(_NOTE + draft.parent.relative_to(header.parent).as_posix().encode())
        had_header = header.exists()
        try:
            if had_header:
                shutil.copy2(header, kept := draft.with_name(".header"))
                kept.replace(old_header)
            note.replace(header)
            if data.exists():
                data.replace(old_data)
            new_data.replace(data)
            draft.replace(header)
        except BaseException:
            if not draft.exists():
                shutil.rmtree(aside)
                raise
            if not new_data.exists():
                data.replace(new_data)
            _put_back(old_data, data)
            if old_header.exists():
                old_header.replace(header)
            elif not had_header:
                header.unlink(missing_ok=True)
            raise


def arriving(header: Path) -> Path | None:
    """Return the draft of a header, if the note of `replace_pair` is in its place."""
    with header.open("rb") as file:
        note = _WHOLE_NOTE.fullmatch(file.read(256))
    return note and header.resolve().parent / note[1].decode() / header.resolve().name
