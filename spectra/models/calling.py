"""Calling a model, which is any function from an image to a cube."""

from collections.abc import Callable
from typing import Any

import numpy as np
import xarray as xr
from array_api_compat import is_array_api_obj

from .. import _grids
from .._dispatch.arrays import as_float, beside, detached
from .._dispatch.labels import Bare, require_same_labels
from .._responses import channel_labels
from ..camera import Camera, require_camera

Model = Callable[..., Any]

_RECORDED = "encoding", "colour_space", "exposure"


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
        raise ValueError(f"the model {model_name(model)} records no camera; pass camera=spectra.Camera(response)")
    return require_camera(camera)


def _require_channels(image: Bare, channels: int) -> None:
    """Refuse an image with another number of channels than a model's."""
    if image.bands != channels:
        remedy = "name the channel axis with axis=" if image.source is None else "use a model fitted to its camera"
        raise ValueError(f"image has {image.bands} channels but the model takes {channels}; {remedy}")


def _require_like_training(record: dict[str, Any], image: Bare) -> None:
    """Refuse an image that says it is unlike those to which a model without a camera was fitted."""
    for key in _RECORDED:
        if key in image.attrs and image.attrs[key] != record.get(
            key, None if key == "colour_space" else image.attrs[key]
        ):
            _refuse(f"its {key} is {image.attrs[key]!r}, not {record.get(key)!r}")


def require_own_camera(camera: Camera, image: Bare, *, allow_other_camera: bool = False) -> None:
    """Refuse an image that says it comes from another camera than a model's."""
    _require_channels(image, camera.channels)
    if allow_other_camera:
        return
    difference = camera.difference_from(image.attrs)
    ours, theirs = channel_labels(camera.response), channel_labels(image.source)
    if (
        difference is None
        and ours is not None
        and theirs is not None
        and set(ours) == set(theirs)
        and not ours.equals(theirs)
    ):
        difference = f"its channels are in the order {list(theirs)}, not {list(ours)}"
    if difference is not None:
        _refuse(difference)


def image_record(image: xr.DataArray) -> dict[str, Any]:
    """Return the number of channels of a measured image, and what it says of itself."""
    return {key: image.attrs[key] for key in _RECORDED if key in image.attrs} | {"channels": image.sizes["channel"]}


def require_fitting_image(
    camera: Camera | None, record: dict[str, Any], image: Bare, *, allow_other_camera: bool
) -> None:
    """Refuse an image that is not of a model's camera or, if it has none, not like those that it learned from."""
    if camera is not None:
        require_own_camera(camera, image, allow_other_camera=allow_other_camera)
        return
    _require_channels(image, record["channels"])
    if not allow_other_camera:
        _require_like_training(record, image)


def _refuse(difference: str) -> None:
    raise ValueError(
        f"the model does not fit the camera of this image: {difference}; "
        "fit a model to that camera, or pass allow_other_camera=True"
    )


def without_record(image: Any) -> Any:
    """Return an image that no longer says which camera took it."""
    return xr.DataArray(image, attrs={}) if isinstance(image, xr.DataArray) else image


def checked_result(cube: Any, shape: tuple[int, ...]) -> Any:
    """Return a model's bare result as floats, if it has the right shape."""
    if not is_array_api_obj(cube) or tuple(cube.shape) != shape:
        found = f"shape {tuple(cube.shape)}" if is_array_api_obj(cube) else f"a {type(cube).__name__}"
        raise ValueError(f"the model returned {found}; it must return an array of shape (y, x, bands) = {shape}")
    return as_float(cube, "the model's result")


def reconstruct(model: Model, image: xr.DataArray, grid: np.ndarray) -> xr.DataArray:
    """Return a model's cube for a (y, x, channel) image, labelled alike, once it is known to have the right shape."""
    cube, dims, wanted = model(image), (*image.dims[:-1], "wavelength"), (*image.shape[:-1], grid.size)
    own, attrs = getattr(model, "wavelengths", None), {}
    if isinstance(cube, xr.DataArray):
        if set(cube.dims) != set(dims):
            raise ValueError(f"the model returned dimensions {cube.dims} of shape {cube.shape}; it must return {dims}")
        require_same_labels(image, "the image", cube, "the model's result", image.dims[:-1])
        own, attrs = _grids.labelled_grid(cube, "the model's result"), cube.attrs
        cube = cube.variable.transpose(*dims).data
    if own is not None:
        _grids.require_same(_grids.as_grid(own), "the model's result", grid, "the scene")
    cube = beside(detached(checked_result(cube, wanted)), image.data)
    return xr.DataArray(cube, {"wavelength": grid}, dims, attrs=attrs)
