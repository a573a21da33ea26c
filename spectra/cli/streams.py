"""Standard output and error, which must never be the reason that a command fails."""

import codecs
import io
import os
import stat
import sys
from typing import Any

from .messages import in_plain_letters


class _Pipe(io.FileIO):
    """A pipe that drops text once its reader has left, as `head` does, so that the command still writes its files."""

    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except BrokenPipeError:
            return len(data)


def _tolerant(stream: Any) -> Any:
    if not isinstance(stream, io.TextIOWrapper):
        return stream
    stream.reconfigure(errors="spectra")
    if stream not in (sys.__stdout__, sys.__stderr__) or not stat.S_ISFIFO(os.fstat(stream.fileno()).st_mode):
        return stream
    pipe = io.BufferedWriter(_Pipe(stream.fileno(), "w", closefd=False))
    return io.TextIOWrapper(pipe, stream.encoding, stream.errors, line_buffering=True)


def tolerate_any_reader() -> None:
    """Let printing succeed whatever the encoding, and whether or not anybody still reads it."""
    codecs.register_error("spectra", in_plain_letters)
    sys.stdout, sys.stderr = _tolerant(sys.stdout), _tolerant(sys.stderr)
