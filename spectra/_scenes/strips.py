"""Sums over a scene's pixels in float64, a strip of rows at a time."""

import functools
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from .._dispatch.threads import in_spans

_NUMBERS_AT_ONCE = 1 << 17
_STRIPS_PER_SPAN = 4
_PIXELS_PER_PIECE = 128
_WIDEST_ON_OUR_THREADS = 48  # BLAS shares out wider products well


def _as_pixels(strip: np.ndarray) -> np.ndarray:
    """Return a float64 (pixels, bands) copy. Bands that lay in planes stay so, since transposing is slow."""
    if abs(strip.strides[-1]) > abs(strip.strides[-2]):
        return np.moveaxis(strip, -1, 0).astype(float, order="C").reshape(strip.shape[-1], -1).T
    return strip.astype(float, order="C").reshape(-1, strip.shape[-1])


def strip_sums(work: Callable[..., Sequence[Any]], *arrays: np.ndarray, width: int = 0) -> list[Any]:
    """Return the sums of what `work` gives for all strips of some (y, x, bands) arrays, using all cores.

    It gets float64 (pixels, bands) copies of a few rows, where the first array has no mask. They stay in the cache,
    even if it makes `width` numbers of each pixel. The order of adding does not depend on the number of cores.
    """
    (rows, columns), width = arrays[0].shape[:2], max(width, *(array.shape[-1] for array in arrays))
    height = max(1, _NUMBERS_AT_ONCE // (columns * width))

    def of_strip(top: int) -> Sequence[Any]:
        strips = [_as_pixels(array[top : top + height]) for array in arrays]
        if not (known := np.isfinite(strips[0])).all():
            strips = [strip[known.all(axis=1)] for strip in strips]
        return work(*strips)

    def of_span(first: int, last: int) -> list[Any]:
        return _added(map(of_strip, range(first, last, height)))

    return _added(in_spans(of_span, rows, height * _STRIPS_PER_SPAN if width <= _WIDEST_ON_OUR_THREADS else rows))


def products(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Return ``left.T @ right`` for a strip, in pieces too small for BLAS to start threads that spin against ours."""
    if max(left.shape[1], right.shape[1]) > _WIDEST_ON_OUR_THREADS:
        return left.T @ right
    cut = len(left) // _PIXELS_PER_PIECE * _PIXELS_PER_PIECE
    lefts, rights = (array[:cut].reshape(-1, _PIXELS_PER_PIECE, array.shape[1]) for array in (left, right))
    return (lefts.mT @ rights).sum(axis=0) + left[cut:].T @ right[cut:]


def _added(parts: Iterable[Sequence[Any]]) -> list[Any]:
    return list(functools.reduce(lambda total, part: [*map(operator.add, total, part)], parts))
