"""The colour spaces that pictures declare, and the way from them to linear sRGB through Little CMS."""

import itertools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import imagecodecs
import numpy as np
from PIL import ExifTags, Image

from .._kernels.digitising import srgb_decoded

_D65 = (0.3127, 0.329)
_SRGB_POINTS = (*_D65, 0.64, 0.33, 0.3, 0.6, 0.15, 0.06)
# The numbers are those of ITU-T H.273, which HEIF and PNG's cICP chunk use.
_POINTS = {
    1: _SRGB_POINTS,
    9: (*_D65, 0.708, 0.292, 0.17, 0.797, 0.131, 0.046),
    12: (*_D65, 0.68, 0.32, 0.265, 0.69, 0.15, 0.06),
}
_GAMMAS = {4: 2.2, 5: 2.8, 8: 1.0, 13: None}
_SAME = 1e-3  # by which the many profiles of sRGB differ


@dataclass(frozen=True)
class Space:
    """An RGB space that a file describes without an ICC profile."""

    points: tuple[float, ...] | None = _SRGB_POINTS
    """The x and y of white, red, green and blue, if they are given."""
    gamma: float | None = None
    """None for the curve of sRGB."""


Profile = bytes | Space | str
"""An ICC profile, a space, or words for one that cannot be converted."""

LINEAR = Space(None, 1.0)
_ADOBE_RGB = Space((*_D65, 0.64, 0.33, 0.21, 0.71, 0.15, 0.06), 563 / 256)


def _coded(primaries: int, transfer: int, is_full_range: bool = True) -> Profile:
    if primaries in _POINTS and transfer in _GAMMAS and is_full_range:
        return Space(_POINTS[primaries], _GAMMAS[transfer])
    return f"the video or HDR coding with primaries {primaries} and transfer function {transfer}"


def png_profile(code_points: bytes | None, info: Mapping[Any, Any]) -> Profile | None:
    """Return what a PNG's chunks declare, in the standard's order of precedence."""
    if code_points:
        primaries, transfer, _, is_full_range = code_points
        return _coded(primaries, transfer, bool(is_full_range))
    if "icc_profile" in info:
        return info["icc_profile"] or "damaged"
    if "srgb" in info:
        return Space()
    if not info.get("gamma") and "chromaticity" not in info:
        return None
    # A gamma of 1 / 2.2 is what the standard has writers of sRGB put down, for readers that know no better.
    points, gamma = info.get("chromaticity"), 1 / (info.get("gamma") or 1 / 2.2)
    is_srgb = abs(gamma - 2.2) < 0.01 and np.allclose(points or _SRGB_POINTS, _SRGB_POINTS, atol=_SAME)
    return Space() if is_srgb else Space(points, gamma if info.get("gamma") else None)


def heif_profile(info: Mapping[Any, Any]) -> Profile:
    """Return what a HEIF file declares. Viewers show unspecified colours, and video's usual curve, as sRGB's."""
    if info.get("icc_profile") or not (codes := info.get("nclx_profile")):
        return info.get("icc_profile") or Space()
    primaries, transfer = codes["color_primaries"], codes["transfer_characteristics"]
    return _coded(1 if primaries == 2 else primaries, 13 if transfer in (1, 2, 6, 14, 15) else transfer)


def exif_profile(exif: Image.Exif) -> Profile | None:
    """Return the space that a camera names in place of a profile."""
    tags = exif.get_ifd(ExifTags.IFD.Exif)
    index = (
        exif.get_ifd(ExifTags.IFD.Interop).get(ExifTags.Interop.InteropIndex) if ExifTags.IFD.Interop in tags else ""
    )
    if index == "R03" or tags.get(ExifTags.Base.ColorSpace) == 2:
        return _ADOBE_RGB
    return Space() if tags.get(ExifTags.Base.ColorSpace) == 1 else None


def _icc(points: tuple[float, ...] | None, gamma: float) -> bytes:
    white, *primaries = ([x, y, 1.0] for x, y in np.reshape(points or _SRGB_POINTS, (4, 2)).tolist())
    return imagecodecs.cms_profile("rgb", whitepoint=white, primaries=[*itertools.chain(*primaries)], gamma=gamma)


def linear_srgb(profile: Profile, channels: int) -> Callable[[np.ndarray], np.ndarray] | None:
    """Return the function from a (y, x, channels) image in [0, 1] to linear sRGB, or None if the profile is sRGB's."""
    if isinstance(profile, str):
        raise ValueError(f"it is {profile}")
    if channels not in (1, 3):
        raise ValueError(f"it does not fit {channels} channels")
    source = profile if isinstance(profile, bytes) else _icc(profile.points, profile.gamma or 1.0)
    kind, bands = ("gray", 1) if source[16:20] == b"GRAY" else ("rgb", 3)

    def convert(values: np.ndarray) -> np.ndarray:
        if isinstance(profile, Space) and profile.gamma is None:
            values = srgb_decoded(values)
        colours = imagecodecs.cms_transform(
            np.ascontiguousarray(np.broadcast_to(values, (*values.shape[:2], bands)), np.float32),
            source,
            _icc(_SRGB_POINTS, 1.0),
            colorspace=kind,
            outcolorspace="rgb",
            planar=False,
            intent=imagecodecs.CMS.INTENT.RELATIVE_COLORIMETRIC,
        ).reshape(*values.shape[:2], 3)
        return colours if channels == 3 else colours[..., 1:2]

    probe = np.array([list(itertools.product((0, 0.1, 0.25, 0.5, 0.75, 1), repeat=channels))], np.float32)
    return None if np.abs(convert(probe) - srgb_decoded(probe)).max() < _SAME else convert
