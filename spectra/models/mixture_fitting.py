"""Fitting a mixture to scenes, or to a table of spectra."""

import functools
from typing import Any

import numpy as np
import xarray as xr

from .._base import _checks
from .._dispatch.arrays import to_host
from .._scenes.moments import total_of
from .._scenes.sets import Scenes
from ..camera.camera import require_camera
from ..cubes import _grids
from ..cubes.cube import as_cube
from .mixture import Mixture
from .prior import MOST_COMPONENTS, fit_prior
from .prior_sample import Sample, scene_sample

_COMPONENTS = 128


def _as_scene(table: Any) -> xr.DataArray:
    """Return spectra along any dimensions as one scene."""
    if not isinstance(table, xr.DataArray):
        raise TypeError(
            f"scenes is a {type(table).__name__} with no wavelengths; label a (spectra, bands) table with "
            "spectra.as_cube(table, wavelengths)"
        )
    grid = _grids.labelled_grid(table, "scenes")
    if set(table.dims) == {"y", "x", "wavelength"}:
        return table
    spectra = to_host(table.transpose(..., "wavelength").data)
    return as_cube(spectra.reshape(1, -1, grid.size), grid).assign_attrs(table.attrs)


def fit_mixture(
    scenes: Scenes | xr.DataArray, camera: Any, components: int | None, seed: int, progress: bool | None
) -> Mixture:
    """Do the work of ``fit("mixture", ...)``."""
    components = _COMPONENTS if components is None else components
    _checks.number(components, "components", 1, MOST_COMPONENTS, whole=True)
    scenes = {"scene": _as_scene(scenes)} if hasattr(scenes, "shape") else scenes
    camera = require_camera(camera)
    sample: Sample
    sample, record = total_of(functools.partial(scene_sample, camera=camera, seed=seed), scenes, "Fitting", progress)
    level = float(np.exp(np.log(sample.levels).mean()))
    prior = fit_prior(sample.spectra, sample.grid, components=int(components), level=level, seed=int(seed))
    return Mixture(prior, camera, record | {"digests": list(sample.digests), "seed": int(seed)}, sample.light)
