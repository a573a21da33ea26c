"""How far MRAE is ruled by truths that are too small to divide by."""

from typing import Any

import numpy as np
import xarray as xr

from .._dispatch.arrays import to_host
from .._dispatch.labels import unlabel
from ..models.fitting import NEAR_ZERO
from ..scoring.scores import score

_ROWS = 120
_MANY, _INFLATED = 0.05, 1.25


def near_zero(truth: Any, estimate: Any) -> dict[str, float]:
    """Return, for bare (y, x, bands) cubes, the share of samples too small to divide by and the MRAE of the others."""
    step = max(1, len(truth) // _ROWS)
    truth, estimate = truth[::step], estimate[::step]
    level = np.abs(truth[:: max(1, truth.shape[0] // 32), :: max(1, truth.shape[1] // 32)])
    level = level[np.isfinite(level)]
    floor = NEAR_ZERO * float(level.mean()) if level.size else 0
    found = {
        name: float(value) for name, value in score(truth, estimate, metrics="mrae", mrae_floor=floor, axis=-1).items()
    }
    return {"near_zero": max(0.0, found["mrae_left_out"] - found["masked"]), "mrae_above_floor": found["mrae"]}


def near_zero_of_cubes(truth: xr.DataArray, estimate: xr.DataArray) -> dict[str, float]:
    """Return `near_zero` for labelled cubes with any dimensions. Of lazy ones, only the rows that it needs are kept."""
    stacks = (unlabel(cube).data for cube in xr.broadcast(truth, estimate, exclude=["wavelength"]))
    rows = (stack.reshape(-1, *stack.shape[-2:]) for stack in stacks)
    return near_zero(*(to_host(part[:: max(1, len(part) // _ROWS)]) for part in rows))


def rules_mrae(mrae: float, near_zero: float, mrae_above_floor: float) -> bool:
    """Tell whether truths near zero are so many, or raise MRAE so much, that it cannot be trusted."""
    return near_zero > _MANY or mrae > _INFLATED * mrae_above_floor
