"""Refusing an image that says it is of another camera than a model's, which would give a wrong cube with no sign."""

from collections.abc import Mapping
from typing import Any, NoReturn

import numpy as np
import xarray as xr

from .._base.messages import advice, option
from .._dispatch.labels import Bare
from ..cubes import _grids
from ..cubes.light import illuminant_name
from .camera import Camera
from .patterns import pattern_mismatch, require_phase
from .responses import channel_labels, checked_response

_RECORDED = "encoding", "colour_space", "exposure", "camera_model"
_BALANCES = "white_balance", "as_shot_neutral"
_BALANCE_TOLERANCE = 0.05
_CENTROID_TOLERANCE = 2  # nm


def is_raw(record: Mapping[Any, Any]) -> bool:
    """Tell whether an image with these attributes comes from a camera's RAW file."""
    return "camera_model" in record


def _has_centroids(response: Any, centroids: np.ndarray) -> bool:
    """Tell whether a response could be that of a dataset's camera, of which only the centroids are known."""
    table, source = checked_response(response)
    if source is None:
        return True
    grid = _grids.as_grid("400:10:700")
    table = _grids.interpolated(table, source, grid, outside=0)
    totals = table.sum(axis=0)
    return bool((np.abs(grid @ table - centroids * totals) <= _CENTROID_TOLERANCE * totals).all())


def mismatch(camera: Camera, record: Mapping[Any, Any]) -> str | None:
    """Return, in words, why a model of a camera must not be given an image with these attributes."""
    if record.get("encoding", "linear") != "linear":
        return f"its encoding is {record['encoding']!r}, not 'linear'"
    if record.get("colour_space") == "srgb" and not camera.is_srgb:
        preset = advice("presets.srgb()", "--response srgb")
        return "it is a photograph in sRGB, not a sensor's own values, and needs the camera " + preset
    if is_raw(record):
        return (
            f"it is a RAW photograph of the camera {record['camera_model']!r}, with a light and exposure of its own, "
            "which " + advice("spectra.reconstruct(image)", "spectra reconstruct") + " takes into account"
        )
    if "white_balance" in record and record.get("colour_space") != "srgb":
        gains = np.round(record["white_balance"], 2).tolist()
        return f"it has been white-balanced by the gains {gains}, so it no longer holds the sensor's own values"
    exposure = "fixed" if camera.exposure is None else camera.exposure
    if record.get("exposure", exposure) != exposure:
        return f"its exposure is {record['exposure']}, not {exposure}"
    if difference := pattern_mismatch(camera.pattern, record):
        return difference
    if "centroids" in record and not _has_centroids(camera.response, np.ravel(record["centroids"])):
        return f"its channels are centred on {list(map(float, record['centroids']))} nm, and the model's are not"
    if "response_wavelengths" not in record:
        return None
    theirs = np.ravel(record["response"])
    try:
        ours = camera.weights(np.ravel(record["response_wavelengths"])).ravel()
    except ValueError:  # this response cannot even be put on their bands
        return "its response is another"
    if ours.shape == theirs.shape and np.abs(ours - theirs).max() <= 1e-4 * np.abs(ours).max():
        return None
    lit = "no illuminant" if camera.illuminant is None else f"illuminant {illuminant_name(camera.illuminant)}"
    return f"its response or light is not that of the model's camera, which has {lit}"


def _require_channels(image: Bare, channels: int) -> None:
    """Refuse an image with another number of channels than a model's."""
    if image.bands != channels:
        remedy = "name the channel axis with axis=" if image.source is None else "use a model fitted to its camera"
        raise ValueError(f"image has {image.bands} channels but the model takes {channels}; {remedy}")


def _require_like_training(record: dict[str, Any], image: Bare) -> None:
    """Refuse an image that says it is unlike those to which a model without a camera was fitted."""
    for key, value in ({"colour_space": None, "camera_model": None} | record).items():
        if key in _RECORDED and image.attrs.get(key, value) != value:
            refuse(f"its {key} is {image.attrs[key]!r}, not {value!r}")
    for key in _BALANCES if "encoding" in image.attrs or "white_balance" in image.attrs else ():
        theirs, ours = (np.ravel(attrs.get(key, np.ones(image.bands))) for attrs in (image.attrs, record))
        if theirs.shape != ours.shape or not np.allclose(theirs, ours, rtol=_BALANCE_TOLERANCE):
            refuse(f"its {key} is {theirs.round(2).tolist()}, not {ours.round(2).tolist()}")


def require_own_camera(camera: Camera, image: Bare, *, allow_other_camera: bool = False) -> None:
    """Refuse an image that says it comes from another camera than a model's."""
    _require_channels(image, camera.samples_per_pixel)
    if not allow_other_camera and (difference := mismatch(camera, image.attrs)):
        refuse(difference)
    if camera.pattern is not None:
        require_phase(image.source, camera.pattern)


def image_record(image: xr.DataArray) -> dict[str, Any]:
    """Return the number of channels of a measured image, and what it says of itself."""
    record = {key: image.attrs[key] for key in (*_RECORDED, "mosaic") if key in image.attrs}
    record["channels"] = image.sizes["channel"]
    record |= {key: np.ravel(image.attrs[key]).tolist() for key in _BALANCES if key in image.attrs}
    labels = channel_labels(image)
    return record if labels is None else record | {"labels": list(map(str, labels))}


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


def refuse(difference: str) -> NoReturn:
    """Refuse an image for a way in which it differs from what a model takes."""
    raise ValueError(
        "the model does not fit the camera of this image: "
        + difference
        + "; fit a model to that camera, or pass "
        + option("allow_other_camera", True)
    )


def without_record(image: Any) -> Any:
    """Return an image that no longer says which camera took it, though it still says where it clips."""
    if not isinstance(image, xr.DataArray):
        return image
    return xr.DataArray(image, attrs={key: value for key, value in image.attrs.items() if key == "saturation"})
