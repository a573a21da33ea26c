"""Working out the light, scale and noise under which a prior should see an image."""

from typing import Any

import numpy as np
import xarray as xr

from .._base.messages import option
from .._dispatch.arrays import as_fractions, to_host
from .._scenes.sets import UNSCALED
from ..camera.balance import matching_light, srgb_response, tint, white_patch
from ..camera.camera import Camera
from ..camera.record import is_raw, mismatch
from ..cubes.colorimetry import xyz_weights
from ..cubes.light import band_power, illuminant_name
from .assumptions import Circumstances, Request, is_photograph, note_processing, note_scale
from .image_cameras import camera_of

# Relative standard deviations of the channels, beyond noise, as docs/photograph-reference.md explains.
_UNKNOWN_LAMP_ERROR = 0.05
_AS_SHOT_ERROR = 0.05

_USUAL_NOISE = 1e-4, 1e-7  # the slope and offset of the variance: 10,000 electrons at white, and 3 of read noise
_SMOOTHED_NOISE = 0.5  # the share of the variance that smoothing leaves, between flat areas and texture
_USUAL_TINT = 0.05  # lamps stray less than this from black bodies and daylights
_MOST_TINT = 0.15
MOST_TINT_OF_PHOTOGRAPHS = 0.4
_MOST_REFLECTANCE = 3  # that a tenth of a picture may seem to have, where it is lit better than the white patch
_OVER_WHITE = 1.2
_SRGB_CEILING = 0.999


def _under(light: Any, camera: Camera, image: xr.DataArray, grid: np.ndarray) -> Camera:
    """Return a camera under a light. One that made a photograph has adapted to it."""
    if is_photograph(image) and camera.is_srgb:
        white = band_power(light, grid, grid.size) @ xyz_weights(grid, {"quantity": "radiance"})[0]
        camera = camera.replace(response=srgb_response(grid, white / white[1]))
    return camera.replace(illuminant=light)


def _patch(request: Request) -> str:
    return f"patch at {tuple(np.ravel(request.white).tolist())}"


def _few_pixels(image: xr.DataArray) -> np.ndarray:
    """Return pixels from all over an image, as fractions of full scale with their channels last."""
    steps = {dim: slice(None, None, 1 + size // 100) for dim, size in image.sizes.items() if dim != "channel"}
    return to_host(as_fractions(image.isel(steps).transpose(..., "channel").data))


def require_fractions(image: xr.DataArray) -> None:
    """Refuse values that are plainly counts. A lazy image is not computed for this."""
    if not image.chunks and (level := np.nan_to_num(_few_pixels(image), posinf=0).mean(dtype=float)) > UNSCALED:
        raise ValueError(
            f"the image has a mean of {level:.4g} where 1 is full scale, so it is probably in counts; divide it by "
            "its full scale, such as 255"
        )


def _check_brightness(image: xr.DataArray, perfect: np.ndarray, request: Request, found: Circumstances) -> None:
    """Refuse or note a patch under which much of the picture would outshine a perfect white."""
    reflectances = np.nan_to_num((_few_pixels(image) / perfect).min(axis=-1))
    if (bright := np.quantile(reflectances, 0.9)) > _MOST_REFLECTANCE and np.size(request.white) == 2:
        raise ValueError(
            f"the {_patch(request)} is too dark to be white: a tenth of the picture would be {bright:.0f} times as "
            "bright as a perfect white; choose another with "
            + option("white")
            + ", say how much a grey one reflects with "
            + option("white_reflectance")
            + ", or insist on this one by giving its left, top, right and bottom"
        )
    if (share := (reflectances > _OVER_WHITE).mean()) > 0.03:
        found.assume(
            f"{share:.0%} of the picture comes out brighter than a perfect white, and is taken to be lamps, sky or "
            "better lit. If instead the patch is grey, the scale is too high: give the patch's reflectance."
        )


def colour_of_white(image: xr.DataArray, request: Request, found: Circumstances, is_lit: bool) -> np.ndarray | None:
    """Return the image's values for a perfect white, from a patch or, but for their scale, from the file's balance."""
    if request.white is not None:
        colour, found.ceiling = white_patch(image, request.white)
        found.is_absolute = True
        found.assume(
            f"The {_patch(request)} reflects {request.white_reflectance:.0%} of the light at every wavelength, and the "
            "same light falls everywhere. Surfaces in shade or under another light come out too dark or tinted."
        )
        perfect = colour / request.white_reflectance
        if not image.chunks:  # a lazy image is not computed for this
            _check_brightness(image, perfect, request, found)
        return perfect
    if not is_lit and "as_shot_neutral" in image.attrs:
        found.assume(
            "The camera's white balance was set for the light that falls on the scene. If white things look tinted in "
            "the picture, it was not: name a white patch.",
            _AS_SHOT_ERROR,
        )
        return np.ravel(image.attrs["as_shot_neutral"])
    return None


def require_white(off: float, limit: float, request: Request) -> None:
    """Refuse a patch whose colour is further `off` white than a limit."""
    if off > limit and request.white is not None:
        raise ValueError(
            f"the {_patch(request)} has a colour that is {off:.0%} off white "
            "under the light; choose a white or grey one with "
            + option("white")
            + ", or give the right light with "
            + option("illuminant")
        )


def _lit(camera: Camera, image: xr.DataArray, request: Request, grid: np.ndarray, found: Circumstances) -> Camera:
    """Return the camera under the image's light, and find the gains that make white come out as under that."""
    is_recorded = request.camera is None and "response_wavelengths" in image.attrs
    unlit = camera
    if request.illuminant is not None:
        camera = _under(request.illuminant, camera, image, grid)
        if unlit.illuminant is None and "response" in image.attrs and not mismatch(unlit, image.attrs):
            # The scene was lit before it was captured, so the gain was fixed for a flat spectrum.
            found.gains = np.full(camera.channels, unlit.sensor(grid).white / camera.sensor(grid).white)
    if is_raw(image.attrs):
        difference = "a RAW file holds a sensor's own values, and not sRGB" if camera.is_srgb else None
    else:
        difference = mismatch(camera if found.gains is None else unlit, image.attrs)
    if difference:
        raise ValueError(
            f"the image does not fit the camera {found.camera_name}: "
            + difference
            + "; give the camera and light that took it, or none"
        )
    is_lit = is_recorded or camera.illuminant is not None
    if is_photograph(image) and request.illuminant is None:
        found.assume("The light was daylight (D65), or the photograph's white balance has made it look so.")
    if camera.illuminant is not None:
        found.light_name = illuminant_name(camera.illuminant)
    colour = colour_of_white(image, request, found, is_lit)
    if not is_lit and colour is not None:
        camera = camera.replace(illuminant=(light := matching_light(camera, colour, grid)))
        found.light_name = f"{light}, from " + (
            "the file's white balance" if request.white is None else "the white patch"
        )
        found.assume(
            f"The light has the smooth spectrum of {'' if 'daylight' in light else 'a black body at '}{light}, which "
            "matches its colour. Fluorescent lamps and LEDs of that colour have other spectra; name the lamp if you "
            "know it.",
            _UNKNOWN_LAMP_ERROR,
        )
    elif not is_lit and is_raw(image.attrs):
        raise ValueError(
            "the RAW file records no white balance, so its light is unknown; name a white patch with "
            + option("white")
            + ", or the light with "
            + option("illuminant")
        )
    elif not is_lit:
        found.light_name = "none"
        found.assume("No light was named, so the spectra are those of the light that reached the camera.")
    if colour is not None:
        off = tint(colour, expected := camera.weights(grid).sum(axis=0))
        if (
            request.camera is None or not is_lit or is_photograph(image)
        ):  # else the channels of a given response may have any gains
            require_white(off, MOST_TINT_OF_PHOTOGRAPHS if is_photograph(image) else _MOST_TINT, request)
        if off > _USUAL_TINT and not is_photograph(image):
            found.assume(
                f"White is {off:.0%} off the colour that this camera should give it under this light, so one of the "
                "two is not quite right. The channels were balanced to make up for it.",
                min(off, _MOST_TINT) / 2,
            )
        found.gains = expected / colour
    return camera.replace(exposure=None) if request.white is not None else camera


def _noisy(camera: Camera, image: xr.DataArray, request: Request, grid: np.ndarray, found: Circumstances) -> Camera:
    """Return the camera with the noise that the image has after its gains."""
    gain = 1.0 if found.gains is None else float(found.gains.mean())
    if isinstance(request.camera, Camera) and (camera.npe or not is_raw(image.attrs)):
        return camera.replace(npe=camera.npe / gain) if camera.npe and request.camera.exposure is None else camera
    slope, offset = np.multiply(image.attrs["noise"], _SMOOTHED_NOISE) if "noise" in image.attrs else _USUAL_NOISE
    if "noise" not in image.attrs:
        found.assume("The noise is not known, and is taken as 1% of a white pixel's value.")
    electrons = 1 / (gain * max(slope, 1e-7))
    camera = camera.replace(response=camera.response / float(camera.response.max()), npe=1)
    return camera.replace(npe=electrons / camera.electrons_at_white(grid), read_noise=electrons * gain * offset**0.5)


def circumstances_of(image: xr.DataArray, request: Request, grid: np.ndarray) -> Circumstances:
    """Work out the camera, with its light and noise, under which a prior should see an image."""
    found = Circumstances(ceiling=_SRGB_CEILING if is_photograph(image) else None)
    camera = camera_of(image, request, grid, found)
    if image.sizes["channel"] != camera.channels:
        raise ValueError(
            f"image has {image.sizes['channel']} channels, but its camera, {found.camera_name}, has {camera.channels}; "
            "use a colour photograph, or name the right one with " + option("camera")
        )
    if is_photograph(image):
        note_processing(image, found)
    camera = _lit(camera, image, request, grid, found)
    found.camera = _noisy(camera, image, request, grid, found)
    note_scale(image, camera if isinstance(request.camera, Camera) else None, found)
    return found
