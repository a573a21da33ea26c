"""Error messages that carry the options which they advise, so that the command line can name its own flags.

Add an option to a text, as in ``ValueError("name one with " + option("variable"))``. The result is a text in Python's
terms, which any exception can hold. To put it inside another, add ``str(error)`` too: an f-string keeps only the text.
"""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any


@dataclass(frozen=True)
class _Option:
    """One piece of advice, in both interfaces."""

    in_python: str
    at_command_line: str
    name: str | None = None
    """The keyword, if the flag is named after it."""


class Message(str):
    """A text for Python's users that knows which of its parts are options."""

    parts: tuple[str | _Option, ...]

    def __new__(cls, *parts: str | _Option) -> "Message":
        """Join texts, options and other messages."""
        flat = tuple(own for part in parts for own in (part.parts if isinstance(part, Message) else [part]))
        message = super().__new__(cls, "".join(part if isinstance(part, str) else part.in_python for part in flat))
        message.parts = flat
        return message

    def __add__(self, other: str) -> "Message":
        return Message(self, other)

    def __radd__(self, other: str) -> "Message":
        return Message(other, self)

    def __str__(self) -> str:
        return self  # so that `str(error)` keeps the options

    def at_command_line(self) -> str:
        """Return the text with flags in place of keywords."""
        return "".join(part if isinstance(part, str) else part.at_command_line for part in self.parts)

    def with_prefix(self, prefix: str, names: Collection[str]) -> "Message":
        """Return this message with some options' flags in a group, as ``--column`` becomes ``--keep-column``."""
        return Message(
            *(
                replace(part, at_command_line=f"--{prefix}-{part.at_command_line[2:]}", name=None)
                if isinstance(part, _Option) and part.name in names
                else part
                for part in self.parts
            )
        )


def option(name: str, value: Any = None) -> Message:
    """Return a keyword with any value: ``pixel_pitch=`` in Python, and ``--pixel-pitch`` at the command line."""
    flag = f"--{'no-' * (value is False)}{name.replace('_', '-')}"
    flag += "" if isinstance(value, bool | None) else f" {value}"
    return Message(_Option(f"{name}={'' if value is None else repr(value)}", flag, name))


def advice(in_python: str, at_command_line: str) -> Message:
    """Return words that differ between the two interfaces by more than a keyword."""
    return Message(_Option(in_python, at_command_line))
