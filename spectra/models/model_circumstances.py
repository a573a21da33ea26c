"""Checking an image's camera and light against those of a model that was made for one of each."""

import numpy as np
import xarray as xr

from .._base.messages import option
from ..camera.balance import matching_light, tint
from ..camera.camera import Camera
from ..camera.record import is_raw, refuse
from ..cubes.light import illuminant_name
from .assumptions import Circumstances, Request, is_photograph, note_processing, note_scale
from .circumstances import MOST_TINT_OF_PHOTOGRAPHS, colour_of_white, require_white
from .image_cameras import as_camera, maker_and_model, measured_response, response_name

_MOST_TINT_FOR_A_MODEL = 0.08


def _have_one_shape(first: Camera, second: Camera, grid: np.ndarray) -> bool:
    """Tell whether two cameras weigh the bands alike, but for their channels' gains."""
    ours, theirs = (weights / weights.sum(axis=0) for weights in (first.weights(grid), second.weights(grid)))
    return ours.shape == theirs.shape and bool(np.linalg.norm(ours - theirs) < 0.03 * np.linalg.norm(ours))


def _require_same_camera(own: Camera, image: xr.DataArray, request: Request, grid: np.ndarray) -> None:
    """Refuse a camera or light, as given or as a RAW file names it, that is not a model's own."""
    given = None if request.camera is None else as_camera(request.camera)
    if given is None and is_raw(image.attrs):
        response = measured_response(image)
        if response is None or not _have_one_shape(own.replace(illuminant=None), Camera(response), grid):
            refuse(
                f"it is a RAW photograph of {maker_and_model(image)}, whose response is not known to be the model's, "
                f"{response_name(own)} (if it is, say so with " + option("camera") + ")"
            )
    if given is not None and not _have_one_shape(own, given.replace(illuminant=own.illuminant), grid):
        refuse(f"the response {response_name(given)} is not the model's, {response_name(own)}")
    light = given.illuminant if given and request.illuminant is None else request.illuminant
    if light is not None and not _have_one_shape(own, own.replace(illuminant=light), grid):
        refuse(f"the light {illuminant_name(light)} is not the model's")


def circumstances_for(
    own: Camera | None, image: xr.DataArray, request: Request, grid: np.ndarray, *, allow_other_camera: bool
) -> Circumstances:
    """Work out how to give an image to a model that was made for one camera and light, or refuse it."""
    found = Circumstances()
    if is_photograph(image):
        note_processing(image, found)
    if allow_other_camera:
        found.assume("The model was not checked against the image's camera and light, and may be far off.")
    if own is None:
        if given := [name for name in ("camera", "illuminant", "white") if getattr(request, name) is not None]:
            raise ValueError(
                "the model records no camera, so it can make no use of " + option(given[0]) + "; leave it out"
            )
        found.assume("The model records no camera. The image is taken to be like those that it was made for.")
        return found
    found.camera_name = response_name(own)
    found.light_name = "none" if own.illuminant is None else illuminant_name(own.illuminant)
    found.assume("The camera and the light are those that the model was made for.")
    if not allow_other_camera:
        _require_same_camera(own, image, request, grid)
    if (colour := colour_of_white(image, request, found, request.illuminant is not None)) is not None:
        off = tint(colour, expected := own.weights(grid).sum(axis=0))
        if is_photograph(image):
            require_white(off, MOST_TINT_OF_PHOTOGRAPHS, request)
        elif off > _MOST_TINT_FOR_A_MODEL and not allow_other_camera:
            refuse(f"its white is that of the light {matching_light(own, colour, grid)}, and the model's is not")
        found.gains = expected / colour
    elif is_raw(image.attrs) and request.illuminant is None and not allow_other_camera:
        refuse("its file records no white balance, so its light may be any (name it with " + option("illuminant") + ")")
    found.is_absolute &= own.exposure is None
    note_scale(image, own, found)
    return found
