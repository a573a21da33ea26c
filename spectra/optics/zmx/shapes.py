"""The shape and the rim of a surface."""

import math

import numpy as np
import scipy.special
from numpy.polynomial import Chebyshev, Polynomial

from ..._base import _checks
from ..glasses import Glass
from ..lens import Surface
from .records import Records, is_automatic, number, word

_TYPES = "STANDARD", "EVENASPH", "ODDASPHE", "XASPHERE", "XOSPHERE", "QED_TYPE", "COORDBRK"
_MOST_TERMS, _MOST_FORBES_TERMS = 240, 14
_SMALLEST_RIM, _LARGEST_RIM = 1e-4, 1e6  # mm; beyond these Zemax means that there is none


def _extra_data(records: Records, first: int, most: int) -> tuple[float, list[float]]:
    """Return the radius to which a surface's terms are scaled, and the terms, whose count is in ``XDAT first``."""
    count, radius = number(records, f"XDAT {first}"), number(records, f"XDAT {first + 1}")
    _checks.number(count, "its number of terms", 0, most, whole=True)
    _checks.number(radius, "its normalising radius", 1e-6, 1e6)
    return radius, [number(records, f"XDAT {first + 2 + term}", default=0) for term in range(int(count))]


def _best_fit_basis(count: int, x: np.ndarray) -> list[np.ndarray]:
    """Return the Qbfs polynomials, by the recurrence of Forbes, Optics Express 18, 19700 (2010)."""
    plain, basis = [2 + 0 * x, 6 - 8 * x], [1 + 0 * x, (13 - 16 * x) / math.sqrt(19)]
    f, g = [2, math.sqrt(19) / 2], -0.5
    for order in range(2, count):
        plain.append((2 - 4 * x) * plain[-1] - plain[-2])
        h = -order * (order - 1) / (2 * f[-2])
        g = -(1 + g * h) / f[-1]
        f.append(math.sqrt(order * (order + 1) + 3 - g**2 - h**2))
        basis.append((plain[-1] - g * basis[-1] - h * basis[-2]) / f[-1])
    return basis[:count]


def _forbes(records: Records) -> tuple[float, np.ndarray]:
    """Return the radius of a Q-type surface, and its departure from the conic as the terms in u², u⁴ and so on."""
    radius, terms = _extra_data(records, 2, _MOST_FORBES_TERMS)
    bend, conic = (number(records, "CURV") * radius) ** 2, number(records, "CONI", default=0)

    def over_square(x: np.ndarray) -> np.ndarray:
        if number(records, "XDAT 1"):
            return x * (scipy.special.eval_jacobi(np.arange(len(terms)), 0, 4, 2 * x[:, None] - 1) @ terms)
        slant = np.sqrt((1 - conic * bend * x) / (1 - (1 + conic) * bend * x))
        return (1 - x) * slant * (np.array(_best_fit_basis(len(terms), x)).reshape(-1, x.size).T @ terms)

    with np.errstate(all="ignore"):
        fit = Chebyshev.interpolate(over_square, _MOST_FORBES_TERMS + 6, (0, 1))
    if not abs(fit.coef[-1]) < 1e-8 * radius:
        raise ValueError("its conic is too steep at its normalising radius; convert it to an extended asphere")
    return radius, fit.convert(kind=Polynomial).coef


def _series(records: Records, unit: float) -> list[float]:
    """Return the coefficients of r, r², r³, … that add to the conic's sag, all in mm."""
    kind, radius = word(records, "TYPE", default="STANDARD"), 1.0
    _checks.one_of(kind, _TYPES, "its type")
    if kind == "COORDBRK" and number(records, "CURV"):
        raise ValueError("its type is 'COORDBRK', but it is curved; make it flat, or give it another type")
    if kind in ("STANDARD", "COORDBRK"):
        return []
    if kind in ("EVENASPH", "ODDASPHE"):
        terms = [number(records, f"PARM {term}", default=0) for term in range(1, 9)]
    else:
        radius, found = _forbes(records) if kind == "QED_TYPE" else _extra_data(records, 1, _MOST_TERMS)
        terms = list(found)
    if kind not in ("ODDASPHE", "XOSPHERE"):
        terms = [each for term in terms for each in (0, term)]
    with np.errstate(all="ignore"):  # what overflows is refused with the surface
        return [term and term * unit / np.float64(radius * unit) ** power for power, term in enumerate(terms, 1)]


def _any_of(records: Records, keyword: str, places: range) -> bool:
    return any(number(records, keyword, place, 0) for place in places)


def _require_centred(records: Records) -> None:
    # A coordinate break's fifth number turns about the axis, which changes nothing.
    shifts = word(records, "TYPE") == "COORDBRK" and any(number(records, f"PARM {n}", 0, 0) for n in range(1, 5))
    inside = [
        number(records, keyword, place) < (number(records, "DIAM", default=0) or math.inf)
        for keyword in records.keys() & {"SQAP", "ELAP"}
        for place in (0, 1)
    ]
    faults = {
        "a tilt or a shift": shifts or _any_of(records, "SCBD", range(3, 7)) or _any_of(records, "OBDC", range(2)),
        "an obscuration": number(records, "CLAP", default=0)
        or any(_any_of(records, keyword, range(2)) for keyword in ("OBSC", "SQOB", "ELOB", "SPID")),
        "an aperture that is not round": any(inside) or records.keys() & {"USAP", "UDAD"},
    }
    for fault in filter(faults.get, faults):
        raise ValueError(f"it has {fault}, which cannot be traced; remove that, or export a PSF for open_psf")


def _rim(records: Records, bounds_glass: bool, unit: float) -> float | None:
    # A semi-diameter that Zemax worked out is a real rim on glass, and nothing on a surface in the air.
    is_rim = bounds_glass or "STOP" in records or not is_automatic(records)
    aperture = number(records, "CLAP", 1, 0) or number(records, "FLAP", 1, 0)
    rim = (aperture or is_rim * number(records, "DIAM", default=0)) * unit
    return None if 0 <= rim < _SMALLEST_RIM or rim > _LARGEST_RIM else rim


def radius_of(records: Records, unit: float, default: float | None = None) -> float:
    """Return a surface's radius of curvature in mm."""
    return unit / curvature if (curvature := number(records, "CURV", default=default)) else math.inf


def surface(records: Records, before: Glass | None, after: Glass | None, unit: float) -> Surface:
    """Return a surface between two media."""
    _require_centred(records)
    series = [*_series(records, unit), 0, 0]
    if series[0]:
        raise ValueError("it has a term in r, and so a point on its axis and no focal length; remove that term")
    return Surface(
        radius_of(records, unit),
        number(records, "DISZ") * unit,
        after,
        _rim(records, before != after, unit),
        conic=number(records, "CONI", default=0),
        quadratic=series[1],
        aspheric=np.trim_zeros(series[3::2], "b"),
        odd=np.trim_zeros(series[2::2], "b"),
        stop="STOP" in records,
    )
