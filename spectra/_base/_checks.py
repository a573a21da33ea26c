"""Checks of plain arguments, with messages that name the value and the remedy."""

import difflib
import importlib.util
import math
import numbers
from collections.abc import Iterable
from typing import Any


class MissingOptionError(ValueError):
    """A file cannot be understood without a keyword. That is the caller's to mend, so it ends a run at once."""


def one_of(value: Any, choices: Iterable[Any], name: str) -> None:
    """Refuse a value that is not among the choices."""
    choices = list(choices)
    if value not in choices:
        raise ValueError(f"{name} is {value!r}; choose one of {', '.join(map(repr, choices))}")


def number(value: Any, name: str, low: float = -math.inf, high: float = math.inf, *, whole: bool = False) -> None:
    """Refuse anything but a finite number from `low` to `high`."""
    real = isinstance(value, numbers.Real) and not isinstance(value, bool) and math.isfinite(value)
    if not real or not low <= value <= high or (whole and value != int(value)):
        limits = f" from {low:g} to {high:g}" if high < math.inf else f" of at least {low:g}" if low > -math.inf else ""
        raise ValueError(f"{name} is {value!r}; pass a {'whole' if whole else 'finite'} number{limits}")


def similar(name: str, known: Iterable[str]) -> str:
    """Return the known names that are most like a mistyped one, for a message."""
    by_folded = {candidate.casefold(): candidate for candidate in known}
    closest = difflib.get_close_matches(name.casefold(), by_folded, n=4, cutoff=0)
    return ", ".join(repr(by_folded[match]) for match in closest)


def require_extra(module: str, extra: str, purpose: str) -> None:
    """Say what to install, if an optional library is missing."""
    if importlib.util.find_spec(module) is None:
        raise ImportError(f"{purpose} needs {module}; install the extra, as with pip install '.[{extra}]'")
