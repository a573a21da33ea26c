"""Metamers of every pixel: clipped to bounds, or moved within them at no change of the camera values."""

from typing import Any

import numpy as np
from array_api_compat import array_namespace

from .._dispatch.arrays import Array, cast, detached, needs_gradient, with_gradient_of
from .._dispatch.drivers import accelerated
from .._dispatch.resident import resident
from .._dispatch.simd import lanes
from .._dispatch.simd.compiled import helper, loop
from .._dispatch.simd.tiles import load, locate, look_ahead, new_run, new_tile, nth, prefetch, store
from .._dispatch.simd.tiling import tiled
from . import cuda_loop
from .linear import mix_tile, without_negatives
from .nearest import CANDIDATES, TARGETS, nearest, nearest_tile, new_workspace, newton_step, outer_products
from .subspace import Subspace

_IN_REGISTERS = 3  # all that an RGB camera needs


@helper
def _find_amounts(
    spectrum: Any, alpha: Any, analysis: np.ndarray, widths: np.ndarray, has_black: bool, amounts: Any
) -> None:
    """Find how much of each column of [Q, black] the candidate adds to α·S: 1 − α times S's coordinates, then ‖S‖."""
    mix_tile(analysis, spectrum, amounts)
    for k in range(len(analysis)):
        amounts[k] *= 1 - alpha
    if has_black:
        energy = lanes.zeros_like(spectrum[0])
        for band in range(spectrum.size):
            energy += widths[band] * spectrum[band] * spectrum[band]
        amounts[len(analysis)] = lanes.sqrt(energy)


@helper
def _candidate(sample: Any, alpha: Any, shapes: np.ndarray, band: int, leading: Any, amounts: Any) -> Any:
    value = alpha * sample + shapes[band, 0] * leading[0] + shapes[band, 1] * leading[1] + shapes[band, 2] * leading[2]
    for k in range(_IN_REGISTERS, shapes.shape[1]):
        value += shapes[band, k] * amounts[k]
    return value


@loop
def _metamer_runs(
    first: int,
    last: int,
    spectra: np.ndarray,
    alphas: np.ndarray,
    uppers: np.ndarray,
    out: np.ndarray,
    lowest: float,
    exact: bool,
    has_black: bool,
    analysis: np.ndarray,
    shapes: np.ndarray,
    wide_shapes: np.ndarray,
    space: Subspace,
    products: np.ndarray,
) -> int:
    """Fill `out` and return how many pixels did not converge. Only the solver works in float64 throughout."""
    (channels, rank), (bands, terms), real = space.to_channels.shape, shapes.shape, spectra.dtype
    sources, results, amounts = new_run(bands, real), new_run(bands, real), new_tile(terms, real)
    alpha_run, upper_run = new_run(1, real), new_run(1, real)
    wide, wide_amounts = new_tile(bands, np.float64), new_tile(terms, np.float64)
    work, unconverged = new_workspace(bands, rank, channels), 0.0
    for index in range(first, last):
        place = locate(spectra, index)
        load(alphas, place, alpha_run)
        load(uppers, place, upper_run)
        for tile in range(load(spectra, place, sources)):
            spectrum, result = nth(sources, tile), nth(results, tile)
            alpha, upper = nth(alpha_run, tile)[0], nth(upper_run, tile)[0]
            reading, writing = look_ahead(spectra, place), look_ahead(out, place)
            if exact:
                for band in range(bands):
                    spectrum[band] = lanes.where(spectrum[band] < 0, 0, spectrum[band])
            _find_amounts(spectrum, alpha, analysis, space.widths, has_black, amounts)
            leading, outside = (amounts[0], amounts[1], amounts[2]), lanes.zeros_like(alpha < 0)
            for band in range(bands):
                prefetch(reading, tile * bands + band)
                prefetch(writing, tile * bands + band)
                value = _candidate(spectrum[band], alpha, shapes, band, leading, amounts)
                outside |= (value < lowest) | (value > upper)
                result[band] = lanes.clip(value, lowest, upper)
            if exact and lanes.any(outside):
                for band in range(bands):
                    wide[band], result[band] = (
                        spectrum[band],
                        lanes.where(outside, spectrum[band], result[band]),
                    )
                wide_alpha = lanes.astype(alpha, np.float64)
                _find_amounts(wide, wide_alpha, space.analysis, space.widths, has_black, wide_amounts)
                wide_leading = wide_amounts[0], wide_amounts[1], wide_amounts[2]
                for band in range(bands):
                    work[CANDIDATES][band] = _candidate(
                        wide[band], wide_alpha, wide_shapes, band, wide_leading, wide_amounts
                    )
                mix_tile(space.analysis, wide, work[TARGETS])
                basis, wide_analysis, to_channels, widths = space
                failed = nearest_tile(
                    outside, upper, basis, wide_analysis, to_channels, widths, products, result, *work
                )
                unconverged += lanes.sum(failed)
        store(results, out, place)
    return int(unconverged)


def _metamers_on_cpu(
    spectra: np.ndarray,
    alpha: np.ndarray,
    upper: np.ndarray,
    *,
    space: Subspace,
    negatives: str,
    black: np.ndarray | None = None,
) -> tuple[np.ndarray, int]:
    if black is not None and black.ndim > 1:  # the loop keeps one black in its matrices
        bounds = (np.broadcast_to(each, (len(spectra), *each.shape[1:])) for each in (alpha, upper))
        parts = [
            _metamers_on_cpu(*image, space=space, negatives=negatives, black=own.ravel())
            for *image, own in zip(spectra, *bounds, black, strict=True)
        ]
        return np.stack([image for image, _ in parts]), sum(count for _, count in parts)
    tiling = tiled([spectra, alpha, upper])
    out = tiling.empty(spectra.shape[-1])
    lowest, exact = -np.inf if negatives == "keep" else 0.0, negatives == "project"
    columns = space.basis if black is None else np.column_stack([space.basis, black])
    shapes = np.zeros((len(columns), max(columns.shape[1], _IN_REGISTERS)))
    shapes[:, : columns.shape[1]] = columns
    matrices = space.analysis.astype(spectra.dtype), shapes.astype(spectra.dtype), shapes
    products = outer_products(space.basis, space.analysis)
    counts = tiling.run(_metamer_runs, out, lowest, exact, black is not None, *matrices, space, products)
    return tiling.unfold(out), sum(counts)


def _candidates(spectra: Array, alpha: Array, space: Subspace, black: Array | None) -> Array:
    """Return PS + α(S − PS) + ‖S‖·black, arranged so that α = 1 keeps S exactly."""
    synthesis, analysis = resident(space.basis.T, spectra), resident(space.analysis.T, spectra)
    candidates = alpha * spectra + ((1 - alpha) * (spectra @ analysis)) @ synthesis
    if black is None:
        return candidates
    weighted = spectra * resident(np.sqrt(space.widths), spectra)
    norms = array_namespace(spectra).linalg.vector_norm(weighted, axis=-1, keepdims=True)
    return candidates + norms * resident(black, spectra)


@accelerated(_metamers_on_cpu, cuda_loop("metamers", "metamers"))
def metamers(
    spectra: Array,
    alpha: Array,
    upper: Array,
    *,
    space: Subspace,
    negatives: str,
    black: Array | None = None,
) -> tuple[Array, Any]:
    """Return the metamers of (..., bands) spectra, and how many pixels stayed unchanged for want of a solution.

    `alpha` and `upper` broadcast to (..., 1). `black` is added in proportion to each pixel's norm; it is one spectrum,
    or (images, 1, 1, bands) for (images, y, x, bands) spectra. The count may be an array that is still on its GPU.
    """
    xp = array_namespace(spectra)
    dtype = spectra.dtype
    if negatives == "project":
        spectra, alpha, upper = (cast(array, xp.float64) for array in (without_negatives(spectra), alpha, upper))
    candidates = _candidates(spectra, alpha, space, black)
    if negatives == "keep":
        return candidates, 0
    if negatives == "clip":
        return xp.minimum(without_negatives(candidates), upper), 0

    outside = xp.any((candidates < 0) | (candidates > upper), axis=-1)
    upper = xp.broadcast_to(upper, (*spectra.shape[:-1], 1))
    results, failed = xp.asarray(detached(candidates), copy=True), xp.zeros_like(outside)
    originals, starts, bounds = (detached(array)[outside] for array in (spectra, candidates, upper))
    results[outside], failed[outside] = nearest(originals, starts, bounds, space)
    if needs_gradient(candidates) or needs_gradient(upper):
        # With the same bands at their bounds the solution is linear, and one Newton step from anywhere finds it.
        synthesis, analysis = resident(space.basis.T, spectra), resident(space.analysis.T, spectra)
        free = ((results > 0) & (results < upper)) | ~outside[..., None]
        start = xp.where(free, candidates, xp.where(results > 0, upper, 0.0))
        solution = start + xp.where(free, newton_step(free, (start - spectra) @ analysis, space) @ synthesis, 0.0)
        results = with_gradient_of(xp.where(failed[..., None], spectra, solution), results)
    return cast(results, dtype), xp.count_nonzero(failed)
