"""From exposed light to stored numbers: exposure, clipping, quantisation, JPEG and sRGB's curve."""

import io

import numpy as np
from array_api_compat import array_namespace
from PIL import Image

from .._dispatch.arrays import Array, asarray_like, detached, namespace_of, to_host, with_gradient_of
from .._dispatch.drivers import accelerated
from .._dispatch.elementwise import in_slabs
from .._dispatch.halos import Halo, without_halo
from .linear import mix

JPEG_BLOCK = 16
"""The side of the squares that JPEG codes together, when chroma is at half resolution."""


def brightness_sums(image: Array) -> Array:
    """Return the sum and the number of each image's samples that are not masked, as (..., 2)."""
    xp = array_namespace(image)
    known, axes = xp.isfinite(image), (-3, -2, -1)
    total = xp.sum(xp.where(known, image, 0.0), axis=axes, dtype=xp.float64)
    return xp.stack([total, xp.astype(xp.count_nonzero(known, axis=axes), xp.float64)], axis=-1)


def _levels(image: Array, bits: int) -> Array:
    # A few units of round-off must not cost a whole level: white is 255, not 254.
    xp = namespace_of(image)
    return xp.floor(image * ((2**bits - 1) * (1 + 4 * float(xp.finfo(image.dtype).eps))))


def _within(image: Array, low: float, high: float) -> Array:
    # The portable `clip` is many times slower than a library's own.
    return image.clip(low, high) if hasattr(image, "clip") else array_namespace(image).clip(image, low, high)


def _digitised_on_cpu(image: np.ndarray, *, bits: int | None) -> np.ndarray:
    def fill(part: np.ndarray, out: np.ndarray) -> None:
        part.clip(0.0, 1.0, out=out)
        if bits is not None:
            np.divide(_levels(out, bits), 2**bits - 1, out=out)

    return in_slabs(fill, image.dtype, image)


def _digitised_gradient(gradient: np.ndarray, image: np.ndarray, bits: int | None) -> np.ndarray:
    out = np.empty_like(image)
    out[...] = gradient
    np.copyto(out, 0, where=~((image >= 0) & (image <= 1)))  # far quicker than `where`
    return out


@accelerated(_digitised_on_cpu, image=_digitised_gradient)
def digitised(image: Array, *, bits: int | None) -> Array:
    """Clip to [0, 1] and round down to `bits` bits. Gradients pass the rounding unchanged."""
    image = _within(image, 0.0, 1.0)
    return image if bits is None else with_gradient_of(image, _levels(detached(image), bits) / (2**bits - 1))


def _through_jpeg(pixels: np.ndarray, quality: int) -> np.ndarray:
    if pixels.ndim == 3 and pixels.shape[2] != 3:
        return np.stack([_through_jpeg(plane, quality) for plane in np.moveaxis(pixels, 2, 0)], axis=2)
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "JPEG", quality=quality, subsampling="4:2:0")
    return np.asarray(Image.open(file, formats=["JPEG"]))


def _with_holes_filled(image: np.ndarray, missing: np.ndarray) -> np.ndarray:
    """Give masked pixels the mean of their JPEG block, so that no false edge rings around them."""
    rows, columns = (np.arange(size) for size in image.shape[:2])

    def by_block(values: np.ndarray) -> np.ndarray:
        sums = np.add.reduceat(np.add.reduceat(values, rows[::JPEG_BLOCK], 0), columns[::JPEG_BLOCK], 1)
        return sums[rows // JPEG_BLOCK][:, columns // JPEG_BLOCK]

    return np.where(missing, by_block(np.where(missing, 0, image)) / by_block(1.0 - missing).clip(1), image)


def jpeg_block(image: Array, *, quality: int, halo: Halo, origin: tuple[int, int]) -> Array:
    """Return images in [0, 1] after a round trip through an 8-bit JPEG file. Gradients pass unchanged.

    Three channels are coded as colour with 4:2:0 chroma, any other number as separate grey images.
    """
    levels = _levels(to_host(image), 8)
    decoded = np.empty_like(levels)
    for index in np.ndindex(levels.shape[:-3]):
        missing = np.isnan(levels[index])
        pixels = _with_holes_filled(levels[index], missing) if missing.any() else levels[index]
        np.divide(_through_jpeg(pixels.astype(np.uint8), quality), 255, out=decoded[index], dtype=decoded.dtype)
        decoded[index][missing] = np.nan
    return without_halo(with_gradient_of(image, asarray_like(decoded, image)), halo)


def srgb_decoded(encoded: Array) -> Array:
    """Undo the transfer curve of IEC 61966-2-1."""
    curved = ((_within(encoded, 0.0, np.inf) + 0.055) / 1.055) ** 2.4
    return namespace_of(encoded).where(encoded <= 0.04045, encoded / 12.92, curved)


def srgb_encoded(linear: Array) -> Array:
    """Clip to [0, 1] and apply the transfer curve of IEC 61966-2-1."""
    curved = 1.055 * _within(linear, 0.0031308, 1.0) ** (1 / 2.4) - 0.055
    return namespace_of(linear).where(linear <= 0.0031308, 12.92 * _within(linear, 0.0, 1.0), curved)


def srgb(spectra: Array, *, matrix: np.ndarray) -> Array:
    """Return spectra as encoded sRGB, given the matrix that leads to linear sRGB."""
    return srgb_encoded(mix(spectra, matrix))
