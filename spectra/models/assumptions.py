"""What the caller says of an image, and the record of all that had to be assumed about it."""

import dataclasses
import math
from typing import Any

import numpy as np
import xarray as xr

from ..camera.camera import Camera

# Relative standard deviation of the channels, beyond noise, as docs/photograph-reference.md explains.
_PROCESSING_ERROR = 0.15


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


def note_processing(image: xr.DataArray, found: Circumstances) -> None:
    """Note what is not known of a finished photograph."""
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


def note_scale(image: xr.DataArray, camera: Camera | None, found: Circumstances) -> None:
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
