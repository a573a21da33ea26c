"""Photographing a scene under another illuminant than the model expects."""

from typing import Any

import numpy as np
import xarray as xr

from .._dispatch.blocks import constant_for
from ..camera.camera import Camera
from ..camera.metamers import natural_bound
from ..cubes import _grids, _tables
from ..cubes.light import LIGHT_ATTRS, band_power, illuminant_name, recorded_power

TUNGSTEN = "2856K"
"""CIE illuminant A is this black body, but its table ends before the near infrared does."""
_WARM = 1.5  # times as much red as blue; A has 5, and D50 has 1.2


def is_warm(illuminant: Any) -> bool:
    """Tell whether a light is already like a tungsten lamp's, so that the test must be a cooler one."""
    if illuminant is None:
        return False
    grid, power = getattr(illuminant, "wavelength", None), illuminant
    if isinstance(illuminant, str):
        grid, power = _tables.illuminant(illuminant)
    power = np.ravel(power)
    if grid is not None:
        grid = np.ravel(grid)
        visible = (grid >= 400) & (grid <= 700)
        part = visible if visible.sum() >= 3 else slice(None)
        power = power[part][np.argsort(grid[part])]
    third = max(1, power.size // 3)
    return bool(power[-third:].sum() > _WARM * power[:third].sum())


def _relit_radiance(scene: xr.DataArray, camera: Camera, illuminant: Any, grid: np.ndarray) -> xr.DataArray:
    """Exchange the light that a radiance records for another. One that records none is taken to have a flat one."""
    new, old = band_power(illuminant, grid, grid.size), recorded_power(scene.attrs, grid)
    record = dict(zip(LIGHT_ATTRS, ("radiance", illuminant_name(illuminant), grid, new), strict=True))
    old, weights = np.ones(grid.size) if old is None else old, camera.weights(grid)
    factors = new / np.where(old > 0, old, np.inf) * (old @ weights).max() / (new @ weights).max()
    return scene.copy(deep=False, data=scene.data * constant_for(factors, scene.data)).assign_attrs(record)


def _relit_camera(camera: Camera, illuminant: Any, grid: np.ndarray) -> Camera:
    lit = camera.replace(illuminant=illuminant)
    if camera.is_srgb and ((white := lit.weights(grid).sum(axis=0)) > 0).all():
        gains = camera.weights(grid).sum(axis=0) / white  # a photograph comes white-balanced
        response = camera.response * xr.DataArray(gains / gains.max(), dims="channel")
        lit = lit.replace(response=response.rename(camera.response.name))
    if camera.npe:
        lit = lit.replace(npe=camera.npe * camera.electrons_at_white(grid) / lit.electrons_at_white(grid))
    return lit


def relit(scene: xr.DataArray, camera: Camera, illuminant: Any) -> tuple[xr.DataArray, Camera]:
    """Return the truth and the camera under another light, with white as bright and as noisy as before.

    A model of reflectances must still find the same reflectances. A model of radiance must find the new radiance.
    """
    grid = _grids.labelled_grid(scene, "the scene")
    if camera.illuminant is None and natural_bound(scene, camera) is None:
        return _relit_radiance(scene, camera, illuminant, grid), camera
    return scene, _relit_camera(camera, illuminant, grid)
