"""Putting the library's advice in the command line's terms."""

import contextlib
from collections.abc import Iterator
from typing import Any

from .._base.messages import Message

_PLAIN = str.maketrans({"α": "alpha", "Δ": "d", "−": "-", "∞": "inf", "λ": "lambda", "…": "...", "“": '"', "”": '"'})


def in_plain_letters(error: Any) -> tuple[str, int]:
    """Spell what the output's encoding lacks. This is an error handler for `codecs`."""
    text = error.object[error.start : error.end].translate(_PLAIN)
    return text.encode("ascii", "backslashreplace").decode(), error.end


def in_flags(error: Exception) -> str:
    """Return an error's message, with flags for the options that it carries."""
    return Message(str(error)).at_command_line() or type(error).__name__


@contextlib.contextmanager
def about(name: str, *keywords: str) -> Iterator[None]:
    """Put advice on some keywords in terms of the flags that go with ``--name``, such as ``--name-column``."""
    try:
        yield
    except ValueError as error:
        raise ValueError(Message(str(error)).with_prefix(name, keywords)) from None
