"""Decoding a picture's file into its pixels and what it declares of them."""

import dataclasses
import json
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np
import tifffile
from PIL import ExifTags, Image

from .colour_profiles import Profile, exif_profile, heif_profile, png_profile
from .files import reading
from .stored import default_divisor
from .tiff import read_pixels, turned_upright

TAG = "spectra"
TIFF_SUFFIXES = (".tif", ".tiff")
HEIF_SUFFIXES = (".heic", ".heif", ".hif")

_SIGNATURES = b"\x89PNG", b"\xff\xd8", b"BM", b"RIFF"
_EXIF_MARKS = b"eXIf", b"Raw profile type exif", b"XML:com.adobe.xmp"


@dataclass(frozen=True)
class Picture:
    """An image as its file holds it."""

    pixels: np.ndarray
    full_scale: float
    """The value that means 1, once the unused bits are shifted out."""
    orientation: int
    tag: Any
    """What `save_image` recorded."""
    profile: Profile | None
    alpha: str | None
    """Whether the last channel is alpha, and the colours are "straight" or "premultiplied" by it."""
    unused_bits: int = 0


def _require_rgb(colours: str, path: Path) -> None:
    if colours not in ("RGB", "MINISBLACK"):
        raise ValueError(f"{path} keeps its colours as {colours}; save it as RGB or greyscale")


def _from_tiff(path: Path) -> Picture:
    values, axes, notes = read_pixels(path)
    pixels = values[...] if axes.startswith("YX") or len(axes) != 3 else np.moveaxis(values[...], 0, 2)
    _require_rgb(notes["colours"], path)
    with reading(path, "a TIFF file"), tifffile.TiffFile(path) as file:
        page = file.series[0].keyframe
        profile, extra = page.iccprofile, tuple(page.extrasamples)
    alpha = {(1,): "premultiplied", (2,): "straight"}.get(extra) if TAG not in notes else None
    full_scale = 2.0 ** notes["bits"] - 1 if pixels.dtype.kind == "u" else 1.0
    return Picture(pixels, full_scale, notes["orientation"], notes.get(TAG), profile, alpha)


def _chunks_before_pixels(png: bytes) -> Iterator[tuple[bytes, bytes]]:
    at = 8
    while (header := struct.unpack_from(">I4s", png, at))[1] != b"IDAT":
        yield header[1], png[at + 8 : at + 8 + header[0]]
        at += header[0] + 12


def _from_png(image: Image.Image, content: bytes) -> Picture:
    pixels = np.atleast_3d(imagecodecs.png_decode(content))  # Pillow would cut colour to 8 bits
    # To look for EXIF behind the pixels, Pillow decodes them again.
    exif = image.getexif() if any(mark in content for mark in _EXIF_MARKS) else Image.Image.getexif(image)
    chunks, depth = dict(_chunks_before_pixels(content)), 8 * pixels.itemsize
    bits = min(max(chunks.get(b"sBIT", b"")[: 3 if pixels.shape[2] > 2 else 1], default=0) or depth, depth)
    profile = png_profile(chunks.get(b"cICP"), image.info) or exif_profile(exif)
    alpha, tag = "straight" if pixels.shape[2] in (2, 4) else None, image.info.get(TAG)
    orientation = exif.get(ExifTags.Base.Orientation, 1)
    return Picture(pixels, 2.0**bits - 1, orientation, tag and json.loads(tag), profile, alpha, depth - bits)


def _from_pillow(image: Image.Image) -> Picture:
    pixels = np.asarray(image if image.mode in ("L", "RGB", "RGBA") else image.convert("RGB"))
    comment, exif = image.info.get("comment", b""), image.getexif()
    tag = json.loads(comment) if comment.startswith(b'{"format_version"') else None
    profile, alpha = image.info.get("icc_profile") or exif_profile(exif), "straight" if image.mode == "RGBA" else None
    return Picture(pixels, default_divisor(pixels.dtype), exif.get(ExifTags.Base.Orientation, 1), tag, profile, alpha)


def require_few_pixels(count: int) -> None:
    """Refuse, while `reading`, a picture that Pillow would refuse for its size."""
    if Image.MAX_IMAGE_PIXELS and count > (limit := 2 * Image.MAX_IMAGE_PIXELS):
        raise ValueError(f"it claims to have {count} pixels, and the limit is {limit}")


def _from_heif(path: Path) -> Picture:
    import pi_heif

    with reading(path, "a HEIC image"):
        image = pi_heif.open_heif(path, convert_hdr_to_8bit=False)
        require_few_pixels(image.size[0] * image.size[1])
        pixels, bits = np.array(image), image.info["bit_depth"]  # libheif has turned them upright
        alpha = ("premultiplied" if image.premultiplied_alpha else "straight") if image.has_alpha else None
        return Picture(pixels, 2.0**bits - 1, 1, None, heif_profile(image.info), alpha, 8 * pixels.itemsize - bits)


def _decoded(path: Path) -> Picture:
    if not path.is_file():
        raise IsADirectoryError(f"{path} is a folder; give the name of an image")
    with path.open("rb") as file:
        is_known = (start := file.read(8)).startswith(_SIGNATURES)
    if start[4:] == b"ftyp":
        return _from_heif(path)
    if not is_known and path.suffix.casefold() in TIFF_SUFFIXES:
        return _from_tiff(path)
    if not is_known:
        raise ValueError(f"{path} is not a PNG, TIFF, JPEG, HEIC, BMP, WebP or RAW image; convert it to one of these")
    with reading(path, "an image"), Image.open(path, formats=["PNG", "JPEG", "BMP", "WEBP"]) as image:
        picture = _from_png(image, path.read_bytes()) if image.format == "PNG" else _from_pillow(image)
    _require_rgb("CMYK" if image.mode == "CMYK" else "RGB", path)
    return picture


def read_picture(path: Path) -> Picture:
    """Return a picture with its pixels upright, as (y, x, channel)."""
    picture = _decoded(path)
    if picture.pixels.ndim not in (2, 3) or not picture.pixels.size:
        raise ValueError(f"{path} holds an array of shape {picture.pixels.shape}; save one image in it")
    upright = turned_upright(np.atleast_3d(picture.pixels), picture.orientation)
    return dataclasses.replace(picture, pixels=upright, orientation=1)
