"""Working out the camera, light and scale of an image, and putting in words all that had to be assumed."""

import dataclasses
import math
from typing import Any

import numpy as np
import xarray as xr

from .. import presets
from .._base.messages import option
from .._dispatch.arrays import as_fractions, to_host
from .._scenes.sets import UNSCALED
from ..camera.balance import matching_light, srgb_response, tint, white_patch
from ..camera.camera import Camera, require_camera
from ..camera.record import is_raw, mismatch, refuse
from ..cubes import _grids
from ..cubes.colorimetry import xyz_weights
from ..cubes.light import band_power, illuminant_name
from ..io.measured_cameras import response_for
from ..io.responses import open_response
from .response_estimates import COLOUR_ERROR, response_from_matrix

# Relative standard deviations of the channels, beyond noise. docs/photograph-reference.md explains each.
_OTHER_UNIT_ERROR = 0.02
_BALANCE_ERROR = 0.04
_UNKNOWN_LAMP_ERROR = 0.05
_AS_SHOT_ERROR = 0.05
_PROCESSING_ERROR = 0.15

_USUAL_NOISE = 1e-4, 1e-7  # the slope and offset of the variance: 10,000 electrons at white, and 3 of read noise
_SMOOTHED_NOISE = 0.5  # the share of the variance that smoothing leaves, between flat areas and texture
_USUAL_TINT = 0.05  # lamps stray less than this from black bodies and daylights
_MOST_TINT = 0.15
_MOST_TINT_OF_PHOTOGRAPHS = 0.4
_MOST_TINT_FOR_A_MODEL = 0.08
_MOST_REFLECTANCE = 3  # that a tenth of a picture may seem to have, where it is lit better than the white patch
_OVER_WHITE = 1.2
_SRGB_CEILING = 0.999


@dataclasses.dataclass(frozen=True)
class Request:
    """What the caller of `reconstruct` knows of an image."""

    camera: Any = None
    illuminant: Any = None
    white: Any = None
    white_reflectance: float = 0.9


@dataclasses.dataclass
class Circumstances:
    """How an image was taken, as far as that has been worked out."""

    camera: Camera | None = None
    camera_name: str = "not known"
    light_name: str = "not known"
    gains: np.ndarray | None = None
    """What brings each channel to the scale of the camera's fixed gain."""
    ceiling: Any = None
    """Where the image clips, if it does not say so itself."""
    is_absolute: bool = False
    colour_error: float = 0.0
    assumptions: list[str] = dataclasses.field(default_factory=list)

    def assume(self, sentence: str, error: float = 0.0) -> None:
        """Note an assumption, and the relative error in colour that it may bring."""
        self.assumptions.append(sentence)
        self.colour_error = math.hypot(self.colour_error, error)


def is_photograph(image: xr.DataArray) -> bool:
    """Tell whether an image is a finished photograph in sRGB."""
    return image.attrs.get("colour_space") == "srgb"


def as_camera(camera: Any) -> Camera:
    """Return a camera, or make one of a response, or of its name or file."""
    if isinstance(camera, Camera):
        return require_camera(camera)
    if isinstance(camera, str) and camera.casefold() == "srgb":
        return presets.srgb()
    return Camera(camera if hasattr(camera, "shape") or isinstance(camera, list | tuple) else open_response(camera))


def _name_of(camera: Camera) -> str:
    return str(getattr(camera.response, "name", None) or "a given response")


def _maker_and_model(image: xr.DataArray) -> str:
    make, model = image.attrs.get("camera_make", ""), image.attrs["camera_model"]
    is_repeated = model.casefold().startswith(make.casefold().partition(" ")[0])
    return (model if is_repeated else f"{make} {model}").strip() or "an unnamed camera"


def _measured(image: xr.DataArray) -> xr.DataArray | None:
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
    name = _maker_and_model(image)
    if (response := _measured(image)) is not None:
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


def _note_processing(image: xr.DataArray, found: Circumstances) -> None:
    found.assume(
        "This is a finished photograph. Its tone curve and colour enhancement are not known and were not undone, so "
        "the spectra are plausible rather than measured. A RAW file would be better.",
        _PROCESSING_ERROR,
    )
    if image.attrs.get("profile") == "presumed":
        found.assume("The image does not declare its colours, so they are taken as sRGB.")
    if image.attrs.get("gamut") == "clipped":
        found.assume(
            "Colours beyond sRGB were clipped when the image was opened. Open it with clip=False to keep them."
        )


def _camera_for(image: xr.DataArray, request: Request, grid: np.ndarray, found: Circumstances) -> Camera:
    if request.camera is not None:
        found.camera_name = _name_of(camera := as_camera(request.camera))
        if is_raw(image.attrs):
            found.assume(f"The response that was given is that of this camera, {_maker_and_model(image)}.")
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


def _colour_of_white(image: xr.DataArray, request: Request, found: Circumstances, is_lit: bool) -> np.ndarray | None:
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


def _require_white(off: float, limit: float, request: Request) -> None:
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
    colour = _colour_of_white(image, request, found, is_lit)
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
            _require_white(off, _MOST_TINT_OF_PHOTOGRAPHS if is_photograph(image) else _MOST_TINT, request)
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


def _note_scale(image: xr.DataArray, camera: Camera | None, found: Circumstances) -> None:
    """Say whether the gain is known: from the image's record or, for a bare array, from a camera that was given."""
    if found.is_absolute:
        return
    is_fixed = camera is not None and camera.exposure is None and "encoding" not in image.attrs
    if is_fixed or image.attrs.get("exposure") == "fixed":
        found.is_absolute = True
        found.assume("The gain was fixed, so that a perfect white would give 1 in the strongest channel.")
        return
    found.assume(
        "The exposure is not known, so all the spectra may be too bright or too dark by one factor. "
        "Naming a white patch would set the scale."
    )


def circumstances_of(image: xr.DataArray, request: Request, grid: np.ndarray) -> Circumstances:
    """Work out the camera, with its light and noise, under which a prior should see an image."""
    found = Circumstances(ceiling=_SRGB_CEILING if is_photograph(image) else None)
    camera = _camera_for(image, request, grid, found)
    if image.sizes["channel"] != camera.channels:
        raise ValueError(
            f"image has {image.sizes['channel']} channels, but its camera, {found.camera_name}, has {camera.channels}; "
            "use a colour photograph, or name the right one with " + option("camera")
        )
    if is_photograph(image):
        _note_processing(image, found)
    camera = _lit(camera, image, request, grid, found)
    found.camera = _noisy(camera, image, request, grid, found)
    _note_scale(image, camera if isinstance(request.camera, Camera) else None, found)
    return found


def _have_one_shape(first: Camera, second: Camera, grid: np.ndarray) -> bool:
    """Tell whether two cameras weigh the bands alike, but for their channels' gains."""
    ours, theirs = (weights / weights.sum(axis=0) for weights in (first.weights(grid), second.weights(grid)))
    return ours.shape == theirs.shape and bool(np.linalg.norm(ours - theirs) < 0.03 * np.linalg.norm(ours))


def _require_same_camera(own: Camera, image: xr.DataArray, request: Request, grid: np.ndarray) -> None:
    """Refuse a camera or light, as given or as a RAW file names it, that is not a model's own."""
    given = None if request.camera is None else as_camera(request.camera)
    if given is None and is_raw(image.attrs):
        response = _measured(image)
        if response is None or not _have_one_shape(own.replace(illuminant=None), Camera(response), grid):
            refuse(
                f"it is a RAW photograph of {_maker_and_model(image)}, whose response is not known to be the model's, "
                f"{_name_of(own)} (if it is, say so with " + option("camera") + ")"
            )
    if given is not None and not _have_one_shape(own, given.replace(illuminant=own.illuminant), grid):
        refuse(f"the response {_name_of(given)} is not the model's, {_name_of(own)}")
    light = given.illuminant if given and request.illuminant is None else request.illuminant
    if light is not None and not _have_one_shape(own, own.replace(illuminant=light), grid):
        refuse(f"the light {illuminant_name(light)} is not the model's")


def circumstances_for(
    own: Camera | None, image: xr.DataArray, request: Request, grid: np.ndarray, *, allow_other_camera: bool
) -> Circumstances:
    """Work out how to give an image to a model that was made for one camera and light, or refuse it."""
    found = Circumstances()
    if is_photograph(image):
        _note_processing(image, found)
    if allow_other_camera:
        found.assume("The model was not checked against the image's camera and light, and may be far off.")
    if own is None:
        if given := [name for name in ("camera", "illuminant", "white") if getattr(request, name) is not None]:
            raise ValueError(
                "the model records no camera, so it can make no use of " + option(given[0]) + "; leave it out"
            )
        found.assume("The model records no camera. The image is taken to be like those that it was made for.")
        return found
    found.camera_name = _name_of(own)
    found.light_name = "none" if own.illuminant is None else illuminant_name(own.illuminant)
    found.assume("The camera and the light are those that the model was made for.")
    if not allow_other_camera:
        _require_same_camera(own, image, request, grid)
    if (colour := _colour_of_white(image, request, found, request.illuminant is not None)) is not None:
        off = tint(colour, expected := own.weights(grid).sum(axis=0))
        if is_photograph(image):
            _require_white(off, _MOST_TINT_OF_PHOTOGRAPHS, request)
        elif off > _MOST_TINT_FOR_A_MODEL and not allow_other_camera:
            refuse(f"its white is that of the light {matching_light(own, colour, grid)}, and the model's is not")
        found.gains = expected / colour
    elif is_raw(image.attrs) and request.illuminant is None and not allow_other_camera:
        refuse("its file records no white balance, so its light may be any (name it with " + option("illuminant") + ")")
    found.is_absolute &= own.exposure is None
    _note_scale(image, own, found)
    return found
