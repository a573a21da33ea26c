"""The normal equations of a filter over a window, for each position in a mosaic's pattern.

A simulated scene has every channel at every pixel, so each position can learn from every pixel. The product of two
taps, summed over the pixels, then depends only on their channels and on the shift between them. Such correlations give
all the equations at a small part of the cost of gathering the windows, which is left for borders and masks.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy.fft
import scipy.ndimage
import xarray as xr
from numpy.lib.stride_tricks import sliding_window_view

from .._dispatch.arrays import to_host
from .._kernels.windows import tap_offsets, with_margins
from ..camera.camera import Camera
from .windows import Window, require_small

_NUMBERS_AT_ONCE = 1 << 18
_ROWS_AT_ONCE = 96
_MOST_MASKED = 0.5
"""Where a larger share of the windows have a mask, it is quicker to gather the others."""
_ROUND_OFF = 1e-9
"""The share of each sample's power that counts as noise, so that a noiseless camera's filter is sound in float32."""


def _gathered(
    padded: np.ndarray, corners: np.ndarray, side: int, taps: np.ndarray
) -> Iterator[tuple[slice, np.ndarray]]:
    """Yield parts of a list of windows, given by the (window, 2) pixels at their corners, and their taps in float64."""
    samples, (_, width, channels) = padded.reshape(-1), padded.shape
    starts, offsets = corners @ [width * channels, channels], tap_offsets(side, width, channels).ravel()[taps]
    count = max(_NUMBERS_AT_ONCE // taps.size, taps.size)
    for first in range(0, len(starts), count):
        part = slice(first, first + count)
        yield part, samples.take(starts[part, None] + offsets).astype(float)


def _by_gathering(
    padded: np.ndarray, spectra: np.ndarray, pixels: np.ndarray, side: int, taps: np.ndarray
) -> list[np.ndarray]:
    """Return the (terms, terms) and (bands, terms) sums of one position over some (pixel, 2) places."""
    gram, cross = np.zeros((taps.size, taps.size)), np.zeros((spectra.shape[-1], taps.size))
    for part, windows in _gathered(padded, pixels, side, taps):
        gram += windows.T @ windows
        cross += spectra[pixels[part, 0], pixels[part, 1]].T @ windows
    return [gram, cross]


def _correlations(torus: np.ndarray, spectra: np.ndarray, used: np.ndarray, side: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the sums of ``I[p] I[p + d]`` over an image that wraps around, and of ``S[p] I[p + d]`` where `used`.

    Both are (rows of d, columns of d, first factor, channel). The rows run from 0 to ``side − 1``, and the columns are
    those of the image, so negative shifts come last. Rows are transformed, and summed by matrix products.
    """
    (height, width, channels), bands = torus.shape, spectra.shape[-1]

    def transformed(rows: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray(scipy.fft.rfft(rows.astype(float), width, axis=1).swapaxes(0, 1))

    sums = np.zeros((width // 2 + 1, side, channels + bands, channels), complex)
    for top in range(0, height, _ROWS_AT_ONCE):
        count, own = min(_ROWS_AT_ONCE, height - top), slice(top, top + _ROWS_AT_ONCE)
        image = transformed(torus[np.arange(top, top + count + side - 1) % height])
        first = np.zeros((len(image), count, channels + bands), complex)
        first[..., :channels] = image[:, :count]
        if len(used[own]):
            first[:, : len(used[own]), channels:] = transformed(np.where(used[own, :, None], spectra[own], 0))
        np.conjugate(first, out=first)
        sums += first.mT[:, None] @ sliding_window_view(image, count, axis=1).mT
    found = scipy.fft.irfft(sums.swapaxes(0, 1), width, axis=1)
    return found[:, :, :channels], found[:, :, channels:]


def _by_correlating(
    padded: np.ndarray, spectra: np.ndarray, used: np.ndarray, side: int, taps: np.ndarray
) -> list[np.ndarray]:
    """Return what `_by_gathering` would for each position, over all the `used` pixels."""
    _, width, channels = padded.shape
    torus = np.pad(padded, [(0, 0), (0, scipy.fft.next_fast_len(width) - width), (0, 0)])
    own, crossed = _correlations(torus, spectra, used, side)
    unwanted = np.argwhere(~np.pad(used, [(0, side - 1), (0, torus.shape[1] - used.shape[1])]))
    wrapped, grams, crosses = np.pad(torus, [(0, side - 1), (0, side - 1), (0, 0)], "wrap"), [], []
    for chosen in taps:
        rows, columns, seen = np.indices((side, side, channels)).reshape(3, -1)[:, chosen]
        down, across = rows - rows[:, None], columns - columns[:, None]
        gram = own[abs(down), across, seen[:, None], seen]
        gram = np.where(down >= 0, gram, gram.T)
        for _, windows in _gathered(wrapped, unwanted, side, chosen):
            gram -= windows.T @ windows
        grams.append(gram)
        crosses.append(crossed[rows, columns, :, seen].T)
    return [np.array(grams), np.array(crosses)]


def expected_image(camera: Camera, cube: Any, grid: np.ndarray | None = None) -> tuple[np.ndarray, list[float]]:
    """Return a scene's noiseless image with all channels, and the slope and the offset of its variance."""
    gain = None
    if camera.pattern is not None:
        gain, camera = camera.exposure and camera.expected(cube, wavelengths=grid).gain, camera.replace(mosaic=None)
    expected = camera.expected(cube, gain=gain, wavelengths=grid)
    image = expected.mean.data if isinstance(expected.mean, xr.DataArray) else expected.mean
    return to_host(image).clip(0), [to_host(term).item() for term in (expected.slope, expected.offset)]


def normal_equations(
    image: np.ndarray, spectra: np.ndarray, window: Window, noise: list[float] | None
) -> tuple[np.ndarray, np.ndarray, int]:
    """Return the (positions, terms, terms) and (positions, bands, terms) sums, and the fewest pixels of any position.

    The image has all channels, or is a raw frame, whose positions each learn from their own pixels. `noise` is the
    slope and the offset of a variance that the image lacks. Windows with a masked pixel are left out.
    """
    side, channels = window.side, image.shape[-1]
    require_small(window, channels)
    is_raw, taps = window.pattern is not None and channels == 1, window.taps(channels)
    padded = np.ascontiguousarray(with_margins(image, (side // 2,) * 2, window.periods if is_raw else (1, 1)))
    used = np.isfinite(spectra).all(axis=-1)
    if not (known := np.isfinite(padded)).all():
        inside = slice(side // 2, -(side // 2))
        used &= scipy.ndimage.minimum_filter(known.all(axis=-1), side)[inside, inside]
        padded[~known] = 0
    if not is_raw and used.mean() > 1 - _MOST_MASKED:
        (gram, cross), count = _by_correlating(padded, spectra, used, side, taps), int(used.sum())
    else:
        periods = window.periods if is_raw else (1, 1)
        places = [
            np.argwhere(used[y :: periods[0], x :: periods[1]]) * periods + (y, x) for y, x in np.ndindex(periods)
        ]
        places *= len(taps) // len(places)
        sums = (_by_gathering(padded, spectra, own, side, chosen) for own, chosen in zip(places, taps, strict=True))
        (gram, cross), count = map(np.array, zip(*sums, strict=True)), min(map(len, places))
    if noise is not None:
        variances = noise[0] * image.sum((0, 1), float, where=used[..., None]) + noise[1] * used.sum()
        np.einsum("pii->pi", gram)[...] += variances[taps % channels] * (count / max(used.sum(), 1))
    return gram, cross, count


def solved(window: Window, gram: np.ndarray, cross: np.ndarray) -> np.ndarray:
    """Return the coefficients of `WindowFilter` from the sums of `normal_equations`."""
    powers = np.einsum("pii->pi", gram)
    floor = _ROUND_OFF * np.where(powers > 0, powers, 1)  # a channel may be blind
    weights = np.linalg.solve(gram + floor[..., None] * np.eye(gram.shape[-1]), cross.mT)
    return np.ascontiguousarray(weights.reshape(*window.periods, window.side, window.side, -1, cross.shape[1]))
