"""Opening and saving camera images."""

import json
import re
import struct
import zlib
from pathlib import Path
from typing import Any, BinaryIO

import imagecodecs
import numpy as np
import tifffile
import xarray as xr
from PIL import ExifTags, Image

from .. import _checks
from .._checks import MissingOptionError
from .._dispatch.arrays import to_host
from .._dispatch.elementwise import in_slabs, packed
from .._dispatch.labels import unlabel
from .._kernels.encoding import srgb_decoded
from .files import PathLike, atomic_from_memory, existing, reading
from .stored import default_divisor
from .tiff import read_pixels

SUFFIXES = (".png", ".jpg", ".jpeg", ".tif", ".tiff")
ENCODINGS = ("linear", "srgb")

_TAG, _FORMAT_VERSION = "spectra", 1
_RECORDED = ("encoding", "exposure", "colour_space", "response", "response_wavelengths", "centroids")
_BASLER_CENTROIDS = [598.6, 536.9, 463.9]  # nm, of the channels of ARAD-1K's camera between 400 and 700 nm
_EXIF_MARKS = b"eXIf", b"Raw profile type exif", b"XML:com.adobe.xmp"
_AFTER_PNG_HEADER = 33


def _decode(path: Path) -> tuple[np.ndarray, int, Any]:
    """Return a file's pixels at full depth, its EXIF orientation, and our tag if it has one."""
    if path.suffix.casefold() in (".tif", ".tiff"):
        values, axes, notes = read_pixels(path)
        pixels = values[...] if axes.startswith("YX") or len(axes) != 3 else np.moveaxis(values[...], 0, 2)
        if notes["colours"] not in ("RGB", "MINISBLACK"):
            raise ValueError(f"{path} keeps its colours as {notes['colours']}; save it as RGB or greyscale")
        if pixels.dtype.kind == "u" and notes["bits"] < 8 * pixels.itemsize:
            pixels = pixels / np.float32(2 ** notes["bits"] - 1)
        return pixels, notes["orientation"], notes.get(_TAG)
    with reading(path, "a PNG or JPEG image"), Image.open(path, formats=["PNG", "JPEG"]) as image:
        if image.format == "PNG":  # Pillow would cut colour to 8 bits
            pixels, tag = imagecodecs.png_decode(content := path.read_bytes()), image.info.get(_TAG)
            # To look for EXIF behind the pixels, Pillow decodes them again.
            exif = image.getexif() if any(mark in content for mark in _EXIF_MARKS) else Image.Image.getexif(image)
        else:
            pixels = np.asarray(image if image.mode == "L" else image.convert("RGB"))
            comment, exif = image.info.get("comment", b""), image.getexif()
            tag = comment if comment.startswith(b'{"format_version"') else None
        orientation = exif.get(ExifTags.Base.Orientation, 1)
        has_alpha = pixels.ndim == 3 and pixels.shape[2] in (2, 4)
        return pixels[..., :-1] if has_alpha else pixels, orientation, tag and json.loads(tag)


def _turned_upright(pixels: np.ndarray, orientation: int) -> np.ndarray:
    flips = {2: (1,), 3: (0, 1), 4: (0,), 6: (1,), 7: (0, 1), 8: (0,)}.get(orientation, ())
    return np.flip(pixels.swapaxes(0, 1) if orientation in (5, 6, 7, 8) else pixels, flips)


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
            return
    raise ValueError(f"{path} has format version {tag['format_version']}, too new for this spectra; upgrade it")


def _linear(pixels: np.ndarray, encoding: str) -> np.ndarray:
    def fill(part: np.ndarray, out: np.ndarray) -> None:
        np.divide(part, default_divisor(pixels.dtype), out=out, dtype=np.float32)
        if encoding == "srgb":
            out[...] = srgb_decoded(out)

    is_ready = pixels.dtype == np.float32 and encoding == "linear" and pixels.flags.c_contiguous
    return pixels if is_ready else in_slabs(fill, np.float32, pixels, effort=4)


def open_image(path: PathLike, *, encoding: str | None = None) -> xr.DataArray:
    """Open a PNG, TIFF or JPEG image at full depth, upright and linear.

    Parameters
    ----------
    path : path
    encoding : {"linear", "srgb"}, optional
        How the file's values stand for light. Ordinary photographs are ``"srgb"``, and are linearised. It must be
        given unless `save_image` wrote the file, or the name shows it to be one of NTIRE's, which are linear.

    Returns
    -------
    DataArray
        Float32 over ``y``, ``x`` and ``channel``, without any alpha. Linearised sRGB is not a camera's own RGB, so
        only a model fitted to `presets.srgb` accepts it.

    Examples
    --------
    >>> import spectra
    >>> from PIL import Image
    >>> path = "grey.png"
    >>> Image.new("RGB", (3, 2), (118, 118, 118)).save(path)
    >>> round(float(spectra.open_image(path, encoding="srgb").mean()), 2)
    0.18
    """
    _checks.one_of(encoding, (None, *ENCODINGS), "encoding")
    pixels, orientation, tag = _decode(path := existing(path))
    if pixels.ndim not in (2, 3) or not pixels.size:
        raise ValueError(f"{path} holds an array of shape {pixels.shape}; save one image in it")
    if tag:
        _require_sound_tag(tag, np.atleast_3d(pixels).shape[2], path)
    attrs = {key: value for key, value in (tag or _dataset_record(path)).items() if key in _RECORDED}
    if tag and encoding not in (None, attrs["encoding"]):
        raise ValueError(f"{path} says that it is {attrs['encoding']!r}, but encoding is {encoding!r}; leave that out")
    if (encoding := encoding or attrs.get("encoding")) is None:
        raise MissingOptionError(
            f"{path} does not say how its values stand for light; pass encoding='srgb' for an ordinary photograph, "
            "or encoding='linear' for a sensor's own values"
        )
    pixels = _turned_upright(np.atleast_3d(pixels), orientation)
    if encoding == "srgb":
        pixels, attrs = pixels[..., :3] if not tag and pixels.shape[2] == 4 else pixels, {"colour_space": "srgb"}
    values = _linear(pixels, encoding)
    channels = (tag or {}).get("channels") or (["R", "G", "B"] if values.shape[2] == 3 and not tag else None)
    coords = {} if channels is None else {"channel": channels}
    return xr.DataArray(values, coords, ("y", "x", "channel"), path.stem, attrs | {"encoding": "linear"})


def _with_text_chunk(png: bytes, text: str) -> bytes:
    chunk = b"tEXt" + _TAG.encode() + b"\0" + text.encode()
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
        # Runs alone, as in OpenCV: five times as fast, and no larger with 16 bits of noise, though larger without.
        fast = {"level": 1, "strategy": imagecodecs.PNG.STRATEGY.RLE, "filter": imagecodecs.PNG.FILTER.SUB}
        content = imagecodecs.png_encode(_whole_numbers(values, np.uint16), **fast)
        file.write(_with_text_chunk(bytes(content), json.dumps(tag)))
    elif suffix in (".jpg", ".jpeg"):
        Image.fromarray(_whole_numbers(values, np.uint8)).save(file, "JPEG", quality=quality, comment=json.dumps(tag))
    else:
        colours = {
            "photometric": "rgb" if values.shape[2:] == (3,) else "minisblack",
            "planarconfig": "contig" if values.ndim == 3 else None,
        }
        tifffile.imwrite(file, packed(values.astype(np.float32, copy=False)), metadata={_TAG: tag}, **colours)


def save_image(image: Any, path: PathLike, *, encoding: str | None = None, quality: int = 95) -> None:
    """Write an image, tagged with its encoding and with the camera that it records.

    Parameters
    ----------
    image : DataArray or array
        Over ``y``, ``x`` and ``channel``.
    path : path
        TIFF holds float32 and any number of channels. PNG holds 16 bits and JPEG 8, of one or three channels
        clipped to [0, 1]; they store masked pixels as black.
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
    _checks.one_of(suffix := Path(path).suffix.casefold(), SUFFIXES, f"the ending of {path}")
    _checks.number(quality, "quality", 1, 100, whole=True)
    bare = unlabel(image, name="image", dim="channel")
    _checks.one_of(encoding := encoding or bare.attrs.get("encoding"), ENCODINGS, "encoding")
    is_tiff = suffix in (".tif", ".tiff")
    if len(bare.axes) != 3 or None in bare.axes or not (is_tiff or bare.bands in (1, 3)):
        raise ValueError(
            f"image is {tuple(image.shape)}; save one (y, x, channel) image; only TIFF takes any channel count"
        )
    values = to_host(bare.data)
    if not is_tiff and "int" in str(image.dtype) and values.max(initial=0) > 1:
        raise ValueError(
            f"image has {image.dtype} values up to {values.max():g}, which {path} would clip to 1; "
            "divide it by its full scale, such as 255"
        )
    tag = {"format_version": _FORMAT_VERSION} | {
        key: np.asarray(bare.attrs[key]).tolist() for key in _RECORDED if key in bare.attrs
    }
    tag |= {
        "encoding": encoding,
        "channels": image.channel.values.tolist() if "channel" in getattr(image, "coords", ()) else None,
    }
    with atomic_from_memory(path) as file:
        _write(file, values[..., 0] if bare.bands == 1 else values, suffix, tag, int(quality))
