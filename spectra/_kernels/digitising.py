"""From exposed light to stored numbers: exposure, clipping, quantisation, JPEG and sRGB's curve."""

import io
from collections.abc import Callable
from typing import Any

import numpy as np
from array_api_compat import array_namespace
from PIL import Image

from .._dispatch.arrays import Array, Namespace, asarray_like, detached, to_host, with_gradient_of
from .._dispatch.drivers import accelerated
from .._dispatch.halos import Halo, without_halo
from .._dispatch.simd import lanes
from .._dispatch.simd.compiled import helper, loop
from .._dispatch.simd.memory import read_some, write_some
from .._dispatch.threads import in_spans
from .linear import mix

_SAMPLES_PER_SPAN = 1 << 16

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
    xp = array_namespace(image)
    return xp.floor(image * ((2**bits - 1) * (1 + 4 * float(xp.finfo(image.dtype).eps))))


def _within(image: Array, low: float, high: float) -> Array:
    # The portable `clip` is many times slower than a library's own.
    return image.clip(low, high) if hasattr(image, "clip") else array_namespace(image).clip(image, low, high)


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
    return array_namespace(encoded).where(encoded <= 0.04045, encoded / 12.92, curved)


def srgb_encoded(linear: Array) -> Array:
    """Clip to [0, 1] and apply the transfer curve of IEC 61966-2-1."""
    return srgb_formula(array_namespace(linear), _within, lambda x: x ** (1 / 2.4))(linear)


def srgb_formula(xp: Namespace, clip: Any, power: Any) -> Callable[[Any], Any]:
    """Return the formula that clips to [0, 1] and applies the transfer curve of IEC 61966-2-1."""

    def encoded(linear: Any) -> Any:
        curved = 1.055 * power(clip(linear, 0.0031308, 1.0)) - 0.055
        return xp.where(linear <= 0.0031308, 12.92 * clip(linear, 0.0, 1.0), curved)

    return encoded


@helper
def _five_twelfths_power(x: Any) -> Any:
    root = lanes.cbrt(lanes.astype(x, lanes.float64))
    return root * lanes.sqrt(lanes.sqrt(root))


_encoded = helper(srgb_formula(lanes, lanes.clip, _five_twelfths_power))


@loop
def _encode_span(first: int, last: int, values: np.ndarray) -> None:
    for index in range(first, last, lanes.WIDTH):
        address, count = np.intp(values.ctypes.data) + index * values.itemsize, last - index
        write_some(values, address, _encoded(read_some(values, address, count)), count)


def _srgb_on_cpu(spectra: np.ndarray, *, matrix: np.ndarray) -> np.ndarray:
    image = mix(spectra, matrix)
    values = image.ravel("K")  # a view, since a new array has no gaps
    in_spans(lambda first, last: _encode_span(first, last, values), values.size, _SAMPLES_PER_SPAN)
    return image


@accelerated(_srgb_on_cpu)
def srgb(spectra: Array, *, matrix: np.ndarray) -> Array:
    """Return spectra as encoded sRGB, given the matrix that leads to linear sRGB."""
    return srgb_encoded(mix(spectra, matrix))
