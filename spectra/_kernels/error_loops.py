"""The CPU's loops for the sums behind the scores and the losses."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from .._dispatch.simd import lanes
from .._dispatch.simd.compiled import helper, loop
from .._dispatch.simd.lanes import WIDTH
from .._dispatch.simd.memory import read
from .._dispatch.simd.tiles import (
    load,
    locate,
    new_run,
    new_tile,
    nth,
    prefetch_band,
    read_ahead,
    source_in,
    store_planes,
    tiles_in,
)
from .._dispatch.simd.tiling import Tiling, tiled
from .._dispatch.threads import in_spans
from .error_terms import (
    ABSOLUTE,
    ANGLE,
    ANGLE_COUNT,
    COSINE,
    ESTIMATE_ENERGY,
    OVERLAP,
    RELATIVE,
    RELATIVE_COUNT,
    TOTALS,
    TRUTH_ENERGY,
    Rules,
    pixel_terms,
    sample_terms,
    sum_count,
    with_bands_as_asked,
)

_USUAL, PRODUCTS = Rules(absolute=False), Rules(squares=False, absolute=False, relative=False)
PIECE, _PIECES_PER_SPAN = 2048, 256  # a piece of a line is summed in the cubes' own type
_RUNS_PER_SUM = 4  # so few numbers add up in float32 without loss
_MANY_SPECTRA = 1024  # fewer are not worth compiling a loop for


tile_terms = sample_terms(lanes, helper)
_pixel_terms = helper(pixel_terms(lanes))


@helper
def _add_samples(truth: Any, estimate: Any, rules: Rules, ahead: Any, squares: Any, counts: Any, pixel: Any) -> bool:
    """Add a tile to the sums by band, and put its sums over the bands in `pixel`. Tell whether nothing is masked."""
    absolute = relative = relative_count = lanes.zeros_like(truth[0])
    truth_energy = overlap = estimate_energy = lanes.astype(0, lanes.float64)
    unknown = relative  # NaN where any truth is; a sum is quicker to carry along than a mask
    for band in range(truth.size):
        prefetch_band(ahead[0], band)
        prefetch_band(ahead[1], band)
        terms = tile_terms(truth[band], estimate[band], rules.clip, rules.raw, rules.offset, rules.floor)
        _, difference, counted, ratio, tt, te, ee = terms
        if rules.squares:
            squares[band] += difference * difference
        if rules.absolute:
            absolute += lanes.abs(difference)
        if rules.relative:
            relative, relative_count = relative + ratio, lanes.where(counted, relative_count + 1, relative_count)
        if rules.products:
            truth_energy, overlap, estimate_energy = truth_energy + tt, overlap + te, estimate_energy + ee
        unknown += truth[band]
    pixel[ABSOLUTE], pixel[RELATIVE], pixel[RELATIVE_COUNT], pixel[ANGLE_COUNT] = absolute, relative, relative_count, 1
    pixel[TRUTH_ENERGY], pixel[OVERLAP], pixel[ESTIMATE_ENERGY] = truth_energy, overlap, estimate_energy
    if not lanes.any(unknown != unknown):
        return True
    pixel[ANGLE_COUNT] = 0
    for band in range(truth.size):
        counts[band] += truth[band] == truth[band]
        pixel[ANGLE_COUNT] += truth[band] == truth[band]
    return False


@helper
def _add_angles(pixel: Any, rules: Rules) -> None:
    if rules.angles:
        pixel[ANGLE_COUNT], pixel[ANGLE], pixel[COSINE] = _pixel_terms(
            pixel[TRUTH_ENERGY], pixel[OVERLAP], pixel[ESTIMATE_ENERGY], pixel[ANGLE_COUNT] > 0, rules.guard
        )


@functools.cache
def _summing_loop(constant: Rules, is_constant: bool) -> Callable[..., None]:
    """Return the loop over tiles. With rules that are constant, the compiler leaves out all other terms."""

    @loop
    def sum_runs(
        first: int,
        last: int,
        truth: np.ndarray,
        estimate: np.ndarray,
        rules: Rules,
        angles: np.ndarray,
        sums: np.ndarray,
    ) -> None:
        bands, real, first_image, whole_tiles = truth.shape[3], truth.dtype, locate(truth, first)[0], 0
        truth_run, estimate_run = new_run(bands, real), new_run(bands, real)
        squares, counts = new_tile(bands, real), new_tile(bands, real)
        pixels, totals = new_run(TOTALS, np.float64), new_tile(TOTALS, np.float64)
        kept = new_run(2, np.float64)
        terms = constant if is_constant else rules
        for index in range(first, last):
            place = locate(truth, index)
            truths, estimates = source_in(truth, place, truth_run), source_in(estimate, place, estimate_run)
            tiles = tiles_in(truth, place)
            for tile in range(tiles):
                ahead = read_ahead(truth, place, tile), read_ahead(estimate, place, tile)
                pair = nth(truths, tile), nth(estimates, tile)
                whole_tiles += _add_samples(pair[0], pair[1], terms, ahead, squares, counts, nth(pixels, tile))
            # A loop of its own, so that the roots and divisions of several tiles overlap.
            for tile in range(tiles if rules.absolute or rules.relative or rules.products else 0):
                pixel = nth(pixels, tile)
                _add_angles(pixel, rules)
                for slot in range(TOTALS):
                    totals[slot] += pixel[slot]
            if angles.size:
                for tile in range(tiles):
                    pixel, own = nth(pixels, tile), nth(kept, tile)
                    own[0], own[1] = lanes.sqrt(pixel[TRUTH_ENERGY]), pixel[ANGLE]
                store_planes(kept, angles, place)
            if (index + 1) % _RUNS_PER_SUM == 0 or index + 1 == last or locate(truth, index + 1)[0] != place[0]:
                row = place[0] - first_image
                for slot in range(TOTALS):
                    sums[row, slot] += lanes.sum(totals[slot])
                    totals[slot] = 0
                for band in range(bands):
                    sums[row, TOTALS + band] += lanes.sum(squares[band])
                    sums[row, TOTALS + bands + band] += lanes.sum(counts[band] + whole_tiles)
                    squares[band] = counts[band] = 0
                whole_tiles = 0

    return sum_runs


@loop
def _spectrum_runs(
    first: int, last: int, truth: np.ndarray, estimate: np.ndarray, out: np.ndarray, rules: Rules
) -> None:
    """Sum images of one pixel, 16 of them at a time. `out` may have room for one band only."""
    bands, real, kept = truth.shape[3], truth.dtype, (out.shape[3] - TOTALS) // 2
    truths, estimates, results = new_run(bands, real), new_run(bands, real), new_run(out.shape[3], np.float64)
    squares, counts = new_tile(bands, real), new_tile(bands, real)
    for index in range(first, last):
        place = locate(truth, index)
        load(truth, place, truths)
        for tile in range(load(estimate, place, estimates)):
            sums, ahead = nth(results, tile), (read_ahead(truth, place, tile), read_ahead(estimate, place, tile))
            for slot in range(sums.size):
                sums[slot] = 0
            is_whole = _add_samples(nth(truths, tile), nth(estimates, tile), rules, ahead, squares, counts, sums)
            _add_angles(sums, rules)
            for band in range(bands):
                sums[TOTALS + min(band, kept - 1)] += squares[band]
                sums[TOTALS + kept + min(band, kept - 1)] += counts[band] + is_whole
                squares[band] = counts[band] = 0
        store_planes(results, out, place)


def as_lines(truth: np.ndarray, estimate: np.ndarray, rules: Rules) -> tuple[list[np.ndarray], list[int]] | None:
    """View the cubes as (image, band or 1, 1, samples) in the order of memory, and return that order of axes too.

    Terms that need no whole spectrum are quickest in that order. Return None if there are others, or no such view.
    """
    order = [*range(truth.ndim - 3), *sorted(range(-3, 0), key=lambda axis: -truth.strides[axis])]
    parts = truth.shape[-1] if rules.by_band else 1
    length = math.prod(truth.shape[-3:]) // parts
    if rules.clip or rules.products or length < PIECE or length % WIDTH or (parts > 1 and order[-3] != -1):
        return None
    try:
        lines = [cube.transpose(order).reshape((-1, parts, 1, length), copy=False) for cube in (truth, estimate)]
    except ValueError:
        return None
    return (lines, order) if all(each.strides[-1] == each.itemsize for each in lines) else None


def for_pieces(kernel: Callable[..., None], lines: list[np.ndarray], *arguments: Any) -> None:
    """Call ``kernel(first_piece, last_piece, *lines, *arguments)`` on all cores."""
    images, parts, _, length = lines[0].shape
    count = images * parts * -(-length // PIECE)
    in_spans(lambda first, last: kernel(first, last, *lines, *arguments), count, _PIECES_PER_SPAN)


@helper
def locate_piece(lines: np.ndarray, index: int) -> tuple[int, int, int, int]:
    """Return the image and part of a piece of a line, and the addresses at which it begins and ends."""
    line, piece = divmod(index, (lines.shape[3] + PIECE - 1) // PIECE)
    image, part = divmod(line, lines.shape[1])
    start = np.intp(lines.ctypes.data) + image * lines.strides[0] + part * lines.strides[1]
    begin, end = piece * PIECE, min((piece + 1) * PIECE, lines.shape[3])
    return image, part, start + begin * lines.itemsize, start + end * lines.itemsize


@loop
def _sum_pieces(first: int, last: int, truth: np.ndarray, estimate: np.ndarray, rules: Rules, sums: np.ndarray) -> None:
    for index in range(first, last):
        _, _, begin, end = locate_piece(truth, index)
        apart = locate_piece(estimate, index)[2] - begin
        absolute = relative = relative_count = squares = count = lanes.zeros_like(read(truth, begin))
        for at in range(begin, end, WIDTH * truth.itemsize):
            pair = read(truth, at), read(estimate, at + apart)
            terms = tile_terms(pair[0], pair[1], False, rules.raw, rules.offset, rules.floor)
            known, difference, counted, ratio = terms[:4]
            absolute, squares, count = (
                absolute + lanes.abs(difference),
                squares + difference * difference,
                count + known,
            )
            if rules.relative:
                relative, relative_count = relative + ratio, relative_count + counted
        for slot, total in enumerate((absolute, relative, relative_count, squares, count)):
            sums[index, slot] = lanes.sum(total)


def _sum_lines(lines: list[np.ndarray], rules: Rules) -> np.ndarray:
    images, parts, _, length = lines[0].shape
    pieces, sums = np.empty((images, parts, -(-length // PIECE), 5)), np.zeros((images, TOTALS + 2 * parts))
    for_pieces(_sum_pieces, lines, rules, pieces.reshape(-1, 5))
    sums[:, [ABSOLUTE, RELATIVE, RELATIVE_COUNT]] = pieces[..., :3].sum(axis=(1, 2))
    sums[:, TOTALS:] = pieces[..., 3:].sum(axis=2).mT.reshape(images, -1)
    return sums


def _sum_tiles(tiling: Tiling, rules: Rules, angles: np.ndarray) -> np.ndarray:
    """Return the sums, and put each pixel's norm and angle in the stack `angles`, unless that is empty."""
    terms = rules._replace(angles=True, by_band=True)
    sum_runs = _summing_loop(terms, True) if terms in (_USUAL, PRODUCTS) else _summing_loop(_USUAL, False)
    sums = tiling.sum_per_image(sum_runs, TOTALS + 2 * tiling.stacks[0].shape[-1], rules, angles)
    return with_bands_as_asked(np, sums, rules)


def sums_and_angles_on_cpu(truth: np.ndarray, estimate: np.ndarray, *, rules: Rules) -> tuple[np.ndarray, np.ndarray]:
    """Do what `pixel_angles.sums_and_angles` does, for NumPy arrays and in one pass."""
    tiling = tiled([truth, estimate], per_image=True)
    return _sum_tiles(tiling, rules, angles := tiling.empty_planes(2, np.float64)), tiling.unfold(angles)


def are_many_spectra(cubes: Any) -> bool:
    """Tell whether cubes have one pixel each, and are enough to be worth a loop of their own."""
    return tuple(cubes.shape[-3:-1]) == (1, 1) and math.prod(cubes.shape[:-1]) >= _MANY_SPECTRA


def sums_on_cpu(truth: np.ndarray, estimate: np.ndarray, *, rules: Rules) -> np.ndarray:
    """Do what `errors.error_sums` does, for NumPy arrays."""
    if found := as_lines(truth, estimate, rules):
        return _sum_lines(found[0], rules).reshape(*truth.shape[:-3], -1)
    if are_many_spectra(truth):
        tiling = tiled([truth[..., 0, 0, :], estimate[..., 0, 0, :]])
        out = tiling.empty_planes(sum_count(truth.shape[-1], rules), np.float64)
        tiling.run(_spectrum_runs, out, rules, effort=2)
        return tiling.unfold(out)
    return _sum_tiles(tiled([truth, estimate], per_image=True), rules, np.empty((0, 0, 0, 2)))
