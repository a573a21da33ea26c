"""Finding the user's own models, networks and functions, which flags name as ``package.module:name``."""

import importlib
import operator
import sys
from pathlib import Path
from typing import Any


def names_code(text: str) -> bool:
    """Tell whether a text has the form ``package.module:name``, and is not also the name of a file."""
    module, _, name = text.partition(":")
    return all(part.isidentifier() for part in f"{module}.{name}".split(".")) and not Path(text).exists()


def imported(text: str) -> Any:
    """Return what ``package.module:name`` names. The working folder is searched first, as by ``python -m``."""
    from .._base import _checks

    if not names_code(text):
        raise ValueError(f"{text!r} names nothing to import; write it as package.module:name")
    module_name, _, name = text.partition(":")
    if (folder := str(Path.cwd())) not in sys.path:
        sys.path.insert(0, folder)  # it stays, since workers import the module again
    try:
        module = importlib.import_module(
            module_name.removesuffix(".py") if Path(module_name).is_file() else module_name
        )
    except ModuleNotFoundError as error:
        raise ImportError(f"{text} cannot be imported ({error}); run this in its folder, or install it") from error
    try:
        return operator.attrgetter(name)(module)
    except AttributeError:
        nearest = _checks.similar(name, (known for known in vars(module) if not known.startswith("_")))
        raise ValueError(f"{module_name} has no {name!r}; the nearest names are {nearest}") from None


def named_or_imported(text: str) -> Any:
    """Return a built-in name as it is, and import anything else."""
    return imported(text) if ":" in text else text


def metrics_from(text: str) -> list[Any]:
    """Return the metrics in a list with commas. The user's own are named after the part behind the colon."""
    entries = (entry.strip() for entry in text.split(","))
    return [{entry.partition(":")[2]: imported(entry)} if ":" in entry else entry for entry in entries]
