"""Turning dataclasses into groups of flags, which commands share."""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Iterator
from typing import Any

from typer import Option

from .outputs import protecting

_OUTPUTS = "out", "plot", "store", "cache"


class Prefixed:
    """A group that a command may have several of. For a parameter ``keep_file``, its flags begin with ``--keep-``."""


def flag(panel: str | None, text: str, *names: str, default: str | bool = False) -> Any:
    """Return an option that help shows in a panel."""
    return Option(*names, help=text, rich_help_panel=panel, show_default=default)


def given_in(group: Any) -> dict[str, Any]:
    """Return the flags of a group that were given, as keywords."""
    return {name: value for name, value in vars(group).items() if value is not None}


def _prefix_of(group: inspect.Parameter) -> str:
    return group.name.removesuffix("file") if issubclass(group.annotation, Prefixed) else ""


def _flags(owner: Any, prefix: str = "") -> Iterator[inspect.Parameter]:
    """Yield the plain parameters of a command or a group, and then those of its groups."""
    parameters = inspect.signature(owner).parameters.values()
    groups = [p for p in parameters if dataclasses.is_dataclass(p.annotation)]
    yield from (p.replace(name=prefix + p.name, kind=p.KEYWORD_ONLY) for p in parameters if p not in groups)
    for group in groups:
        yield from _flags(group.annotation, _prefix_of(group))


def _called(owner: Any, given: dict[str, Any], prefix: str = "") -> Any:
    """Call a command, or make a group, with the values of its `_flags`."""
    arguments = {
        name: _called(p.annotation, given, _prefix_of(p))
        if dataclasses.is_dataclass(p.annotation)
        else given[prefix + name]
        for name, p in inspect.signature(owner).parameters.items()
    }
    return owner(**arguments)


def with_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Return a command in which each parameter that is a dataclass has become the flags that are its fields.

    Every file that an argument names is protected as an input, except those of the flags for outputs.
    """

    @functools.wraps(command)
    def run(**given: Any) -> None:
        with protecting(value for name, value in given.items() if name not in _OUTPUTS):
            _called(command, given)

    flags = list(_flags(command))
    run.__signature__ = inspect.Signature(flags)  # type: ignore[attr-defined]
    run.__annotations__ = {p.name: p.annotation for p in flags}
    return run
