"""Working out which camera took an image."""

from typing import Any

import numpy as np
import xarray as xr

from .. import presets
from .._base.messages import option
from ..camera.camera import Camera, require_camera
from ..camera.record import is_raw
from ..cubes import _grids
from ..io.measured_cameras import response_for
from ..io.responses import open_response
from .assumptions import Circumstances, Request, is_photograph
from .response_estimates import COLOUR_ERROR, response_from_matrix

# Relative standard deviations of the channels, beyond noise, as docs/photograph-reference.md explains.
_OTHER_UNIT_ERROR = 0.02
_BALANCE_ERROR = 0.04


def as_camera(camera: Any) -> Camera:
    """Return a camera, or make one of a response, or of its name or file."""
    if isinstance(camera, Camera):
        return require_camera(camera)
    if isinstance(camera, str) and camera.casefold() == "srgb":
        return presets.srgb()
    return Camera(camera if hasattr(camera, "shape") or isinstance(camera, list | tuple) else open_response(camera))


def response_name(camera: Camera) -> str:
    """Return what to call a camera's response."""
    return str(getattr(camera.response, "name", None) or "a given response")


def maker_and_model(image: xr.DataArray) -> str:
    """Return the camera that a RAW file names, without saying its make twice."""
    make, model = image.attrs.get("camera_make", ""), image.attrs["camera_model"]
    is_repeated = model.casefold().startswith(make.casefold().partition(" ")[0])
    return (model if is_repeated else f"{make} {model}").strip() or "an unnamed camera"


def measured_response(image: xr.DataArray) -> xr.DataArray | None:
    """Return the response of the camera that a RAW file names, if it has been measured."""
    return response_for(image.attrs.get("camera_make", ""), image.attrs["camera_model"])


def _from_matrix(image: xr.DataArray) -> Camera:
    matrix = np.reshape(image.attrs["colour_matrix"], (3, 3))
    return Camera(response_from_matrix(matrix, illuminant=image.attrs.get("colour_matrix_illuminant", "D65")))


def _with_real_balance(camera: Camera, image: xr.DataArray, grid: np.ndarray, found: Circumstances) -> Camera:
    """Return a camera whose curves were published with each scaled to peak 1, at the heights that a RAW file tells."""
    peaks = np.max(np.asarray(camera.response), axis=0)
    if "colour_matrix" not in image.attrs or peaks.shape != (3,) or np.ptp(peaks) > 1e-3 * peaks.max():
        return camera
    real, own = (each.replace(illuminant="D65").weights(grid).sum(axis=0) for each in (_from_matrix(image), camera))
    found.assume("The response's channels all peak alike, so their balance was taken from the file's colour matrix.")
    return camera.replace(response=camera.response * (real / own))


def _camera_of_raw(image: xr.DataArray, request: Request, grid: np.ndarray, found: Circumstances) -> Camera:
    name = maker_and_model(image)
    if (response := measured_response(image)) is not None:
        found.camera_name = f"{name}, with the measured response of a {response.name}"
        found.assume(
            f"This camera and its lens see colours in the same way as the {response.name} that was measured.",
            _OTHER_UNIT_ERROR,
        )
        if request.white is None and request.illuminant is not None:
            found.assume("With no white patch, its channels are taken to have that camera's balance.", _BALANCE_ERROR)
        return _with_real_balance(Camera(response), image, grid, found)
    if "colour_matrix" not in image.attrs:
        raise ValueError(
            f"the response of {name} has not been measured, and its file has no colour matrix to estimate one from; "
            "give its curves, or name a similar camera, with " + option("camera")
        )
    found.camera_name = f"{name}, with a response estimated from the file's colour matrix"
    found.assume(
        "No measured response of this camera is available, so it was estimated from the colour matrix in the file. "
        "The error bars are wider as a result.",
        COLOUR_ERROR,
    )
    return _from_matrix(image)


def _recorded_camera(image: xr.DataArray, found: Circumstances) -> Camera:
    """Return the camera of a simulated capture, which records its response and light as their product."""
    grid, exposure = np.ravel(image.attrs["response_wavelengths"]), image.attrs.get("exposure", "fixed")
    table = np.reshape(image.attrs["response"], (grid.size, -1)) / _grids.relative_widths(grid)[:, None]
    found.camera_name, found.light_name = "the one that the image records", "any that the image records"
    response = xr.DataArray(table, {"wavelength": grid}, ("wavelength", "channel"))
    return Camera(response, exposure=None if exposure == "fixed" else exposure)


def camera_of(image: xr.DataArray, request: Request, grid: np.ndarray, found: Circumstances) -> Camera:
    """Return the camera that was given, or else the one that the image tells of."""
    if request.camera is not None:
        found.camera_name = response_name(camera := as_camera(request.camera))
        if is_raw(image.attrs):
            found.assume(f"The response that was given is that of this camera, {maker_and_model(image)}.")
            camera = camera.replace(exposure=None, bits=None, jpeg=None)
            return camera if camera.is_srgb else _with_real_balance(camera, image, grid, found)
        return camera
    if is_raw(image.attrs):
        return _camera_of_raw(image, request, grid, found)
    if is_photograph(image):
        found.camera_name = "an ideal sRGB camera"
        return presets.srgb(bits=8)
    if "response_wavelengths" in image.attrs and request.illuminant is None:
        return _recorded_camera(image, found)
    raise ValueError(
        "the image holds a sensor's linear values, and does not say enough about its camera; name the camera with "
        + option("camera")
        + ", or for an ordinary photograph pass "
        + option("encoding", "srgb")
    )
