"""Blending, along one axis, the results of kernels that each belong to one place in the field."""

import itertools
from collections.abc import Callable

import numpy as np
from array_api_compat import array_namespace, device

from .._dispatch.arrays import Array
from .._dispatch.drivers import accelerated
from .._dispatch.elementwise import in_slabs
from .._dispatch.resident import resident


def shares(nodes: Array, size: int) -> Array:
    """Return the (..., nodes, pixels) weights of linear interpolation between (..., nodes) places on an axis."""
    xp, places = array_namespace(nodes), nodes[..., None]
    pixels = xp.arange(size, dtype=nodes.dtype, device=device(nodes))
    passed = ((pixels - places[..., :-1, :]) / (places[..., 1:, :] - places[..., :-1, :])).clip(0, 1)
    ones = xp.ones_like(places[..., :1, :] + pixels)
    return xp.concat([ones, passed], axis=-2) - xp.concat([passed, 0 * ones], axis=-2)


def spans(weights: np.ndarray) -> dict[int, tuple[int, int]]:
    """Return, for each node that has a share in any pixel, the first such pixel and the one after the last."""
    return {node: (int(at[0]), int(at[-1]) + 1) for node, row in enumerate(weights) if (at := np.flatnonzero(row)).size}


def nearby_nodes(nodes: np.ndarray, size: int) -> np.ndarray:
    """From the (window, nodes) places of nodes, return the (window, n) indices of those that each window needs.

    All windows get the same number of neighbouring nodes, among which are all that have a share in them.
    """
    first = (nodes[:, 1:] <= 0).sum(axis=1)
    count = int(((nodes[:, :-1] < size - 1).sum(axis=1) - first).max()) + 1
    return np.minimum(first, nodes.shape[1] - count)[:, None] + np.arange(count)


def _along(array: Array, axis: int, first: int, last: int) -> Array:
    return array[(..., slice(first, last), *[slice(None)] * (-1 - axis))]


def window(cube: Array, axis: int, sources: np.ndarray, margin: int) -> tuple[Array, np.ndarray, int]:
    """Cut a cube down to the lines that `sources` name, of which line 0 would be at `margin`, and renumber them."""
    first, last = max(0, -margin), min(cube.shape[axis], len(sources) - margin)
    if ((sources < 0) | ((first <= sources) & (sources < last))).all():
        return _along(cube, axis, first, last), np.maximum(sources - first, -1), max(0, margin)
    xp = array_namespace(cube)
    return xp.take(cube, resident(sources, cube, xp.int64), axis=axis), np.arange(len(sources)), 0


def _between_on_cpu(*arrays: np.ndarray) -> np.ndarray:
    def fill(first: np.ndarray, second: np.ndarray, share: np.ndarray, out: np.ndarray) -> None:
        np.add(np.multiply(np.subtract(second, first, out=out), share, out=out), first, out=out)

    return in_slabs(fill, arrays[0].dtype, *arrays, effort=4)


@accelerated(_between_on_cpu)
def _between(first: Array, second: Array, share: Array) -> Array:
    return (second - first) * share + first


def blended(result_of: Callable[[int, int, int], Array], weights: np.ndarray, axis: int) -> Array:
    """Join ``result_of(node, first, last)`` for all nodes, where no more than two have a share in a pixel."""
    extents, parts, pieces = spans(weights), dict[int, Array](), []
    for first, last in itertools.pairwise(sorted({end for span in extents.values() for end in span})):
        nodes = np.flatnonzero(weights[:, first]).tolist()
        parts = {node: parts[node] if node in parts else result_of(node, *extents[node]) for node in nodes}
        piece, *others = (_along(parts[n], axis, first - extents[n][0], last - extents[n][0]) for n in nodes)
        for other in others:
            share = weights[nodes[1], first:last].reshape(-1, *[1] * (-1 - axis))
            piece = _between(piece, other, resident(share, piece))
        pieces.append(piece)
    return array_namespace(pieces[0]).concat(pieces, axis=axis)
