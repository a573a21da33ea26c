"""A short cut to `nearest` for three channels on the CPU, which settles nearly every pixel.

Any λ whose spectrum has the right camera values is the solution, however it was found. So a few whole Newton steps
are tried first, in the spectra's own type and with all sums in registers.
"""

from typing import Any

import numpy as np

from .._dispatch.simd import lanes
from .._dispatch.simd.compiled import helper
from .nearest import outer_products
from .subspace import Subspace

_MOST_STEPS = 6
_ROUND_OFF = 2.5  # the miss that counts as solved, in the type's eps and as a share of the camera values
_LEAST_DETERMINANT = 1e-3  # of the Hessian; below it, that miss could leave the spectrum far from the nearest


def short_cut_for(space: Subspace, real: np.dtype) -> tuple[np.ndarray, float]:
    """Return each band's Q, A and share of the Hessian, or no rows if the rank is not 3, and the tolerance."""
    table = np.column_stack([space.basis, space.analysis.T, outer_products(space.basis, space.analysis).T])
    rows, tolerance = len(table) if len(space.analysis) == 3 else 0, _ROUND_OFF * float(np.finfo(real).eps)
    return np.array(table[:rows], real, order="C"), max(tolerance, 1e-12)


@helper
def try_whole_steps(
    active: Any, upper: Any, spectrum: Any, candidate: Any, table: np.ndarray, tolerance: float, out: Any
) -> Any:
    """Put the solutions of a tile in `out`, and return which of the `active` pixels have none yet."""
    zero = t0 = t1 = t2 = l0 = l1 = l2 = lanes.zeros_like(upper)
    for band in range(spectrum.size):
        sample = spectrum[band]
        t0, t1, t2 = t0 + table[band, 3] * sample, t1 + table[band, 4] * sample, t2 + table[band, 5] * sample
    allowed, left = tolerance * (lanes.abs(t0) + lanes.abs(t1) + lanes.abs(t2)), active
    for _ in range(_MOST_STEPS + 1):
        g0 = g1 = g2 = h00 = h10 = h11 = h20 = h21 = h22 = zero
        for band in range(spectrum.size):
            shifted = candidate[band] + table[band, 0] * l0 + table[band, 1] * l1 + table[band, 2] * l2
            out[band] = inside = lanes.clip(shifted, 0, upper)
            g0, g1, g2 = g0 + table[band, 3] * inside, g1 + table[band, 4] * inside, g2 + table[band, 5] * inside
            free = inside == shifted
            h00, h10 = lanes.where(free, h00 + table[band, 6], h00), lanes.where(free, h10 + table[band, 7], h10)
            h11, h20 = lanes.where(free, h11 + table[band, 8], h11), lanes.where(free, h20 + table[band, 9], h20)
            h21, h22 = lanes.where(free, h21 + table[band, 10], h21), lanes.where(free, h22 + table[band, 11], h22)
        g0, g1, g2 = g0 - t0, g1 - t1, g2 - t2
        c00, c10, c20 = h11 * h22 - h21 * h21, h21 * h20 - h10 * h22, h10 * h21 - h11 * h20  # Cramer's rule
        c11, c21, c22 = h00 * h22 - h20 * h20, h10 * h20 - h00 * h21, h00 * h11 - h10 * h10
        determinant = h00 * c00 + h10 * c10 + h20 * c20
        is_sound, is_near = determinant > _LEAST_DETERMINANT, lanes.abs(g0) + lanes.abs(g1) + lanes.abs(g2) <= allowed
        left = active & lanes.logical_not(is_sound & is_near)
        going = left & is_sound
        if not lanes.any(going):
            break
        l0 = lanes.where(going, l0 - (c00 * g0 + c10 * g1 + c20 * g2) / determinant, l0)
        l1 = lanes.where(going, l1 - (c10 * g0 + c11 * g1 + c21 * g2) / determinant, l1)
        l2 = lanes.where(going, l2 - (c20 * g0 + c21 * g1 + c22 * g2) / determinant, l2)
    return left
