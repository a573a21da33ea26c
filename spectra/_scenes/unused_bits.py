"""Noticing a set of scenes whose counts have fewer bits than the integer type that holds them."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr

from .._base._checks import MissingOptionError
from .._base.messages import option
from .sets import Derived

_TOP_TWO_BITS = 0.25  # of full scale; 14-bit counts in 16 bits stay below it


class GuessedDivisor(float):
    """The maximum of an integer type, as the divisor of a cube for which neither the file nor the user gave one."""


def dim_peak(cube: Any) -> float | None:
    """Return a cube's greatest count, if we guessed its divisor and it leaves the top bits of that unused."""
    divisor = cube.attrs.get("divisor") if isinstance(cube, xr.DataArray) else None
    if not isinstance(divisor, GuessedDivisor) or float(cube[::8, ::8].max()) >= _TOP_TWO_BITS:
        return None
    peak = np.nan_to_num(float(cube.max()))
    return None if peak >= _TOP_TWO_BITS else peak * divisor


def require_top_bits(scenes: Mapping[Any, xr.DataArray]) -> None:
    """Refuse a set in which every scene has a `dim_peak`. Reading ends at the first that has none."""
    while isinstance(scenes, Derived):  # a share of a sound set may well be dark
        scenes = scenes.scenes
    peak, divisor = 0.0, 0.0
    for name in scenes:
        try:
            found = dim_peak(cube := scenes[name])
        except Exception:  # its own task says what is wrong with it
            continue
        if found is None:
            return
        peak, divisor = max(peak, found), cube.attrs["divisor"]
    if round(peak):
        bits = 2 * math.ceil(round(peak).bit_length() / 2)
        raise MissingOptionError(
            f"the scenes hold counts of at most {peak:.0f}, and were divided by {divisor:.0f}, the maximum of their "
            "type, which leaves them nearly black; open them with " + option("divisor") + " the count that means 1, "
            f"such as {2**bits - 1} for {bits} bits, or {divisor:.0f} if they really are this dark"
        )
