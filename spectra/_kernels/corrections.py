"""Changing spectra along a few directions, until they give other camera values."""

import numpy as np
from array_api_compat import array_namespace

from .._dispatch.arrays import Array
from .._dispatch.drivers import accelerated
from .._dispatch.resident import resident
from .._dispatch.simd.compiled import loop
from .._dispatch.simd.tiles import load, locate, look_ahead, new_run, new_tile, nth, prefetch, store
from .._dispatch.simd.tiling import tiled
from .linear import mix, mix_tile
from .mosaic import channel_map


@loop
def _correct_runs(
    first: int,
    last: int,
    spectra: np.ndarray,
    targets: np.ndarray,
    out: np.ndarray,
    analysis: np.ndarray,
    synthesis: np.ndarray,
) -> None:
    (channels, bands), real = analysis.shape, spectra.dtype
    sources, change = new_run(bands, real), new_tile(bands, real)
    wanted, misses = new_run(channels, real), new_tile(channels, real)
    for index in range(first, last):
        place = locate(spectra, index)
        load(targets, place, wanted)
        for tile in range(load(spectra, place, sources)):
            spectrum, ahead = nth(sources, tile), (look_ahead(spectra, place), look_ahead(out, place))
            mix_tile(analysis, spectrum, misses)
            for channel in range(channels):
                misses[channel] -= nth(wanted, tile)[channel]
            mix_tile(synthesis, misses, change)
            for band in range(bands):
                prefetch(ahead[0], tile * bands + band)
                prefetch(ahead[1], tile * bands + band)
                spectrum[band] -= change[band]
        store(sources, out, place)


def _on_cpu(spectra: np.ndarray, image: np.ndarray, *, weights: np.ndarray, inverse: np.ndarray) -> np.ndarray:
    tiling = tiled([spectra, image])
    out = tiling.empty(len(weights))
    matrices = (np.array(matrix.T, spectra.dtype, order="C") for matrix in (weights, inverse))
    tiling.run(_correct_runs, out, *matrices, effort=2)
    return tiling.unfold(out)


@accelerated(_on_cpu)
def corrected(spectra: Array, image: Array, *, weights: np.ndarray, inverse: np.ndarray) -> Array:
    """Return the nearest spectra that give `image`, by (bands, channels) weights and their pseudo-inverse."""
    return spectra - mix(mix(spectra, weights) - image, inverse)


def corrected_to_frame(
    spectra: Array, raw: Array, *, pattern: np.ndarray, weights: np.ndarray, inverse: np.ndarray
) -> Array:
    """Return the nearest spectra that give a raw frame. Each row of `inverse` is the pseudo-inverse of one channel."""
    xp = array_namespace(spectra)
    is_measured = channel_map(pattern, raw) == resident(np.arange(len(inverse)), raw, xp.int64)
    return spectra - mix(xp.where(is_measured, mix(spectra, weights) - raw, 0.0), inverse)
