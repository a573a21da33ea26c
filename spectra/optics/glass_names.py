"""Finding a glass by its name in optiland's database."""

import functools
import importlib.resources
import re
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from .._base import _checks

_SILICA = "main/SiO2/Malitson.yml"
_PMMA = "organic/(C5H8O2)n - poly(methyl methacrylate)/Sultanova.yml"
_COMMON = {
    **dict.fromkeys(("F_SILICA", "SILICA", "SUPRASIL", "C79-80"), _SILICA),
    **dict.fromkeys(("PMMA", "ACRYLIC"), _PMMA),
    "E48R": "other/commercial plastics/ZeonexE48R/Sultanova.yml",
    "POLYSTYR": "organic/(C8H8)n - polystyren/Sultanova.yml",
    "POLYCARB": "organic/(C16H14O3)n - polycarbonate/Sultanova.yml",
    "WATER": "main/H2O/Daimon-20.0C.yml",
    "CAF2": "main/CaF2/Malitson.yml",
    "INFRARED:BAF2": "main/BaF2/Malitson.yml",  # BAF2 is also a barium flint
    "SRF2": "main/SrF2/Li.yml",
    "LIF": "main/LiF/Li.yml",
    "MGO": "main/MgO/Stephens.yml",
    "SPINEL": "main/MgAl2O4/Tropf.yml",
    "ZNSE": "main/ZnSe/Connolly.yml",
    "CLEARTRAN": "main/ZnS/Debenham.yml",
    # The ordinary ray, as in Zemax.
    "MGF2": "main/MgF2/Dodge-o.yml",
    "QUARTZ": "main/SiO2/Ghosh-o.yml",
    "SAPPHIRE": "main/Al2O3/Malitson-o.yml",
}
_LEAD_FREE = {"SCHOTT": "N-", "OHARA": "S-", "CDGM": "H-", "SUMITA": "K-"}
"""What these makers put before a glass's name when they made it anew with the same figures. Hoya reuses its names."""


class Entry(NamedTuple):
    """A glass's file in the database, and the wavelengths in nm between which that holds."""

    file: str
    span: tuple[float, float]


def _rows(package: str, file: str, **options: Any) -> Iterable[Any]:
    import pandas as pd

    return pd.read_csv(str(importlib.resources.files(package) / file), **options).itertuples()


@functools.cache
def database() -> dict[str, Entry]:
    """Return the glasses under full names such as ``SCHOTT:N-BK7``."""
    _checks.require_extra("optiland", "optics", "a glass from a catalogue")
    entries = {
        row.filename: Entry(row.filename, (1000 * row.min_wavelength, 1000 * row.max_wavelength))
        for row in _rows("optiland", "database/catalog_nk.csv")
    }
    makers = {file: file.removesuffix(".yml").upper().split("/") for file in entries if file.startswith("glass/")}
    named = {f"{parts[1]}:{parts[-1]}": entries[file] for file, parts in makers.items()}
    return named | {name: entries[file] for name, file in _COMMON.items()}


@functools.cache
def _equivalents() -> dict[str, str]:
    return {row.glass: row.equivalent for row in _rows(__package__, "classic_glasses.csv", comment="#")}


@functools.cache
def _makers() -> list[str]:
    return sorted({name.partition(":")[0] for name in database() if ":" in name})


def _from_maker(maker: str, name: str) -> str | None:
    """Return the full name of a maker's glass or, if it is withdrawn, of its equivalent."""
    # Schott marked new melts of one glass as in LAFN21 and SSK4A.
    plain = re.sub(r"(?<=[A-Z])N(?=\d)|(?<=\d)A$", "", name) if maker == "SCHOTT" else name.removeprefix("LZ_")
    choices = [f"{maker}:{name}", f"{maker}:{plain}", _equivalents().get(f"{maker}:{plain}")]
    choices += [f"{maker}:{_LEAD_FREE[maker]}{plain}{melt}" for melt in ("", "A", "L") if maker in _LEAD_FREE]
    return next((choice for choice in choices if choice in database()), None)


def _found(makers: Iterable[str], name: str) -> list[str]:
    return list(dict.fromkeys(filter(None, (_from_maker(maker, name) for maker in makers))))


def in_catalogues(name: str, catalogues: Sequence[str]) -> str | None:
    """Return the full name of a glass in the first that has it of catalogues such as OLD_SCHO and SUMITA_AUG2011."""
    if name in database():
        return name
    titles = [title.replace("NIKON", "HIKARI") for title in catalogues]
    return next(iter(_found((maker for title in titles for maker in _makers() if maker[:4] in title), name)), None)


def meanings(name: str) -> list[str]:
    """Return the full names of the glasses that a name may stand for, Schott's first."""
    maker, _, glass = name.rpartition(":")
    if name in database():
        return [name]
    if maker:
        return _found([maker], glass)
    current = [maker for maker in _makers() if f"{maker}:{name}" in database()]
    return _found(["SCHOTT", *current], name) or _found(_makers(), name)


def unknown(name: str) -> str:
    """Return the complaint about a glass that was not found."""
    nearest = _checks.similar(name if ":" in name else f"SCHOTT:{name}" if name.isalnum() else name, database())
    return f"the glass {name} is in no catalogue that spectra has for it; the nearest names are {nearest}"
