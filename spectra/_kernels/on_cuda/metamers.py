"""Metamers: one pass over all pixels, which lists those that leave their bounds, and the solver for that list."""

import functools
import itertools
from typing import Any

import numpy as np
from array_api_compat import array_namespace

from ..._dispatch import cuda
from ..._dispatch.arrays import Array, cast
from ..._dispatch.cuda import atomic_add, block, blocks, shared_memory, synchronise, thread, threads
from ..._dispatch.resident import resident
from ..._dispatch.simd.tiling import Tiling, tiled
from ..linear import tile_formulas
from ..nearest import outer_products, solver_formula, workspace_sizes
from ..subspace import Subspace

_BLOCK_SIZE = 128
_SOLVING_BLOCKS = 512
_LISTED, _FAILED = range(2)  # the two counts of pixels

_mix_tile, _ = tile_formulas(cuda, cuda.helper)
_nearest_tile = solver_formula(cuda, cuda.helper)


@functools.cache
def _candidate_maker(bands: int, rank: int, has_black: bool) -> Any:
    def to_candidate(spectrum, alpha, black, basis, analysis, widths, amounts):  # type: ignore[no-untyped-def]
        """Replace a spectrum by its candidate, and leave its coordinates in `amounts`."""
        _mix_tile(analysis, spectrum, amounts)
        energy = cuda.zeros_like(spectrum[0])
        if has_black:
            for band in range(bands):
                energy += widths[band] * spectrum[band] * spectrum[band]
        for band in range(bands):
            value = alpha * spectrum[band]
            for k in range(rank):
                value += basis[band, k] * ((1 - alpha) * amounts[k])
            if has_black:
                value += cuda.sqrt(energy) * black[band]
            spectrum[band] = value

    return cuda.helper(to_candidate)


@functools.cache
def _metamer_loop(real: type, bands: int, rank: int, has_black: bool, size: int, bands_adjacent: bool) -> Any:
    step, amounts_step, to_candidate = bands | 1, rank | 1, _candidate_maker(bands, rank, has_black)
    load, store = (cuda.tile_mover(bands, size, bands_adjacent, loading) for loading in (True, False))

    def metamer_loop(spectra, alphas, uppers, blacks, basis, analysis, widths, lowest, out, listed, counts):  # type: ignore[no-untyped-def]
        """Each block clips the candidates of one tile. Unless `listed` is empty, changed pixels enter it."""
        tile, amounts = shared_memory(real, size * step), shared_memory(real, size * amounts_step)
        me, rows, columns = np.int32(thread.x), np.int32(spectra.shape[1]), np.int32(spectra.shape[2])
        parts = (columns + size - 1) // size
        line, start = np.int32(block.x) // parts, np.int32(block.x) % parts * size
        image, row, pixels = line // rows, line % rows, min(size, columns - start)
        load(spectra[image, row], start, pixels, tile)
        synchronise()
        if me < pixels:
            spectrum, column, exact, clipped = tile + me * step, start + me, listed.size > 0, False
            alpha, upper = alphas[image, row, column, 0], uppers[image, row, column, 0]
            for band in range(bands):
                if exact and spectrum[band] < 0:
                    spectrum[band] = 0
            to_candidate(
                spectrum, alpha, blacks[image, row, column], basis, analysis, widths, amounts + me * amounts_step
            )
            for band in range(bands):
                clipped |= (spectrum[band] < lowest) | (spectrum[band] > upper)
                spectrum[band] = cuda.clip(spectrum[band], lowest, upper)
            if exact and clipped:
                listed[atomic_add(counts, _LISTED, 1)] = line * columns + column
        synchronise()
        store(out[image, row], start, pixels, tile)

    return cuda.loop(metamer_loop, narrow=True)


@functools.cache
def _solver_loop(bands: int, rank: int, has_black: bool) -> Any:
    to_candidate = _candidate_maker(bands, rank, has_black)

    def solver_loop(  # type: ignore[no-untyped-def]
        spectra, alphas, uppers, blacks, basis, analysis, to_channels, widths, products, out, listed, counts,
        results, candidates, b, c, targets, e, f, g, h, i, j,
    ):  # fmt: skip
        """The threads share the listed pixels. From `results` on, the arrays are workspace, a row for each thread."""
        me, rows, columns = np.int64(block.x) * threads.x + thread.x, spectra.shape[1], spectra.shape[2]
        result, candidate = results[me], candidates[me]
        for entry in range(me, np.int64(counts[_LISTED]), np.int64(blocks.x) * threads.x):
            pixel = np.int64(listed[entry])
            image, row, column = pixel // (rows * columns), pixel // columns % rows, pixel % columns
            alpha, upper = np.float64(alphas[image, row, column, 0]), np.float64(uppers[image, row, column, 0])
            for band in range(bands):
                result[band] = cuda.clip(np.float64(spectra[image, row, column, band]), 0.0, cuda.inf)
                candidate[band] = result[band]
            to_candidate(candidate, alpha, blacks[image, row, column], basis, analysis, widths, targets[me])
            if _nearest_tile(
                True, upper, basis, analysis, to_channels, widths, products, result,
                candidate, b[me], c[me], targets[me], e[me], f[me], g[me], h[me], i[me], j[me],
            ):  # fmt: skip
                atomic_add(counts, _FAILED, np.int32(1))
            for band in range(bands):
                out[image, row, column, band] = result[band]

    return cuda.loop(solver_loop, narrow=False)


def _solve(tiling: Tiling, space: Subspace, has_black: bool, out: Array, listed: Array, counts: Array) -> None:
    """Start enough threads for any number of listed pixels, which only the device knows."""
    bands, rank = space.basis.shape
    block_count = min(-(-listed.size // _BLOCK_SIZE), _SOLVING_BLOCKS)
    ends = list(itertools.accumulate([0, bands, *workspace_sizes(bands, rank, len(space.to_channels))]))
    # Column-major, so that neighbouring threads use neighbouring addresses.
    memory = np.empty_like(listed, np.float64, shape=(ends[-1], block_count * _BLOCK_SIZE), order="C")
    work = [memory[first:last].T for first, last in itertools.pairwise(ends)]
    tables = [resident(table, memory) for table in (*space, outer_products(space.basis, space.analysis))]
    kernel = _solver_loop(bands, rank, has_black)
    cuda.launch(kernel, block_count, _BLOCK_SIZE, *tiling.stacks, *tables, out, listed, counts, *work)


def metamers(
    spectra: Array, alpha: Array, upper: Array, *, space: Subspace, negatives: str, black: Array | None = None
) -> tuple[Array, Any]:
    """Do what `metamers.metamers` does."""
    xp, (bands, rank), real = array_namespace(spectra), space.basis.shape, spectra.dtype.type
    size = cuda.block_size_for(((bands | 1) + (rank | 1)) * spectra.itemsize)
    if size is None:
        return NotImplemented
    exact, has_black = negatives == "project", black is not None
    if black is None or isinstance(black, np.ndarray):
        black = resident(np.zeros(1) if black is None else black, spectra)
    tiling = tiled([spectra, alpha, upper, cast(black, spectra.dtype)])
    stack, out = tiling.stacks[0], tiling.empty(bands)
    listed = np.empty_like(spectra, np.int32, shape=(spectra.size // bands * exact,))
    counts = xp.zeros(2, dtype=xp.int32) if exact else listed
    tables = [resident(table, spectra) for table in (space.basis, space.analysis, space.widths)]
    kernel = _metamer_loop(real, bands, rank, has_black, size, cuda.has_bands_adjacent(stack))
    block_count, lowest = len(stack) * cuda.tile_count(stack, size), real(-np.inf if negatives == "keep" else 0)
    cuda.launch(kernel, block_count, size, *tiling.stacks, *tables, lowest, out, listed, counts)
    if exact:
        _solve(tiling, space, has_black, out, listed, counts)
    return tiling.unfold(out), counts[_FAILED] if exact else 0
