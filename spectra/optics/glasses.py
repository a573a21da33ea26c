"""The index of a glass: a maker's from optiland's database, or a model's from nd, vd and perhaps ΔPgF."""

import functools
import importlib.resources
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from .._base import _checks
from . import glass_names

Glass = str | tuple[float, ...]

D_LINE = 587.5618  # nm
SILICA_SPAN = 210, 3700  # nm
_LINES = np.array([435.8343, 486.1327, 656.2725])  # g, F and C
_MODEL_RANGE = 350.0, 1100.0


def _normal_line(vd: float) -> float:
    """Return the partial dispersion PgF of a normal glass, as Schott defines it."""
    return 0.6438 - 0.001682 * vd


def _model(nd: float, vd: float, deviation: float | None = None) -> Callable[[Any], np.ndarray]:
    """Return a model glass's index by wavelength in µm. Of optiland's models, Buchdahl's alone holds in the blue."""
    from optiland.materials import AbbeMaterial

    if not vd:
        return lambda microns: np.full(np.shape(microns), nd)
    typical = AbbeMaterial(nd, vd, model="buchdahl").model.predict_n
    if deviation is None:
        return typical

    def terms(microns: Any) -> np.ndarray:
        offsets = np.asarray(microns)[..., None] - D_LINE / 1000
        return (offsets / (1 + 2.5 * offsets)) ** [1, 2]

    # The typical glass's first two terms change so that nF − ng and nC − nF are those of this one.
    wanted = -(nd - 1) / vd * np.array([_normal_line(vd) + deviation, 1])
    changes = np.linalg.solve(np.diff(terms(_LINES / 1000), axis=0), wanted - np.diff(typical(_LINES / 1000)))
    return lambda microns: typical(microns) + terms(microns) @ changes


@functools.lru_cache(maxsize=512)
def dispersion(glass: Glass) -> Callable[[Any], np.ndarray]:
    """Return the function that gives a glass's index at wavelengths in µm."""
    from optiland.materials import MaterialFile

    if not isinstance(glass, str):
        return _model(*glass)
    file = glass_names.database()[glass].file
    return MaterialFile(str(importlib.resources.files("optiland") / "database/data-nk" / file)).n


@functools.cache
def figures(glass: str) -> tuple[float, float, float]:
    """Return nd, vd and ΔPgF for a full name."""
    d, g, f, c = np.ravel(dispersion(glass)(np.array([D_LINE, *_LINES]) / 1000)).tolist()
    vd = (d - 1) / (f - c) if f != c else 0.0
    return d, vd, (g - f) / (f - c) - _normal_line(vd) if vd else 0.0


def is_like(glass: str, nd: float, vd: float, *_: float) -> bool:
    """Tell whether a glass has these figures, to within what different makers' melts and rounding allow."""
    own = figures(glass)
    return abs(own[0] - nd) < 6e-4 and abs(own[1] - vd) < 0.01 * vd


def full_name(name: str) -> str:
    """Return the database's name for a glass, unless different glasses go by that name."""
    if not (found := glass_names.meanings(name := name.strip().upper())):
        raise ValueError(glass_names.unknown(name))
    if not all(is_like(other, *figures(found[0])) for other in found[1:]):
        raise ValueError(f"several makers have a glass {name}; name one of {', '.join(map(repr, found))}")
    return found[0]


def checked_glass(glass: Any) -> Glass:
    """Return a full name, or a model's figures as floats."""
    if isinstance(glass, str):
        return full_name(glass)
    if np.shape(glass) not in ((2,), (3,)):
        raise ValueError(f"glass is {glass!r}; pass a name such as 'N-BK7', or (nd, vd), or (nd, vd, ΔPgF)")
    _checks.number(glass[0], "nd", 1, 4.5)
    if glass[1] != 0:
        _checks.number(glass[1], "vd", 5, 200)
    for deviation in glass[2:]:
        _checks.number(deviation, "ΔPgF", -0.5, 0.5)
    return tuple(map(float, glass))


def span(glass: Glass) -> tuple[float, float]:
    """Return the wavelengths in nm between which a glass's index is known."""
    if isinstance(glass, str):
        return glass_names.database()[glass].span
    return _MODEL_RANGE if glass[1] else (0, math.inf)


@functools.lru_cache(maxsize=1024)
def index_at(glass: Glass | None, wavelength: float) -> float:
    """Return the index at a wavelength in nm, which for air is 1."""
    if glass is None:
        return 1.0
    if not isinstance(glass, str) and wavelength == D_LINE:  # which needs no optiland
        return glass[0]
    return float(np.ravel(dispersion(glass)(np.array([wavelength / 1000])))[0])


def fused_silica(wavelengths: Any) -> np.ndarray:
    """Return the index of fused silica at wavelengths in nm, by Malitson's formula of 1965."""
    squared = (np.asarray(wavelengths, float)[..., None] / 1000) ** 2
    poles = np.array([0.0684043, 0.1162414, 9.896161]) ** 2
    return np.sqrt(1 + (squared / (squared - poles)) @ [0.6961663, 0.4079426, 0.8974794])
