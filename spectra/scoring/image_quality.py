"""SSIM and ERGAS, which each take a pass of their own over the cubes."""

import functools
from typing import Any

from array_api_compat import array_namespace, device, is_dask_array

from .._dispatch.arrays import Array, cast, safe_sqrt
from .._dispatch.blocks import map_pixels, run_kernel, sum_images, unstacked
from .._dispatch.halos import Halo, map_neighbourhoods, without_halo
from .._kernels.band_errors import TERMS, band_sums
from .._kernels.similarity import SIDE, similarity_sums
from .lit_angle import sam_lit
from .protocols import mean_or_nan


def _block_sums(pair: Array, *, halo: Halo, origin: Any) -> Array:
    """Return the sums for the windows that are centred in a block, repeated over its pixels without a copy."""
    xp, bands = array_namespace(pair), pair.shape[-1] // 2
    if min(pair.shape[-3:-1]) < SIDE:
        sums = xp.zeros((*pair.shape[:-3], 2), dtype=xp.float64, device=device(pair))  # a neighbour sees all its pixels
    else:
        sums = similarity_sums(pair[..., :bands], pair[..., bands:])
    return xp.broadcast_to(sums[..., None, None, :], (*without_halo(pair, halo).shape[:-1], 2))


def _first_pixel(block: Array) -> Array:
    return block[..., :1, :1, :].sum(axis=(-3, -2))


def _ssim_from(sums: Array, *, windows: int, real: Any) -> Array:
    total, count = sums[..., 0], sums[..., 1]
    return cast(array_namespace(sums).stack([mean_or_nan(total, count), 1 - count / windows], axis=-1), real)


def ssim(truth: Array, estimate: Array) -> list[Array]:
    """Return each image's SSIM, and the share of its windows that hold a mask."""
    height, width, bands = truth.shape[-3:]
    if min(height, width) < SIDE:
        raise ValueError(
            f"ssim compares windows of {SIDE}×{SIDE} pixels, and the images have {height}×{width}; use larger ones"
        )
    if is_dask_array(truth):
        pair = array_namespace(truth).concat([truth, estimate], axis=-1)
        sums = sum_images(
            _first_pixel, map_neighbourhoods(_block_sums, pair, (SIDE // 2, SIDE // 2), bands=2), totals=2
        )
    else:
        sums = run_kernel(similarity_sums, truth, estimate)
    finish = functools.partial(_ssim_from, windows=(height - SIDE + 1) * (width - SIDE + 1) * bands, real=truth.dtype)
    return unstacked(map_pixels(finish, sums, bands=2, dtype=truth.dtype))


def _ergas_from(sums: Array, *, real: Any) -> Array:
    xp, bands = array_namespace(sums), sums.shape[-1] // TERMS
    squares, levels, counts = (sums[..., term * bands : (term + 1) * bands] for term in range(TERMS))
    counted = cast(levels != 0, sums.dtype)
    # A product, unlike `where`, lets a NaN estimate through even in a band that is left out.
    relative = counted * squares * counts / xp.where(levels != 0, levels, 1.0) ** 2
    count = xp.sum(counted, axis=-1)
    return cast(
        xp.stack([100 * safe_sqrt(mean_or_nan(xp.sum(relative, axis=-1), count)), 1 - count / bands], axis=-1), real
    )


def ergas(truth: Array, estimate: Array) -> list[Array]:
    """Return each image's ERGAS, and the share of its bands that are masked or whose mean is zero."""
    sums = sum_images(band_sums, truth, estimate, totals=TERMS * truth.shape[-1])
    return unstacked(map_pixels(functools.partial(_ergas_from, real=truth.dtype), sums, bands=2, dtype=truth.dtype))


IMAGE_METRICS = {"ssim": ssim, "ergas": ergas, "sam_lit": sam_lit}
