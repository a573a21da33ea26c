"""Letting one writer at a time hold a folder."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import filelock

from .files import PathLike, made_folder

LOCK = ".spectra.lock"


@contextlib.contextmanager
def held_folder(path: PathLike | None) -> Iterator[Path | None]:
    """Make a folder and keep other writers out of it. None stands for no folder.

    The lock is the operating system's, so it ends with the process, however that ends.
    """
    if path is None:
        yield None
        return
    folder = made_folder(path)
    try:
        lock = filelock.FileLock(folder / LOCK).acquire(blocking=False)
    except filelock.Timeout:
        raise BlockingIOError(
            f"another run is writing to {folder}; wait until it has ended, or choose another folder"
        ) from None
    except OSError as error:
        raise OSError(f"the folder {folder} cannot be written ({error.strerror}); name one that can") from None
    with lock:
        yield folder
