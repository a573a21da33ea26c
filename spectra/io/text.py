"""Turning a file's bytes into text."""

from pathlib import Path

import charset_normalizer

MOST_BYTES = 1 << 26


def decoded_text(path: Path, encodings: list[str] | None = None) -> str:
    """Return a file's text, in whatever encoding it has, or in one of some."""
    if path.stat().st_size > MOST_BYTES:
        raise ValueError(
            f"{path} has {path.stat().st_size} bytes, and the limit for text is {MOST_BYTES}; pass a smaller one"
        )
    match = charset_normalizer.from_path(path, cp_isolation=encodings).best()
    if match is None:
        raise ValueError(f"{path} is not text; save it as plain text, in UTF-8")
    return str(match).lstrip("\ufeff")
