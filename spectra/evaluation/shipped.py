"""The shipped model as a reference for an audit's scores."""

import dataclasses
import functools
import math

import xarray as xr

from ..camera.camera import Camera
from ..cubes import _grids
from ..models.protocol import Model
from .shots import Setup, Shot

PREFIX = "shipped_"
_SAMPLED_PIXELS = 8192


@functools.lru_cache(maxsize=8)
def _cached(camera: Camera, grid: tuple[float, ...]) -> Model | None:
    return None


def model_for(camera: Camera | None, cube: xr.DataArray) -> Model | None:
    """Return the shipped model for a camera and a scene's bands, if there is one."""
    return None if camera is None else _cached(camera, tuple(_grids.labelled_grid(cube, "the scene").tolist()))


def serves(setup: Setup, cube: xr.DataArray) -> bool:
    """Tell whether a condition keeps the scene's bands and all that makes the image one of the model's camera."""
    if not _grids.same(*(_grids.labelled_grid(each, "the scene") for each in (cube, setup.scene))):
        return False
    return set(setup.condition.camera) <= {"psf", "boundary", "npe", "read_noise", "bits", "jpeg"}


def sample_of(shot: Shot) -> Shot:
    """Return a shot of some thousand evenly spaced pixels."""
    step = math.ceil(math.sqrt(shot.truth.sizes["y"] * shot.truth.sizes["x"] / _SAMPLED_PIXELS))
    truth, image = (part[::step, ::step] for part in (shot.truth, shot.image))
    return dataclasses.replace(shot, truth=truth, image=image)
