"""Blending, along one axis, the results of kernels that each belong to one place in the field."""

import itertools
from collections.abc import Callable

import numpy as np
from array_api_compat import array_namespace

from .._dispatch.arrays import Array, beside
from .._dispatch.drivers import accelerated
from .._dispatch.elementwise import in_slabs


def shares(nodes: np.ndarray, size: int) -> np.ndarray:
    """Return the (nodes, pixels) weights of linear interpolation between places on an axis."""
    return np.array([np.interp(np.arange(size), nodes, row) for row in np.eye(len(nodes))])


def spans(weights: np.ndarray) -> dict[int, tuple[int, int]]:
    """Return, for each node that has a share in any pixel, the first such pixel and the one after the last."""
    return {node: (int(at[0]), int(at[-1]) + 1) for node, row in enumerate(weights) if (at := np.flatnonzero(row)).size}


def _along(array: Array, axis: int, first: int, last: int) -> Array:
    return array[(..., slice(first, last), *[slice(None)] * (-1 - axis))]


def window(cube: Array, axis: int, sources: np.ndarray, margin: int) -> tuple[Array, np.ndarray, int]:
    """Cut a cube down to the lines that `sources` name, of which line 0 would be at `margin`, and renumber them."""
    first, last = max(0, -margin), min(cube.shape[axis], len(sources) - margin)
    if ((sources < 0) | ((first <= sources) & (sources < last))).all():
        return _along(cube, axis, first, last), np.maximum(sources - first, -1), max(0, margin)
    xp = array_namespace(cube)
    return xp.take(cube, beside(sources, cube, xp.int64), axis=axis), np.arange(len(sources)), 0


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
            piece = _between(piece, other, beside(share, piece))
        pieces.append(piece)
    return array_namespace(pieces[0]).concat(pieces, axis=axis)
