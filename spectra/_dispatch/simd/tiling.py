"""The CPU driver's Python side: arrays of any layout become stacks, whose runs are shared among threads.

A *stack* is a view (image, row, column, band) with any strides. A *tile* is 16 neighbouring pixels of a row,
and a *run* is the few tiles that are moved together.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..scratch import empty_like, temporary
from ..threads import in_spans
from .lanes import WIDTH
from .tiles import RUN

_SAMPLES_PER_SPAN = 1 << 20


@dataclass(frozen=True)
class Tiling:
    """Arrays with the same pixels, seen as stacks."""

    stacks: list[np.ndarray]
    pixel_shape: tuple[int, ...]
    order: list[int]

    @property
    def count(self) -> int:
        """The number of runs."""
        images, rows, columns, _ = self.stacks[0].shape
        return images * rows * -(-columns // (RUN * WIDTH))

    def empty(self, bands: int, dtype: Any = None) -> np.ndarray:
        """Return a new stack, laid out in memory as the first one is."""
        first = self.stacks[0]
        shape = (*first.shape[:3], bands)
        # Planes are written in place, which is slow where lanes straddle cache lines.
        has_planes = first.strides[2] == first.itemsize and math.prod(shape) >= _SAMPLES_PER_SPAN
        return empty_like(first, dtype, shape=shape, is_aligned=has_planes and isinstance(first, np.ndarray))

    def empty_planes(self, bands: int, dtype: Any) -> np.ndarray:
        """Return a new stack whose bands lie apart, and so are quick to take one at a time."""
        return np.moveaxis(temporary((bands, *self.stacks[0].shape[:3]), np.dtype(dtype)), 0, -1)

    def unfold(self, stack: np.ndarray) -> np.ndarray:
        """Return a stack with the pixel axes of the original arrays."""
        shape = [self.pixel_shape[axis] for axis in self.order]
        back = sorted(range(len(shape)), key=self.order.__getitem__)
        return stack.reshape(*shape, stack.shape[-1]).transpose(*back, -1)

    def run(self, loop: Callable[..., Any], *arguments: Any, effort: int = 1) -> list[Any]:
        """Return ``loop(first_run, last_run, *stacks, *arguments)`` for each span of runs, in order.

        Spans are shorter for loops that spend more `effort` on a sample, so that threads pay sooner.
        """
        *pixels, bands = self.stacks[0].shape
        samples = math.prod(pixels) * max(bands, WIDTH if bands > 3 else 4) * effort  # a few bands move as 16
        # A power of two of equal spans, which the usual core counts share evenly.
        span = -(-self.count // (1 << (samples // _SAMPLES_PER_SPAN).bit_length()))
        return in_spans(lambda first, last: loop(first, last, *self.stacks, *arguments), self.count, span)

    def sum_per_image(self, loop: Callable[..., Any], totals: int, *arguments: Any, effort: int = 1) -> np.ndarray:
        """Return (..., totals) sums, from a loop whose last argument is an (image, totals) array to add to.

        The array's first row is for the image in which the loop's first run lies.
        """
        images = len(self.stacks[0])
        runs_per_image = self.count // max(images, 1)

        def span_sums(first: int, last: int, *rest: Any) -> tuple[slice, np.ndarray]:
            touched = slice(first // runs_per_image, (last - 1) // runs_per_image + 1)
            part = np.zeros((touched.stop - touched.start, totals))
            loop(first, last, *rest, part)
            return touched, part

        sums = np.zeros((images, totals))
        for touched, part in self.run(span_sums, *arguments, effort=effort):
            sums[touched] += part
        return sums.reshape(*self.pixel_shape[:-2], totals)


def tiled(arrays: Sequence[np.ndarray], *, per_image: bool = False, copy: bool | None = None) -> Tiling:
    """View (..., bands) arrays as stacks with rows as long as their strides allow.

    The first array decides the pixel shape, and the others are broadcast to it. With `per_image`, no run
    holds pixels of two images. Arrays whose strides fit no stack are copied, unless `copy` is false.
    """
    pixel_shape = arrays[0].shape[:-1]
    kept = len(pixel_shape) - 2 if per_image else 0
    by_stride = sorted(range(kept, len(pixel_shape)), key=lambda axis: -abs(arrays[0].strides[axis]))
    order = [*range(kept), *by_stride]
    sizes = [pixel_shape[axis] for axis in order]
    views = [
        (array if array.shape[:-1] == pixel_shape else np.broadcast_to(array, (*pixel_shape, array.shape[-1])))
        for array in arrays
    ]

    def fold(images: int, rows: int, copy: bool | None) -> Tiling:
        shape = math.prod(sizes[:images]), math.prod(sizes[images:rows]), math.prod(sizes[rows:])
        stacks = [view.transpose(*order, -1).reshape((*shape, view.shape[-1]), copy=copy) for view in views]
        return Tiling(stacks, pixel_shape, order)

    for rows in range(kept, len(sizes)):
        try:
            return fold(kept if per_image else max(rows - 1, 0), rows, copy=False)
        except ValueError:
            continue
    return fold(kept, kept, copy)
