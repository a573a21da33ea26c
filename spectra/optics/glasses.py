"""Glasses: a maker's, found by its exact name in optiland's catalogue, or a model from nd and vd."""

import functools
import importlib.resources
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .. import _checks

Glass = str | tuple[float, float]

D_LINE = 587.5618  # nm
_MODEL_RANGE = 350.0, 1100.0  # nm
_COMMON = {
    "F_SILICA": "main/SiO2/Malitson.yml",
    "SILICA": "main/SiO2/Malitson.yml",
    "CAF2": "main/CaF2/Malitson.yml",
    "PMMA": "organic/(C5H8O2)n - poly(methyl methacrylate)/Sultanova.yml",
    "ACRYLIC": "organic/(C5H8O2)n - poly(methyl methacrylate)/Sultanova.yml",
    "E48R": "other/commercial plastics/ZeonexE48R/Sultanova.yml",
    "POLYSTYR": "organic/(C8H8)n - polystyren/Sultanova.yml",
    "POLYCARB": "organic/(C16H14O3)n - polycarbonate/Sultanova.yml",
}


@dataclass(frozen=True)
class _Entry:
    file: str
    span: tuple[float, float]


@functools.cache
def _catalogue() -> dict[str, _Entry]:
    """Return the glasses under names such as ``SCHOTT:N-BK7``."""
    _checks.require_extra("optiland", "optics", "a glass from a catalogue")
    import pandas as pd

    table = pd.read_csv(str(importlib.resources.files("optiland") / "database/catalog_nk.csv"))
    entries = {
        row.filename: _Entry(row.filename, (1000 * row.min_wavelength, 1000 * row.max_wavelength))
        for row in table.itertuples()
    }
    makers = {file: file.removesuffix(".yml").upper().split("/") for file in entries if file.startswith("glass/")}
    named = {f"{parts[1]}:{parts[-1]}": entries[file] for file, parts in makers.items()}
    return named | {name: entries[file] for name, file in _COMMON.items()}


def full_name(name: str, makers: Sequence[str] = ()) -> str:
    """Return the catalogue's name for a glass, from the first of `makers` that has it, or else its only maker."""
    catalogue, name = _catalogue(), name.strip().upper()
    if name in catalogue:
        return name
    found = [f"{maker}:{name}" for maker in makers] if makers else [k for k in catalogue if k.endswith(f":{name}")]
    found = [key for key in found if key in catalogue]
    if len(found) > 1 and not makers:
        raise ValueError(f"several makers have a glass {name}; name one of {', '.join(map(repr, found))}")
    if not found:
        own = [key for key in catalogue if not makers or key.partition(":")[0] in makers]
        nearest = _checks.similar(f"{makers[0]}:{name}" if makers else name, own or catalogue)
        where = f"the catalogue of {' or '.join(makers)}" if makers else "any catalogue"
        raise ValueError(f"the glass {name} is not in {where}, which has the other glasses {nearest}")
    return found[0]


def checked_glass(glass: Any) -> Glass:
    """Return a full name, or nd and vd as floats."""
    if isinstance(glass, str):
        return full_name(glass)
    if np.shape(glass) != (2,):
        raise ValueError(f"glass is {glass!r}; pass a name such as 'N-BK7', or (nd, vd)")
    _checks.number(glass[0], "nd", 1.2, 2.5)
    _checks.number(glass[1], "vd", 10, 120)
    return float(glass[0]), float(glass[1])


def span(glass: Glass) -> tuple[float, float]:
    """Return the wavelengths in nm between which a glass's index is known."""
    return _catalogue()[glass].span if isinstance(glass, str) else _MODEL_RANGE


def material(glass: Glass) -> Any:
    """Return optiland's material. Of its models, Buchdahl's alone holds in the blue."""
    from optiland.materials import AbbeMaterial, MaterialFile

    if isinstance(glass, str):
        return MaterialFile(str(importlib.resources.files("optiland") / "database/data-nk" / _catalogue()[glass].file))
    return AbbeMaterial(*glass, model="buchdahl")


@functools.cache
def d_line_index(glass: Glass | None) -> float:
    """Return nd, which for air is 1."""
    if isinstance(glass, str):
        return float(np.ravel(material(glass).n(D_LINE / 1000))[0])
    return 1.0 if glass is None else glass[0]


def fused_silica(wavelengths: Any) -> np.ndarray:
    """Return the index of fused silica at wavelengths in nm, by Malitson's formula of 1965."""
    squared = (np.asarray(wavelengths, float)[..., None] / 1000) ** 2
    poles = np.array([0.0684043, 0.1162414, 9.896161]) ** 2
    return np.sqrt(1 + (squared / (squared - poles)) @ [0.6961663, 0.4079426, 0.8974794])
