"""The spectrum within [0, upper] that is nearest to a candidate and has given camera values.

It is clip(candidate + Qλ, 0, upper), for the λ that minimises the convex dual

    D(λ) = Σ w·x·(z − x/2) − λ·As,   where z = candidate + Qλ and x = clip(z, 0, upper).

Here w are the widths of the bands, and A = Qᵀ diag(w). The gradient is A(x − s) and the Hessian A diag(x = z) Q.
Newton's method finds λ in float64, halving each step until D falls. Both forms below take the same steps; one drops
pixels as they finish, the other masks them.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from array_api_compat import array_namespace

from .._dispatch.arrays import Array, Namespace
from .._dispatch.memo import by_content
from .._dispatch.resident import resident
from .._dispatch.simd import lanes
from .._dispatch.simd.compiled import helper
from .._dispatch.simd.tiles import new_tile
from .linear import tile_formulas
from .subspace import Subspace

CANDIDATES, TARGETS = 0, 3
"""The places in a workspace of the tiles that the solver's caller fills."""

_TOLERANCE = 1e-9  # of the camera values' norm
_PATIENCE, _LATE_TOLERANCE = 30, 1e-6  # spectra at a corner of the feasible set approach it only slowly
_DAMPING = 1e-12
_MOST_STEPS = 400
_SHORTEST_STEP = 2.0**-70


def _allowed(xp: Namespace) -> Callable[..., Any]:
    """Return the formula for the squared miss that counts as solved, from the camera values' squared norm."""

    def allowed(energy: Any, steps: Any) -> Any:
        return xp.where(steps < _PATIENCE, _TOLERANCE**2 * energy, _LATE_TOLERANCE**2 * energy)

    return allowed


@by_content
def outer_products(basis: np.ndarray, analysis: np.ndarray) -> np.ndarray:
    """Return each band's share of the Hessian, as (entries of the lower triangle by rows, bands)."""
    rows, columns = np.tril_indices(basis.shape[1])
    return np.array(analysis[rows] * basis.T[columns], order="C")


def newton_step(free: Array, gradient: Array, space: Subspace) -> Array:
    """Return −H⁻¹g for float64 arrays, where `free` marks the bands that are not at a bound."""
    xp = array_namespace(gradient)
    bands, rank = space.basis.shape
    products = resident((space.analysis.T[:, :, None] * space.basis[:, None, :]).reshape(bands, -1), gradient)
    hessian = xp.reshape(xp.astype(free, xp.float64) @ products, (*free.shape[:-1], rank, rank))
    return -xp.linalg.solve(hessian + resident(_DAMPING * np.eye(rank), gradient), gradient[..., None])[..., 0]


def nearest(spectra: Array, candidates: Array, upper: Array, space: Subspace) -> tuple[Array, Array]:
    """Solve for (pixels, bands) float64 arrays. Return the results and which of them did not converge."""
    xp = array_namespace(spectra)
    synthesis, analysis, to_channels, widths = (resident(matrix.T, spectra) for matrix in space)

    def dot(left: Array, right: Array) -> Array:
        return xp.sum(left * right, axis=-1, keepdims=True)

    targets = spectra @ analysis
    energy = dot(targets @ to_channels, targets @ to_channels)
    multipliers, direction, zeros = xp.zeros_like(targets), xp.zeros_like(targets), xp.zeros_like(energy)
    dual, length, steps = zeros + xp.inf, zeros + 1, zeros
    results, failed = xp.asarray(spectra, copy=True), zeros[:, 0] == 0
    active = xp.ones_like(failed)
    while targets.shape[0]:
        trial = multipliers + length * direction
        shifted = candidates + trial @ synthesis
        clipped = xp.where(shifted < 0, 0.0, xp.minimum(shifted, upper))
        gradient = clipped @ analysis - targets
        value = dot(widths * clipped, shifted - clipped / 2) - dot(trial, targets)
        solved = (dot(gradient @ to_channels, gradient @ to_channels) <= _allowed(xp)(energy, steps))[:, 0]
        # A slope that is still downhill proves a fall which round-off may hide.
        fell = (value < dual) | (dot(gradient, direction) < 0)
        multipliers, dual = xp.where(fell, trial, multipliers), xp.where(fell, value, dual)
        direction = xp.where(fell, newton_step(clipped == shifted, gradient, space), direction)
        length, steps = xp.where(fell, 1.0, length / 2), xp.where(fell, steps + 1, steps)

        finished = xp.zeros_like(active)
        finished[active] = solved
        results[finished], failed = clipped[solved], failed & ~finished
        going = ~solved & ((steps <= _MOST_STEPS) & (length >= _SHORTEST_STEP))[:, 0]
        active[xp.asarray(active, copy=True)] = going
        state = candidates, upper, targets, energy, multipliers, direction, dual, length, steps
        candidates, upper, targets, energy, multipliers, direction, dual, length, steps = (a[going] for a in state)
    return results, failed


def workspace_sizes(bands: int, rank: int, channels: int) -> tuple[int, ...]:
    """Return the sizes of the float64 tiles that `nearest_tile` works in."""
    return bands, bands, bands, rank, rank, rank, rank, rank, channels, rank * (rank + 1) // 2


_workspace_sizes = helper(workspace_sizes)


@functools.partial(helper, allocates=True)
def new_workspace(bands: int, rank: int, channels: int) -> Any:
    """Allocate the solver's tiles on the CPU."""
    sizes, real = _workspace_sizes(bands, rank, channels), np.float64
    by_band = new_tile(sizes[0], real), new_tile(sizes[1], real), new_tile(sizes[2], real)
    by_rank = new_tile(sizes[3], real), new_tile(sizes[4], real), new_tile(sizes[5], real), new_tile(sizes[6], real)
    return *by_band, *by_rank, new_tile(sizes[7], real), new_tile(sizes[8], real), new_tile(sizes[9], real)


def cholesky_formula(xp: Namespace, vectorize: Callable[..., Any]) -> Any:
    """Return the linear solver of compiled loops, which `vectorize` compiles."""

    @vectorize
    def solve_in_place(matrix: Any, vector: Any) -> None:
        """Solve (matrix + damping) x = vector by Cholesky's method. The factor's diagonal is kept inverted."""
        for row in range(vector.size):
            here = row * (row + 1) // 2
            pivot, forward = matrix[here + row] + _DAMPING, vector[row]
            for column in range(row):
                above = column * (column + 1) // 2
                entry = matrix[here + column]
                for k in range(column):
                    entry -= matrix[here + k] * matrix[above + k]
                entry *= matrix[above + column]
                matrix[here + column] = entry
                pivot -= entry * entry
                forward -= entry * vector[column]
            matrix[here + row] = 1 / xp.sqrt(xp.where(pivot > _DAMPING, pivot, _DAMPING))
            vector[row] = forward * matrix[here + row]
        for row in range(vector.size - 1, -1, -1):
            here = row * (row + 1) // 2
            vector[row] *= matrix[here + row]
            for column in range(row):
                vector[column] -= matrix[here + column] * vector[row]

    return solve_in_place


def solver_formula(xp: Namespace, vectorize: Callable[..., Any]) -> Any:
    """Return the solver of compiled loops, which `vectorize` compiles."""
    (mix_tile, tile_dot), allowed = tile_formulas(xp, vectorize), vectorize(_allowed(xp))
    solve_in_place = cholesky_formula(xp, vectorize)

    @vectorize
    def nearest_tile(
        active: Any, upper: Any, basis: Any, analysis: Any, to_channels: Any, widths: Any, products: Any, out: Any,
        candidates: Any, clipped: Any, free: Any, targets: Any, multipliers: Any, direction: Any, trial: Any,
        gradient: Any, channels: Any, hessian: Any,
    ) -> Any:  # fmt: skip
        """Solve the `active` pixels into `out`, with a workspace of ten tiles. Return which did not converge."""
        mix_tile(to_channels, targets, channels)
        energy = tile_dot(channels, channels)
        zeros = xp.zeros_like(energy)
        dual, length, steps, failed = zeros + xp.inf, zeros + 1, zeros, active
        for k in range(targets.size):
            multipliers[k], direction[k] = zeros, zeros
        while True:
            for k in range(targets.size):
                trial[k] = multipliers[k] + length * direction[k]
            mix_tile(basis, trial, clipped)
            value = 0 - tile_dot(trial, targets)
            for band in range(clipped.size):
                shifted = candidates[band] + clipped[band]
                inside = xp.clip(shifted, 0, upper)
                clipped[band], free[band] = inside, xp.where(inside == shifted, 1.0, 0.0)
                value += widths[band] * inside * (shifted - 0.5 * inside)
            mix_tile(analysis, clipped, gradient)
            for k in range(targets.size):
                gradient[k] -= targets[k]
            mix_tile(to_channels, gradient, channels)
            solved = active & (tile_dot(channels, channels) <= allowed(energy, steps))
            if xp.any(solved):
                for band in range(clipped.size):
                    out[band] = xp.where(solved, clipped[band], out[band])
            fell = (value < dual) | (tile_dot(gradient, direction) < 0)
            dual, length = xp.where(fell, value, dual), xp.where(fell, 1.0, 0.5 * length)
            steps, failed = steps + fell, failed ^ solved
            active = (active ^ solved) & (steps <= _MOST_STEPS) & (length >= _SHORTEST_STEP)
            if not xp.any(active):
                return failed
            if xp.any(active & fell):
                mix_tile(products, free, hessian)
                solve_in_place(hessian, gradient)
                for k in range(targets.size):
                    multipliers[k] = xp.where(fell, trial[k], multipliers[k])
                    direction[k] = xp.where(fell, 0 - gradient[k], direction[k])

    return nearest_tile


nearest_tile, solve_tile = solver_formula(lanes, helper), cholesky_formula(lanes, helper)
