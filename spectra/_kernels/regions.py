"""Dividing an image into regions whose borders lie on its edges.

Each patch of image that edges enclose all round is the core of a region. The pixels on the edges then join the cores
in the order of their likeness to their neighbours, which is a watershed by Kruskal's algorithm. So one gap in an edge
joins the regions on its two sides, and no border crosses a smooth surface to close it.
"""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import ndimage
from scipy.sparse import csgraph

from .._dispatch.drivers import accelerated
from .._dispatch.simd.compiled import loop

MOST_REGIONS = 512

_DARK = 0.01  # of white; ratios between darker values count for less and less
_SHADING = 0.65  # the share of a change in brightness that is ignored, since colour parts objects more surely
# Squares of pixels, as the offsets that `_over_square` combines in turn.
_FINE = [(0, 1)] * 4  # a binomial blur with a sigma of 1 pixel, against noise
_COARSE = [(0, 1, 2), (0, 3, 6)]  # the 9 pixels over which a slope is shading
_NEARBY = [(0, 1), (0, 2), (0, 4), (0, 8), (0, 1)]  # 17 pixels
_EDGE = 0.009  # the least slope of an edge, in natural logarithms for each pixel
_FAINT = 3  # times that slope: the least step between two pixels on a border
_SMALLEST_CORE = 20  # pixels
_STEPS_OF_CONTRAST = 2048  # for each unit of the logarithm


def _filled(planes: np.ndarray) -> np.ndarray:
    """Give masked pixels their nearest neighbour's values, so that a mask is no edge."""
    masked = ~np.isfinite(planes).all(axis=0)
    if masked.all() or not masked.any():
        return np.zeros_like(planes) if masked.all() else planes
    rows, columns = ndimage.distance_transform_edt(masked, return_distances=False, return_indices=True)
    return planes[:, rows, columns]


def _logarithms(planes: np.ndarray) -> np.ndarray:
    """Return (channel, y, x) values in which a step is as large in shade as in light, down to near darkness."""
    planes = np.maximum(planes, 0)
    values = planes.mean(axis=0)
    white = np.quantile(values[:: max(1, len(values) // 128)], 0.99) or values.max() or 1
    logarithms = np.log(planes / white + _DARK)
    return logarithms - _SHADING * logarithms.mean(axis=0)


def _over_square(combine: np.ufunc, plane: np.ndarray, rounds: Sequence[tuple[int, ...]], mode: Any) -> np.ndarray:
    """Combine the pixels of the square around each, by shifting the flat plane. SciPy's filters are far slower."""
    padded = np.pad(plane, sum(offsets[-1] for offsets in rounds) // 2, mode)
    values = padded.ravel()
    for step, offsets in itertools.product((padded.shape[1], 1), rounds):
        size = len(values) - offsets[-1] * step
        values = functools.reduce(combine, (values[offset * step :][:size] for offset in offsets))
    return np.ndarray(plane.shape, values.dtype, values, strides=(padded.shape[1] * values.itemsize, values.itemsize))


def _blurred(plane: np.ndarray, rounds: Sequence[tuple[int, ...]], mode: str = "symmetric") -> np.ndarray:
    return _over_square(np.add, plane, rounds, mode) * math.prod(map(len, rounds)) ** -2


def _slopes(planes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the square of each pixel's slope, and of the least slope that makes an edge there.

    A slope counts only as far as it differs from that all round, so shading has next to none, however steep it is.
    """
    steepness, surprise, grain = np.zeros((3, *planes.shape[1:]), planes.dtype)
    for plane in planes:
        blurred = _blurred(plane, _FINE, "edge")
        grain += np.square(plane - blurred)
        for slope in (np.gradient(blurred, axis=axis) for axis in (0, 1) if plane.shape[axis] > 1):
            steepness += np.square(slope)
            surprise += np.square(slope - _blurred(slope, _COARSE))
    # An edge must also stand out from noise and weave: from what the blur took away, in the calmest place nearby.
    grain = _over_square(np.minimum, _blurred(grain, _COARSE), _NEARBY, "edge")
    return np.minimum(steepness, surprise) / len(planes), np.maximum(_EDGE**2, grain / len(planes))


def _cores(smooth: np.ndarray) -> np.ndarray:
    """Number the largest smooth patches from 1. All other pixels get 0."""
    patches, _ = ndimage.label(smooth)
    sizes = np.bincount(patches.ravel())
    sizes[0] = 0
    largest = np.argsort(-sizes, kind="stable")[:MOST_REGIONS]
    kept = largest[sizes[largest] >= _SMALLEST_CORE]
    numbers = np.zeros(len(sizes), np.int64)
    numbers[kept] = np.arange(1, len(kept) + 1)
    return numbers[patches]


def _links(planes: np.ndarray, loose: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the two ends and the contrast of each link between neighbours of which one is `loose`, faintest first."""
    width, firsts, seconds, contrasts = loose.shape[1], [], [], []
    for axis, step in enumerate((width, 1)):
        first = np.flatnonzero(loose.ravel()[:-step] | loose.ravel()[step:])
        first = first[first % width < width - 1] if axis else first
        squares = sum(np.square(plane.take(first) - plane.take(first + step)) for plane in planes)
        firsts.append(first)
        seconds.append(first + step)
        contrasts.append(np.sqrt(squares / len(planes)))
    # Whole numbers sort in linear time, and round-off seldom changes their order.
    steps = (np.concatenate(contrasts) * _STEPS_OF_CONTRAST).clip(0, 65535).astype(np.uint16)
    order = np.argsort(steps, kind="stable")
    return np.concatenate(firsts)[order], np.concatenate(seconds)[order], steps[order] / _STEPS_OF_CONTRAST


def _flood(numbers: np.ndarray, firsts: np.ndarray, seconds: np.ndarray) -> None:
    """Join pixels along each link in turn, unless both have a number by then, and give all pixels their numbers."""
    parents = np.arange(len(numbers))

    def root(pixel: int) -> int:
        while parents[pixel] != pixel:
            parents[pixel] = parents[parents[pixel]]
            pixel = parents[pixel]
        return pixel

    for link in range(len(firsts)):
        first, second = root(firsts[link]), root(seconds[link])
        if not numbers[first]:
            parents[first] = second
        elif not numbers[second]:
            parents[second] = first
    for pixel in range(len(numbers)):
        numbers[pixel] = numbers[root(pixel)]


_flooded = accelerated(loop(_flood))(_flood)


def _joined(numbers: np.ndarray, firsts: np.ndarray, seconds: np.ndarray, is_faint: np.ndarray) -> np.ndarray:
    """Join the regions whose shared border is mostly faint, as it is across a narrow neck between two objects."""
    count, ends = numbers.max() + 1, (numbers[firsts], numbers[seconds])
    votes = np.bincount(ends[0] * count + ends[1], np.where(is_faint, 1, -1), count**2).reshape(count, count)
    return csgraph.connected_components(votes + votes.T > 0, directed=False)[1][numbers]


def regions_of(image: np.ndarray) -> np.ndarray:
    """Return the (y, x) number of each pixel's region, from 0 to below `MOST_REGIONS`, for a (y, x, channel) image."""
    planes = _logarithms(_filled(np.ascontiguousarray(np.moveaxis(image, -1, 0), np.float32)))
    slopes, least = _slopes(planes)
    numbers = _cores(slopes < least).ravel()
    firsts, seconds, contrasts = _links(planes, numbers.reshape(slopes.shape) == 0)
    _flooded(numbers, firsts, seconds)
    is_faint = contrasts**2 < _FAINT**2 * least.take(firsts)
    numbers = _joined(np.maximum(numbers - 1, 0), firsts, seconds, is_faint)
    # The largest come first, so that a speck which round-off makes or breaks renumbers only other specks.
    return np.argsort(np.argsort(-np.bincount(numbers), kind="stable"))[numbers].reshape(slopes.shape)


def nearest_regions(images: np.ndarray, samples: np.ndarray, step: int, origin: tuple[int, ...]) -> np.ndarray:
    """Give each pixel of (..., y, x, channel) blocks the region of the most alike of the four samples around it.

    `samples` are every `step`th pixel of the whole images, with their regions as one more channel.
    """
    around = [
        [np.minimum((np.arange(start, start + size) + ahead) // step, count - 1) for ahead in (0, step - 1)]
        for start, size, count in zip(origin, images.shape[-3:-1], samples.shape[-3:-1], strict=True)
    ]
    least, numbers = np.full_like(images[..., :1], np.inf), None
    for rows, columns in itertools.product(*around):
        sample = samples[..., rows[:, None], columns, :]
        distance = sum(np.square(sample[..., [at]] - images[..., [at]]) for at in range(images.shape[-1]))
        numbers = sample[..., -1:] if numbers is None else np.where(distance < least, sample[..., -1:], numbers)
        least = np.fmin(least, distance)
    return np.asarray(numbers)
