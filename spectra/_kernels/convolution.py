"""Convolving each band with its own kernel, and optionally mixing the bands into channels."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from array_api_compat import array_namespace

from .._dispatch.arrays import Array, cast, is_on_gpu, needs_gradient, upload
from .._dispatch.drivers import accelerated
from .._dispatch.halos import Halo, without_halo
from .._dispatch.resident import Residents
from . import fields
from .linear import mix, without_negatives
from .padding import source_lines
from .row_transforms import convolve_on_cpu, gradient_on_cpu
from .small_kernels import convolve_directly
from .small_planes import convolve_planes, gradient_of_planes, is_small
from .transforms import convolve_by_transforms

_LEAST_SUPPORT = 1e-3  # a pixel that draws less of its light from known pixels keeps its own value


@accelerated(convolve_on_cpu, cube=gradient_on_cpu)
def convolve(
    cube: Array,
    psf: Array,
    matrix: Array | None,
    *,
    rows: np.ndarray,
    columns: np.ndarray,
    margins: tuple[int, int],
    non_negative: bool,
    transfers: Residents,
    shares: np.ndarray | None = None,
) -> Array:
    """Pad a (..., y, x, band) cube, convolve it with a (band, y, x) PSF, and multiply by `matrix` if given.

    `rows` and `columns` name the source of each padded row and column, with −1 for zeros, and the cube begins at
    `margins`. Only pixels whose whole kernel lies inside the padded cube are returned. With (node, row) `shares`,
    the PSF is (node, band, y, x), and each row is that blend of the nodes' results. The PSF's transfer functions
    are kept in `transfers`.
    """
    alike = functools.partial(convolve_by_transforms, columns=columns, non_negative=non_negative, transfers=transfers)
    if shares is None:
        return alike(cube, psf, matrix, rows=rows)

    def rows_of(node: int, first: int, last: int) -> Array:
        part, sources, _ = fields.window(cube, -3, rows[first : last + psf.shape[-2] - 1], margins[0] - first)
        return alike(part, psf[node], matrix, rows=sources)

    return fields.blended(rows_of, shares, -3)


def _small_on_cpu(cube: np.ndarray, psf: np.ndarray, matrix: np.ndarray | None, **padding: Any) -> np.ndarray:
    blurred = convolve_planes(cube, psf, matrix, **padding)
    return convolve_on_cpu(cube, psf, matrix, **padding) if blurred is None else blurred


_convolve_small = accelerated(_small_on_cpu, cube=gradient_of_planes)(inspect.unwrap(convolve))


def _convolve_over_field(
    cube: Array,
    psf: Array,
    matrix: Array | None,
    *,
    shares: list[np.ndarray],
    columns: np.ndarray,
    margins: tuple[int, int],
    **settings: Any,
) -> Array:
    """Do what `convolve` does for a (field_y, field_x, band, y, x) PSF, with shares for the rows and the columns."""

    def columns_of(node: int, first: int, last: int) -> Array:
        part, sources, left = fields.window(cube, -2, columns[first : last + psf.shape[-1] - 1], margins[1] - first)
        padding = {"columns": sources, "margins": (margins[0], left)}
        return convolve(part, psf[:, node], matrix, shares=shares[0], **padding, **settings)

    return fields.blended(columns_of, shares[1], -2)


def _around_masks(
    spread: Callable[..., Array], cube: Array, matrix: Array | None, halo: Halo, non_negative: bool
) -> Array:
    """Blur by averaging over the known samples alone. Masked ones stay as they are."""
    xp = array_namespace(cube)
    cube = without_negatives(cube) if non_negative else cube
    known = xp.isfinite(cube)
    light = spread(xp.where(known, cube, 0.0), matrix=None, non_negative=False)
    support = 1 - spread(cast(~known, cube.dtype), matrix=None, non_negative=False)
    usable = without_halo(known, halo) & (support > _LEAST_SUPPORT)
    blurred = xp.where(usable, light / xp.where(usable, support, 1.0), without_halo(cube, halo))
    return blurred if matrix is None else mix(blurred, matrix)


def blur_block(
    cube: Array,
    *,
    psf: Array,
    transfers: Residents,
    boundary: str,
    halo: Halo,
    origin: tuple[int, int] = (0, 0),
    nodes: tuple[np.ndarray, ...] = (),
    matrix: Array | None = None,
    non_negative: bool = False,
) -> Array:
    """Blur a block with kernels of odd size, and return it without its halo. NaN pixels spoil no others.

    A PSF that varies over the field has its rows and columns at `nodes`, in an image whose pixel `origin` is the
    first of the block's own.
    """
    xp = array_namespace(cube)
    sizes, radii = cube.shape[-3:-1], (psf.shape[-2] // 2, psf.shape[-1] // 2)
    rows, columns = (
        source_lines(np.arange(before - radius, size + radius - after), size, boundary)
        for size, radius, (before, after) in zip(sizes, radii, halo, strict=True)
    )
    margins = radii[0] - halo[0][0], radii[1] - halo[1][0]
    settings = {"psf": psf, "transfers": transfers, "rows": rows, "columns": columns, "margins": margins}
    spread = functools.partial(
        _convolve_small if needs_gradient(cube) and is_small(cube, psf) else convolve, **settings
    )
    shares = []
    if nodes:
        own = zip(nodes, origin, sizes, halo, strict=True)
        shares = [fields.shares(places - start, size - sum(sides)) for places, start, size, sides in own]
        spread = functools.partial(_convolve_over_field, shares=shares, **settings)
    direct = convolve_directly(cube, psf, matrix, rows=rows, columns=columns, shares=shares, non_negative=non_negative)
    if direct is not None:
        return direct
    blurred = spread(cube, matrix=matrix, non_negative=non_negative)
    # A transform spreads NaN along its whole row, so one column of each tells. This is all that is read from a GPU.
    telling = [first for first, _ in fields.spans(shares[1]).values()] if nodes else [0]
    if xp.all(xp.isfinite(xp.stack([blurred[..., column, :] for column in telling]))):
        return blurred
    return _around_masks(spread, cube, matrix, halo, non_negative)


def _convolve_over_own_fields(windows: Array, *, psf: Array, nodes: list[np.ndarray], **settings: Any) -> Array:
    """Convolve each window with the few nodes of a field that have a share in it, and blend the results."""
    xp, indices, shares = array_namespace(windows), [], []
    for places, size, side in zip(nodes, windows.shape[1:3], psf.shape[-2:], strict=True):
        indices.append(fields.nearby_nodes(places, size - side + 1))
        nearby = upload(np.take_along_axis(places, indices[-1], axis=1), windows)
        shares.append(cast(fields.shares(nearby, size - side + 1), windows.dtype))
    chosen = (indices[0][:, :, None] * psf.shape[1] + indices[1][:, None, :]).reshape(len(windows), -1)
    parts = convolve_by_transforms(windows, psf, chosen=upload(chosen, windows), **settings)
    weights = shares[0][:, :, None, :, None] * shares[1][:, None, :, None, :]
    return xp.sum(parts * xp.reshape(weights, (*parts.shape[:-1], 1)), axis=1)


def blur_windows(
    windows: Array,
    *,
    psf: Array,
    transfers: Residents,
    matrix: Array,
    nodes: Sequence[tuple[np.ndarray, ...]],
    masked: bool,
) -> Array:
    """Blur and project (window, y, x, bands) cuts from scenes, and return them without the PSF's reach on each side.

    For a PSF that varies over the field, `nodes` has each window's, counted from its first own pixel. On a GPU the
    work does not depend on the number of windows, and `masked` says whether there may be NaN, so nothing is read back.
    """
    radii, sizes = (psf.shape[-2] // 2, psf.shape[-1] // 2), windows.shape[1:3]
    halo, varies = ((radii[0], radii[0]), (radii[1], radii[1])), psf.ndim > 3
    if not is_on_gpu(windows):
        blur = functools.partial(
            blur_block, psf=psf, transfers=transfers, matrix=matrix, halo=halo, boundary="edge", non_negative=True
        )
        if not varies:
            return blur(windows)
        return array_namespace(windows).stack([blur(w, nodes=own) for w, own in zip(windows, nodes, strict=True)])
    settings = {"psf": psf, "transfers": transfers, "rows": np.arange(sizes[0]), "columns": np.arange(sizes[1])}
    spread = functools.partial(convolve_by_transforms, **settings)
    if varies:
        by_axis = [np.array(places) for places in zip(*nodes, strict=True)]
        spread = functools.partial(_convolve_over_own_fields, nodes=by_axis, **settings)
    if masked:
        return _around_masks(spread, windows, matrix, halo, non_negative=True)
    return spread(windows, matrix=matrix, non_negative=True)
