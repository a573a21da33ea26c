"""Where the first release stored its outcomes, and which of them still hold."""

import dataclasses
import itertools
from typing import Any

import numpy as np
import xarray as xr

from ..cubes import _grids
from .plan import Outcome, Plan
from .trial import try_scene


def _without_new_rows(plan: Plan) -> Plan | None:
    """Return a plan without the rows that audits and studies have gained since, if it has any.

    The rows that remain must come out as they do in the whole plan, pictures and separability included.
    """
    old = {label: each for label, each in plan.conditions.items() if not each.patchwork and each.illuminant is None}
    if not 1 < len(old) < len(plan.conditions):
        return None
    for is_metamer in (False, True):  # the pictures are of the first row of each sort
        if next((label not in old for label, each in plan.conditions.items() if each.is_metamer == is_metamer), False):
            return None
    return dataclasses.replace(plan, conditions=old)


def forerunners(plan: Plan) -> list[Plan]:
    """Return the other plans whose stored outcomes serve a plan, as the first release's do."""
    usual = dataclasses.replace(plan, reference=True)  # which the first release could not turn off
    return [each for each in (None if plan.reference else usual, _without_new_rows(usual)) if each]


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
    first = dataclasses.replace(plan, conditions=dict(itertools.islice(plan.conditions.items(), 1)), reference=False)
    ((label, row),) = try_scene(first, name, cube, [model], preview=False)[model].rows.items()
    return all(np.isclose(row[key], outcome.rows[label][key], 1e-5, 0, equal_nan=True) for key in plan.metrics)
