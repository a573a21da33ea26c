"""The sums behind the scores."""

import functools
from typing import Any

import numpy as np
from array_api_compat import array_namespace

from ..._dispatch import cuda
from ..._dispatch.arrays import Array
from ..._dispatch.cuda import block, shared_memory, synchronise, thread
from ..._dispatch.simd.tiling import tiled
from .. import error_terms as errors
from ..error_terms import TOTALS, Rules

_ENOUGH_BLOCKS = 2048

_sample_terms, _pixel_terms = errors.sample_terms(cuda, cuda.helper), cuda.helper(errors.pixel_terms(cuda))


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
                absolute, relative, count, any_known = real(0), real(0), 0, False
                truth_energy, overlap, estimate_energy = np.float64(0), np.float64(0), np.float64(0)
                for at in range(me * step, me * step + bands):
                    terms = _sample_terms(truths[at], estimates[at], clip, raw, offset, floor)
                    known, difference, counted, ratio, tt, te, ee = terms
                    truths[at], estimates[at] = difference * difference, real(known)  # for the sums by band
                    absolute = absolute + cuda.abs(difference)
                    relative, count, any_known = relative + ratio, count + np.int32(counted), any_known | known
                    truth_energy, overlap, estimate_energy = truth_energy + tt, overlap + te, estimate_energy + ee
                angled, angle, cosine = _pixel_terms(truth_energy, overlap, estimate_energy, any_known, guard)
                totals[errors.ABSOLUTE * size + me] += absolute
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
    shares = min(cuda.tile_count(first, size), -(-_ENOUGH_BLOCKS // images))
    sums = xp.zeros((images * shares, width), dtype=xp.float64)
    kernel = _error_loop(real, bands, size, (cuda.has_bands_adjacent(first), cuda.has_bands_adjacent(second)))
    settings = rules.clip, rules.raw, real(rules.offset), real(rules.floor), np.float64(rules.guard)
    cuda.launch(kernel, len(sums), size, first, second, np.int32(shares), *settings, sums)
    return errors.with_bands_as_asked(xp, xp.sum(sums.reshape(*truth.shape[:-3], shares, width), axis=-2), rules)
