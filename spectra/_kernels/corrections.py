"""Changing spectra along a few directions, until they give other camera values."""

import numpy as np

from .._dispatch.arrays import Array
from .._dispatch.drivers import accelerated
from .._dispatch.simd.compiled import loop
from .._dispatch.simd.tiles import load, locate, look_ahead, new_run, new_tile, nth, prefetch, store
from .._dispatch.simd.tiling import tiled
from .linear import mix, mix_tile
from .subspace import Subspace


@loop
def _correct_runs(
    first: int,
    last: int,
    spectra: np.ndarray,
    targets: np.ndarray,
    excess: np.ndarray,
    rest: np.ndarray,
    analysis: np.ndarray,
    synthesis: np.ndarray,
    keeps_excess: bool,
) -> None:
    (channels, bands), real = analysis.shape, spectra.dtype
    sources, excesses = new_run(bands, real), new_run(bands, real)
    wanted, misses = new_run(channels, real), new_tile(channels, real)
    for index in range(first, last):
        place = locate(spectra, index)
        load(targets, place, wanted)
        for tile in range(load(spectra, place, sources)):
            spectrum, change = nth(sources, tile), nth(excesses, tile)
            ahead = look_ahead(spectra, place), look_ahead(excess, place), look_ahead(rest, place)
            mix_tile(analysis, spectrum, misses)
            for channel in range(channels):
                misses[channel] -= nth(wanted, tile)[channel]
            mix_tile(synthesis, misses, change)
            for band in range(bands):
                prefetch(ahead[0], tile * bands + band)
                prefetch(ahead[1], tile * bands + band)
                prefetch(ahead[2], tile * bands + band)
                spectrum[band] -= change[band]
        store(sources, rest, place)
        if keeps_excess:
            store(excesses, excess, place)


def _on_cpu(
    spectra: np.ndarray, targets: np.ndarray, weights: np.ndarray, inverse: np.ndarray, *, keeps_excess: bool
) -> tuple[np.ndarray, np.ndarray]:
    tiling = tiled([spectra, targets])
    rest = tiling.empty(len(weights))
    excess = tiling.empty(len(weights)) if keeps_excess else rest
    matrices = (np.array(matrix.T, spectra.dtype, order="C") for matrix in (weights, inverse))
    tiling.run(_correct_runs, excess, rest, *matrices, keeps_excess, effort=2)
    return tiling.unfold(excess), tiling.unfold(rest)


def _split_on_cpu(spectra: np.ndarray, *, space: Subspace) -> tuple[np.ndarray, np.ndarray]:
    zeros = np.zeros(len(space.analysis), spectra.dtype)
    return _on_cpu(spectra, zeros, space.analysis.T, space.basis.T, keeps_excess=True)


@accelerated(_split_on_cpu)
def split(spectra: Array, *, space: Subspace) -> tuple[Array, Array]:
    """Return the part of each spectrum that lies in a subspace, and the rest."""
    inside = mix(mix(spectra, space.analysis.T), space.basis.T)
    return inside, spectra - inside


@accelerated(lambda spectra, image, **matrices: _on_cpu(spectra, image, **matrices, keeps_excess=False)[1])
def corrected(spectra: Array, image: Array, *, weights: np.ndarray, inverse: np.ndarray) -> Array:
    """Return the nearest spectra that give `image`, by (bands, channels) weights and their pseudo-inverse."""
    return spectra - mix(mix(spectra, weights) - image, inverse)
