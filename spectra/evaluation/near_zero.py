"""How far MRAE is ruled by truths that are too small to divide by."""

from typing import Any

import numpy as np
import xarray as xr
from array_api_compat import array_namespace

from .._dispatch.arrays import cast, to_host, widened
from .._dispatch.blocks import run_kernel
from .._dispatch.labels import unlabel
from .._kernels.error_terms import Rules
from .._kernels.errors import error_sums
from ..models.fitting import NEAR_ZERO
from ..scoring.protocols import from_sums

_ROWS = 32
_MANY, _INFLATED = 0.05, 1.25


def near_zero(truth: Any, estimate: Any) -> dict[str, float]:
    """Return, for bare (y, x, bands) cubes, the share of samples too small to divide by and the MRAE of the others."""
    step = max(1, len(truth) // _ROWS)
    truth, estimate = widened(truth[::step]), widened(estimate[::step])
    level = np.abs(truth[:: max(1, truth.shape[0] // 32), :: max(1, truth.shape[1] // 32)])
    level = level[np.isfinite(level)]
    floor = NEAR_ZERO * float(level.mean()) if level.size else 0
    real = array_namespace(truth).result_type(truth, estimate)
    rules = Rules(floor=floor, squares=False, absolute=False, products=False, angles=False, by_band=False)
    rows = (cast(cube, real)[:, None] for cube in (truth, estimate))  # as images, since each lies in one piece
    sums = to_host(run_kernel(error_sums, *rows, rules=rules)).sum(axis=0)
    found = {name: from_sums(name, sums, pixels=truth.size, bands=1) for name in ("mrae", "mrae_left_out", "masked")}
    return {
        "near_zero": max(0.0, float(found["mrae_left_out"] - found["masked"])),
        "mrae_above_floor": float(found["mrae"]),
    }


def near_zero_of_cubes(truth: xr.DataArray, estimate: xr.DataArray) -> dict[str, float]:
    """Return `near_zero` for labelled cubes with any dimensions. Of lazy ones, only the rows that it needs are kept."""
    stacks = (unlabel(cube).data for cube in xr.broadcast(truth, estimate, exclude=["wavelength"]))
    rows = (stack.reshape(-1, *stack.shape[-2:]) for stack in stacks)
    return near_zero(*(to_host(part[:: max(1, len(part) // _ROWS)]) for part in rows))


def rules_mrae(mrae: float, near_zero: float, mrae_above_floor: float) -> bool:
    """Tell whether truths near zero are so many, or raise MRAE so much, that it cannot be trusted."""
    return near_zero > _MANY or mrae > _INFLATED * mrae_above_floor
