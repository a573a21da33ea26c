"""What follows a surface: ``GLAS name solve source nd vd ΔPgF``, three flags, and the offsets to nd and vd."""

from collections.abc import Mapping, Sequence

from ..._base.messages import advice
from .. import glass_names
from ..glasses import Glass, figures, full_name, is_like
from .records import Records, number, word

_MODEL, _PICKUP, _OFFSET = "1", "2", "4"
_PLACEHOLDER = 1.5, 40.0


def remedy(name: str) -> str:
    """Return how to settle which glass a name stands for."""
    return "say what to use, as with " + advice(f"glasses={{{name!r}: (nd, vd)}}", f"--glass {name}=ND,VD")


def _model(records: Records) -> tuple[float, ...]:
    """Return the figures on the line. A ΔPgF of 0 is what Zemax writes where none was given."""
    deviation = number(records, "GLAS", 5, 0)
    return number(records, "GLAS", 3), number(records, "GLAS", 4), *([deviation] if deviation else [])


def _noted(records: Records) -> tuple[float, ...] | None:
    """Return the figures beside a named glass, unless they only fill the line."""
    nd, vd = (number(records, "GLAS", place, 0) for place in (3, 4))
    return _model(records) if nd > 1 and vd > 0 and (nd, vd) != _PLACEHOLDER else None


def _named(name: str, noted: tuple[float, ...] | None, catalogues: Sequence[str]) -> Glass:
    """Return a named glass. The figures beside it come last, as Zemax may leave those of an earlier glass there."""
    if found := glass_names.in_catalogues(name, catalogues or ["SCHOTT"] * (noted is None)):
        return found
    meanings = glass_names.meanings(name)
    if noted and (agreeing := [glass for glass in meanings if is_like(glass, *noted)]):
        return agreeing[0]
    # Outside the file's catalogues only a name with a maker's prefix is safe: Schott's BK6 is not Lytkarino's.
    if meanings and (not catalogues or "-" in name):
        return full_name(name)
    if noted is None:
        raise ValueError(f"{glass_names.unknown(name)}, and the file does not give its nd and vd")
    return noted


def is_from_notes(records: Records, glass: Glass | None) -> bool:
    """Tell whether a named glass is known only by the figures beside it."""
    is_named = word(records, "GLAS") != "___BLANK" and word(records, "GLAS", 1) not in (_MODEL, _PICKUP)
    return is_named and isinstance(glass, tuple) and glass == _noted(records)


def medium(
    records: Records, earlier: Sequence[Glass | None], catalogues: Sequence[str], replacements: Mapping[str, Glass]
) -> Glass | None:
    """Return the glass after a surface, or None for air. `earlier` holds those of all surfaces before it."""
    name, solve = word(records, "GLAS"), word(records, "GLAS", 1)
    if word(records, "TYPE") == "COORDBRK":
        return earlier[-1]
    if name in replacements:
        return replacements[name]
    if name in ("", "AIR"):
        return None
    if name == "MIRROR":
        raise ValueError("it is a mirror; only lenses that refract can be traced")
    if solve == _PICKUP and 0 < (source := number(records, "GLAS", 2, 0)) < len(earlier):
        return earlier[int(source)]
    if name == "___BLANK" or solve == _MODEL:
        return _model(records)
    try:
        glass = _named(name, _noted(records), catalogues)
    except ValueError as error:
        raise ValueError(f"{error}; " + remedy(name)) from None
    if solve != _OFFSET or not any(offsets := [number(records, "GLAS", place) for place in (9, 10)]):
        return glass
    nd, vd, *deviation = figures(glass) if isinstance(glass, str) else glass
    return nd + offsets[0], vd + offsets[1], *deviation
