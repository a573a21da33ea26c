"""Metamers that change each region of a scene in a way of its own."""

import functools
from typing import Any

import numpy as np

from .._base import _checks
from .._dispatch.arrays import Array, ArrayT, asarray_like
from .._dispatch.blocks import map_pixels
from .._dispatch.labels import unlabel
from .._kernels.patchwork import pixel_changes, region_changes
from .._kernels.regions import MOST_REGIONS
from .._kernels.subspace import Subspace
from .metamers import camera_weights, counted_metamers, labelled_metamers, seen_by, slow_waves, upper_bounds
from .regions import region_numbers
from .stages.noise import random_generator


def black_waves(space: Subspace, grid: np.ndarray | None) -> np.ndarray:
    """Return the (wave, bands) cosines and sines of `smooth_black`, less what the camera sees of them."""
    angles, sizes = slow_waves(len(space.basis), grid)
    waves = np.hstack([np.cos(angles) * sizes, np.sin(angles) * sizes])
    if len(space.analysis) == len(waves):  # the camera sees everything
        return 0 * waves.T
    return (waves - space.basis @ (space.analysis @ waves)).T


def patchwork_key(seed: Any) -> int:
    """Return the number from which the changes of all regions follow."""
    return int(random_generator(seed).integers(1 << 62))


def _block(spectra: Array, regions: Array, upper: Array, *, changes: np.ndarray, **settings: Any) -> Array:
    alpha, black = pixel_changes(asarray_like(changes, spectra), regions, spectra.dtype)
    return counted_metamers(spectra, alpha, upper, negatives="project", black=black, **settings)


def patchwork_metamer(
    cube: ArrayT,
    response: Any,
    *,
    strength: float = 1.0,
    upper: Any = None,
    seed: Any = None,
    wavelengths: Any = None,
    axis: int = -1,
) -> ArrayT:
    """Return a metamer in which each region of the scene has a different random change.

    A pixel starts from ``S + strength · ((α − 1)(S − PS) + β · ‖S‖ · b)``, and is brought within bounds as by
    `metamer`. Each region has its own α from −1 to 2, its own β from 0 to 1, and its own ``b``: a smooth spectrum of
    norm 1 that the camera cannot see. So what a lens reveals of one region says nothing of the others.

    The regions are those that edges enclose in the camera's image without lens or noise, and there are at most 512.
    A flat or smoothly shaded surface is never divided. Each image of a batch is changed as it would be alone.

    Parameters
    ----------
    cube, response, upper, wavelengths, axis
        As for `metamer`. Gradients reach the cube with the regions held fixed.
    strength : float
        A factor on the whole change.
    seed : int, optional
        It decides the changes, and not the regions. Without one, each call differs.

    Returns
    -------
    DataArray or array

    Examples
    --------
    >>> import numpy as np, spectra
    >>> scene, response = np.full((16, 32, 31), 0.2), np.ones((31, 1))
    >>> scene[:, 16:] = 0.4
    >>> twin = spectra.patchwork_metamer(scene, response, seed=0)
    >>> np.allclose(twin @ response, scene @ response)
    True
    >>> np.allclose(twin[0, 0], twin[9, 15]), np.allclose(2 * twin[9, 15], twin[9, 16])
    (True, False)
    """
    _checks.number(strength, "strength", 0)
    bare = unlabel(cube, axis)
    weights, grid = camera_weights(bare, response, wavelengths)
    space, keys, bounds = seen_by(weights, grid), np.full((1, 1, 1), patchwork_key(seed)), upper_bounds(bare, upper)
    (changes,) = region_changes(keys, strength, MOST_REGIONS, black_waves(space, grid), space)
    counts: list[int] = []
    block = functools.partial(_block, changes=changes, space=space, counts=counts)
    return labelled_metamers(bare, map_pixels(block, bare.data, region_numbers(bare.data, weights), bounds), counts)
