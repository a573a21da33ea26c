"""Curves over wavelength as a file holds them, and the choice among them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from .._base._checks import MissingOptionError
from .._base.messages import option

Choice = str | int | Sequence[str | int] | None

_QUANTITY = re.compile(
    r"(?P<unusable>optical density|^density|\bOD\b|absorbance|\b(?:std|stdev|sd|error|uncertainty|fwhm|eV)\b)"
    r"|(?P<transmitted>transmi|% ?T\b)|(?P<reflected>reflect|% ?R\b)|(?P<quantum>quantum|\bQE\b)|(?P<current>A/W)"
    r"|(?P<summary>^(?:total|sum|mean|average)$)",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Curves:
    """What a reader of responses and illuminants returns."""

    grid: np.ndarray
    """In nm."""
    values: np.ndarray
    """As (bands, columns)."""
    names: list[str] | None = None

    def only(self, column: Choice, path: Path) -> "Curves":
        """Return the columns that were asked for."""
        kept = chosen_columns(self.names, self.values.shape[1], column, path)
        return Curves(self.grid, self.values[:, kept], self.names and [self.names[place] for place in kept])


def listed(names: Sequence[str] | None, count: int) -> str:
    """Return the columns of values in words."""
    return f"the columns {', '.join(map(repr, names))}" if names else f"columns of values numbered 0 to {count - 1}"


def _named(names: list[str], wanted: str) -> list[int]:
    alike = [place for place, name in enumerate(names) if name.casefold() == wanted.strip().casefold()]
    return [place for place in alike if names[place] == wanted] or alike


def chosen_columns(names: list[str] | None, count: int, column: Choice, path: Path) -> list[int]:
    """Return the places of the columns with these names or numbers, or of all if they are channels of one kind."""
    if column is None:
        kinds = {match and match.lastgroup for match in map(_QUANTITY.search, names or [])}
        if len(kinds) > 1 or "unusable" in kinds:
            raise MissingOptionError(
                f"{path} has {listed(names, count)}, which are not all sensitivities or powers of one kind; "
                "name the columns that you want with " + option("column")
            )
        return list(range(count))
    places = []
    for wanted in np.array(column, object).ravel():
        numbered = [place for place in range(count) if str(place) == str(wanted)]
        found = (_named(names or [], wanted) if isinstance(wanted, str) else []) or numbered
        if len(found) != 1:
            raise ValueError(f"column is {wanted!r}, but {path} has {listed(names, count)}; name or number one of them")
        places += found
    return places
