"""The error at each wavelength, and the bands that a camera cannot see.

The errors travel in an attribute, as the previews do. A further dimension would spoil ``results.to_dataframe()``.
"""

import itertools
import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr
from array_api_compat import array_namespace

from .._dispatch.arrays import cast, to_host
from .._dispatch.blocks import run_kernel
from .._kernels.error_terms import TOTALS, Rules
from .._kernels.errors import error_sums
from ..camera.camera import Camera
from ..scoring.protocols import mean_or_nan
from .previews import as_bytes, from_bytes

_ATTRIBUTE = "error_by_wavelength"
_USUAL = Rules(absolute=False)  # the loop that the scores have compiled already


def measured(truth: xr.DataArray, estimate: xr.DataArray) -> list[list[float]]:
    """Return the wavelengths of two (y, x, wavelength) cubes, and the RMSE at each."""
    xp = array_namespace(truth.data)
    real = xp.result_type(truth.data, estimate.data, xp.float32)
    sums = to_host(run_kernel(error_sums, cast(truth.data, real), cast(estimate.data, real), rules=_USUAL))
    return [truth.wavelength.values.tolist(), np.sqrt(mean_or_nan(*sums[TOTALS:].reshape(2, -1))).tolist()]


def as_attribute(by_model: Mapping[str, Mapping[Any, list[list[float]] | None]]) -> dict[str, np.ndarray]:
    """Return the attribute that holds what was `measured` for each model and scene, if all was."""
    found: list[Any] = [errors for own in by_model.values() for errors in own.values()]
    if not all(found):
        return {}
    grid = np.unique(np.concatenate([wavelengths for wavelengths, _ in found]).round(4))
    table = np.full((len(found), grid.size), np.nan, np.float32)
    for row, (wavelengths, errors) in zip(table, found, strict=True):
        row[np.searchsorted(grid, np.round(wavelengths, 4))] = errors
    scenes = list(map(str, next(iter(by_model.values()))))
    arrays = {"models": list(by_model), "scenes": scenes, "wavelengths": grid}
    return {
        _ATTRIBUTE: np.frombuffer(as_bytes(arrays | {"rmse": table.reshape(len(by_model), -1, grid.size)}), np.int8)
    }


def unpack(table: xr.Dataset) -> xr.DataArray | None:
    """Return the errors over (scene, wavelength) for the table of one model, if it has them."""
    if _ATTRIBUTE not in table.attrs:
        return None
    arrays = from_bytes(np.asarray(table.attrs[_ATTRIBUTE], np.int8).tobytes())
    coords = {dim: arrays[f"{dim}s"] for dim in ("model", "scene", "wavelength")}
    errors = xr.DataArray(arrays["rmse"], coords, tuple(coords), name="rmse")
    try:
        own = errors.sel(model=table.model.item(), scene=list(map(str, table.scene.values)))
    except KeyError:  # the user has renamed them
        return None
    return own.assign_coords(scene=table.scene.values)


def unseen_bands(camera: Camera | None, grids: Sequence[list[float]]) -> str:
    """Return as JSON the first and last wavelength of each stretch of the first grid in which no channel has weight."""
    if camera is None or not grids:
        return "[]"
    try:
        is_seen = [row.any() for row in camera.weights(grids[0])]
    except ValueError:  # a condition has given the baseline another response
        return "[]"
    runs = itertools.groupby(sorted(zip(grids[0], is_seen, strict=True)), key=lambda band: band[1])
    stretches = [[wavelength for wavelength, _ in run] for seen, run in runs if not seen]
    return json.dumps([[run[0], run[-1]] for run in stretches])


def unseen_in(table: xr.Dataset) -> list[list[float]]:
    """Return the `unseen_bands` that a table records."""
    return json.loads(table.attrs.get("unseen_bands", "[]"))
