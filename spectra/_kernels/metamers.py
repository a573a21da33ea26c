"""Metamers of every pixel: clipped to bounds, or moved within them at no change of the camera values."""

from typing import Any

import numpy as np
from array_api_compat import array_namespace

from .._dispatch.arrays import Array, cast, detached, needs_gradient, with_gradient_of
from .._dispatch.drivers import accelerated
from .._dispatch.resident import resident
from . import cuda_loop
from .linear import without_negatives
from .metamer_loops import gradient_on_cpu, metamers_on_cpu
from .nearest import nearest, newton_step
from .subspace import Subspace


def _candidates(spectra: Array, alpha: Array, space: Subspace, black: Array | None) -> Array:
    """Return PS + α(S − PS) + ‖S‖·black, arranged so that α = 1 keeps S exactly."""
    synthesis, analysis = resident(space.basis.T, spectra), resident(space.analysis.T, spectra)
    candidates = alpha * spectra + ((1 - alpha) * (spectra @ analysis)) @ synthesis
    if black is None:
        return candidates
    weighted = spectra * resident(np.sqrt(space.widths), spectra)
    norms = array_namespace(spectra).linalg.vector_norm(weighted, axis=-1, keepdims=True)
    return candidates + norms * resident(black, spectra)


@accelerated(metamers_on_cpu, cuda_loop("metamers", "metamers"), spectra=gradient_on_cpu)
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
    or an array that broadcasts to the spectra. The count may be an array that is still on its GPU.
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
