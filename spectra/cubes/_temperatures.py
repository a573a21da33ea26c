"""Lights that are named by a temperature, such as "3050K" and "daylight 5500K"."""

import re

import numpy as np

DAYLIGHT_KELVINS = 4000, 25000
"""The range over which the CIE defines daylight."""

_NAME = re.compile(r"(?:(?P<kind>black[ _-]?body|daylight)[ _-]?)?(?P<kelvins>-?\d{1,9}(?:\.\d+)?) ?k(?:elvins?)?")
_SECOND_RADIATION_CONSTANT = 1.438776877e7  # hc / k, in nm K


def named_temperature(name: str) -> tuple[bool, float] | None:
    """Return whether a name is that of a daylight, and its temperature in kelvins. Return None for other names."""
    if not (match := _NAME.fullmatch(" ".join(name.casefold().split()))):
        return None
    is_daylight, kelvins = match["kind"] == "daylight", float(match["kelvins"])
    if kelvins <= 0:
        raise ValueError(f"illuminant is {name!r}; give a temperature above 0 K, such as '3050K'")
    low, high = DAYLIGHT_KELVINS
    if is_daylight and not low <= kelvins <= high:
        raise ValueError(
            f"illuminant is {name!r}, but the CIE defines daylight only from {low} to {high} K; "
            f"keep to that range, or use the black body '{kelvins:g}K'"
        )
    return is_daylight, kelvins


def black_body(kelvins: float) -> tuple[np.ndarray, np.ndarray]:
    """Return wavelengths from 200 nm to 20 µm, and Planck's law on them, scaled to peak 1."""
    grid = np.concatenate([np.arange(200.0, 2500), np.arange(2500.0, 20001, 20)])
    exponent = _SECOND_RADIATION_CONSTANT / (grid * kelvins)
    logarithm = -5 * np.log(grid) - exponent - np.log(-np.expm1(-exponent))  # since a cold body would overflow
    return grid, np.exp(logarithm - logarithm.max())
