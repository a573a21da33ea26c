"""Recording which files in a folder we wrote, so that no other is ever replaced."""

import hashlib
import json
import os
from collections.abc import Iterable
from pathlib import Path

from .cubes import files_of

LEDGER = ".spectra.written"

_MOST_BYTES_HASHED = 1 << 24


def _stamp(path: Path) -> str:
    """Return a digest of a small output's content, which survives copying, or of a large one's sizes and times."""
    parts = {part for found in files_of(path) for part in (found, *found.rglob("*"))}
    files = {file: file.stat() for file in sorted(parts) if file.is_file()}
    is_small = sum(status.st_size for status in files.values()) <= _MOST_BYTES_HASHED
    digest = hashlib.sha256()
    for file, status in files.items():
        digest.update(file.read_bytes() if is_small else repr((status.st_size, status.st_mtime_ns)).encode())
    return digest.hexdigest()[:32]


class Ledger:
    """What one command or study has written in a folder. A file that has changed since then is the user's.

    With a `source`, only what was made from that file or folder counts. The record holds a digest of its path.
    """

    def __init__(self, folder: Path, writer: str, source: Path | None = None) -> None:
        self._path, self._writer, self._source = folder / LEDGER, writer, source
        self._origin = [hashlib.sha256(bytes(source.resolve())).hexdigest()[:32]] if source else []
        self._lines = set(self._path.read_bytes().splitlines()) if self._path.is_file() else set()

    def _line(self, path: Path, content: Path) -> bytes:
        return json.dumps([self._writer, path.name, _stamp(content), *self._origin]).encode()

    @property
    def is_empty(self) -> bool:
        """Whether this writer has entered nothing."""
        return not any(line.startswith(f"[{json.dumps(self._writer)},".encode()) for line in self._lines)

    def may_write(self, path: Path) -> bool:
        """Tell whether a path is free, or holds just what this writer put there."""
        return not os.path.lexists(path) or self._line(path, path) in self._lines

    def require_writable(self, paths: Iterable[Path]) -> None:
        """Refuse paths that hold something else."""
        for path in paths:
            if not self.may_write(path):
                origin = f" from {self._source}" if self._source else ""
                raise FileExistsError(
                    f"{path} would be replaced, but {self._writer} has no record of writing it{origin}, or it has "
                    "changed since; move it away, or choose another folder for the output"
                )

    def enter(self, path: Path, draft: Path | None = None) -> None:
        """Record a file as it is, or as it will be once its draft has taken its place."""
        if (line := self._line(path, draft or path)) not in self._lines:
            with self._path.open("ab") as file:
                file.write(b"\n" + line)  # only ever appended, so that a kill spoils no earlier entry
            self._lines.add(line)
