"""Opening and saving camera images."""

import json
import re
import struct
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, BinaryIO

import imagecodecs
import numpy as np
import tifffile
import xarray as xr
from PIL import Image

from .._base import _checks
from .._base._checks import MissingOptionError
from .._base.messages import option
from .._dispatch.arrays import as_fractions, to_host
from .._dispatch.elementwise import in_slabs, packed
from .._dispatch.labels import unlabel
from .._kernels.digitising import srgb_decoded
from ..camera.patterns import pattern_as_cut, pattern_text, recorded_pattern, with_places
from .colour_profiles import LINEAR, linear_srgb
from .files import PathLike, atomic_from_memory, existing, reading
from .pictures import TAG, TIFF_SUFFIXES, Picture, read_picture
from .raw import RAW_SUFFIXES, read_raw

_WRITTEN = (".png", ".jpg", ".jpeg", *TIFF_SUFFIXES)
SUFFIXES = (*_WRITTEN, ".bmp", ".webp")
ENCODINGS = ("linear", "srgb")

_FORMAT_VERSION = 1
_RECORDED = (
    *("encoding", "exposure", "colour_space", "response", "response_wavelengths", "centroids", "white_balance"),
    *("camera_make", "camera_model", "as_shot_neutral", "colour_matrix", "colour_matrix_illuminant"),
    *("saturation", "noise", "gamut", "mosaic"),
)
_GAMUT_TOLERANCE = 2e-3  # by which a profile's round-off may put a colour outside sRGB
_BASLER_CENTROIDS = [598.6, 536.9, 463.9]  # nm, of the channels of ARAD-1K's camera between 400 and 700 nm
_AFTER_PNG_HEADER = 33
_ROUND_OFF = 0.5 / 255  # by which a value may lie outside [0, 1] and still be stored


def _dataset_record(path: Path) -> dict[str, Any]:
    if re.fullmatch(r"ARAD_1K_\d{4}", path.stem, re.IGNORECASE):
        return {"encoding": "linear", "exposure": 0.18, "centroids": _BASLER_CENTROIDS}
    known = re.fullmatch(r"(ARAD|BGU)_HS_\d+_(clean|realworld|camera)", path.stem, re.IGNORECASE)
    return {"encoding": "linear"} if known else {}


def _require_sound_tag(tag: Any, channels: int, path: Path) -> None:
    with reading(path, "an image saved by spectra"):
        if tag.get("format_version", 0) <= _FORMAT_VERSION:
            _checks.one_of(tag.get("encoding"), ENCODINGS, "its encoding")
            if tag.get("channels") and np.shape(tag["channels"]) != (channels,):
                raise ValueError(f"it has {channels} channels, named {tag['channels']}")
            _checks.number(tag.get("gain", 1), "its gain", 0)
            if recorded_pattern(tag) is not None and channels != 1:
                raise ValueError(f"it has a mosaic and {channels} channels")
            return
    raise ValueError(f"{path} has format version {tag['format_version']}, too new for this spectra; upgrade it")


def _encoding(given: str | None, picture: Picture, record: dict[str, Any], path: Path) -> str:
    if picture.tag and given not in (None, record["encoding"]):
        raise ValueError(f"{path} says that it is {record['encoding']!r}, but encoding is {given!r}; leave that out")
    if encoding := given or record.get("encoding"):
        return encoding
    if picture.profile is None:
        raise MissingOptionError(
            f"{path} does not say whether its values are linear or sRGB; pass "
            + option("encoding", "srgb")
            + " for an ordinary photograph, or "
            + option("encoding", "linear")
            + " for a sensor's own values"
        )
    return "linear" if picture.profile == LINEAR else "srgb"


def _fractions(pixels: np.ndarray, divisor: float, *, is_srgb: bool) -> np.ndarray:
    def fill(part: np.ndarray, out: np.ndarray) -> None:
        np.divide(part, divisor, out=out, dtype=np.float32)
        if is_srgb:
            out[...] = srgb_decoded(out)

    is_ready = pixels.dtype == np.float32 and divisor == 1 and not is_srgb and pixels.flags.c_contiguous
    return pixels if is_ready else in_slabs(fill, np.float32, pixels, effort=4)


def _conversion(picture: Picture, channels: int, path: Path) -> Callable[[np.ndarray], np.ndarray] | None:
    try:
        return linear_srgb(picture.profile, channels) if picture.profile else None
    except (ValueError, imagecodecs.CmsError) as error:
        raise ValueError(
            f"{path} has a colour profile that cannot be applied ({error}); export it as sRGB, or pass "
            + option("encoding", "linear")
            + " for the values as they are stored"
        ) from error


def _linear(picture: Picture, encoding: str, divisor: float | None, path: Path, clip: bool) -> tuple[np.ndarray, bool]:
    """Return a picture's linear values, without its alpha, and whether colours beyond sRGB were clipped."""
    pixels, alpha = picture.pixels, None
    # A sensor's fourth channel, such as near infrared, is marked as alpha by most writers of TIFF.
    is_data = encoding == "linear" and path.suffix.casefold() in TIFF_SUFFIXES
    if picture.alpha and not (is_data and np.ptp(pixels[..., -1])):
        pixels, alpha = pixels[..., :-1], pixels[..., -1:]
    elif encoding == "srgb" and not picture.tag and pixels.shape[2] == 4:
        pixels = pixels[..., :3]
    if divisor is None and picture.unused_bits:
        pixels = pixels >> picture.unused_bits
    if alpha is not None and picture.alpha == "premultiplied":
        pixels = pixels * np.float32(picture.full_scale) / np.where(alpha > 0, alpha, np.float32(1))
    convert = _conversion(picture, pixels.shape[2], path) if encoding == "srgb" else None
    values = _fractions(pixels, divisor or picture.full_scale, is_srgb=encoding == "srgb" and not convert)
    was_clipped = False
    if convert:
        values = convert(values)
    if convert and clip:
        top = np.inf if picture.pixels.dtype.kind == "f" else 1
        was_clipped = bool(values.min() < -_GAMUT_TOLERANCE or values.max() > top + _GAMUT_TOLERANCE)
        values.clip(0, top, out=values)
    if alpha is None or alpha.all() or not (alpha.any() or picture.tag):  # some programs leave an unused alpha at 0
        return values, was_clipped
    return np.where(alpha > 0, values, np.nan), was_clipped


def read_image(
    path: PathLike, *, encoding: str | None, divisor: float | None, clip: bool, presume_srgb: bool = False
) -> xr.DataArray:
    """Be `open_image`. With `presume_srgb`, an 8-bit file that declares nothing is sRGB, as it is for a browser."""
    _checks.one_of(encoding, (None, *ENCODINGS), "encoding")
    if divisor is not None:
        _checks.number(divisor, "divisor", 1e-30)
    if (path := existing(path)).suffix.casefold() in RAW_SUFFIXES and path.is_file():
        if encoding == "srgb" or divisor is not None:
            given = option("divisor", divisor) if divisor else option("encoding", encoding)
            raise ValueError(f"{path} is a RAW file, which is linear and gives its own levels; leave out " + given)
        return read_raw(path)
    picture = read_picture(path)
    if tag := picture.tag or {}:
        _require_sound_tag(tag, picture.pixels.shape[2] - (picture.alpha is not None), path)
    attrs = {key: value for key, value in (tag or _dataset_record(path)).items() if key in _RECORDED}
    is_presumed = presume_srgb and not (encoding or attrs or picture.profile) and picture.pixels.dtype == np.uint8
    if (encoding := "srgb" if is_presumed else _encoding(encoding, picture, attrs, path)) == "srgb":
        attrs = {"colour_space": "srgb"} | ({"profile": "presumed"} if is_presumed else {})
    values, was_clipped = _linear(picture, encoding, divisor, path, clip)
    attrs |= {"encoding": "linear"} | ({"gamut": "clipped"} if was_clipped else {})
    channels = tag.get("channels") or (["R", "G", "B"] if values.shape[2] == 3 and not tag else None)
    coords = {name: value for name, value in [("channel", channels), ("gain", tag.get("gain"))] if value is not None}
    image, pattern = xr.DataArray(values, coords, ("y", "x", "channel"), path.stem, attrs), recorded_pattern(attrs)
    return image if pattern is None else with_places(image, pattern)


def open_image(
    path: PathLike, *, encoding: str | None = None, divisor: float | None = None, clip: bool = True
) -> xr.DataArray:
    """Open a RAW, HEIC, PNG, TIFF, JPEG, BMP or WebP image at full depth, upright and linear.

    Parameters
    ----------
    path : path
    encoding : {"linear", "srgb"}, optional
        How the file's values relate to the amount of light. Ordinary photographs are ``"srgb"``: they are brought to
        linear sRGB, from the colour profile that they declare, if any. ``"linear"`` takes the values as they are. It
        must be given unless the file declares its colours, `save_image` wrote it, or it is named as NTIRE's linear
        images are.
    divisor : float, optional
        The stored values are divided by this, such as 16383 for 14 bits in a 16-bit file. By default it is the highest
        that the file's bits can hold, and 1 for floats.
    clip : bool
        Whether colours beyond sRGB's gamut are clipped, as `presets.srgb` clips them. If any were, the attribute
        ``gamut`` says so. Otherwise they have values below 0 or above 1.

    Returns
    -------
    DataArray
        Float32 over ``y``, ``x`` and ``channel``. Alpha is left out, and wholly transparent pixels are NaN.
        Linearised sRGB is not a camera's own RGB, so only a model fitted to `presets.srgb` accepts it.
        A RAW file gives the sensor's own values with no white balance, from 0 at its black level to 1 at its white
        level. Its attributes hold what `reconstruct` needs to know of the camera and the light.

    Examples
    --------
    >>> import spectra
    >>> from PIL import Image
    >>> path = "grey.png"
    >>> Image.new("RGB", (3, 2), (118, 118, 118)).save(path)
    >>> round(float(spectra.open_image(path, encoding="srgb").mean()), 2)
    0.18
    """
    return read_image(path, encoding=encoding, divisor=divisor, clip=clip)


def _with_text_chunk(png: bytes, text: str) -> bytes:
    chunk = b"tEXt" + TAG.encode() + b"\0" + text.encode()
    framed = struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
    return png[:_AFTER_PNG_HEADER] + framed + png[_AFTER_PNG_HEADER:]


def _whole_numbers(values: np.ndarray, kind: type[np.unsignedinteger]) -> np.ndarray:
    def fill(part: np.ndarray, out: np.ndarray) -> None:
        levels = part.clip(0, 1)
        levels[np.isnan(levels)] = 0
        np.copyto(out, np.rint(np.multiply(levels, np.iinfo(kind).max, out=levels), out=levels), "unsafe")

    return in_slabs(fill, kind, values, effort=4, order="C")


def _write(file: BinaryIO, values: np.ndarray, suffix: str, tag: dict[str, Any], quality: int) -> None:
    if suffix == ".png":
        levels = _whole_numbers(values, np.uint16)
        if np.isnan(values.min()):
            known = ~np.isnan(np.atleast_3d(values)).any(axis=2)
            levels = np.dstack([levels, known * np.uint16(65535)])
        # Runs alone, as in OpenCV: five times as fast, and no larger with 16 bits of noise, though larger without.
        fast = {"level": 1, "strategy": imagecodecs.PNG.STRATEGY.RLE, "filter": imagecodecs.PNG.FILTER.SUB}
        content = imagecodecs.png_encode(levels, **fast)
        file.write(_with_text_chunk(bytes(content), json.dumps(tag)))
    elif suffix in (".jpg", ".jpeg"):
        Image.fromarray(_whole_numbers(values, np.uint8)).save(file, "JPEG", quality=quality, comment=json.dumps(tag))
    else:
        colours = {
            "photometric": "rgb" if values.shape[2:] == (3,) else "minisblack",
            "planarconfig": "contig" if values.ndim == 3 else None,
        }
        tifffile.imwrite(file, packed(values.astype(np.float32, copy=False)), metadata={TAG: tag}, **colours)


def save_image(image: Any, path: PathLike, *, encoding: str | None = None, quality: int = 95) -> None:
    """Write an image, tagged with its encoding and with the camera that it records.

    Parameters
    ----------
    image : DataArray or array
        Over ``y``, ``x`` and ``channel``. Unsigned integers are fractions of their type's maximum.
    path : path
        TIFF holds float32 and any number of channels. PNG holds 16 bits and JPEG 8, of one or three channels
        from 0 to 1. Masked pixels are transparent in PNG and black in JPEG.
    encoding : {"linear", "srgb"}, optional
        What the values are, if the image does not say. Nothing is converted.
    quality : int
        For JPEG.

    Examples
    --------
    >>> import numpy as np, spectra
    >>> path = "grey.png"
    >>> spectra.save_image(np.full((2, 3, 3), 0.2), path, encoding="linear")
    >>> round(float(spectra.open_image(path).mean()), 6)
    0.2
    """
    _checks.one_of(suffix := Path(path).suffix.casefold(), _WRITTEN, f"the ending of {path}")
    _checks.number(quality, "quality", 1, 100, whole=True)
    bare = unlabel(image := as_fractions(image), name="image", dim="channel")
    _checks.one_of(encoding := encoding or bare.attrs.get("encoding"), ENCODINGS, "encoding")
    is_tiff = suffix in TIFF_SUFFIXES
    if len(bare.axes) != 3 or None in bare.axes or not (is_tiff or bare.bands in (1, 3)):
        raise ValueError(
            f"image is {tuple(image.shape)}; save one (y, x, channel) image; only TIFF takes any channel count"
        )
    values = to_host(bare.data)
    if not is_tiff or "int" in str(getattr(image, "dtype", "")):
        low, high = np.fmin.reduce(values, None, initial=0), np.fmax.reduce(values, None, initial=0)
        if low < -_ROUND_OFF or high > 1 + _ROUND_OFF:
            raise ValueError(
                f"image has values from {low:g} to {high:g}, but white is 1 in {path}; divide it by its full scale, "
                "clip it to [0, 1], or save it as floats in a .tif file"
            )
    tag = {"format_version": _FORMAT_VERSION} | {
        key: np.asarray(bare.attrs[key]).tolist() for key in _RECORDED if key in bare.attrs
    }
    tag |= {
        "encoding": encoding,
        "channels": image.channel.values.tolist() if "channel" in getattr(image, "coords", ()) else None,
    }
    if (pattern := recorded_pattern(bare.attrs)) is not None:
        if suffix in (".jpg", ".jpeg"):
            raise ValueError(f"image is a raw frame, whose channels JPEG would mix in {path}; save it as PNG or TIFF")
        tag["mosaic"] = pattern_text(pattern_as_cut(bare.source, pattern))
    if "gain" in getattr(image, "coords", ()) and not image.gain.ndim and np.isfinite(gain := to_host(image.gain.data)):
        tag["gain"] = float(gain)
    with atomic_from_memory(path) as file:
        _write(file, values[..., 0] if bare.bands == 1 else values, suffix, tag, int(quality))
