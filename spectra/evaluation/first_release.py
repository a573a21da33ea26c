"""Where the first release stored its outcomes, and which of them still hold."""

import dataclasses
import itertools
from typing import Any

import numpy as np
import xarray as xr

from ..cubes import _grids
from .trial import Outcome, Plan, try_scene


def as_first_released(plan: Plan) -> Plan | None:
    """Return a plan without the patchwork rows that audits and studies have gained since, if it has any.

    The rows that remain must come out as they do in the whole plan, pictures and separability included.
    """
    conditions = {label: condition for label, condition in plan.conditions.items() if not condition.patchwork}
    metamers = [condition for condition in plan.conditions.values() if condition.is_metamer]
    if not 1 < len(conditions) < len(plan.conditions) or metamers[0].patchwork:
        return None
    return dataclasses.replace(plan, conditions=conditions)


def still_holds(plan: Plan, name: Any, cube: xr.DataArray, model: str, outcome: Outcome, *, is_from_file: bool) -> bool:
    """Tell whether an outcome in a record of version 1 is what would be found today.

    Metamers on uneven grids, JPEG for sRGB cameras and the decoding of given images have changed since. So has the
    reading of some files, which only trying one row again can show.
    """
    is_even = np.ptp(_grids.relative_widths(_grids.labelled_grid(cube, "it"))) == 0
    if not is_even or plan.camera is None or plan.camera.is_srgb:
        return False
    if not is_from_file:
        return True
    first = dataclasses.replace(plan, conditions=dict(itertools.islice(plan.conditions.items(), 1)))
    ((label, row),) = try_scene(first, name, cube, [model], preview=False)[model].rows.items()
    return all(np.isclose(row[key], outcome.rows[label][key], 1e-5, 0, equal_nan=True) for key in plan.metrics)
