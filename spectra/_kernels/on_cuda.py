"""The kernels' loops for CUDA. They call the CPU's formulas, and return NotImplemented for too many bands."""

import functools
from typing import Any

import numpy as np
from array_api_compat import array_namespace

from .._dispatch import cuda
from .._dispatch.arrays import Array, beside, cast
from .._dispatch.cuda import block, shared_memory, synchronise, thread, threads
from .._dispatch.stacks import tiled
from . import errors
from .errors import TOTALS, Rules
from .linear import tile_formulas, without_negatives
from .metamers import candidates_of
from .nearest import CANDIDATES, TARGETS, outer_products, solver_formula, workspace_sizes
from .noise import noise_formula, stream_positions
from .subspace import Subspace

_BLOCK_SIZE = 128
_ENOUGH_BLOCKS = 2048
_PIXELS_SOLVED_AT_ONCE = 1 << 19

_mix_tile, _ = tile_formulas(cuda, cuda.helper)
_sample_terms, _pixel_terms = cuda.helper(errors.sample_terms(cuda)), cuda.helper(errors.pixel_terms(cuda))
_nearest_tile, _noisy = solver_formula(cuda, cuda.helper), noise_formula(cuda, cuda.helper)


def _bands_adjacent(stack: Array) -> bool:
    return abs(stack.strides[3]) < abs(stack.strides[2])


def _tiles_in_row(stack: Array, size: int) -> int:
    return -(-stack.shape[2] // size)


@functools.cache
def _error_loop(real: type, bands: int, size: int, layouts: tuple[bool, bool]) -> Any:
    step = bands | 1
    load_truth, load_estimate = (cuda.tile_mover(bands, size, layout, loading=True) for layout in layouts)

    def error_loop(truth, estimate, shares, clip, raw, offset, floor, guard, sums):  # type: ignore[no-untyped-def]
        """Each block sums one of an image's `shares`, into its own row of `sums`."""
        truths, estimates = shared_memory(real, size * step), shared_memory(real, size * step)
        totals = shared_memory(np.float64, size * TOTALS)
        me, image, row_of_sums = np.int32(thread.x), np.int32(block.x) // shares, sums[block.x]
        rows, columns = np.int32(truth.shape[1]), np.int32(truth.shape[2])
        parts = (columns + size - 1) // size
        for slot in range(TOTALS):
            totals[slot * size + me] = 0
        for tile in range(np.int32(block.x) % shares, rows * parts, shares):
            row, start = tile // parts, tile % parts * size
            pixels = min(size, columns - start)
            load_truth(truth[image, row], start, pixels, truths)
            load_estimate(estimate[image, row], start, pixels, estimates)
            synchronise()
            if me < pixels:
                relative, count, any_known = real(0), 0, False
                truth_energy, overlap, estimate_energy = np.float64(0), np.float64(0), np.float64(0)
                for at in range(me * step, me * step + bands):
                    terms = _sample_terms(truths[at], estimates[at], clip, raw, offset, floor)
                    known, square, counted, ratio, tt, te, ee = terms
                    truths[at], estimates[at] = square, real(known)  # for the sums by band
                    relative, count, any_known = relative + ratio, count + np.int32(counted), any_known | known
                    truth_energy, overlap, estimate_energy = truth_energy + tt, overlap + te, estimate_energy + ee
                angled, angle, cosine = _pixel_terms(truth_energy, overlap, estimate_energy, any_known, guard)
                totals[errors.RELATIVE * size + me] += relative
                totals[errors.RELATIVE_COUNT * size + me] += count
                totals[errors.ANGLE * size + me] += angle
                totals[errors.COSINE * size + me] += cosine
                totals[errors.ANGLE_COUNT * size + me] += angled
                totals[errors.TRUTH_ENERGY * size + me] += truth_energy
                totals[errors.OVERLAP * size + me] += overlap
                totals[errors.ESTIMATE_ENERGY * size + me] += estimate_energy
            synchronise()
            for band in range(me, bands, size):
                squares, samples = real(0), real(0)
                for pixel in range(pixels):
                    squares, samples = squares + truths[pixel * step + band], samples + estimates[pixel * step + band]
                row_of_sums[TOTALS + band] += squares
                row_of_sums[TOTALS + bands + band] += samples
            synchronise()
        if me < TOTALS:
            for pixel in range(size):
                row_of_sums[me] += totals[me * size + pixel]

    return cuda.loop(error_loop, narrow=True)


def error_sums(truth: Array, estimate: Array, *, rules: Rules) -> Array:
    """Do what `errors.error_sums` does, in one read of the cubes."""
    xp, bands, real = array_namespace(truth), truth.shape[-1], truth.dtype.type
    size = cuda.block_size_for(2 * (bands | 1) * truth.itemsize + 8 * TOTALS)
    if size is None:
        return NotImplemented
    first, second = tiled([truth, estimate], per_image=True).stacks
    images, width = len(first), TOTALS + 2 * bands
    shares = min(first.shape[1] * _tiles_in_row(first, size), -(-_ENOUGH_BLOCKS // images))
    sums = xp.zeros((images * shares, width), dtype=xp.float64)
    kernel = _error_loop(real, bands, size, (_bands_adjacent(first), _bands_adjacent(second)))
    settings = rules.clip, rules.raw, real(rules.offset), real(rules.floor), np.float64(rules.guard)
    cuda.launch(kernel, len(sums), size, first, second, np.int32(shares), *settings, sums)
    return sums.reshape(*truth.shape[:-3], shares, width).sum(axis=-2)


@functools.cache
def _metamer_loop(real: type, bands: int, rank: int, size: int, bands_adjacent: bool) -> Any:
    step, amounts_step = bands | 1, rank | 1
    load, store = (cuda.tile_mover(bands, size, bands_adjacent, loading) for loading in (True, False))

    def metamer_loop(spectra, alphas, uppers, analysis, basis, black, lowest, exact, out, outside):  # type: ignore[no-untyped-def]
        """Each block takes one tile: it clips the candidates, and marks the pixels where that changed them."""
        tile, all_amounts = shared_memory(real, size * step), shared_memory(real, size * amounts_step)
        me, rows, columns = np.int32(thread.x), np.int32(spectra.shape[1]), np.int32(spectra.shape[2])
        parts = (columns + size - 1) // size
        line, start = np.int32(block.x) // parts, np.int32(block.x) % parts * size
        image, row, pixels = line // rows, line % rows, min(size, columns - start)
        load(spectra[image, row], start, pixels, tile)
        synchronise()
        if me < pixels:
            spectrum, amounts, energy, clipped = tile + me * step, all_amounts + me * amounts_step, real(0), False
            alpha, upper = alphas[image, row, start + me, 0], uppers[image, row, start + me, 0]
            for band in range(bands):
                if exact and spectrum[band] < 0:
                    spectrum[band] = 0
                energy += spectrum[band] * spectrum[band]
            _mix_tile(analysis, spectrum, amounts)
            for band in range(bands):
                value = alpha * spectrum[band]
                for k in range(rank):
                    value += basis[band, k] * ((1 - alpha) * amounts[k])
                if black.size > 0:
                    value += cuda.sqrt(energy) * black[band]
                clipped |= (value < lowest) | (value > upper)
                spectrum[band] = cuda.clip(value, lowest, upper)
            outside[image, row, start + me, 0] = clipped
        synchronise()
        store(out[image, row], start, pixels, tile)

    return cuda.loop(metamer_loop, narrow=True)


def _solver_loop(upper, basis, analysis, to_channels, products, out, failed, a, b, c, d, e, f, g, h, i, j):  # type: ignore[no-untyped-def]
    """Each thread solves one pixel. The ten last arrays are the solver's workspace, a row for each pixel."""
    me = np.int64(block.x) * threads.x + thread.x
    if me < upper.size:
        failed[me] = _nearest_tile(
            True, upper[me], basis, analysis, to_channels, products, out[me],
            a[me], b[me], c[me], d[me], e[me], f[me], g[me], h[me], i[me], j[me],
        )  # fmt: skip


_solver = cuda.loop(_solver_loop, narrow=False)


def _solve(
    spectra: Array, alpha: Array, upper: Array, space: Subspace, black: np.ndarray | None
) -> tuple[Array, Array]:
    """Return the exact metamers of a list of pixels, and which of them did not converge."""
    xp, count = array_namespace(spectra), len(spectra)
    spectra, alpha, upper = (cast(array, xp.float64) for array in (without_negatives(spectra), alpha, upper))
    matrices = [beside(matrix, spectra) for matrix in (*space, outer_products(space.basis))]
    # Column-major, so that neighbouring threads use neighbouring addresses.
    sizes = workspace_sizes(len(space.basis), len(space.analysis), len(space.to_channels))
    work = [xp.zeros((size, count + 1), dtype=xp.float64).T for size in sizes]
    work[CANDIDATES][:count], work[TARGETS][:count] = candidates_of(spectra, alpha, space, black), spectra @ matrices[0]
    failed = xp.empty(count, dtype=xp.bool)
    cuda.launch(_solver, -(-count // _BLOCK_SIZE), _BLOCK_SIZE, upper[:, 0], *matrices, spectra, failed, *work)
    return spectra, failed


def metamers(
    spectra: Array, alpha: Array, upper: Array, *, space: Subspace, negatives: str, black: np.ndarray | None = None
) -> tuple[Array, int]:
    """Do what `metamers.metamers` does: one pass over all pixels, and the solver for those that need it."""
    xp, (bands, rank), real = array_namespace(spectra), space.basis.shape, spectra.dtype.type
    size = cuda.block_size_for(((bands | 1) + (rank | 1)) * spectra.itemsize)
    if size is None:
        return NotImplemented
    tiling = tiled([spectra, alpha, upper])
    stack, exact = tiling.stacks[0], negatives == "project"
    out, outside = tiling.empty(bands), tiling.empty(1, np.bool_)
    tables = (
        beside(table, spectra) for table in (space.analysis, space.basis, np.empty(0) if black is None else black)
    )
    kernel = _metamer_loop(real, bands, rank, size, _bands_adjacent(stack))
    blocks, lowest = (
        stack.shape[0] * stack.shape[1] * _tiles_in_row(stack, size),
        real(-np.inf if negatives == "keep" else 0),
    )
    cuda.launch(kernel, blocks, size, *tiling.stacks, *tables, lowest, exact, out, outside)
    unconverged = 0
    if exact:
        places = xp.nonzero(outside[..., 0])
        for first in range(0, len(places[0]), _PIXELS_SOLVED_AT_ONCE):
            some = tuple(index[first : first + _PIXELS_SOLVED_AT_ONCE] for index in places)
            originals, alphas, uppers = (stack[some] for stack in tiling.stacks)
            out[some], failed = _solve(originals, alphas, uppers, space, black)
            unconverged += int(xp.count_nonzero(failed))
    return tiling.unfold(out), unconverged


def _noise_loop(image, rows, columns, npe, read_noise, out):  # type: ignore[no-untyped-def]
    """Each thread takes one pixel."""
    me = np.int64(block.x) * threads.x + thread.x
    images, height, width, channels = image.shape
    if me < images * height * width:
        i, y, x = me // (height * width), me // width % height, me % width
        for channel in range(channels):
            state = rows[i, y, x, channel] + columns[i, y, x, 0]
            out[i, y, x, channel] = _noisy(image[i, y, x, channel], state, npe, read_noise)


_noise = cuda.loop(_noise_loop, narrow=False)


def add_noise(image: Array, *, key: int, origin: tuple[int, ...], npe: float, read_noise: float) -> Array:
    """Do what `noise.add_noise` does."""
    positions = (beside(part, image, np.int64) for part in stream_positions(key, image.shape, origin))
    tiling = tiled([image, *positions])
    out = tiling.empty(image.shape[-1])
    cuda.launch(_noise, -(-image[..., 0].size // _BLOCK_SIZE), _BLOCK_SIZE, *tiling.stacks, npe, read_noise, out)
    return tiling.unfold(out)
