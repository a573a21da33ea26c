"""Calling a model, which is any function from an image to a cube."""

from collections.abc import Callable
from typing import Any

import numpy as np
import xarray as xr
from array_api_compat import is_array_api_obj, is_torch_array

from .._dispatch.arrays import as_float, asarray_like, detached
from .._dispatch.labels import require_same_labels
from ..camera.camera import Camera, require_camera
from ..cubes import _grids

Model = Callable[..., Any]

_WRAP = "make a model of it with spectra.nn.wrap(module, camera, wavelengths=...)"


def is_module(model: Any) -> bool:
    """Tell whether something is a torch module, without importing torch."""
    return hasattr(model, "state_dict")


def model_name(model: Model) -> str:
    """Return what to call a model."""
    return str(getattr(model, "name", None) or getattr(model, "__name__", type(model).__name__))


def record_of(model: Any) -> dict[str, Any]:
    """Return what a model says of its training. In a torch module that name is taken."""
    record = getattr(model, "training", None)
    return record if isinstance(record, dict) else {}


def camera_for(model: Model, camera: Any) -> Camera:
    """Return the camera that was given, or else the model's own."""
    if not callable(model):
        raise TypeError(
            f"model is a {type(model).__name__}; pass a function from image to cube, or spectra.open_model(path)"
        )
    if camera is None and not isinstance(camera := getattr(model, "camera", None), Camera):
        remedy = _WRAP if is_module(model) else "pass camera=spectra.Camera(response)"
        raise ValueError(f"the model {model_name(model)} records no camera; {remedy}")
    return require_camera(camera)


def called(model: Model, image: Any) -> Any:
    """Return what a model makes of an image."""
    try:
        return model(image)
    except (TypeError, AttributeError, RuntimeError) as error:
        if not is_module(model) or is_torch_array(image):
            raise
        raise TypeError(
            f"the model {model_name(model)} is a bare torch module, which failed on a (y, x, channel) image that is "
            f"no tensor; {_WRAP}"
        ) from error


def checked_result(cube: Any, shape: tuple[int, ...]) -> Any:
    """Return a model's bare result as floats, if it has the right shape."""
    if not is_array_api_obj(cube) or tuple(cube.shape) != shape:
        found = f"shape {tuple(cube.shape)}" if is_array_api_obj(cube) else f"a {type(cube).__name__}"
        raise ValueError(f"the model returned {found}; it must return an array of shape (y, x, bands) = {shape}")
    return as_float(cube, "the model's result")


def reconstruct(model: Model, image: xr.DataArray, grid: np.ndarray) -> xr.DataArray:
    """Return a model's cube for a (y, x, channel) image, labelled alike, once it is known to have the right shape."""
    cube, dims, wanted = called(model, image), (*image.dims[:-1], "wavelength"), (*image.shape[:-1], grid.size)
    own, attrs = getattr(model, "wavelengths", None), {}
    if isinstance(cube, xr.DataArray):
        if set(cube.dims) != set(dims):
            raise ValueError(f"the model returned dimensions {cube.dims} of shape {cube.shape}; it must return {dims}")
        require_same_labels(image, "the image", cube, "the model's result", image.dims[:-1])
        own, attrs = _grids.labelled_grid(cube, "the model's result"), cube.attrs
        cube = cube.variable.transpose(*dims).data
    if own is not None:
        _grids.require_same(_grids.as_grid(own), "the model's result", grid, "the scene")
    cube = asarray_like(detached(checked_result(cube, wanted)), image.data)
    return xr.DataArray(cube, {"wavelength": grid}, dims, attrs=attrs)
